"""Drivers that the kit must not fail: the built-in ones, and some unusual ones."""

import logging.handlers
import socket
import time
from importlib.metadata import distribution

import pytest
from oslo_config import cfg

from ml2core.api import InvalidInput, MechanismDriver, PeriodicWorker
from ml2core.managers.loading import first_name
from ml2core.testing.contract import classes

BUILT_IN = [
    pytest.param(contract, entry.name, id=entry.name)
    for contract in classes.CONTRACTS
    for entry in distribution("ml2core").entry_points.select(group=contract._manager.group)
    # Those drivers need a controller, which tests/opendaylight and tests/ovn give them.
    if entry.name == first_name(entry.name) and entry.name not in ("opendaylight", "ovn")
]
LOG = logging.Logger(__name__)


@pytest.mark.parametrize(("contract_class", "name"), BUILT_IN)
def test_a_built_in_driver_passes(contract_class, name):
    contract = contract_class()
    contract.driver = name
    verdicts = classes.examine(contract)
    assert not [verdict.detail for verdict in verdicts if verdict.result == "failed"]
    assert len([verdict for verdict in verdicts if verdict.result == "passed"]) >= 3


class Unusual(MechanismDriver):
    """Deferred and choosy. It logs to a socket, and its worker sleeps and never catches up."""

    deferred = True

    def __init__(self):
        cfg.CONF.register_opt(cfg.StrOpt("only"), "unusual")

    def get_workers(self):
        return [PeriodicWorker(lambda: time.sleep(0.01), 0.01)]

    def create_network_precommit(self, context):
        LOG.warning("a network")
        if context.network_segments[0]["network_type"] != cfg.CONF.unusual.only:
            raise InvalidInput("Not this type.")

    def create_port_precommit(self, context):
        port_id = context.current["id"]
        self.core.add_provisioning_component(context.plugin_context, port_id, "port", "slow")

    def delete_port_postcommit(self, context):
        time.sleep(0)

    def bind_port(self, context):
        for agent in context.host_agents("Acme agent"):
            self.switch = agent["configurations"]["acme_switch"]


def test_what_the_kit_cannot_judge_is_skipped_with_the_reason(verdicts, monkeypatch):
    with socket.socket(type=socket.SOCK_DGRAM) as collector:
        collector.bind(("127.0.0.1", 0))
        handler = logging.handlers.DatagramHandler(*collector.getsockname())
        monkeypatch.setattr(LOG, "handlers", [handler])
        found = verdicts(Unusual, config="[unusual]\nonly = vlan")
        handler.close()
    assert found["delete_bears_unseen"].result == "passed"
    assert "Set `patience`" in found["blocks_completed"].detail
    assert "needs 'acme_switch' from the host's agent" in found["bind_picks_offered_segment"].detail


def test_the_kit_never_uses_the_configured_database(tmp_path, monkeypatch):
    monkeypatch.setenv("OS_DATABASE__CONNECTION", f"sqlite:///{tmp_path}/real.db")
    contract = classes.TypeDriverContract()
    contract.driver, contract.config = "local", f"[DEFAULT]\nstate_path = {tmp_path}"
    assert classes.examine(contract)[0].result == "passed"
    assert not list(tmp_path.iterdir())
