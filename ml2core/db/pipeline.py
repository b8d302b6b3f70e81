"""A MySQL connection that buffers statements, and sends them with the next that needs an answer.

Most of a short statement's cost is its round trip, and most of a write's statements need no answer.
"""

import re
from collections.abc import Sequence
from typing import Any

import pymysql

_INSERT = re.compile(r"(INSERT INTO \w+ \([\w, ]+\) VALUES )(\(.*\))")
# Well below the smallest `max_allowed_packet` that a server has by default.
_MOST_CHARACTERS = 1_000_000


class Link(pymysql.Connection):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        flags = options.pop("client_flag", 0) | pymysql.constants.CLIENT.MULTI_STATEMENTS
        super().__init__(**options, client_flag=flags, cursorclass=Cursor)
        #: The buffered statements, with their values filled in.
        self.held: list[str] = []
        #: A read that will go behind the next, and then its text with its rows.
        self.expected: str | None = None
        self.answered: tuple[str, Sequence[Any]] | None = None
        #: The error of a buffered statement. Its sender has not seen it, so until the rollback
        #: every statement raises it: no code can catch it and commit the rest.
        self.failure: pymysql.Error | None = None

    def fetch(self, query: str, values: Any) -> Sequence[Any]:
        cursor = self.cursor()
        text, answered, self.answered = cursor.mogrify(query, values), self.answered, None
        if answered and answered[0] == text and not self.held:
            return answered[1]
        behind = self.expected if self.expected != text else None
        cursor.execute(f"{text};{behind}" if behind else text)
        rows: Sequence[Any] = cursor.fetchall()
        if behind:
            cursor.nextset()
            self.answered = behind, cursor.fetchall()
        return rows

    def rollback(self) -> None:
        self.held, self.failure, self.expected, self.answered = [], None, None, None
        super().rollback()


class Cursor(pymysql.cursors.Cursor):  # type: ignore[misc]
    def execute(self, query: str | bytes, args: Any = None) -> int:
        link: Link = self.connection
        if link.failure is not None:
            raise link.failure
        link.expected = link.answered = None
        if not link.held:
            return int(super().execute(query, args))
        text = self.mogrify(query, args) if isinstance(query, str) else query.decode()
        unanswered, link.held = len(link.held), [*link.held, text]
        packets, link.held = _packets(link.held), []
        try:
            for packet in packets:
                # The server runs them in order, and stops at the first that fails.
                super().execute(";".join(packet))
                unanswered -= 1
                for _ in packet[1:]:
                    self.nextset()
                    unanswered -= 1
        except pymysql.Error as error:
            link.failure = error if unanswered > 0 else None
            raise
        return int(self.rowcount)

    def executemany(self, query: str, args: Sequence[Any]) -> Any:
        """Rows that hold an expression, such as the time, also travel in one statement."""
        if not args or not _is_plain_insert(query):
            return super().executemany(query, args)
        self.rowcount = sum(map(self.execute, self.filled(query, args)))
        return self.rowcount

    def filled(self, query: str, rows: Sequence[Any]) -> list[str]:
        """The fewest statements that run the query for each of these rows of values."""
        if len(rows) == 1 or not (parts := _is_plain_insert(query)):
            return [self.mogrify(query, row) for row in rows]
        start, template = parts.groups()
        values = [self.mogrify(template, row) for row in rows]
        return [start + ",".join(some) for some in _packets(values)]


def _is_plain_insert(query: str) -> re.Match[str] | None:
    return None if "ON DUPLICATE" in query.upper() else _INSERT.fullmatch(query)


def _packets(texts: Sequence[str]) -> list[list[str]]:
    packets: list[list[str]] = [[]]
    size = 0
    for text in texts:
        if size and size + len(text) > _MOST_CHARACTERS:
            packets.append([])
            size = 0
        packets[-1].append(text)
        size += len(text)
    return packets
