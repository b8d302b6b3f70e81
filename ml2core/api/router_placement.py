"""How the API shows and changes where a backend has put its routers."""

from collections.abc import Mapping
from typing import Protocol

from .contexts import ResourceDict


class RouterPlacement(Protocol):
    """For a driver that `runs_routers` on several of its agents, of which the best live one works.

    Its methods are called outside any transaction, and may ask the backend.
    """

    def priorities(self) -> Mapping[str, Mapping[str, int]]:
        """By router id, the ids of its agents, each with its priority. The highest is the best."""

    def place(self, router_id: str, agent: ResourceDict, priority: int | None) -> None:
        """Put the router on the agent with this priority, or take it off if that is None.

        Raise `NotFound` if the agent cannot run the router.
        """
