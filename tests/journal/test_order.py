"""A driver hears of a resource after what it refers to, and of a delete after what let go."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from ml2core.api import PermanentFailure
from ml2core.journal.backlog import Selection

from .controller import PATHS, Backend, Client
from .support import DOWN, backlog, catch_up, only_sqlite, owed, slow
from .test_kinds import SERVICES, driver, fail

DEFERRED = "[journal]\ndeferred_drivers = a\n"
NO_QUOTAS = "[quotas]\nquota_security_group = -1\nquota_router = -1\n"


def without(*kinds):
    return [kind for kind in PATHS if kind not in kinds]


class Outages:
    """Some hooks are down for a while, and any call may fail or be parked."""

    def __init__(self, random):
        self.random, self.down = random, []

    def shift(self):
        hooks = [f"{o}_{kind}" for o in ("create", "update", "delete") for kind in PATHS]
        self.down = self.random.sample(hooks, self.random.choice([0, 1, 3]))

    def __call__(self, hook, item):
        if hook in self.down or self.random.random() < 0.04:
            raise self.random.choice([OSError, OSError, PermanentFailure])("down")


def retry(cloud):
    backlog(cloud).retry(Selection())
    catch_up(cloud)


def settle(cloud, backend):
    backend.trouble = lambda hook, item: None
    retry(cloud)
    assert (backend.faults, owed(cloud)) == ([], [])
    assert backend.view() == backend.wanted(cloud)


@pytest.mark.parametrize(
    ("seed", "ini", "kinds"),
    [
        pytest.param(1, "", without(), id="at once"),
        pytest.param(2, DEFERRED, without(), id="deferred"),
        pytest.param(3, DEFERRED, without("port"), id="no port hooks"),
        pytest.param(4, "", without("network", "router"), id="no network or router hooks"),
    ],
)
def test_a_strict_backend_never_lacks_a_reference(start, seed, ini, kinds):
    random, backend = Random(seed), Backend(kinds)
    clouds = [start(SERVICES + NO_QUOTAS + ini, a=backend.driver()) for _ in range(2)]
    backend.trouble = outages = Outages(random)
    client = Client(random, clouds)
    for _ in range(40):
        client.step()
        if random.random() < 0.4:
            outages.shift()
            random.choice([retry, catch_up])(random.choice(clouds))
    settle(clouds[0], backend)


@slow
def test_nor_with_several_clients_and_workers(start):
    backend = Backend()
    ini = SERVICES + NO_QUOTAS + "[journal]\nretry_seconds = 0.05\n"
    clouds = [start(ini, background=True, a=backend.driver()) for _ in range(2)]
    random = Random(5)

    def trouble(hook, item):
        if random.random() < 0.1:
            raise DOWN

    def use(number):
        client = Client(Random(number), clouds, first_subnet=1000 * number)
        for _ in range(15):
            client.step()

    backend.trouble = trouble
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(use, range(3)))
    deadline = time.monotonic() + 60
    while owed(clouds[0]) and time.monotonic() < deadline:
        time.sleep(0.1)
    settle(clouds[0], backend)


@contextlib.contextmanager
def failing(backend, broken):
    def trouble(hook, item):
        if hook == broken:
            raise DOWN

    backend.trouble = trouble
    yield
    backend.trouble = lambda hook, item: None


@only_sqlite
@pytest.mark.parametrize("kinds", [without(), without("port")], ids=["all", "no port hooks"])
def test_each_hook_in_turn_holds_back_what_depends_on_it(start, kinds):
    backend = Backend(kinds)
    cloud = start(SERVICES + DEFERRED, a=backend.driver())
    client = Client(Random(0), [cloud])
    for kind in kinds:
        for operation, step in (("create", client.build), ("delete", client.remove_all)):
            with failing(backend, f"{operation}_{kind}"):
                step()
                cloud.drain()
                assert f"{operation}_{kind}_postcommit" in [call.hook for call in owed(cloud)]
            settle(cloud, backend)


def test_what_is_unrelated_does_not_wait(start):
    backend = Backend()
    cloud = start(SERVICES + DEFERRED, a=backend.driver())
    network = cloud.network()
    cloud.port(network)
    cloud.drain()
    with failing(backend, "create_security_group"):
        group = cloud.call("POST", "security-groups", {"security_group": {}})
        member = cloud.port(network, security_groups=[group["id"]])
        free = cloud.port(network), cloud.create("router")
        cloud.drain()
    heard = {resource_id for _, resource_id in backend.items}
    assert {each["id"] for each in free} <= heard
    assert member["id"] not in heard


def test_an_undone_group_takes_the_owed_create_of_a_later_rule_with_it(start):
    backend = Backend()
    cloud, other = (start(SERVICES, a=backend.driver()) for _ in range(2))

    def add_rule_and_fail(hook, item):
        if hook == "create_security_group" and item["name"] == "doomed":
            rule = {"security_group_id": item["id"], "direction": "ingress"}
            with ThreadPoolExecutor(1) as pool:
                body = {"security_group_rule": rule}
                pool.submit(other.call, "POST", "security-group-rules", body).result()
            raise DOWN

    backend.trouble = add_rule_and_fail
    reply = cloud.request("POST", "security-groups", {"security_group": {"name": "doomed"}})
    assert reply.status == 500
    settle(cloud, backend)


@pytest.mark.parametrize("kind", ["floatingip", "router"])
def test_an_address_is_held_for_a_driver_with_no_port_hooks(start, kind):
    a = driver(**{f"delete_{kind}_postcommit": fail(DOWN)})
    cloud = start(SERVICES, a=a)
    cloud.subnet(outside := cloud.network({"router:external": True}))
    place = {"floating_network_id": outside["id"]}
    if kind == "router":
        place = {"external_gateway_info": {"network_id": outside["id"]}}
    made = cloud.create(kind, place)
    same = {"network_id": outside["id"], "fixed_ips": cloud.search("port")[0]["fixed_ips"]}
    cloud.delete(kind, made)
    cloud.drain()
    assert cloud.request("POST", "ports", {"port": same}).status == 409
    setattr(a, f"delete_{kind}_postcommit", lambda context: None)
    catch_up(cloud)
    assert cloud.request("POST", "ports", {"port": same}).status == 201
