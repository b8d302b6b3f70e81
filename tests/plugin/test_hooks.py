import pytest
import sqlalchemy as sa

from ml2core.api import InvalidInput, MechanismDriver
from tests.recorder import HOOKS, Recorder


def test_every_hook_fires_for_every_driver_in_the_configured_order(start):
    order = []

    def noting(name):
        return Recorder(**{hook: lambda _, h=hook: order.append((h, name)) for hook in HOOKS})

    cloud = start(b=noting("b"), a=noting("a"))
    subnet = cloud.subnet(network := cloud.network())
    made = [("network", network), ("subnet", subnet), ("port", cloud.port(network))]
    for kind, resource in made:
        cloud.update(kind, resource, name="renamed")
    for kind, resource in reversed(made):
        cloud.delete(kind, resource)

    events = [f"{operation}_{kind}" for operation in ("create", "update") for kind, _ in made]
    events += [f"delete_{kind}" for kind, _ in reversed(made)]
    assert order == [
        (f"{event}_{phase}", name)
        for event in events
        for phase in ("precommit", "postcommit")
        for name in "ba"
    ]


def test_a_hook_sees_the_resource_as_the_api_shows_it(start):
    cloud = start(a=(driver := Recorder()))
    port = cloud.port(name="before")
    renamed = cloud.update("port", port, name="after")
    network = cloud.show("network", {"id": port["network_id"]})
    for phase in ("precommit", "postcommit"):
        (context,) = driver.seen(f"update_port_{phase}")
        assert (context.original, context.current) == (port, renamed)
        assert context.network.current == network
        assert context.network.network_segments[0]["network_id"] == network["id"]


@pytest.mark.parametrize("phase", ["precommit", "postcommit"])
def test_what_a_driver_does_to_its_context_reaches_nobody(start, phase):
    def spoil(context):
        context.current["name"] = "spoilt"
        context.current["fixed_ips"].clear()
        context.network.current["subnets"].clear()

    cloud = start(a=Recorder(**{f"create_port_{phase}": spoil}), b=(later := Recorder()))
    port = cloud.port(name="mine")
    assert port == cloud.show("port", port) == later.seen(f"create_port_{phase}")[0].current
    assert (port["name"], len(port["fixed_ips"])) == ("mine", 1)
    assert later.seen(f"create_port_{phase}")[0].network.current["subnets"]


@pytest.mark.parametrize(
    ("error", "answer"),
    [(InvalidInput("no"), (400, "InvalidInput")), (KeyError("no"), (500, "MechanismDriverError"))],
)
def test_a_precommit_hook_that_raises_leaves_no_row_segment_or_address(start, error, answer):
    cloud = start(a=(first := Recorder()), b=(second := Recorder()))
    cloud.subnet(network := cloud.network())
    first.calls.clear()
    second.on = {"create_network_precommit": error, "create_port_precommit": error}
    assert cloud.request("POST", "networks", {"network": {}}).error == answer
    reply = cloud.request("POST", "ports", {"port": {"network_id": network["id"]}})
    assert reply.error == answer
    assert "no" in reply.message

    assert (len(cloud.search("network")), cloud.search("port")) == (1, [])
    assert first.hooks("postcommit") == []
    second.on = {}
    assert cloud.network()["provider:segmentation_id"] == 2
    assert cloud.port(network)["fixed_ips"][0]["ip_address"] == "192.0.2.2"


def test_a_precommit_hook_can_refuse_an_update_and_a_delete(start):
    refusal = InvalidInput("no")
    cloud = start(a=Recorder(update_port_precommit=refusal, delete_port_precommit=refusal))
    port = cloud.port()
    assert cloud.request("PUT", f"ports/{port['id']}", {"port": {"fixed_ips": []}}).status == 400
    assert cloud.request("DELETE", f"ports/{port['id']}").status == 400
    assert cloud.show("port", port) == port
    assert cloud.port({"id": port["network_id"]})["fixed_ips"] != port["fixed_ips"]


def test_only_a_postcommit_hook_finds_the_row_from_another_connection(start):
    other, found = start(), {}

    def look(hook):
        def run(context):
            mine = len(driver.core.get_networks(context.plugin_context))
            found[hook] = (mine, len(other.search("network")))

        return run

    driver = Recorder(**{h: look(h) for h in HOOKS if h.startswith("create_network")})
    start(a=driver).call("POST", "networks", {"networks": [{}, {}]})
    assert found == {"create_network_precommit": (2, 0), "create_network_postcommit": (2, 2)}


def test_a_drivers_own_rows_share_the_transaction(start):
    notes = sa.Table("notes", sa.MetaData(), sa.Column("name", sa.String(20)))

    def note(context):
        context.plugin_context.session.execute(notes.insert(), {"name": context.current["name"]})
        context.plugin_context.session.commit()
        if context.current["name"] == "refused":
            raise InvalidInput("no")

    cloud = start(a=Recorder(create_network_precommit=note))
    notes.create(engine := cloud._server.database.engine)
    try:
        cloud.network(name="kept")
        assert cloud.request("POST", "networks", {"network": {"name": "refused"}}).status == 400
        with cloud.core.transaction() as session:
            assert session.scalars(sa.select(notes)).all() == ["kept"]
    finally:
        notes.drop(engine)


def test_deleting_a_network_tells_drivers_of_its_subnets_first(start):
    cloud = start(a=(driver := Recorder()))
    cloud.subnet(network := cloud.network())
    cloud.delete("network", network)
    assert driver.hooks("postcommit")[2:] == [
        "delete_subnet_postcommit",
        "delete_network_postcommit",
    ]


def test_a_hook_may_call_back_by_the_private_names_of_neutron(start):
    def activate(context):
        context._plugin.update_port_status(context._plugin_context, context.current["id"], "ACTIVE")

    cloud = start(a=Recorder(create_port_postcommit=activate))
    assert cloud.show("port", cloud.port())["status"] == "ACTIVE"


def test_bind_port_is_told_that_it_has_no_session(start, caplog):
    start(a=Recorder(bind_port=lambda context: context.plugin_context.session)).port(host="h1")
    assert "use `with self.core.transaction()" in caplog.text


def test_a_driver_may_choose_its_hooks_when_it_is_initialized(start):
    class Late(MechanismDriver):
        def initialize(self):
            self.create_network_precommit = self.create_network_postcommit = seen.append

    seen = []
    network = start(late=Late()).network()
    assert [context.current for context in seen] == [network, network]
