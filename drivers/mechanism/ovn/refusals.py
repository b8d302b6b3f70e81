"""When OVN refuses a transaction, find the rows at fault and write all the others."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from .ovsdb import Operation, Refused, Session
from .present import Present
from .rows import ACL, CHASSIS, NAT, ROUTE, TABLES, Key, Row, uuid_of

#: Their rows stand for no resource with calls of its own, but for a part of their holder's.
_PARTS = (ACL, ROUTE, NAT, CHASSIS)


@dataclass(frozen=True)
class Refusal:
    #: It names the row, and so the id of the row's resource.
    subject: str
    reason: str

    def concerns(self, resource_id: str) -> bool:
        return resource_id in self.subject.replace("_", "-")

    def __str__(self) -> str:
        return f"OVN refuses to {self.subject}: {self.reason}"


def write_the_rest(
    session: Session, operations: list[Operation], wanted: dict[Key, Row], present: Present
) -> list[Refusal]:
    subjects = dict(_subjects(wanted, present))
    refused = dict(_write_by_halves(session, operations, list(subjects)))
    # One may have failed only because another row still referred to it.
    refused = dict(_write_by_halves(session, _only(operations, refused), list(refused)))
    return [Refusal(subjects[row_id], reason) for row_id, reason in refused.items()]


def _subjects(wanted: dict[Key, Row], present: Present) -> Iterator[tuple[str, str]]:
    """Each row's UUID, in an order that is safe to write piece by piece.

    What frees an address goes first. A row follows those that list it, and a port its ACLs.
    """
    for table, record in sorted(present.surplus, key=lambda each: TABLES[each[0]].is_root):
        name = " ".join(TABLES[table].identify(record, "")).strip()
        yield record["_uuid"], f"remove the {table} {name}"
    for row in sorted(wanted.values(), key=lambda r: (bool(r.holders), r.key[0] != ACL)):
        table, *names = row.key
        names += (f"of {key[1]}" for key, _ in row.holders if table in _PARTS)
        held = present.matched.get(row.key)
        row_id = held["_uuid"] if held else uuid_of(row.key)
        yield row_id, f"write the {table} {' '.join(names).strip()}"


def _write_by_halves(
    session: Session, operations: list[Operation], row_ids: list[str]
) -> Iterator[tuple[str, str]]:
    """The UUID of each row that is refused, with the reason."""
    try:
        session.write(operations)
    except Refused as error:
        if len(row_ids) == 1:
            yield row_ids[0], str(error)
            return
        middle = len(row_ids) // 2
        for half in (row_ids[:middle], row_ids[middle:]):
            yield from _write_by_halves(session, _only(operations, set(half)), half)


def _only(operations: list[Operation], row_ids: Collection[str]) -> list[Operation]:
    """What is done to these rows. Joining or leaving a list counts as done to the member."""
    kept = []
    for operation in operations:
        mutations = operation.get("mutations", ())
        if mutations and mutations[0][0] in TABLES[operation["table"]].lists:
            own = [
                [column, mutator, ["set", members]]
                for column, mutator, (_, listed) in mutations
                if (members := [each for each in listed if each[1] in row_ids])
            ]
            kept += [operation | {"mutations": own}] if own else []
        elif (operation.get("uuid") or operation["where"][0][2][1]) in row_ids:
            kept.append(operation)
    return kept
