"""Write the reference of options, commands and public Python names from the code.

It exits with 1 if a page was out of date, so that CI notices.
"""

import argparse
import itertools
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import griffe

from ml2core.cli.main import build_parser
from ml2core.config.commands import condition_of, defaults_of, meaning_of, options_by_section

DOCS = Path(__file__).parent
NOTICE = "<!-- Written by docs/generate.py. Edit the code, and run `tox -e docs`. -->"

#: Each page of the Python reference, with its title, an example and its modules.
PYTHON_PAGES = {
    "python-server.md": (
        "Python API: drivers and service plugins",
        "ml2core.api import MechanismDriver",
        "api api.constants api.parsers api.rules api.tables api.stored api.placement config",
    ),
    "python-agents.md": (
        "Python API: agents and messages",
        "ml2core.agent.l2 import L2AgentExtension",
        "api.datapath api.commands agent agent.l2 agent.l3 cli rpc rpc.callbacks rpc.feeds "
        "rpc.l2pop",
    ),
    "python-testing.md": ("Python API: testing", "ml2core.testing import Cloud", "testing"),
}

OPTIONS = """\
# Options

This page lists every option of the server, the agents and the built-in drivers, by ini section.
`ml2 config sample` prints the same list as an ini file, with the options of any other drivers that
you have installed. [Configure ml2core](../how-to/configuration.md) explains how files are read.

```ini
[DEFAULT]
api_workers = 4
```
"""

COMMANDS = """\
# Commands

This page lists every `ml2` command and its arguments. Add `--help` to a command to see the same.

```sh
ml2 journal list --driver nova --config-file /etc/ml2core/ml2core.conf
```

- Every command takes `--config-file FILE` and `--config-dir DIR`. Both
  [may be repeated](../how-to/configuration.md#which-value-wins).
- A command exits with 1 if it fails, and with 2 if its arguments are wrong.
- In scripts, use `--json`. The wording of tables and messages may change between releases.
- Commands that inspect or repair a cloud open the database themselves, so give them the server's
  files. With SQLite, run them as the server's user and set `state_path` in the file, because its
  default depends on who runs the command.
- `ml2 --version` prints the release.
"""

PYTHON = """\
# {title}

This page lists the public names of the modules below, with their docstrings.
[Compatibility](compatibility.md) says what you can rely on. Import each name from the module that
it is listed under, and not from the file that defines it:

```python
from {example}
```
"""


def text(source: str | None) -> str:
    """Keep Markdown from reading a help text's or a docstring's plain words as markup."""
    parts = re.split(r"(`[^`]*`|^ {4}.*$)", source or "", flags=re.M)
    parts[::2] = [re.sub(r"[*<]", r"\\\g<0>", part) for part in parts[::2]]
    return "".join(parts)


def cell(source: str | None) -> str:
    return " ".join(text(source).split()).replace("|", r"\|")


def options() -> Iterator[str]:
    yield OPTIONS
    sections = options_by_section()
    for section in sorted(sections, key=lambda name: (name != "DEFAULT", name)):
        yield f"## `[{section}]`\n"
        groups = itertools.groupby(sections[section], lambda entry: condition_of(entry[1]))
        for condition, entries in groups:
            if condition:
                yield f"{condition}\n"
            yield "| Option | Default | Meaning |\n|---|---|---|"
            for opt, _ in entries:
                default = ", ".join(f"`{value}`" for value in defaults_of(opt) if value)
                yield f"| `{opt.dest}` | {default} | {cell(meaning_of(opt))} |"
            yield ""


def commands(parser: argparse.ArgumentParser) -> Iterator[str]:
    # argparse has no public way to list what a parser takes.
    groups = [each for each in parser._actions if isinstance(each, argparse._SubParsersAction)]
    for group in groups:
        for child in group.choices.values():
            yield from commands(child)
    if groups:
        return
    yield f"## `{parser.prog}`\n\n{text(parser.description)}\n"
    rows = [
        f"| {cell(f'`{usage_of(action)}`')} | {cell(help_of(action))} |"
        for action in parser._actions
        if action.dest not in ("help", "sources") and action.help != argparse.SUPPRESS
    ]
    if rows:
        yield from ("| Argument | Meaning |\n|---|---|", *rows, "")


