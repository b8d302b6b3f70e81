import importlib.metadata
import re

from tests.processes import ROOT


def test_the_table_of_extensions_says_what_a_full_server_lists(start, database_url):
    def every(group):
        # One class may have several names.
        entries = importlib.metadata.distribution("ml2core").entry_points.select(group=group)
        return ",".join({entry.value: entry.name for entry in entries}.values())

    cloud = start(
        f"[DEFAULT]\nservice_plugins = {every('ml2core.service_plugins')}\n"
        f"[ml2]\nextension_drivers = {every('ml2core.extension_drivers')}\n"
    )
    listed = [each["alias"] for each in cloud.request("GET", "/v2.0/extensions").body["extensions"]]

    text = (ROOT / "docs/reference/extensions.md").read_text()
    present, lacking = [], []
    for names, verdict in re.findall(r"^\| (.*?) \| (Has|Differs|Lacks)\b", text, re.MULTILINE):
        (lacking if verdict == "Lacks" else present).extend(re.findall("`(.*?)`", names))
    assert sorted(present) == sorted(listed)
    assert not set(lacking) & set(listed)
