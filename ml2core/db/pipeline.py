"""A MySQL connection that buffers statements, and sends them with the next that needs an answer.

Most of a short statement's cost is its round trip, and most of a write's statements need no answer.
"""

import re
from collections.abc import Sequence
from typing import Any

import pymysql
from pymysql.constants import CLIENT, ER, SERVER_STATUS

_INSERT = re.compile(r"(INSERT INTO \w+ \([\w, ]+\) VALUES )(\(.*\))")
# Well below the smallest `max_allowed_packet` that a server has by default.
_MOST_CHARACTERS = 1_000_000
_CLASHES = {(ER.LOCK_DEADLOCK,), (ER.LOCK_WAIT_TIMEOUT,)}


class Link(pymysql.Connection):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        flags = options.pop("client_flag", 0) | CLIENT.MULTI_STATEMENTS
        # For an object of an unknown class PyMySQL would use backslashes, whatever the sql_mode.
        encoders = pymysql.converters.conversions | {str: self._quote}
        super().__init__(**options, client_flag=flags, cursorclass=Cursor, conv=encoders)
        #: The buffered statements, with their values filled in.
        self.held: list[str] = []
        #: A read that will go behind the next, and then its text with its rows.
        self.expected: str | None = None
        self.answered: tuple[str, Sequence[Any]] | None = None
        #: An error that has ended the transaction, or that its sender has not seen. Until the
        #: rollback every statement raises it: no code can catch it and commit the rest.
        self.failure: pymysql.Error | None = None

    @property
    def is_in_transaction(self) -> bool:
        """As of the last statement that succeeded."""
        return bool(self.server_status & SERVER_STATUS.SERVER_STATUS_IN_TRANS)

    def cursor(self, cursor: Any = None) -> Any:
        if cursor is not None and (self.held or self.failure):
            # One of another class, such as a streaming one, would overtake what is buffered.
            super().cursor().execute("DO 0")
        return super().cursor(cursor)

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

    def _quote(self, value: object, mapping: object = None) -> str:
        return str(self.cursor().mogrify("%s", [str(value)]))


class Cursor(pymysql.cursors.Cursor):  # type: ignore[misc]
    def execute(self, query: str | bytes, args: Any = None) -> int:
        link: Link = self.connection
        if link.failure is not None:
            raise link.failure
        link.expected = link.answered = None
        text = self.mogrify(query, args) if isinstance(query, str) else query.decode()
        unanswered, packets, link.held = len(link.held), _packets([*link.held, text]), []
        try:
            for packet in packets:
                # The server runs them in order, and stops at the first that fails.
                super().execute(";".join(packet))
                unanswered -= 1
                for _ in packet[1:]:
                    self.nextset()
                    unanswered -= 1
        except pymysql.Error as error:
            link.failure = error if unanswered > 0 or self._was_rolled_back(error) else None
            raise
        except BaseException as error:
            # Such as text that cannot be encoded.
            if unanswered > 0:
                link.failure = pymysql.DataError(f"buffered statements were not sent: {error!r}")
            raise
        return int(self.rowcount)

    def _was_rolled_back(self, error: pymysql.Error) -> bool:
        """If so, the server would commit each further statement on its own."""
        link: Link = self.connection
        if error.args[:1] not in _CLASHES or not link.is_in_transaction:
            return False
        super().execute("DO 0")
        return not link.is_in_transaction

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
