"""ml2 topology, run as a command on a cloud's database."""

import itertools
import json
import os
import re
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from ml2core.api import constants
from ml2core.cli.main import main
from ml2core.testing import Cloud
from ml2core.testing.global_conf import borrowed

from . import clouds

SVG = "{http://www.w3.org/2000/svg}"
ODD_NAMES = [
    "</svg></script><script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "a & b ]]> <!-- $title \\N",
    "\x1b[31m\u202e\uffff\nnext",
    "网" * 255,
]


@pytest.fixture
def cloud(tmp_path):
    with Cloud(tmp_path, clouds.INI) as cloud:
        yield cloud


@pytest.fixture
def ml2(tmp_path):
    def run(*arguments):
        with borrowed():
            return main(clouds.command(tmp_path, *arguments))

    return run


@pytest.fixture
def draw(ml2, tmp_path):
    """Returns each card's words by its name, having checked that no card covers another."""

    def draw(*arguments):
        assert ml2("-o", tmp_path / "cloud.svg", *arguments) == 0
        root = ElementTree.parse(tmp_path / "cloud.svg").getroot()
        cards, boxes = {}, []
        for block in root.findall(f"{SVG}g"):
            for card in block.findall(f"{SVG}g"):
                name, *words = (each.text for each in card.iter(f"{SVG}text"))
                cards[name] = " ".join(words)
                x, y = map(sum, zip(corner(block), corner(card), strict=True))
                width, height = (float(card[0].get(key)) for key in ("width", "height"))
                boxes.append((x, y, x + width, y + height))
        draw.size = float(root.get("width")), float(root.get("height"))
        draw.links = sum("link" in each.get("class") for each in root.iter(f"{SVG}path"))
        assert all(box[2] < draw.size[0] and box[3] < draw.size[1] for box in boxes)
        for a, b in itertools.combinations(boxes, 2):
            assert a[2] <= b[0] or b[2] <= a[0] or a[3] <= b[1] or b[3] <= a[1]
        return cards

    return draw


def corner(element):
    return map(float, re.findall(r"-?\d+", element.get("transform")))


def test_it_draws_the_cloud_and_says_why_things_are_down(cloud, draw, capsys):
    clouds.small(cloud)
    cards = draw()
    assert "4 networks, 2 routers, 72 ports (5 down), 5 hosts (1 down)." in capsys.readouterr().out
    assert draw.links == 5
    assert "interface 10.0.1.1 to web" in cards["shop"]
    assert "web-3 10.0.1.4 compute-3 not wired on host compute-3; its Open" in cards["web"]
    assert "no driver could bind it on host compute-9" in cards["data"]
    assert re.search("3 VM ports compute-3 not wired .* 57 VM ports 2 hosts", cards["build"])
    assert re.match("DOWN .* dead; last heartbeat at", cards["compute-3"])
    assert "DOWN" not in cards["compute-1"]


def test_networks_and_routers_say_why_too(cloud, draw):
    agent = cloud.agent("net-1", constants.AGENT_TYPE_L3)
    clouds.routed(cloud, clouds.external(cloud), "red", {"one": "10.0.0.0/24"})
    agent.die()
    cloud.network(name="off", admin_state_up=False)
    cloud.create("router", name="stopped", admin_state_up=False)
    cards = draw()
    assert re.match("DOWN .*disabled", cards["off"])
    assert re.match("DOWN .*disabled", cards["stopped"])
    assert "its L3 agent on net-1 is dead" in cards["red"]


def test_a_project_gets_its_own_and_what_it_uses(cloud, draw, tmp_path):
    clouds.small(cloud)
    shared = cloud.network(name="shared", shared=True)
    for project in ("shop", "ci"):
        cloud.port(shared, name=f"guest-of-{project}", project_id=project)
    cards = draw("--project", "ci")
    hosts = {"net-1", "compute-1", "compute-2", "compute-3"}
    assert set(cards) == {"public", "ci", "build", "shared", *hosts}
    assert "gateway" in cards["ci"]
    assert "guest-of-ci" in cards["shared"]
    assert "shop" not in (tmp_path / "cloud.svg").read_text()
    assert "floating IP" in draw("--project", "shop")["public"]


def test_two_thousand_ports_fit_on_a_page_and_each_is_listed(cloud, draw, ml2, tmp_path):
    clouds.large(cloud)
    cards = draw()
    assert max(draw.size) < 2500
    assert "100 VM ports 12 hosts" in cards["team5-back"]
    assert "9 VM ports compute-07 not wired" in cards["team1-back"]
    assert ml2("-o", tmp_path / "cloud.html") == 0
    listed = set(re.findall(r"<b>(.*?)</b>", (tmp_path / "cloud.html").read_text()))
    assert len({name for name in listed if re.fullmatch(r"team\d-\w+-\d+", name)}) == 2000


