"""Read a driver's source, without running it, for all that it needs and cannot have here."""

import ast
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import util
from pathlib import Path

from . import stand_ins
from .contexts import CorePlugin

# What drivers call the core plugin, or the function that returns it.
_PLUGIN_NAMES = ("plugin", "_plugin", "core_plugin", "_core_plugin", "get_plugin")


@dataclass
class Lacking:
    #: The `neutron.*` modules and their members.
    of_neutron: set[str] = field(default_factory=set)
    #: Other packages, which pip can install.
    packages: set[str] = field(default_factory=set)
    #: Members of the core plugin.
    of_plugin: set[str] = field(default_factory=set)

    @classmethod
    def for_module(cls, module: str) -> "Lacking":
        """For this module, and those of its package that it imports, directly or not."""
        lacking, package = cls(), module.partition(".")[0]
        waiting, seen = [module], set()
        while waiting:
            if (name := waiting.pop()) in seen:
                continue
            seen.add(name)
            waiting += [name.rpartition(".")[0]] if "." in name else []
            if not (path := _source(name)):
                continue
            tree = ast.parse(path.read_bytes())
            lacking.of_plugin.update(m for m in _plugin_members(tree) if not hasattr(CorePlugin, m))
            parent = name if path.name == "__init__.py" else name.rpartition(".")[0]
            for imported in _imports(tree, parent):
                top = imported.partition(".")[0]
                if top == package:
                    waiting.append(imported)
                elif top == "neutron":
                    lacking.of_neutron.update(() if stand_ins.has(imported) else [imported])
                elif top not in sys.modules and not util.find_spec(top):
                    lacking.packages.add(top)
        return lacking

    def __str__(self) -> str:
        parts = {
            "parts of Neutron's server that ml2core does not have": self.of_neutron,
            "members of the core plugin that ml2core does not have": self.of_plugin,
            "packages that are not installed": self.packages,
        }
        return "; and ".join(
            f"{', '.join(sorted(names))}, {what}" for what, names in parts.items() if names
        )


def _source(module: str) -> Path | None:
    top, *rest = module.split(".")
    spec = util.find_spec(top)
    if spec and not rest and spec.origin and spec.origin.endswith(".py"):
        return Path(spec.origin)
    for folder in (spec and spec.submodule_search_locations) or ():
        place = Path(folder, *rest)
        for path in (place / "__init__.py", place.with_suffix(".py")):
            if path.is_file():
                return path
    return None


def _imports(tree: ast.AST, parent: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = util.resolve_name("." * node.level + (node.module or ""), parent)
            yield from (f"{module}.{alias.name}".removesuffix(".*") for alias in node.names)


def _plugin_members(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case (
                ast.Attribute(value=ast.Name(id=owner) | ast.Attribute(attr=owner))
                | ast.Attribute(value=ast.Call(func=ast.Attribute(attr=owner), args=[]))
            ) if owner in _PLUGIN_NAMES:
                yield node.attr
