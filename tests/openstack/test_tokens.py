"""What each kind of Keystone token may do."""

import uuid

import keystoneauth1.session
import pytest

from .deployment import MARKS

pytestmark = MARKS


@pytest.fixture
def ask(deployment):
    def ask(token, method="GET", path="", headers=(), **network):
        return keystoneauth1.session.Session(timeout=120).request(
            f"{deployment.url}/v2.0/networks{path}",
            method,
            headers=dict(headers) | ({"X-Auth-Token": token} if token else {}),
            json={"network": network} if network else None,
            raise_exc=False,
        )

    return ask


@pytest.fixture
def new_project(deployment):
    """Returns a token for each role."""
    keystone = deployment.keystone

    def new_project(*roles):
        project_id = keystone.create("project", name=uuid.uuid4().hex)
        return [keystone.add_user(uuid.uuid4().hex, project_id, r).get_token() for r in roles]

    return new_project


@pytest.mark.parametrize("token", [None, "made-up", "gAAAAA" + "x" * 177], ids=["none", "a", "b"])
def test_a_bad_token_is_sent_to_keystone(deployment, ask, token):
    reply = ask(token, headers={"X-Identity-Status": "Confirmed", "X-Roles": "admin"})
    assert reply.status_code == 401
    assert deployment.keystone.url in reply.headers["WWW-Authenticate"]


def test_a_revoked_token_is_refused(deployment, ask, new_project):
    [token], keystone = new_project("member"), deployment.keystone
    keystone.admin.delete(f"{keystone.url}/auth/tokens", headers={"X-Subject-Token": token})
    assert ask(token).status_code == 401


@pytest.mark.parametrize("scope", [{"unscoped": True}, {"system_scope": "all"}], ids=str)
def test_even_an_admins_token_needs_a_project(deployment, ask, scope):
    reply = ask(deployment.keystone.session("admin", **scope).get_token())
    assert reply.status_code == 403
    assert "scoped to a project" in reply.text


def test_a_reader_reads_a_member_writes_and_an_admin_does_everything(ask, new_project):
    reader, member = new_project("reader", "member")
    stranger, admin = new_project("member", "admin")
    path = "/" + ask(member, "POST", name="mine").json()["network"]["id"]

    def statuses(*request, **network):
        tokens = (stranger, reader, member, admin)
        return [ask(token, *request, **network).status_code for token in tokens]

    assert statuses("GET", path) == [404, 200, 200, 200]
    assert statuses("PUT", path, name="ours") == [404, 403, 200, 200]
    assert statuses("PUT", path, **{"router:external": True}) == [404, 403, 403, 200]
    assert "provider:network_type" not in ask(member, "GET", path).text
    assert "provider:network_type" in ask(admin, "GET", path).text
    assert ask(reader, "DELETE", path, headers={"X-Roles": "admin"}).status_code == 403
    assert ask(member, "DELETE", path).status_code == 204
