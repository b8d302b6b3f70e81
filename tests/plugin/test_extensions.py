import pytest

from ml2core.api import Attribute, ConfigError, ExtensionDriver, InvalidInput, parsers
from tests.recorder import Recorder

ON = "[ml2]\nextension_drivers = port_security,paint\n"


class Paint(ExtensionDriver):
    """Colours."""

    extension_alias = "paint"
    attributes = {
        "network": [Attribute("colour", parsers.one_of("grey", "red", "blue"), default="grey")],
        "subnet": [Attribute("coats", parsers.integer(0), default=0)],
        "port": [
            Attribute("colour", parsers.text(), default="grey", inherit=True),
            Attribute("painter", parsers.text(), stored=False),
            Attribute("shout"),
        ],
    }

    def __init__(self):
        self.painters = {}

    def process_create_port(self, plugin_context, data, result):
        if result["colour"] == "invisible":
            raise InvalidInput("no such paint")
        if result["colour"] == "explosive":
            raise ZeroDivisionError("bang")
        result["shout"] = result["colour"].upper()
        if "painter" in data:
            self.painters[result["id"]] = data["painter"]

    process_update_port = process_create_port

    def extend_port_dict(self, session, base_model, result):
        result["painter"] = self.painters.get(base_model.id, "nobody")


def test_attributes_appear_in_create_update_show_list_and_filter(start):
    cloud = start(ON, paint=Paint())
    red, grey = cloud.network(colour="red"), cloud.network()
    assert (red["colour"], grey["colour"]) == ("red", "grey")
    assert cloud.update("network", red, name="kept")["colour"] == "red"
    blue = cloud.update("network", grey, colour="blue")
    assert cloud.show("network", grey) == blue
    assert cloud.search("network", "colour=blue") == [blue]
    subnet = cloud.subnet(red, coats="2")
    assert cloud.search("subnet", "coats=2") == [subnet]
    assert cloud.call("GET", "extensions/paint")["description"] == "Colours"


def test_a_driver_may_compute_values_or_keep_them_itself(start):
    cloud = start(ON, paint=Paint(), a=(driver := Recorder()))
    port = cloud.port(cloud.network(colour="red"), painter="robot")
    assert (port["colour"], port["shout"], port["painter"]) == ("red", "RED", "robot")
    assert driver.seen("create_port_precommit")[0].current == port == cloud.show("port", port)
    repainted = cloud.update("port", port, painter="drone")
    assert repainted["revision_number"] > port["revision_number"]
    assert driver.seen("update_port_postcommit")[0].original["painter"] == "robot"
    assert cloud.search("port", "painter=drone") == [repainted]
    assert cloud.search("port", "painter=robot") == []


def test_a_filter_on_an_extensions_attribute_fills_its_pages(start):
    cloud = start(ON, paint=Paint())
    bodies = [{"name": f"{n:04}", "colour": "red" if n % 400 == 0 else "blue"} for n in range(1201)]
    for some in (bodies[:1000], bodies[1000:]):
        cloud.call("POST", "networks", {"networks": some})
    page = cloud.search("network", "colour=red&limit=4&sort_key=name&sort_dir=asc")
    assert [network["name"] for network in page] == ["0000", "0400", "0800", "1200"]


@pytest.mark.parametrize(
    ("colour", "error"),
    [
        ("invisible", (400, "InvalidInput")),
        ("explosive", (500, "ExtensionDriverError")),
        (7, (400, "HTTPBadRequest")),
    ],
)
def test_a_rejected_value_stores_nothing(start, colour, error):
    cloud = start(ON, paint=Paint())
    port = cloud.port()
    body = {"network_id": port["network_id"], "colour": colour}
    assert cloud.request("POST", "ports", {"port": body}).error == error
    assert cloud.request("PUT", f"ports/{port['id']}", {"port": {"colour": colour}}).error == error
    assert cloud.search("port") == [port]


def test_an_extension_comes_and_goes_without_harm(start):
    plain, painted = start(), start(ON, paint=Paint())
    older = plain.network()
    assert painted.show("network", older)["colour"] == "grey"
    painted.update("network", older, colour="red")
    assert "colour" not in plain.update("network", older, name="renamed")
    assert plain.request("GET", "extensions/paint").status == 404
    assert painted.show("network", older)["colour"] == "red"


@pytest.mark.parametrize(
    ("attributes", "complaint"),
    [({"port": [Attribute("name")]}, "'name'"), ({"gadget": []}, "'gadget'")],
)
def test_an_attribute_that_cannot_be_added_stops_the_start(start, attributes, complaint):
    driver = Paint()
    driver.attributes = attributes
    with pytest.raises(ConfigError, match=f"paint.*{complaint}"):
        start(ON, paint=driver)
