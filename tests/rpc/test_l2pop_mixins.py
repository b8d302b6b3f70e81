import pytest

from ml2core.api import InvalidInput
from ml2core.rpc.l2pop import FLOODING_ENTRY, L2populationRpcCallBackMixin, PortInfo

from .support import Calls

ENTRIES = {"n": {"segment_id": 1, "ports": {"192.0.2.1": [list(FLOODING_ENTRY), ["m", "i"]]}}}


class Agent(L2populationRpcCallBackMixin):
    host = "h1"
    fdb_add = fdb_remove = fdb_update = None

    def __init__(self):
        self.fdb_add, self.fdb_remove, self.fdb_update = Calls(), Calls(), Calls()


def test_pairs_become_port_infos_and_each_message_finds_its_method():
    agent = Agent()
    agent.add_fdb_entries(None, ENTRIES)
    agent.remove_fdb_entries(None, ENTRIES, host="h1")
    agent.update_fdb_entries(None, {"chg_ip": {"n": {"192.0.2.1": {"after": [["m", "j"]]}}}})
    for [(_, entries)] in (agent.fdb_add, agent.fdb_remove):
        assert entries["n"]["ports"]["192.0.2.1"] == [FLOODING_ENTRY, PortInfo("m", "i")]
    assert agent.fdb_update[0][1]["chg_ip"]["n"]["192.0.2.1"]["after"][0].ip_address == "j"


def test_messages_for_another_host_and_malformed_ones_change_nothing():
    agent = Agent()
    for method in (agent.add_fdb_entries, agent.remove_fdb_entries, agent.update_fdb_entries):
        method(None, ENTRIES, host="h2")
        with pytest.raises(InvalidInput):
            method(None, ["not a table"])
    assert not agent.fdb_add + agent.fdb_remove + agent.fdb_update
