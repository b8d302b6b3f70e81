"""A group with many rules keeps no copies of them, so that one rule's change costs no more.

Its document has null for the list, and its view gets the rules from their table.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence

import msgspec
import sqlalchemy as sa

from ml2core.api import BadRequest, Document, ResourceDict, Store, Write, chunks

from . import matching, tables

#: Up to here the copies are cheaper: a group is read in one statement.
MOST_LISTED = 50
#: The limit of any resource. Drivers and agents still get the group whole.
MAX_BYTES = 4 * 1024 * 1024

_GROUP, _RULE, _LIST = "security_group", "security_group_rule", "security_group_rules"
# In a group: the size of its rules. In a rule: what sorts it among them.
_BYTES, _PLACE = "_rules_bytes", "_place"
_COLUMNS = tables.rules.c


def is_crowded(write: Write, group: Document, new_rules: int = 0) -> bool:
    if group[_LIST] is None:
        return True
    # Whoever follows groups gets all the rules at each change, and the copies give them sooner.
    return len(group[_LIST]) + new_rules > MOST_LISTED and not write.is_followed(_GROUP)


def alike(write: Write, group_id: str, new: Sequence[Document]) -> list[Document]:
    """The rules of the group that these may be duplicates of."""
    choices = [[_COLUMNS.security_group_id == group_id]]
    for name, values in matching.quick_test(new).items():
        among = _COLUMNS[name].in_(values - {None})
        choices.append([among, _COLUMNS[name].is_(None)] if None in values else [among])
    # Multiplied out, each alternative is a search of the index.
    return write.find(_RULE, sa.or_(*itertools.starmap(sa.and_, itertools.product(*choices))))


def add(
    write: Write, group_id: str, rules: Sequence[Document], requests: Sequence[Document]
) -> None:
    def work() -> Document:
        revision = write.get_one(_GROUP, group_id)["revision_number"] + 1
        for index, rule in enumerate(rules):
            rule[_PLACE] = [revision, index]
        write.add(_RULE, rules, requests)
        group = _resized(write.get_one(_GROUP, group_id), _size(rules))
        if group[_BYTES] > MAX_BYTES:
            raise BadRequest(
                f"The rules of security group {group_id} would be {group[_BYTES]} bytes of JSON, "
                f"and the limit is {MAX_BYTES}. Remove some first, or use a second group.",
                error_type="LimitExceeded",
            )
        return group

    _drop_copies(write, group_id)
    write.revise(_GROUP, group_id, work)


def remove(write: Write, group_id: str, rules: Sequence[Document]) -> None:
    def work() -> Document:
        write.remove(_RULE, rules)
        return _resized(write.get_one(_GROUP, group_id), -_size(rules))

    _drop_copies(write, group_id)
    write.revise(_GROUP, group_id, work)


def complete(store: Store, views: Sequence[ResourceDict]) -> None:
    crowded = {view["id"]: view for view in views if view[_LIST] is None}
    for group_id, rules in _rules_of(store, crowded).items():
        rules.sort(key=lambda rule: rule[_PLACE])
        crowded[group_id][_LIST] = [store.show(_RULE, rule) for rule in rules]


def recomputed(store: Store, groups: Sequence[Document]) -> Iterator[Document]:
    rules = _rules_of(store, [group["id"] for group in groups if _BYTES in group])
    for group in groups:
        yield group | {_BYTES: _size(rules[group["id"]])} if _BYTES in group else group


def _drop_copies(write: Write, group_id: str) -> None:
    """Once in a group's life. The API shows no difference, so it is no revision."""
    group = write.get_one(_GROUP, group_id)
    if group[_LIST] is not None:
        places = {each["id"]: index for index, each in enumerate(group[_LIST])}
        rules = write.find(_RULE, _COLUMNS.security_group_id == group_id)
        for rule in rules:
            write.amend(_RULE, rule | {_PLACE: [0, places.get(rule["id"], len(places))]})
        write.amend(_GROUP, group | {_LIST: None, _BYTES: _size(rules)})


def _rules_of(store: Store, group_ids: Collection[str]) -> dict[str, list[Document]]:
    found: dict[str, list[Document]] = {each: [] for each in group_ids}
    for some in chunks(group_ids):
        for rule in store.find(_RULE, _COLUMNS.security_group_id.in_(some)):
            found[rule["security_group_id"]].append(rule)
    return found


def _resized(group: Document, growth: int) -> Document:
    return group | {_BYTES: group[_BYTES] + growth}


def _size(rules: Iterable[Document]) -> int:
    return sum(len(msgspec.json.encode(rule | {_PLACE: None})) for rule in rules)
