"""As in Neutron, a URL may join the words of a collection by hyphens or by underscores."""


class Spellings:
    def __init__(self) -> None:
        self._collections: dict[str, str] = {}

    def add(self, template: str) -> str:
        """Returns the template as it is routed: a collection's first spelling counts."""
        collection = template.partition("/{")[0]
        self._collections.setdefault(collection.replace("-", "_"), collection)
        return self.as_routed(template)

    def as_routed(self, path: str) -> str:
        """The path, with its collection spelt as the routes spell it."""
        parts = path.split("/")
        # Such as /v2.0/qos/rule-types, and /v2.0/security-groups.
        for start in ("/".join(parts[:4]), "/".join(parts[:3])):
            if collection := self._collections.get(start.replace("-", "_")):
                return collection + path.removeprefix(start)
        return path
