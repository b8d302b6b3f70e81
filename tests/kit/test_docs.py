"""The reference pages name all that they are the reference of."""

import importlib
import inspect
import re
import typing

from ml2core import api, testing
from ml2core.api import tables
from ml2core.testing.contract import classes
from tests.processes import ROOT


def words_in_code(*pages):
    text = "".join((ROOT / "docs/reference" / page).read_text() for page in pages)
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", text))))


def members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("ml2core.")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    return {name for name in names if not name.startswith(("_", "test_"))}


def test_the_driver_reference_covers_the_api():
    wanted = {*api.__all__, *api.constants.__all__, *api.parsers.__all__, *api.rules.__all__}
    wanted |= {*api.stored.__all__, *tables.__all__}
    for value in map(vars(api).get, api.__all__):
        # The keys of a typed dict are the attributes of Neutron's API.
        if inspect.isclass(value) and not typing.is_typeddict(value):
            wanted |= members(value)
    # The page gives these as patterns.
    patterns = r"(create|update|delete)_\w+_p(re|ost)commit|process_\w+|extend_\w+_dict"
    missing = wanted - words_in_code("drivers.md", "services.md")
    assert not {name for name in missing if not re.fullmatch(patterns, name)}


def test_the_kits_page_covers_its_rules_and_settings():
    wanted = {*testing.__all__, *members(classes.Contract)}
    for cls in (*classes.CONTRACTS, testing.ApiClient, testing.Cloud, testing.FakeAgent):
        wanted |= members(cls) | {rule.name for rule in getattr(cls, "_rules", ())}
    assert not wanted - words_in_code("contract-kit.md")


def test_the_services_page_covers_its_contract():
    contract = testing.ServicePluginContract
    wanted = members(contract) | {rule.name for rule in contract._rules}
    assert not wanted - words_in_code("services.md")


def public_names():
    """By module, from the manual's table."""
    page = (
        (ROOT / "docs/reference/drivers.md")
        .read_text()
        .split("## What is public")[1]
        .split("\n## ")[0]
    )
    modules = [importlib.import_module(name) for name in re.findall(r"`(ml2core[\w.]*)`", page)]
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
