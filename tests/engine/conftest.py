import pytest

from tests.access.conftest import identity, start_tenants  # noqa: F401

from .racks import RackService

ON = "[DEFAULT]\nservice_plugins = racks\n"


@pytest.fixture
def start_racks(start_tenants, database_url):  # noqa: F811
    return lambda ini="", **drivers: start_tenants(ON + ini, racks=RackService(), **drivers)


@pytest.fixture
def tenants(start_racks):
    return start_racks()


def below(client, parent_path, kind, **attributes):
    """Creates a nested resource, and returns its path."""
    made = client.call("POST", f"{parent_path}/{kind}s", {kind: attributes})
    return f"{parent_path}/{kind}s/{made['id']}"


def new_rack(client, **attributes):
    return f"racks/{client.create('rack', attributes)['id']}"


def share(owner, rack, project):
    grant = {"object_type": "rack", "object_id": rack["id"], "action": "access_as_shared"}
    return owner.call("POST", "rbac-policies", {"rbac_policy": grant | {"target_tenant": project}})
