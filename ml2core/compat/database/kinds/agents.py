"""Agents. One that is running never sends its `resource_versions` again."""

from collections.abc import Iterator
from datetime import UTC, datetime

from ml2core.api import Document

from ..conversion import Conversion, Page, flags, pick

_TIMES = ("created_at", "started_at", "heartbeat_timestamp")


def _agents(page: Page) -> Iterator[Document]:
    for row, agent in page:
        agent |= pick(row, "agent_type", "binary", "topic", "host", "description")
        agent |= pick(row, "availability_zone") | flags(row, "admin_state_up")
        agent |= {name: str(row[name])[:19] for name in _TIMES}
        for name in ("configurations", "resource_versions"):
            agent[name] = page.json_object(row[name], f"The {name} of agent", row["id"])
        if row["resources_synced"] is not None:
            agent |= flags(row, "resources_synced")
        heard = datetime.fromisoformat(agent["heartbeat_timestamp"]).replace(tzinfo=UTC)
        if (mode := agent["configurations"].get("agent_mode", "legacy")) != "legacy":
            page.report.warn(
                f"The L3 agent on {row['host']} has the agent_mode {mode}. Set it to legacy."
            )
        yield agent | {"_heard_at": heard.timestamp()}


CONVERSIONS = (Conversion("agents", "agent", _agents),)
