"""Let a long list wait in a temporary file, between a quick source and a slow reader."""

import contextlib
import logging
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

import sqlalchemy as sa

from ml2core.api import ServiceUnavailable

from .engine import begin_snapshot

LOG = logging.getLogger(__name__)

#: What a spool keeps in memory, and about the most that one piece of rows has.
MEMORY_BYTES = 4 * 1024 * 1024
PIECE_ROWS = 2000
_FETCH_ROWS = 250


class Spool:
    """Takes all the pieces at once, and replays them as often as it is asked until `close`."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self.size = 0
        self._first: list[bytes] = []
        self._lengths: list[int] = []
        self._file: IO[bytes] | None = None
        try:
            for piece in pieces:
                self.size += len(piece)
                if self.size <= MEMORY_BYTES:
                    self._first.append(piece)
                else:
                    self._store(piece)
        except BaseException:
            self.close()
            raise

    def _store(self, piece: bytes) -> None:
        try:
            # It has no name, so not even a crash leaves it behind.
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.write(piece)
            self._file.flush()
        except OSError as error:
            LOG.error("a long list found no room in the temporary folder (TMPDIR): %s", error)
            raise ServiceUnavailable(
                "The server has no room for a list this long. Ask for it in pages, with limit."
            ) from error
        self._lengths.append(len(piece))

    @property
    def is_in_memory(self) -> bool:
        return self._file is None

    def __iter__(self) -> Iterator[bytes]:
        yield from self._first
        if self._file:
            self._file.seek(0)
            yield from map(self._file.read, self._lengths)

    def close(self) -> None:
        if self._file:
            # After a full disk it would try once more to write.
            with contextlib.suppress(OSError):
                self._file.close()


def json_lists(
    connection: sa.Connection, query: sa.Select[Any], limit: int | None, *, alone: bool
) -> Spool:
    """The JSON texts that one statement finds, joined into lists of a size that is easy to hold.

    All are read before any is used, so the connection is free for other statements. It is `alone`
    if it is in no transaction.
    """
    if not alone or (limit is not None and limit <= PIECE_ROWS):
        return Spool(_joined([connection.scalars(query.limit(limit)).all()]))
    query = query if limit is None else query.limit(limit)
    if connection.dialect.name != "postgresql":
        return _streamed(connection, query)
    # Its cursors need a transaction and four more round trips, so a short list does without them.
    if len(texts := connection.scalars(query.limit(PIECE_ROWS + 1)).all()) <= PIECE_ROWS:
        return Spool(_joined([texts]))
    del texts
    begin_snapshot(connection)
    try:
        return _streamed(connection, query)
    finally:
        if not connection.invalidated:
            connection.exec_driver_sql("ROLLBACK")


def _streamed(connection: sa.Connection, query: sa.Select[Any]) -> Spool:
    with connection.execute(query, execution_options={"yield_per": _FETCH_ROWS}) as rows:
        return Spool(_joined(rows.scalars().partitions()))


def _joined(batches: Iterable[Iterable[str]]) -> Iterator[bytes]:
    texts: list[str] = []
    size = 0
    for batch in batches:
        for text in batch:
            texts.append(text)
            size += len(text)
            if len(texts) == PIECE_ROWS or size > MEMORY_BYTES:
                yield f"[{','.join(texts)}]".encode()
                texts, size = [], 0
    if texts:
        yield f"[{','.join(texts)}]".encode()
