"""A slow write holds up only the writes that need what it has."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.recorder import Recorder

pytestmark = [
    pytest.mark.databases,
    pytest.mark.parametrize("database", ["mariadb", "mysql", "postgresql"], indirect=True),
]
ID = "provider:segmentation_id"
LIMITS = "[quotas]\nquota_network = 300\nquota_port = 5\n"
VLAN = {"provider:network_type": "vlan", "provider:physical_network": "physnet1"}


class Slow:
    """A precommit hook that stops at a resource called "slow", and may then refuse it."""

    def __init__(self):
        self.inside, self.go_on, self.refuses = threading.Event(), threading.Event(), False

    def __call__(self, context):
        if context.current["name"] == "slow":
            self.inside.set()
            assert self.go_on.wait(20), "the other write has waited for this one"
            assert not self.refuses


@pytest.fixture
def slow():
    return Slow()


@pytest.fixture
def cloud(start, slow):
    return start(LIMITS, a=Recorder(create_network_precommit=slow, create_port_precommit=slow))


@pytest.fixture
def meanwhile(slow):
    with ThreadPoolExecutor(2) as clients:

        def begin(step, *arguments, **more):
            future = clients.submit(step, *arguments, **more)
            assert slow.inside.wait(20)
            return future

        yield begin
        slow.go_on.set()


@pytest.mark.parametrize(("wanted", "first"), [({}, 1), (VLAN, 100), (VLAN | {ID: 100}, 100)])
def test_a_network_passes_a_slow_one_of_its_project(cloud, slow, meanwhile, wanted, first):
    held_up = meanwhile(cloud.network, wanted, name="slow")
    others = [cloud.network({k: v for k, v in wanted.items() if k != ID}) for _ in range(2)]
    slow.go_on.set()
    assert [each[ID] for each in (held_up.result(), *others)] == [first, first + 1, first + 2]


def test_a_network_passes_a_slow_bulk(cloud, slow, meanwhile):
    held_up = meanwhile(cloud.call, "POST", "networks", {"networks": [{}, {}, {"name": "slow"}]})
    other = cloud.network()
    slow.go_on.set()
    assert [each[ID] for each in held_up.result()] == [1, 2, 3] and other[ID] > 3


def test_a_port_passes_a_slow_one_on_another_network(cloud, slow, meanwhile):
    one, other = cloud.network(), cloud.network()
    held_up = meanwhile(cloud.port, one, name="slow")
    cloud.port(other)
    slow.go_on.set()
    assert held_up.result()["name"] == "slow"


@pytest.mark.parametrize("refuses", [False, True])
def test_the_last_id_is_waited_for(start, slow, meanwhile, refuses):
    cloud = start("[ml2_type_vxlan]\nvni_ranges = 7:7", a=Recorder(create_network_precommit=slow))
    slow.refuses = refuses
    first = meanwhile(cloud.request, "POST", "networks", {"network": {"name": "slow"}})
    second = meanwhile(cloud.request, "POST", "networks", {"network": {}})
    threading.Timer(0.3, slow.go_on.set).start()
    assert (first.result().status, second.result().status) == (
        (500, 201) if refuses else (201, 503)
    )


def test_a_bulk_waits_for_an_id_that_its_first_network_passed(start, slow, meanwhile):
    cloud = start("[ml2_type_vxlan]\nvni_ranges = 7:8", a=Recorder(create_network_precommit=slow))
    slow.refuses = True
    first = meanwhile(cloud.request, "POST", "networks", {"network": {"name": "slow"}})
    bulk = meanwhile(cloud.request, "POST", "networks", {"networks": [{}, {}]})
    threading.Timer(0.5, slow.go_on.set).start()
    assert (first.result().status, bulk.result().status) == (500, 201)


def test_many_at_once_get_each_id_once(cloud):
    def create(count):
        return [each[ID] for each in cloud.call("POST", "networks", {"networks": [{}] * count})]

    with ThreadPoolExecutor(6) as clients:
        made = list(clients.map(create, [1, 1, 3, 1, 140, 1] + [1, 2] * 15))
    ids = [each for some in made for each in some]
    assert len(set(ids)) == len(ids) == 192
    # While most lanes are busy, a bulk request gets ids that lie far apart.
    assert cloud.core.pool("vxlan").count_taken([(1, 2**24)]) == 192


def test_a_projects_first_network_is_written_once(start):
    cloud = start(a=(driver := Recorder()))
    cloud.network(project_id=uuid.uuid4().hex)
    assert driver.hooks() == ["create_network_precommit", "create_network_postcommit"]