def usage_of(action: argparse.Action) -> str:
    value = str(action.metavar or action.dest.upper())
    if action.option_strings:
        return ", ".join(action.option_strings) + ("" if action.nargs == 0 else f" {value}")
    return {"?": "[{}]", "*": "[{}...]", "+": "{}..."}.get(str(action.nargs), "{}").format(value)


def help_of(action: argparse.Action) -> str:
    words = (action.help or "") % vars(action)
    if action.choices:
        words += f" (one of: {', '.join(map(str, action.choices))})"
    return f"{words} (required)" if action.required and action.option_strings else words


def python(package: griffe.Module, title: str, example: str, names: str) -> Iterator[str]:
    modules = [package[name] for name in names.split()]
    yield PYTHON.format(title=title, example=example)
    every_module = " ".join(names for *_, names in PYTHON_PAGES.values()).split()
    public = {name for module in every_module for name in package[module].exports}
    for module in modules:
        yield f"## `{module.path}`\n\n{docstring(module)}\n"
        exported = [module[name] for name in module.exports if not module[name].is_module]
        if plain := [each for each in exported if not each.is_class]:
            yield from (*map(item, plain), "")
        for cls in (each for each in exported if each.is_class):
            yield from class_section(cls, public)


def class_section(cls: griffe.Class, public: set[str]) -> Iterator[str]:
    yield f"### `{cls.name}`\n"
    if cls.docstring:
        yield f"{docstring(cls)}\n"
    # The members of a private base class are listed with each public subclass.
    members = dict(cls.members)
    for base in cls.mro():
        if base.name in public:
            yield f"It also has the members of `{base.name}`.\n"
            break
        members |= {name: each for name, each in base.members.items() if name not in members}
    if "__init__" in members and "dataclass" not in cls.labels:
        yield item(members["__init__"], cls.name)
    for name, member in members.items():
        if not name.startswith(("_", "test_")):
            yield item(member)
    yield ""


def item(member: griffe.Object, name: str = "") -> str:
    """An entry of a list: the signature, and then the docstring."""
    head = name or member.name
    if member.is_function:
        head += f"({', '.join(parameters(member))})"
        if member.returns and str(member.returns) != "None":
            head += f" -> {member.returns}"
    elif member.is_attribute:
        if member.annotation:
            head += f": {member.annotation}"
        if has_short_default(member):
            head += f" = {member.value}"
    words = re.sub(r"\n(?=.)", "\n  ", docstring(member))
    return f"- `{head}`\\\n  {words}" if words else f"- `{head}`"


def has_short_default(attribute: griffe.Attribute) -> bool:
    """What `__init__` assigns is no default, and neither is a dataclass's `field(...)`."""
    value = str(attribute.value or "")
    is_assigned = attribute.source.lstrip().startswith("self.")
    return 0 < len(value) < 60 and not is_assigned and "field(" not in value


def parameters(function: griffe.Function) -> Iterator[str]:
    kinds = griffe.ParameterKind
    stars, has_star = {kinds.var_positional: "*", kinds.var_keyword: "**"}, False
    for each in function.parameters:
        if each.kind == kinds.keyword_only and not has_star:
            yield "*"
        has_star = has_star or each.kind in (kinds.keyword_only, kinds.var_positional)
        if each.name != ("cls" if "classmethod" in function.labels else "self"):
            annotation = f": {each.annotation}" if each.annotation else ""
            default = f" = {each.default}" if each.default and each.kind not in stars else ""
            yield f"{stars.get(each.kind, '')}{each.name}{annotation}{default}"


def docstring(member: griffe.Object) -> str:
    return text(member.docstring.value if member.docstring else "")


def main() -> int:
    extensions = griffe.load_extensions("griffe_sphinx")
    package = griffe.load("ml2core", search_paths=[DOCS.parent], extensions=extensions)
    pages = {"options.md": options(), "commands.md": [COMMANDS, *commands(build_parser())]}
    pages |= {name: python(package, *page) for name, page in PYTHON_PAGES.items()}
    status = 0
    for name, lines in pages.items():
        path, page = DOCS / "reference" / name, "\n".join([*lines, NOTICE, ""])
        if not path.exists() or path.read_text() != page:
            path.write_text(page)
            print(f"docs/reference/{name} was out of date. It has been written again: commit it.")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
