"""What /openapi.json says."""

import re
import subprocess
import sys

import openapi_spec_validator
import pytest

from ml2core.api import Action, Attribute, ResourceExtension, ServicePlugin, parsers
from ml2core.testing import Cloud
from tests.access.conftest import identity, start_tenants  # noqa: F401


def test_it_is_valid_openapi(document):
    openapi_spec_validator.validate(document)


def test_it_has_every_route_of_the_api(cloud, document):
    def bare(path):
        return re.sub(r"\{\w+\}", "{}", path).replace("_", "-")

    routes = cloud._server.app._routes.items()
    served = {(m.lower(), bare(path)) for path, route in routes for m in route.methods}
    listed = {(m, bare(path)) for path, methods in document["paths"].items() for m in methods}
    assert listed == {each for each in served if not re.search("/tenants|/openapi", each[1])}


def test_a_third_partys_resource_is_described(document):
    schemas, paths = document["components"]["schemas"], document["paths"]
    new, changed = schemas["rack.create"]["properties"], schemas["rack.update"]["properties"]
    assert (new["height"]["type"], new["height"]["default"]) == ("integer", 42)
    assert "network_id" in new.keys() - changed.keys()
    assert "console_port_id" in schemas["rack"]["properties"].keys() - new.keys()
    assert schemas["cable.create"]["properties"] == {
        "colour": {"type": "string", "enum": ["red", "blue"], "default": "red"}
    }
    assert "rack_id" in schemas["port"]["properties"]
    asked = {each["name"] for each in paths["/v2.0/racks"]["get"]["parameters"]}
    assert {"height", "tags-any", "fields", "sort_key", "limit", "marker"} <= asked
    assert "put" in paths["/v2.0/racks/{id}/grow"]
    assert paths["/v2.0/racks/{rack_id}/slots/{id}/tags"]["put"]["requestBody"]["required"]


@parsers.described(type="string", pattern="^[A-Z]+$")
def shout(value):
    return value.upper()


class Odd(ResourceExtension):
    name = "network"
    attributes = (
        Attribute("shout", parsers.optional(shout), default=None),
        Attribute("ratio", float, default=1),
        Attribute("anything", lambda value: value),
        Attribute("limit", parsers.integer(1, 9), default=0),
        Attribute("secret", parsers.text(), visible=False),
    )
    actions = (
        Action("GET", "{id}/odd/{one}", lambda *_, **__: None, rule="get_network"),
        Action("PUT", "{id}/odd/{other}", lambda *_, **__: None, rule="get_network"),
    )


class OddService(ServicePlugin):
    def get_api_resources(self):
        return [Odd()]


def test_what_a_parser_does_not_say_is_left_open(tmp_path):
    with Cloud(
        tmp_path, "[DEFAULT]\nservice_plugins = odd", drivers={"odd": OddService()}
    ) as cloud:
        document = cloud.request("GET", "/openapi.json").body
    openapi_spec_validator.validate(document)
    shown, new = (
        document["components"]["schemas"][name]["properties"]
        for name in ("network", "network.create")
    )
    assert new["shout"]["anyOf"][0] == {"type": "string", "pattern": "^[A-Z]+$"}
    assert shown["ratio"] == {"type": ["number", "null"]}
    assert new["anything"] == shown["anything"] == {}
    assert "secret" in new.keys() - shown.keys()
    assert set(document["paths"]["/v2.0/networks/{id}/odd/{one}"]) == {"get", "put"}
    assert "/v2.0/routers" not in document["paths"]


@pytest.mark.usefixtures("database_url")
def test_it_needs_the_credentials_that_it_names(start_tenants):  # noqa: F811
    tenants = start_tenants()
    assert tenants.cloud.request("GET", "/openapi.json").status == 401
    assert tenants.red.request("GET", "/openapi.json").body["security"] == [{"keystone": []}]


def test_a_server_loads_none_of_it_until_it_is_asked(tmp_path):
    program = f"""
import sys
from ml2core.testing import Cloud
with Cloud({str(tmp_path)!r}) as cloud:
    for path in ("networks", "/openapi.json"):
        cloud.request("GET", path)
        print("ml2core.rest.openapi" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"False", b"True"]
