"""Policy files that were written for Neutron."""

import json

import pytest
from oslo_config import cfg

from ml2core import config, server
from ml2core.api import ConfigError

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture
def policy_ini(tmp_path):
    def policy_ini(rules):
        (tmp_path / "rules.yaml").write_text(json.dumps(rules))
        return f"[oslo_policy]\npolicy_file = {tmp_path}/rules.yaml\n"

    return policy_ini


@pytest.fixture
def under(start_tenants, policy_ini):
    return lambda rules: start_tenants(policy_ini(rules))


@pytest.fixture
def check(tmp_path, identity, database):
    def check(ini):
        (tmp_path / "a.ini").write_text(identity.ini + ini)
        return config.check([f"--config-file={tmp_path}/a.ini"], cfg.ConfigOpts(), server.check)

    return check


@pytest.mark.parametrize(
    ("rules", "put", "post"),
    [
        ({"update_subnets_tags": "!"}, 403, 403),
        ({"create_subnets_tags": "!"}, 200, 403),
        ({"update_subnets_tags": "!", "update_subnet:tags": "@"}, 200, 200),
        ({"update_subnets_tags": "rule:update_subnet:tags"}, 200, 200),
        ({"create_subnets_tags": "rule:create_subnet:tags"}, 200, 200),
    ],
)
def test_an_older_name_counts_unless_the_newer_is_there(under, rules, put, post):
    red = under(rules).red
    path = f"subnets/{red.subnet(red.network())['id']}/tags"
    assert [red.request(m, path, {"tags": ["a"]}).status for m in ("PUT", "POST")] == [put, post]


def test_neutrons_helper_rules(under):
    tenants = under(
        {
            "create_security_group_rule": "rule:admin_or_sg_owner",
            "delete_security_group_rule": "rule:admin_owner_or_sg_owner and "
            "not rule:rule_default_sg",
        }
    )
    reader = tenants.user("red", "reader")
    group = tenants.red.call("POST", "security-groups", {"security_group": {}})
    body = {"security_group_rule": {"security_group_id": group["id"], "direction": "ingress"}}
    rule = reader.call("POST", "security-group-rules", body)
    reader.call("DELETE", f"security-group-rules/{rule['id']}")
    (default,) = reader.call("GET", "security-groups?name=default")
    path = f"security-group-rules/{default['security_group_rules'][0]['id']}"
    assert reader.request("DELETE", path).status == 403


def test_a_project_reads_its_own_quota_whatever_get_quota_says(under):
    red = under({"get_quota": "rule:admin_only"}).red
    paths = ("red", "red/details", "red/default", "blue", "blue/details", "")
    assert [red.request("GET", f"quotas/{path}").status for path in paths] == [200] * 3 + [403] * 3


def test_is_admin_and_older_ways_to_name_a_value(under):
    tenants = under(
        {
            "create_network": "is_admin:True",
            "create_subnet": "not tenant_id:%(network_tenant_id)s",
            "update_subnetpool": "not rule:shared",
        }
    )
    admin = tenants.admin
    assert tenants.red.request("POST", "networks", {"network": {}}).status == 403
    subnet = {"network_id": admin.network()["id"], "cidr": "10.0.0.0/24", "ip_version": 4}
    assert admin.request("POST", "subnets", {"subnet": subnet}).status == 403
    pool = admin.create("subnetpool", prefixes=["10.8.0.0/16"], shared=True)
    assert admin.request("PUT", f"subnetpools/{pool['id']}", {"subnetpool": {}}).status == 403


def test_who_may_create_for_another_project(under):
    tenants = under({"context_can_set_project_id": "role:agent", "create_network": "@"})
    body = {"network": {"project_id": "blue"}}
    assert tenants.red.request("POST", "networks", body).status == 400
    assert tenants.user("red", "agent").request("POST", "networks", body).status == 201


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ("create_netwrok", "Did you mean create_network?"),
        ("create_port:mac_adress", "Did you mean create_port:mac_address?"),
        ("make_network", "restricts nobody"),
        ("default", "needs only the rule of its operation"),
        ("create_default_security_group", "every project gets a default security group"),
    ],
)
def test_a_rule_that_is_never_checked_is_a_warning(check, policy_ini, rule, advice):
    report = check(policy_ini({rule: "!"}))
    (warning,) = report.warnings
    assert f"the rule {rule} " in warning
    assert advice in warning
    assert report.errors == []


def test_helpers_and_rules_for_an_api_that_we_lack_are_no_mistake(check, policy_ini):
    rules = {"ours": "role:x", "create_port:name": "rule:ours", "get_trunk:tags": "rule:get_trunk"}
    report = check(policy_ini(rules))
    assert report.warnings == report.errors == []


def test_a_policy_file_that_is_not_read_is_a_warning(check, tmp_path):
    (tmp_path / "policy.json").write_text("{}")
    assert "policy.json is not read" in check("").warnings[0]


def test_a_policy_without_authentication_is_a_warning(start, policy_ini, caplog):
    start(policy_ini({"create_network": "!"}))
    assert "rules.yaml is ignored: without authentication" in caplog.text


def test_a_check_by_a_web_server_is_refused(under):
    with pytest.raises(ConfigError, match="asks a web server"):
        under({"create_network": "role:admin or http://127.0.0.1:1/ask"})
