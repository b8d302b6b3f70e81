"""Write a new driver's package from templates.

A kind is an entry of `KINDS`, and a folder in templates/ with its modules and its tests. A
template `a.b.py.tmpl` becomes the module `a/b.py`.
"""

import importlib.metadata
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from string import Template
from types import MappingProxyType

# A type driver's name is also its network type, which is stored in this many characters.
_MAX_NAME = 32
_NAME = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
_TEMPLATES = Path(__file__).with_name("templates")


class ScaffoldError(Exception):
    pass


@dataclass(frozen=True)
class Kind:
    #: The entry-point group.
    group: str
    #: Ends the name of the class.
    base: str
    #: The option that turns a driver on, and what should stay in its list.
    section: str
    option: str
    beside: tuple[str, ...] = ()

    def line(self, name: str) -> str:
        return f"{self.option} = {','.join([*self.beside, name])}"


KINDS = MappingProxyType(
    {
        "mechanism": Kind(
            "ml2core.mechanism_drivers", "MechanismDriver", "ml2", "mechanism_drivers"
        ),
        "type": Kind("ml2core.type_drivers", "TypeDriver", "ml2", "type_drivers", ("vxlan",)),
        "extension": Kind(
            "ml2core.extension_drivers",
            "ExtensionDriver",
            "ml2",
            "extension_drivers",
            ("port_security",),
        ),
        "service": Kind("ml2core.service_plugins", "ServicePlugin", "DEFAULT", "service_plugins"),
        "l3-extension": Kind("ml2core.agent.l3.extensions", "Extension", "agent", "extensions"),
    }
)


def write(folder: Path, name: str, kind: str) -> None:
    """Write all of the package, or nothing."""
    _check_name(name, KINDS[kind])
    files = _render(name, kind)
    try:
        folder.mkdir()
        try:
            for path, text in files.items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_text(text, encoding="utf-8")
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    except FileExistsError:
        raise ScaffoldError(
            f"./{folder} already exists. Move it away, or choose another name."
        ) from None
    except OSError as error:
        raise ScaffoldError(
            f"cannot write ./{folder}: {error.strerror}. Run this in a folder that you can write."
        ) from None


def _check_name(name: str, kind: Kind) -> None:
    from ml2core.config.installed import owners
    from ml2core.managers.loading import first_name

    if not _NAME.fullmatch(name) or len(name) > _MAX_NAME:
        close = "_".join(re.findall("[a-z0-9]+", name.lower()))
        example = close if _NAME.fullmatch(close) and len(close) <= _MAX_NAME else "acme"
        raise ScaffoldError(
            f"{name!r} is not a valid driver name. Use up to {_MAX_NAME} lower-case letters, "
            f"digits and single - or _ between them, with a letter first, such as {example}."
        )
    built_in = importlib.metadata.distribution("ml2core").entry_points.select(group=kind.group)
    if name in built_in.names or first_name(name) != name:
        raise ScaffoldError(f"{name} is the name of a built-in driver. Choose another.")
    sections = {section.lower() for owner in owners(light=True) for section in owner.options}
    if (section := name.replace("-", "_")) in sections:
        raise ScaffoldError(f"[{section}] is one of ml2core's ini sections. Choose another name.")


def _render(name: str, kind_name: str) -> dict[str, str]:
    kind, identifier = KINDS[kind_name], name.replace("-", "_")
    title = identifier.title().replace("_", "")
    # With the prefix, no name is a keyword or hides another package.
    module = f"ml2_{identifier}"
    words = {
        "name": name,
        "identifier": identifier,
        "module": module,
        "title": title,
        "class": title + kind.base,
        "kind": kind_name,
        "group": kind.group,
        "section": kind.section,
        "line": kind.line(name),
    }
    templates = {
        "pyproject.toml": "common/pyproject.toml",
        "README.md": "common/README.md",
        f"src/{module}/__init__.py": "common/__init__.py",
        f"tests/test_{module}.py": f"{kind_name}/tests.py",
    }
    for source in (_TEMPLATES / kind_name).glob("*.py.tmpl"):
        if source.stem != "tests.py":
            path = source.stem.removesuffix(".py").replace(".", "/")
            templates[f"src/{module}/{path}.py"] = f"{kind_name}/{source.stem}"
    return {f"src/{module}/py.typed": ""} | {
        path: Template((_TEMPLATES / f"{source}.tmpl").read_text("utf-8")).substitute(words)
        for path, source in templates.items()
    }
