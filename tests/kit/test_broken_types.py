import time

import sqlalchemy as sa

from ml2core.api import InvalidInput, NoNetworkAvailable, SegmentInUse, TypeDriver
from tests.kit.conftest import broken_drivers


class Ids(TypeDriver):
    """Correct, with a table in place of the core's pool."""

    def initialize(self):
        with self.core.transaction() as session:
            session.execute(sa.text("CREATE TABLE IF NOT EXISTS acme (id BIGINT)"))

    def taken(self, session):
        return set(session.scalars(sa.text("SELECT id FROM acme")))

    def take(self, session, number):
        session.execute(sa.text("INSERT INTO acme VALUES (:id)"), {"id": number})
        return {"network_type": "acme", "physical_network": None, "segmentation_id": number}

    def get_type(self):
        return "acme"

    def is_partial_segment(self, segment):
        return segment["segmentation_id"] is None

    def validate_provider_segment(self, segment):
        if segment["physical_network"] or not 0 < (segment["segmentation_id"] or 1) < 5000:
            raise InvalidInput("No.")

    def reserve_provider_segment(self, session, segment, filters=None):
        if self.is_partial_segment(segment):
            return self.allocate_tenant_segment(session) or self.run_out()
        if segment["segmentation_id"] in self.taken(session):
            self.refuse()
        return self.take(session, segment["segmentation_id"])

    def allocate_tenant_segment(self, session, filters=None):
        free = set(range(10, 20)) - self.taken(session)
        return self.take(session, min(free)) if free else None

    def release_segment(self, session, segment):
        session.execute(sa.text("DELETE FROM acme WHERE id = :segmentation_id"), segment)

    def run_out(self):
        raise NoNetworkAvailable

    def refuse(self):
        raise SegmentInUse


class StartsOnlyOnce(Ids):
    breaks = "starts", "cannot start on a used database", "already exists"

    def initialize(self):
        with self.core.transaction() as session:
            session.execute(sa.text("CREATE TABLE acme (id BIGINT)"))


class Sleeps(Ids):
    breaks = "no_io_in_transaction", "release_segment sleeps"

    def release_segment(self, session, segment):
        time.sleep(600)


class NamesAnotherType(Ids):
    breaks = "segments_are_whole", "allocate_tenant_segment returned {'network_type': 'vlan'"

    def take(self, session, number):
        return super().take(session, number) | {"network_type": "vlan"}


class IgnoresTheWish(Ids):
    breaks = "segments_are_whole", "reserve_provider_segment returned", "'segmentation_id': 10}"

    def reserve_provider_segment(self, session, segment, filters=None):
        return self.allocate_tenant_segment(session)


class RaisesValueError(Ids):
    breaks = "bad_segments_refused", "validate_provider_segment for {", "raised ValueError"

    def validate_provider_segment(self, segment):
        if segment["physical_network"]:
            raise ValueError("No.")


class AcceptsAnything(Ids):
    breaks = "bad_segments_refused", "validate_provider_segment accepted", "-1"

    def validate_provider_segment(self, segment):
        pass


class ValidatesByTaking(Ids):
    breaks = "bad_segments_refused", "validate_provider_segment wrote to the database"

    def validate_provider_segment(self, segment):
        self.core.pool("acme").take(1)


class ReservesTwice(Ids):
    breaks = "no_segment_twice", "reserve_provider_segment returned", "which is taken"

    def refuse(self):
        pass


class RefusesWithTheWrongError(Ids):
    breaks = "no_segment_twice", "reserve_provider_segment for", "raised InvalidInput"

    def refuse(self):
        raise InvalidInput("Taken.")


class StartsAfresh(Ids):
    breaks = "no_segment_twice", "which is taken", "two servers"

    def initialize(self):
        super().initialize()
        with self.core.transaction() as session:
            session.execute(sa.text("DELETE FROM acme"))


class WrapsAround(Ids):
    breaks = "no_segment_twice", "allocate_tenant_segment returned", "the whole pool"

    def allocate_tenant_segment(self, session, filters=None):
        return super().allocate_tenant_segment(session) or self.take(session, 10)


class NeverReleases(Ids):
    breaks = "released_segments_return", "release_segment left", "in use after its release"

    def release_segment(self, session, segment):
        self.released = segment


class ReleasesOnlyOnce(Ids):
    breaks = "released_segments_return", "release_segment for", "raised AssertionError"

    def release_segment(self, session, segment):
        assert segment["segmentation_id"] in self.taken(session)
        super().release_segment(session, segment)


class KeepsIdsInMemory(Ids):
    breaks = "rollback_keeps_nothing", "allocate_tenant_segment left", "in use after a rollback"
    ids = set()

    def taken(self, session):
        return self.ids

    def take(self, session, number):
        self.ids.add(number)
        return super().take(session, number)

    def release_segment(self, session, segment):
        self.ids.discard(segment["segmentation_id"])


class RaisesWhenEmpty(Ids):
    breaks = "exhaustion_is_reported", "allocate_tenant_segment raised NoNetworkAvailable"

    def allocate_tenant_segment(self, session, filters=None):
        return super().allocate_tenant_segment(session) or self.run_out()


class ReservesNothingWhenEmpty(Ids):
    breaks = "exhaustion_is_reported", "reserve_provider_segment returned None from a full pool"

    def run_out(self):
        return None


class PromisesJumboFrames(Ids):
    breaks = "mtu_is_valid", "get_mtu returned 9000, with a limit of 1500"

    def get_mtu(self, physical):
        return 9000


@broken_drivers(globals())
def test_a_broken_driver_fails_its_rule(driver_class, expect_failure):
    expect_failure(driver_class)


def test_the_driver_that_they_derive_from_passes_every_rule(verdicts):
    assert {verdict.result for verdict in verdicts(Ids).values()} == {"passed"}
