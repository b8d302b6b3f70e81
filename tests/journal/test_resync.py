"""A resync replays every kind in order, and a driver may ask for its own."""

from random import Random

import pytest

from ml2core.api import RequestContext
from ml2core.plugin.resync import queue_everything

from .controller import PATHS, Backend, Client
from .support import DOWN, catch_up, only_sqlite, owed
from .test_kinds import SERVICES, driver, fail
from .test_order import failing, settle


@pytest.fixture
def built(start):
    """A cloud that is older than the driver."""
    client = Client(Random(0), [start(SERVICES)])
    client.build()
    client.build()


@pytest.mark.parametrize("broken", [None, "subnet", "security_group", "router", "port"])
def test_every_kind_is_replayed_before_the_driver_hears_of_the_end(start, built, broken):
    backend = Backend()
    cloud = start(SERVICES, a=backend.driver())
    with failing(backend, f"create_{broken}"):
        list(queue_everything(cloud._server.engine, RequestContext(), "a"))
        cloud.drain()
        assert len(backend.ends) == (broken is None)
    settle(cloud, backend)
    assert backend.ends == [backend.wanted(cloud)]
    assert {kind for kind, _ in backend.items} == PATHS.keys()


def test_a_request_survives_a_restart_and_is_served_in_the_background(start, built):
    backend = Backend()
    first = start(SERVICES, a=(a := backend.driver()))
    for _ in range(3):
        a.core.request_resync(a)
    assert (len(owed(first)), backend.items) == (1, {})
    first.close()
    settle(cloud := start(SERVICES, a=backend.driver()), backend)
    assert backend.ends == [backend.wanted(cloud)]


@pytest.mark.parametrize("phase", ["precommit", "postcommit"])
def test_a_hook_may_ask(start, phase):
    heard = []
    a = driver(
        create_network_postcommit=heard.append,
        **{f"update_network_{phase}": lambda context: a.core.request_resync(a)},
    )
    cloud = start(a=a)
    cloud.update("network", cloud.network(), name="new")
    assert len(heard) == 1
    cloud.drain()
    assert ([each.current["name"] for each in heard], owed(cloud)) == (["", "new"], [])


def test_requests_do_not_pile_up_in_an_outage(start):
    start().network()
    heard = []
    cloud = start(a=(a := driver(create_network_postcommit=fail(DOWN))))
    for _ in range(5):
        a.core.request_resync(a)
        catch_up(cloud)
    assert len(owed(cloud)) == 3
    a.create_network_postcommit = heard.append
    catch_up(cloud)
    assert (len(heard), owed(cloud)) == (2, [])


def test_a_request_made_while_the_replay_is_queued_goes_behind_it(start):
    def ask(context):
        a.core.request_resync(a)
        return True

    start().network()
    cloud = start(a=(a := driver(create_network_postcommit=fail(DOWN), order_key=ask)))
    a.core.request_resync(a)
    for _ in range(3):
        catch_up(cloud)
    steps = [call.hook.partition("_")[0] for call in owed(cloud)]
    assert steps == ["create", "finish", "request"]


@only_sqlite
def test_only_a_loaded_driver_can_ask(cloud):
    with pytest.raises(ValueError, match="loaded mechanism driver"):
        cloud.core.request_resync(driver())
