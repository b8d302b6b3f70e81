import functools

import pytest

from ml2core.access import gate
from ml2core.access.caller import Caller, HTTPUnauthorized
from ml2core.testing import ApiClient

IMPLIED = ["admin", "manager", "member", "reader"]


class TokensThatSayWho:
    """In place of Keystone, for the tests of what comes after it: a token is "project role"."""

    ini = "[DEFAULT]\nauth_strategy = keystone\n"

    def __init__(self, monkeypatch):
        monkeypatch.setattr(gate, "make_identify", lambda conf: self.new_identify())

    def token(self, project, role):
        """Returns the project's id and a token."""
        return project, f"{project} {role}"

    def new_identify(self):
        """Like the real one, each server remembers its callers."""
        check = functools.cache(self._check)
        return lambda env: check(*(env.get(f"HTTP_X_{n}_TOKEN", "") for n in ("AUTH", "SERVICE")))

    def _check(self, token, service_token):
        project, _, role = token.partition(" ")
        if not role:
            raise HTTPUnauthorized("Keystone")
        roles = IMPLIED[IMPLIED.index(role) :] if role in IMPLIED else [role]
        service_roles = service_token.split()[1:]
        return Caller(project, "user", tuple(roles), tuple(service_roles))


class User(ApiClient):
    def __init__(self, cloud, project_id, token):
        self.cloud, self.project_id, self.token = cloud, project_id, token

    def _send(self, method, target, data, headers):
        token = {"X-Auth-Token": self.token} if self.token else {}
        return self.cloud._send(method, target, data, headers | token)


class Tenants:
    """A server with an admin, and a member in each of two projects."""

    def __init__(self, cloud, identity):
        self.cloud, self._identity = cloud, identity
        self.admin = self.user("admin", "admin")
        self.service = self.user("service", "service")
        self.red, self.blue = self.user("red", "member"), self.user("blue", "member")

    def user(self, project, role):
        return User(self.cloud, *self._identity.token(project, role))


@pytest.fixture
def identity(monkeypatch):
    return TokensThatSayWho(monkeypatch)


@pytest.fixture
def start_tenants(start, identity):
    return lambda ini="", **drivers: Tenants(start(identity.ini + ini, **drivers), identity)


@pytest.fixture
def tenants(start_tenants):
    return start_tenants()
