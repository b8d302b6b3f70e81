"""RBAC policies. Each object's `shared` is worked out from them at the end."""

import functools
import uuid
from collections.abc import Iterator

from ml2core.api import Document
from ml2core.plugin.sharing.policies import EXTERNAL

from ..conversion import Conversion, Page, pick

_TABLES = {
    "network": "networkrbacs",
    "subnetpool": "subnetpoolrbacs",
    "security_group": "securitygrouprbacs",
    "address_group": "addressgrouprbacs",
    "qos_policy": "qospolicyrbacs",
}


def _policies(object_type: str, page: Page) -> Iterator[Document]:
    # If this server lacks the kind, the objects themselves are reported.
    if object_type in page.server.engine.kinds:
        for row, policy in page:
            policy |= pick(row, "object_id", "action")
            yield policy | {"object_type": object_type, "target_tenant": row["target_project"]}


def _missing_policies(page: Page) -> Iterator[Document]:
    """Here a network is external only while a policy says so. Neutron's may have none."""
    actions = page.values("networkrbacs", "object_id", "action", key="network_id")
    bare = (row["network_id"] for row in page.rows if EXTERNAL not in actions[row["network_id"]])
    for network in page.imported("network", bare).values():
        owners = dict.fromkeys(("project_id", "tenant_id", "target_tenant"), network["project_id"])
        about = {"object_type": "network", "object_id": network["id"], "action": EXTERNAL}
        yield {"id": str(uuid.uuid4())} | owners | about


CONVERSIONS = (
    *(
        Conversion(table, "rbac_policy", functools.partial(_policies, object_type))
        for object_type, table in _TABLES.items()
    ),
    Conversion("externalnetworks", "rbac_policy", _missing_policies, key="network_id"),
)
