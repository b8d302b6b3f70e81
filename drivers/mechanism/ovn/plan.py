"""The operations that make the present rows the wanted ones. A row is changed in place."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from .ovsdb import Operation, Record, by_uuid, encoded, references
from .present import Present
from .rows import TABLES, Key, Row, uuid_of


def plan(wanted: dict[Key, Row], present: Present) -> list[Operation]:
    matched = present.matched
    ids = {key: matched[key]["_uuid"] if key in matched else uuid_of(key) for key in wanted}
    operations: list[Operation] = []
    for key, row in wanted.items():
        targets = {c: [ids[to]] if to in ids else [] for c, to in row.references.items()}
        if key in matched:
            operations += _changes(row, targets, matched[key])
        else:
            operations.append(_insert(row, targets, ids[key]))
    operations += _list_changes(wanted, present, ids)
    for table, record in present.surplus:
        own = {"table": table, "where": [by_uuid(record["_uuid"])]}
        if TABLES[table].is_root:
            operations.append({"op": "delete", **own})
        elif record.get("ha_chassis_group"):
            # The server checks that a deleted group is unused before it drops the unlisted ports.
            operations.append({"op": "update", **own, "row": {"ha_chassis_group": references([])}})
    return operations


def _insert(row: Row, targets: dict[str, list[str]], row_id: str) -> Operation:
    columns = row.columns | {c: keys | row.columns[c] for c, keys in row.defaults.items()}
    values = {column: encoded(value) for column, value in columns.items() if value != []}
    values |= {column: references(to) for column, to in targets.items() if to}
    return {"op": "insert", "table": row.key[0], "uuid": row_id, "row": values}


def _changes(row: Row, targets: dict[str, list[str]], record: Record) -> Iterator[Operation]:
    table = row.key[0]
    values = {column: references(to) for column, to in targets.items() if to != record[column]}
    mutations: list[list[Any]] = []
    for column, value in row.columns.items():
        held = record[column]
        if not isinstance(value, dict):
            if held != (sorted(value) if isinstance(value, list) else [value]):
                values[column] = encoded(value)
            continue
        value = {k: held.get(k, v) for k, v in row.defaults.get(column, {}).items()} | value
        keys = value.keys() if column in TABLES[table].shared else value.keys() | held.keys()
        if differing := {k: value.get(k) for k in keys if value.get(k) != held.get(k)}:
            mutations.append([column, "delete", encoded(list(differing))])
            mutations.append([column, "insert", encoded(differing)])
    where = {"table": table, "where": [by_uuid(record["_uuid"])]}
    if values:
        yield {"op": "update", **where, "row": values}
    if mutations:
        yield {"op": "mutate", **where, "mutations": mutations}


def _list_changes(
    wanted: dict[Key, Row], present: Present, ids: dict[Key, str]
) -> Iterator[Operation]:
    """Only our rows ever leave a list. One that was not read is told of each of them."""
    members: dict[tuple[Key, str], set[str]] = defaultdict(set)
    for key, row in wanted.items():
        for holder in row.holders:
            members[holder].add(ids[key])
    ours: dict[str, set[str]] = defaultdict(set)
    for table, held in present.records():
        ours[table].add(held["_uuid"])
    for key in wanted:
        record, mutations = present.matched.get(key), []
        for column, table in TABLES[key[0]].lists.items():
            joining = members[key, column]
            if record is None:
                leaving: set[str] = set()
            elif column in record:
                leaving = (ours[table] & set(record[column])) - joining
                joining -= set(record[column])
            else:
                leaving = ours[table] - joining
            for mutator, changed in (("insert", joining), ("delete", leaving)):
                if changed:
                    mutations.append([column, mutator, references(changed)])
        if mutations:
            where = [by_uuid(ids[key])]
            yield {"op": "mutate", "table": key[0], "where": where, "mutations": mutations}
