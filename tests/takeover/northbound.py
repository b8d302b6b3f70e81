"""What has changed between two readings of the northbound database."""

from typing import NamedTuple

from tests.ovn.central import WRITTEN, listed

_TABLES = (*WRITTEN, "Gateway_Chassis", "Logical_Router_Policy")


class Difference(NamedTuple):
    #: "TABLE added", "TABLE removed", "TABLE.column" or "TABLE.column:key".
    what: str
    row: dict
    old: object = None
    new: object = None


def read(server):
    """By table and UUID."""
    tables = server.tables(*_TABLES)
    return {table: {row["_uuid"]: row for row in rows} for table, rows in tables.items()}


def differences(before, after):
    for table, old_rows in before.items():
        new_rows = after[table]
        yield from (Difference(f"{table} added", new_rows[i]) for i in new_rows.keys() - old_rows)
        yield from (Difference(f"{table} removed", old_rows[i]) for i in old_rows.keys() - new_rows)
        for row_id in old_rows.keys() & new_rows.keys():
            yield from _in_row(table, old_rows[row_id], new_rows[row_id])


def _in_row(table, row, changed):
    for column in row.keys() - {"_version"}:
        old, new = row[column], changed[column]
        if isinstance(old, dict):
            for key in (key for key in old | new if old.get(key) != new.get(key)):
                yield Difference(f"{table}.{column}:{key}", row, old.get(key), new.get(key))
        elif old != new:
            old, new = set(listed(old)), set(listed(new))
            yield Difference(f"{table}.{column}", row, sorted(old - new), sorted(new - old))
