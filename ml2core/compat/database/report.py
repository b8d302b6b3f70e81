"""What an import carried, and what it could not."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Feature:
    """Something of Neutron's that this server, as it is configured, has no place for."""

    #: For `--leave-behind`.
    name: str
    #: What happens without it.
    loss: str
    #: What the operator can do, other than leave it behind.
    cure: str = ""
    #: False if a firewall would be wider without it, or the rest would not work.
    optional: bool = True


@dataclass
class Report:
    source: str
    release: str
    leave_behind: Collection[str]
    #: By kind of resource.
    counts: Counter[str] = field(default_factory=Counter)
    #: For each feature the ids that have it, by what they are the ids of.
    losses: dict[Feature, dict[str, set[str]]] = field(default_factory=dict)
    #: What needs a look, though nothing is lost.
    warnings: list[str] = field(default_factory=list)

    def lose(self, feature: Feature, what: str, resource_id: str) -> None:
        self.losses.setdefault(feature, {}).setdefault(what, set()).add(resource_id)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    @property
    def obstacles(self) -> list[Feature]:
        """What stops the import."""
        return [f for f in self.losses if not (f.optional and f.name in self.leave_behind)]

    def as_json(self) -> dict[str, Any]:
        obstacles = self.obstacles
        return {
            "source": self.source,
            "release": self.release,
            "counts": dict(self.counts),
            "obstacles": [self._describe(each) for each in obstacles],
            "left_behind": [self._describe(each) for each in self.losses if each not in obstacles],
            "warnings": self.warnings,
        }

    def _describe(self, feature: Feature) -> dict[str, Any]:
        return {
            "feature": feature.name,
            "loss": feature.loss,
            "cure": feature.cure,
            "can_leave_behind": feature.optional,
            "ids": {what: sorted(ids) for what, ids in self.losses[feature].items()},
        }
