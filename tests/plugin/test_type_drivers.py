"""A type driver that keeps its ids in a table of its own, with no thought of other requests."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from ml2core.api import NoNetworkAvailable, TypeDriver


class Labels(TypeDriver):
    def initialize(self):
        with self.core.transaction() as session:
            session.execute(sa.text("CREATE TABLE labels (label INTEGER PRIMARY KEY)"))

    def get_type(self):
        return "mpls"

    def is_partial_segment(self, segment):
        return True

    def validate_provider_segment(self, segment):
        pass

    def reserve_provider_segment(self, session, segment, filters=None):
        if chosen := self.allocate_tenant_segment(session):
            return chosen
        raise NoNetworkAvailable

    def allocate_tenant_segment(self, session, filters=None):
        taken = session.scalars(sa.text("SELECT label FROM labels")).all()
        time.sleep(0.02)
        for label in set(range(1, 7)).difference(taken):
            session.execute(sa.text("INSERT INTO labels VALUES (:label)"), {"label": label})
            return {"network_type": "mpls", "physical_network": None, "segmentation_id": label}
        return None

    def release_segment(self, session, segment):
        session.execute(sa.text("DELETE FROM labels WHERE label = :segmentation_id"), segment)


@pytest.fixture
def labelled(start, database):
    yield start("[ml2]\ntype_drivers = labels\ntenant_network_types = mpls", labels=Labels())
    database.wipe()


def test_requests_take_their_segments_one_at_a_time(labelled):
    def create(number):
        named = {"provider:network_type": "mpls"} if number % 2 else {}
        return labelled.request("POST", "networks", {"network": named}).error

    with ThreadPoolExecutor(8) as clients:
        answers = sorted(clients.map(create, range(8)))
    assert answers == [(201, "")] * 6 + [(503, "NoNetworkAvailable")] * 2
