"""The reference pages name all that they are the reference of."""

import importlib
import re

from ml2core import testing
from ml2core.testing.contract import classes
from tests.processes import ROOT


def page(name):
    return (ROOT / "docs/reference" / name).read_text()


def test_the_kits_page_has_every_rule():
    contracts = (*classes.CONTRACTS, testing.ServicePluginContract)
    rules = {rule.name for contract in contracts for rule in contract._rules}
    assert set(re.findall(r"^\| `(\w+)` \|", page("contract-kit.md"), re.M)) >= rules


def test_the_generated_pages_have_every_public_module():
    generated = "".join(page(f"python-{name}.md") for name in ("server", "agents", "testing"))
    assert set(re.findall(r"^## `(.*)`", generated, re.M)) == set(public_names())


def public_names():
    """By module, from the manual's table."""
    table = page("compatibility.md").split("## What is public")[1].split("\n## ")[0]
    modules = [importlib.import_module(name) for name in re.findall(r"`(ml2core[\w.]*)`", table)]
    assert [(m, name) for m in modules for name in m.__all__ if not hasattr(m, name)] == []
    return {module.__name__: module.__all__ for module in modules}


def test_drivers_examples_and_the_manual_import_only_what_is_public():
    public = public_names()
    patterns = "drivers/**/*.py", "examples/**/*.py", "ml2core/scaffold/**/*.tmpl", "docs/*/*.md"
    imported = {
        (path.name, module, name)
        for pattern in patterns
        for path in ROOT.glob(pattern)
        for module, names in re.findall(r"from (ml2core\S*) import (\([^)]*|.*)", path.read_text())
        for name in re.findall(r"\w+", re.sub(r" as \w+", "", names))
    }
    assert ("vlan.py", "ml2core.api", "TypeDriver") in imported
    assert not {
        (file, module, name)
        for file, module, name in imported
        if name not in public.get(module, ()) and f"{module}.{name}" not in public
    }
