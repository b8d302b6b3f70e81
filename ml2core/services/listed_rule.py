"""Rules that are resources of their own, and that their parent lists."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

import sqlalchemy as sa

from ml2core.api import ResourceDict
from ml2core.plugin.resource import Document, Resource
from ml2core.plugin.write import Write


class ListedRule(Resource):
    """The parent's row is the lock, and its document holds a copy of each rule.

    So a parent is read in one statement, and each change of a rule is a revision of the parent.
    """

    #: The parent's attribute that lists the rules.
    listed_in: ClassVar[str]

    def visible_to(self, project_id: str, *, by_index: bool = False) -> sa.ColumnElement[bool]:
        parent = self.plugin.resources[self.parent_kind]
        visible = sa.select(parent.table.c.id).where(
            parent.visible_to(project_id, by_index=by_index)
        )
        return self.table.c[self.parent_key].in_(visible)

    def lock_many(self, write: Write, ids: Iterable[str]) -> dict[str, Document]:
        rules = write.get(self.name, ids)
        write.lock(self.parent_kind, (rule[self.parent_key] for rule in rules.values()))
        return write.lock(self.name, rules, by_parent=True)

    def delete(self, write: Write, document: Document) -> None:
        self.delete_many(write, [document])

    def delete_many(self, write: Write, rules: Sequence[Document]) -> None:
        gone = {rule["id"] for rule in rules}
        parents = write.lock(self.parent_kind, (rule[self.parent_key] for rule in rules))
        write.delete(self.name, rules)
        write.update(self.parent_kind, [self._without(each, gone) for each in parents.values()])

    def entry(self, rule: Document) -> ResourceDict:
        """The rule as its parent lists it."""
        return self.show(rule)

    def with_rules(self, parent: Document, rules: Iterable[Document]) -> Document:
        """The parent, listing these rules as they now are."""
        listed = {each["id"]: each for each in (*parent[self.listed_in], *map(self.entry, rules))}
        return parent | {self.listed_in: list(listed.values())}

    def _without(self, parent: Document, ids: set[str]) -> Document:
        return parent | {self.listed_in: [r for r in parent[self.listed_in] if r["id"] not in ids]}
