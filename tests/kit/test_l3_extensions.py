import pytest

from ml2core.agent.l3 import L3AgentExtension
from ml2core.api.commands import CommandFailed
from ml2core.testing import L3AgentExtensionContract
from ml2core.testing.contract import classes, l3_extension
from tests.processes import install


class Careless(L3AgentExtension):
    def add_router(self, context, data):
        self.agent_api.get_router_hosting_port(data["gw_port"]["id"])


class Meddling(L3AgentExtension):
    def update_router(self, context, data):
        self.agent_api.execute(data["id"], "nft", "add rule inet router forward drop")
        script = "table inet pile {\nchain c {\naccept\n}\n}\n"
        self.agent_api.execute(data["id"], "nft", "--file", "-", stdin=script)


class Misnamed(L3AgentExtension):
    def resource_handlers(self):
        return {"FirewalGroup": print}


@pytest.fixture
def broken_rules(tmp_path, monkeypatch):
    names = (cls.__name__ for cls in (Careless, Meddling, Misnamed))
    lines = (f"{name.lower()} = {__name__}:{name}" for name in names)
    install(tmp_path, "acme_l3", "", "\n".join(["[ml2core.agent.l3.extensions]", *lines]))
    monkeypatch.syspath_prepend(tmp_path)

    def examine(name):
        contract = L3AgentExtensionContract()
        contract.driver = name
        return {v.rule: v.detail for v in classes.examine(contract) if v.result == "failed"}

    return examine


@pytest.mark.parametrize(
    ("name", "rules"),
    [("firewall", []), ("careless", ["hooks_bear_every_router"]), ("misnamed", ["starts"])],
)
def test_without_root(broken_rules, monkeypatch, name, rules):
    def refuse(cleanup):
        raise CommandFailed("Operation not permitted")

    monkeypatch.setattr(l3_extension, "Machine", refuse)
    assert list(broken := broken_rules(name)) == rules, broken


@pytest.mark.packets
def test_faults_that_show_in_the_namespace(broken_rules):
    assert list(broken_rules("meddling")) == ["hooks_bear_repeat", "routing_left_alone"]


@pytest.mark.packets
class TestFirewall(L3AgentExtensionContract):
    driver = "firewall"


@pytest.mark.parametrize("name", ["port_forwarding", "fip_qos", "gateway_ip_qos"])
@pytest.mark.packets
def test_the_other_built_in_extensions_keep_the_contract(broken_rules, name):
    assert broken_rules(name) == {}
