"""What the agents that give each network or router a namespace have in common."""

import contextlib
import logging
from collections.abc import Collection, Iterator
from pathlib import Path

from oslo_config import cfg

from ml2core.api import ConfigError, parsers
from ml2core.api.commands import CommandFailed
from ml2core.rpc.feeds import Name

from .base import Agent


class Notices:
    """The server names what the host should ask about again. Each mark is a kind and an id."""

    def __init__(self, agent: Agent, feed: str) -> None:
        self._agent, self._name = agent, (feed, agent.host)
        self._subscription = agent.feeds.subscribe(self._mark)

    def follow(self) -> None:
        """Call it before asking the server, so that no later change goes unheard."""
        self._subscription.follow([self._name])

    def _mark(self, name: Name, items: Collection[str] | None) -> None:
        if items is None:
            self._agent.relearn()
        else:
            self._agent.mark(*(tuple(item.split(" ", 1)) for item in items))


class StateFolder:
    """It has a folder for each resource, which marks that one's namespace as the agent's."""

    def __init__(self, conf: cfg.ConfigOpts, name: str) -> None:
        self.path = Path(conf.state_path).resolve() / name

    def create(self, mode: int | None = None) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if mode is not None:
                self.path.chmod(mode)
        except OSError as error:
            raise ConfigError(
                f"[DEFAULT] state_path: cannot use {self.path}: {error.strerror}"
            ) from None

    def ids(self) -> set[str]:
        found = set()
        for folder in self.path.glob("*"):
            with contextlib.suppress(ValueError):
                found.add(parsers.identifier(folder.name))
        return found


class Troubles:
    """One resource's trouble holds up no other, and is logged once for as long as it lasts."""

    def __init__(self, log: logging.Logger, message: str) -> None:
        """`message` has a place for the id, and one for the error."""
        self._log, self._message = log, message
        #: By id.
        self.reasons: dict[str, str] = {}

    @contextlib.contextmanager
    def noting(self, resource_id: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self.reasons.get(resource_id) != str(error):
                unforeseen = not isinstance(error, CommandFailed | OSError)
                self._log.warning(self._message, resource_id, error, exc_info=unforeseen)
            self.reasons[resource_id] = str(error)
        else:
            self.reasons.pop(resource_id, None)


def batches(ids: Collection[str], size: int) -> Iterator[list[str]]:
    listed = sorted(ids)
    return (listed[start : start + size] for start in range(0, len(listed), size))
