"""We use libraries through their public names, except in the files that say why not."""

import ast
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import ml2core
import ml2drivers

PACKAGES = ml2core, ml2drivers
#: Python documents these, in spite of the underscore.
DOCUMENTED = {"_asdict", "_replace", "_exit"}


def is_private(name):
    return bool(re.fullmatch(r"_\w*[^_]", name))


def names_in(tree):
    """The names that a file makes for itself, and those that it reads or imports."""
    made, used = set(), set()
    for node in ast.walk(tree):
        match node:
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
                made.add(name)
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                made.add(name)
            case ast.Attribute(_, name) | ast.alias(name) | ast.ImportFrom(str(name)):
                used.update(name.split("."))
    return made, used


def test_each_private_name_that_we_use_is_our_own():
    files = [path for each in PACKAGES for path in Path(each.__file__).parent.rglob("*.py")]
    names = {path: names_in(ast.parse(path.read_text())) for path in files}
    ours = DOCUMENTED.union(*(made for made, _ in names.values()))
    borrowed = {
        path.name: foreign
        for path, (_, used) in names.items()
        if (foreign := set(filter(is_private, used)) - ours)
    }
    assert borrowed == {
        "insides.py": {"_executor_cls", "_get_connection", "_poll_style_listener", "_new_tags"},
        "sender.py": {"_send_notification"},
    }


def test_no_class_overrides_a_private_method_of_a_library():
    overridden, seen = [], 0
    for package in PACKAGES:
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if re.search(r"\.(compat|migrations|scaffold)\.|__main__", found.name):
                continue
            for _, cls in inspect.getmembers(importlib.import_module(found.name), inspect.isclass):
                if cls.__module__ != found.name:
                    continue
                bases = [b for b in cls.__mro__[1:-1] if not b.__module__.startswith("ml2")]
                seen += bool(bases)
                overridden += [
                    f"{cls.__name__}.{name}"
                    for name, member in vars(cls).items()
                    if is_private(name) and getattr(member, "__module__", None) == found.name
                    if any(name in vars(base) for base in bases)
                ]
    assert seen
    assert overridden == []