def test_many_reasons_and_many_networks_stay_within_bounds(cloud, draw):
    cidrs = {f"net-{n}": f"10.0.{n}.0/24" for n in range(30)}
    first, *_ = clouds.routed(cloud, clouds.external(cloud), "red", cidrs)
    clouds.vms(cloud, first, {f"vm-{n}": f"nowhere-{n}" for n in range(40)})
    cards = draw()
    assert "35 VM ports 35 hosts 35 other reasons, such as: no driver" in cards["net-0"]
    # Only the gateway has a line.
    assert draw.links == 1
    assert all("router red" in cards[name] for name in cidrs)
    assert max(draw.size) < 3000


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(dict(attributes))

    def handle_data(self, data):
        self.text += data


def test_names_stay_text(cloud, draw, ml2, tmp_path):
    project = ODD_NAMES[0]
    for name in ODD_NAMES:
        network = cloud.network(name=name, project_id=project)
        cloud.port(network, name=name, host=name, device_id=name)
        cloud.create("router", name=name, project_id=project)
    assert {"a & b ]]> <!-- $title \\N", r"\x1b[31m\u202e\uffff\nnext"} <= set(draw())
    assert ml2("-o", tmp_path / "cloud.html", "--project", project) == 0
    page = Page((tmp_path / "cloud.html").read_text())
    assert page.tags.count("script") == 1
    assert not page.attributes & {"src", "href", "onerror"}
    assert all(name in page.text for name in ODD_NAMES if name.isprintable())


@pytest.mark.parametrize("arguments", [(), ("--project", "nobody")])
def test_an_empty_cloud_says_so(cloud, draw, capsys, arguments):
    assert draw(*arguments) == {}
    assert "There is nothing to draw" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["-o", "cloud.png"], "End its name with .svg or .html"),
        (["-o", "nowhere/cloud.svg"], "cannot write nowhere/cloud.svg: No such file"),
        (["-o", "folder.svg"], "cannot write folder.svg: It is not a regular file"),
        (["-o", "old.svg", "--project", ""], "--project is empty"),
        (["-o", "old.svg", "--project", "\udcff"], "Invalid input for project_id"),
    ],
)
def test_bad_input_changes_no_file(cloud, ml2, tmp_path, monkeypatch, capsys, arguments, complaint):
    (out := tmp_path / "out").mkdir()
    (out / "folder.svg").mkdir()
    (out / "old.svg").write_text("old")
    monkeypatch.chdir(out)
    assert ml2(*arguments) == 1
    assert complaint in capsys.readouterr().err
    assert sorted(each.name for each in out.rglob("*")) == ["folder.svg", "old.svg"]
    assert (out / "old.svg").read_text() == "old"


def test_without_the_extra_it_names_it(ml2, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert ml2("-o", tmp_path / "cloud.svg") == 1
    assert "install ml2core with its 'pictures' extra" in capsys.readouterr().err


BROWSER_FLAGS = """
--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --dump-dom
"""
TYPE_AND_CLICK = """
<script>
  const all = selector => [...document.querySelectorAll(selector)];
  const seen = [], look = () => seen.push([
    all("li:not([hidden]) b").map(each => each.textContent),
    all(".found > text:first-of-type").map(each => each.textContent),
  ]);
  const type = text => {
    byId("search").value = text;
    byId("search").dispatchEvent(new Event("input"));
  };
  type("RUNNER-58"); look();
  all(".found")[0].dispatchEvent(new MouseEvent("click", { bubbles: true })); look();
  type("10.0.2."); byId("down").click(); look();
  document.documentElement.textContent = JSON.stringify(seen);
</script>
"""


@pytest.mark.external
def test_a_browser_finds_a_port_inside_its_group(cloud, ml2, tmp_path):
    clouds.small(cloud)
    page = tmp_path / "cloud.html"
    assert ml2("-o", page) == 0
    page.write_text(page.read_text() + TYPE_AND_CLICK)
    flags = BROWSER_FLAGS.split()
    flags += [f"--user-data-dir={tmp_path / 'browser'}", *["--no-sandbox"] * (os.geteuid() == 0)]
    dom = subprocess.check_output(["chromium", *flags, page.as_uri()], text=True)
    typed, clicked, down = json.loads(re.search(r"\[\[.*\]\]", dom)[0])
    assert typed == [["runner-58"], ["57 VM ports"]]
    assert len(clicked[0]) == 57
    assert down == [["cache"], ["cache"]]
