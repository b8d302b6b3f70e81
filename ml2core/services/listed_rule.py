"""Rules that are resources of their own, and that their parent lists."""

from collections.abc import Iterable, Iterator, Sequence

from ml2core.api import Document, Reference, Resource, ResourceDict, ResourceExtension, Write


class ListedRule(Resource):
    """Its first reference is its parent, whose document holds a copy of each rule.

    So a parent is read in one statement, and each change of a rule is a revision of the parent.
    """

    #: The parent's attribute that lists the rules.
    listed_in: str

    nested = True

    @property
    def parent(self) -> Reference:
        return self.references[0]

    def delete(self, write: Write, document: Document) -> None:
        self.delete_many(write, [document])

    def delete_many(self, write: Write, rules: Sequence[Document]) -> None:
        gone = {rule["id"] for rule in rules}
        parents = write.lock(self.parent.kind, (rule[self.parent.path] for rule in rules))
        write.remove(self.name, rules)
        write.replace(self.parent.kind, [self._without(each, gone) for each in parents.values()])

    def entry(self, rule: Document) -> ResourceDict:
        """The rule as its parent lists it."""
        return self.core.store.show(self.name, rule)

    def with_rules(self, parent: Document, rules: Iterable[Document]) -> Document:
        """The parent, listing these rules as they now are."""
        listed = {each["id"]: each for each in (*parent[self.listed_in], *map(self.entry, rules))}
        return parent | {self.listed_in: list(listed.values())}

    def _without(self, parent: Document, ids: set[str]) -> Document:
        return parent | {self.listed_in: [r for r in parent[self.listed_in] if r["id"] not in ids]}


class Listing(ResourceExtension):
    """The parent's side: the list of these kinds of rule."""

    def __init__(self, *kinds: ListedRule) -> None:
        self.name, self._kinds = kinds[0].parent.kind, kinds

    def recompute(self, documents: Sequence[Document]) -> Iterator[Document]:
        found: dict[str, list[ResourceDict]] = {each["id"]: [] for each in documents}
        for kind in self._kinds:
            path = kind.parent.path
            for rule in self.core.store.find(kind.name, kind.table.c[path].in_(found)):
                found[rule[path]].append(kind.entry(rule))
        key = self._kinds[0].listed_in
        for parent in documents:
            listed, entries = parent.get(key, ()), found[parent["id"]]
            # A parent with null for the list keeps no copies.
            yield parent if listed is None or _agree(listed, entries) else parent | {key: entries}


def _agree(listed: Sequence[ResourceDict], entries: Sequence[ResourceDict]) -> bool:
    """In any order. A copy may be older than one of the rule's attributes."""
    by_id = {each["id"]: each for each in entries}
    return len(listed) == len(entries) and all(
        each.items() <= by_id.get(each["id"], {}).items() for each in listed
    )
