"""A method that looks like a hook, and is none, is named at the start."""

import pytest

from ml2core import config, server
from ml2core.api import ExtensionDriver, MechanismDriver
from ml2core.managers.misspelt import OPTIONAL_KINDS

from .test_kinds import SERVICES


def having(base, *names):
    return type("Acme", (base,), {name: lambda self, *arguments: print() for name in names})()


@pytest.fixture
def build(tmp_path, caplog):
    """Builds a server, which opens no database."""

    def build(ini="", **drivers):
        options = [f"{name}_drivers = {name}" for name in drivers]
        (tmp_path / "ml2.ini").write_text("\n".join([ini, "[ml2]", *options]))
        conf = config.load([f"--config-file={tmp_path / 'ml2.ini'}"])
        caplog.clear()
        return server.Server(conf, server.load_drivers(conf, drivers))

    return build


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.name.endswith("misspelt")]


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("creat_port_postcommit", "create_port_postcommit"),
        ("add_port_postcommit", "create_port_postcommit"),
        ("remove_subnet_precommit", "delete_subnet_precommit"),
        ("create_prot_postcommit", "create_port_postcommit"),
        ("update_ports_precommit", "update_port_precommit"),
        ("create_securitygroup_postcommit", "create_security_group_postcommit"),
        ("delete_security_group_rules_postcommit", "delete_security_group_rule_postcommit"),
        ("create_floating_ip_postcommit", "create_floatingip_postcommit"),
        ("create_policy_postcommit", "create_qos_policy_postcommit"),
        ("create_port_post_commit", "create_port_postcommit"),
        ("delete_network_postcomit", "delete_network_postcommit"),
        ("update_network_pre", "update_network_precommit"),
        ("createPortPostcommit", "create_port_postcommit"),
        ("port_create_postcommit", "create_port_postcommit"),
        ("finish_sync_postcommit", "finish_resync_postcommit"),
        ("bind_ports", "bind_port"),
        ("bind_prot", "bind_port"),
        ("initialise", "initialize"),
        ("get_worker", "get_workers"),
    ],
)
def test_the_nearest_hook_is_named(build, caplog, wrong, right):
    build(mechanism=having(MechanismDriver, wrong))
    (warning,) = warnings(caplog)
    assert f"mechanism driver mechanism has a method {wrong}," in warning
    assert f"Did you mean {right}?" in warning


@pytest.mark.parametrize(
    ("wrong", "right"),
    [("process_create_prot", "process_create_port"), ("extend_ports_dict", "extend_port_dict")],
)
def test_an_extension_drivers_too(build, caplog, wrong, right):
    build(extension=having(ExtensionDriver, wrong, "process_update_port", "process_queue"))
    (warning,) = warnings(caplog)
    assert wrong in warning
    assert f"Did you mean {right}?" in warning


def test_a_kind_that_is_turned_off_is_told_from_a_slip(build, caplog):
    driver = having(MechanismDriver, "create_router_postcommit", "delete_floatingip_precommit")
    build("[DEFAULT]\nservice_plugins =", mechanism=driver)
    (warning,) = warnings(caplog)
    assert "router is not in [DEFAULT] service_plugins: create_router_postcommit, del" in warning
    build(SERVICES, mechanism=driver)
    assert warnings(caplog) == []


def test_an_unknown_kind_may_be_another_plugins(build, caplog):
    build(mechanism=having(MechanismDriver, "create_widget_postcommit"))
    assert "add that to [DEFAULT] service_plugins" in warnings(caplog)[0]


def test_the_list_of_optional_kinds_is_right(build):
    few, many = (
        set(build(ini).engine.journal.object_types.values())
        for ini in (
            "[DEFAULT]\nservice_plugins =",
            SERVICES.replace("router,", "router,trunk,port_forwarding,", 1),
        )
    )
    assert many - few == OPTIONAL_KINDS.keys()


def test_helpers_are_left_alone(build, caplog):
    class Acme(MechanismDriver):
        def create_port_postcommit(self, context):
            self.do_create_port_postcommit(context)
            self.handle_port_postcommit(context)

    helpers = """
        do_create_port_postcommit handle_port_postcommit _create_prot_postcommit create_port
        delete_security_group_rule_from_switch find_port unbind_port bind_vlan commit commit_config
        run_postcommit flush_postcommit_queue get_ports update_port_status http_post sync_network
    """
    build(mechanism=having(Acme, *helpers.split()))
    assert warnings(caplog) == []


def test_our_own_drivers_give_no_warning(build, caplog):
    ours = "mechanism_drivers = " + ",".join(["openvswitch", "linuxbridge", "l2population"])
    build(SERVICES + ours)
    assert warnings(caplog) == []
