"""Tell a database that cannot store from one that is busy or away."""

import os
import shutil
import sqlite3

FULL = "its disk is full"
READ_ONLY = "it is read-only"
_BROKEN = "its disk gives errors or is full"
_DAMAGED = "its file is damaged"

_SQLITE = {
    sqlite3.SQLITE_FULL: FULL,
    sqlite3.SQLITE_READONLY: READ_ONLY,
    sqlite3.SQLITE_IOERR: _BROKEN,
    sqlite3.SQLITE_CANTOPEN: "its file cannot be opened",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
}
_POSTGRESQL = {"25006": READ_ONLY, "53100": FULL, "58030": _BROKEN}
_MYSQL = {1021: FULL, 1030: _BROKEN, 1114: FULL, 1290: READ_ONLY, 1792: READ_ONLY, 1836: READ_ONLY}

#: A database that has no room for this much counts as full.
ROOM_BYTES = 1024 * 1024


def unwrapped(error: object) -> object:
    """The driver's own error, from inside oslo.db's and SQLAlchemy's."""
    inner = getattr(error, "inner_exception", None) or error
    return getattr(inner, "orig", None) or inner


def of_error(error: object) -> str | None:
    error = unwrapped(error)
    if code := getattr(error, "sqlite_errorcode", None):
        return _SQLITE.get(code & 0xFF)
    if state := _POSTGRESQL.get(getattr(error, "sqlstate", "")):
        return state
    number, *_ = getattr(error, "args", ()) or (None,)
    return _MYSQL.get(number) if isinstance(number, int) else None


def of_file(path: str) -> str | None:
    """What can be seen of SQLite's file without a write."""
    if not os.path.exists(path):
        return "its file is gone"
    if not os.access(path, os.W_OK):
        return READ_ONLY
    return FULL if shutil.disk_usage(path).free < ROOM_BYTES else None
