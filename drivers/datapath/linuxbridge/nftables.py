"""Keep a ruleset in the kernel, and change it without losing or leaking a packet.

One transaction is not enough: a packet that is on its way meets the old rules but the new sets.
So only the hooks stay. A new generation of chains and sets is loaded beside the old one, the hooks
are turned to it, and then the old one is deleted.
"""

import re
import secrets
from collections.abc import Iterator, Mapping

from ml2core.api.commands import CommandFailed, Commands

from ..readings import NFTABLES, Reading
from .ruleset import GENERATION, HOOKS, Layout, render


class Nftables:
    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._list = Reading(commands, NFTABLES, lambda: _list_tables(commands))
        self._layout: Layout | None = None
        # Each table's chains and sets: as they were rendered, or, once checked, as nft lists them.
        self._tables: Mapping[str, str] = {}
        self._checked = False

    def ensure(self, layout: Layout) -> None:
        """Only a listing can be compared with a listing, and that is slow.

        So a change is loaded unseen. The next call that changes nothing loads it once more, and
        keeps nft's listing for the calls after it.
        """
        unseen = self._layout is not None and layout != self._layout
        old = self._tables if unseen else self._list()
        if self._checked and not unseen and old == self._tables:
            return
        self._layout, self._checked = None, False
        if not layout.members and not layout.private_bridges:
            self._run(_delete_tables())
            self._tables, self._checked = dict.fromkeys(HOOKS, ""), True
        else:
            prefix = f"g{secrets.token_hex(3)}-"
            new = {t: text.replace(GENERATION, prefix) for t, text in render(layout).items()}
            self._replace(old, new, prefix)
            self._tables = new if unseen else self._list()
            # Someone may have flushed the ruleset between the loading and the listing.
            self._checked = not unseen and all(prefix in text for text in self._tables.values())
        self._layout = layout

    def _replace(self, old: Mapping[str, str], new: Mapping[str, str], prefix: str) -> None:
        contents, hooks = "\n".join(new.values()), "\n".join(_turn_hooks(prefix))
        try:
            for script in (contents, hooks, "\n".join(_delete_contents(old))):
                self._run(script)
        except CommandFailed:
            # Someone has changed a table beyond what those steps can repair.
            self._run("\n".join([_delete_tables(), contents, hooks]))

    def _run(self, script: str) -> None:
        if script:
            self._commands.run("nft", "--file", "-", stdin=script + "\n")


def _list_tables(commands: Commands) -> Mapping[str, str]:
    # nft exits with 1 for a table that is not there.
    return {t: commands.run("nft", "--numeric", f"list table {t}", ok=(0, 1)) for t in HOOKS}


def _delete_tables() -> str:
    return "\n".join(f"add table {table}\ndelete table {table}" for table in HOOKS)


def _turn_hooks(prefix: str) -> Iterator[str]:
    for table, hooks in HOOKS.items():
        for name, (hook, priority) in hooks.items():
            kind = f"type filter hook {hook} priority {priority}; policy accept;"
            yield f"add chain {table} {name} {{ {kind} }}"
            yield f"flush chain {table} {name}"
            yield f"add rule {table} {name} goto {prefix}{name}"


def _delete_contents(listing: Mapping[str, str]) -> Iterator[str]:
    for table, text in listing.items():
        chains = [n for n in re.findall(r"^\t?chain (\S+) {", text, re.M) if n not in HOOKS[table]]
        sets = re.findall(r"^\t?(set|map) (\S+) {", text, re.M)
        yield from (f"flush chain {table} {name}" for name in chains)
        yield from (f"delete {kind} {table} {name}" for kind, name in sets)
        yield from (f"delete chain {table} {name}" for name in chains)
