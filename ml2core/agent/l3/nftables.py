"""Keep one nftables table as it should be."""

import re

from ml2core.api.commands import CommandFailed, Commands


class NftTable:
    """A table of the `inet` family, which is the caller's alone."""

    def __init__(self, commands: Commands, name: str) -> None:
        self._commands, self._name, self._table = commands, name, f"table inet {name}"
        # What was loaded, and how nft listed it straight afterwards.
        self._body: str | None = None
        self._listing = ""

    def ensure(self, body: str) -> None:
        """Give the table these chains and sets, in one transaction, unless it has them already.

        A set keeps its elements for as long as it keeps its name. Raises `CommandFailed`, and
        then the table is as it was.
        """
        if body == self._body or self._body is None:
            listing = self._list()
            if (body, listing) == (self._body, self._listing):
                return
            self._listing = listing
        self._body = None
        new = f"{self._table} {{\n{body}\n}}"
        stale = set(_declared(self._listing)) - set(_declared(body))
        deletions = [f"delete {kind} inet {self._name} {name}" for kind, name in stale]
        try:
            # The hooks stay. A packet could slip between a chain that goes and one that comes.
            self._run(f"add {self._table}", f"flush {self._table}", *deletions, new)
        except CommandFailed:
            # Someone may have changed the table beyond what that can repair.
            self._run(f"add {self._table}", f"delete {self._table}", new)
        self._body, self._listing = body, self._list()

    def remove(self) -> None:
        self._body = None
        self._run(f"add {self._table}", f"delete {self._table}")

    def _run(self, *lines: str) -> None:
        self._commands.run("nft", "--file", "-", stdin="\n".join(lines) + "\n")

    def _list(self) -> str:
        # nft exits with 1 for a table that is not there.
        flags = ("--numeric", "--stateless", "--terse")
        return self._commands.run("nft", *flags, f"list {self._table}", ok=(0, 1))


def _declared(text: str) -> list[tuple[str, str]]:
    return re.findall(r"^\s*(chain|set|map) (\S+) {", text, re.MULTILINE)
