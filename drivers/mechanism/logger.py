"""A driver that shows each hook as it fires."""

import logging
from collections.abc import Callable

from ml2core.api import MechanismDriver, NetworkContext, PortContext, ResourceContext

LOG = logging.getLogger(__name__)

_UNREMARKABLE = ("revision_number", "updated_at")


def _log(hook: str, context: ResourceContext, remark: str = "") -> None:
    now = context.current
    LOG.info(
        "%s %s name=%r revision=%s%s", hook, now["id"], now["name"], now["revision_number"], remark
    )


def _logging(hook: str) -> Callable[..., None]:
    def log_hook(driver: MechanismDriver, context: ResourceContext) -> None:
        before = context.original or context.current
        # Only the names: a binding profile may hold a secret.
        changed = [
            key
            for key, value in context.current.items()
            if value != before.get(key) and key not in _UNREMARKABLE
        ]
        _log(hook, context, f" changed={','.join(changed)}" if changed else "")

    return log_hook


class LoggerMechanismDriver(MechanismDriver):
    """Logs each hook as it fires, and does nothing else."""

    @property
    def connectivity(self) -> str:
        return "l2"

    def bind_port(self, context: PortContext) -> None:
        offered = [(s["network_type"], s["segmentation_id"]) for s in context.segments_to_bind]
        _log("bind_port", context, f" host={context.host!r} offered={offered}")
        context.decline("it only logs")

    def check_vlan_transparency(self, context: NetworkContext) -> None:
        _log("check_vlan_transparency", context)

    create_network_precommit = _logging("create_network_precommit")
    create_network_postcommit = _logging("create_network_postcommit")
    update_network_precommit = _logging("update_network_precommit")
    update_network_postcommit = _logging("update_network_postcommit")
    delete_network_precommit = _logging("delete_network_precommit")
    delete_network_postcommit = _logging("delete_network_postcommit")

    create_subnet_precommit = _logging("create_subnet_precommit")
    create_subnet_postcommit = _logging("create_subnet_postcommit")
    update_subnet_precommit = _logging("update_subnet_precommit")
    update_subnet_postcommit = _logging("update_subnet_postcommit")
    delete_subnet_precommit = _logging("delete_subnet_precommit")
    delete_subnet_postcommit = _logging("delete_subnet_postcommit")

    create_port_precommit = _logging("create_port_precommit")
    create_port_postcommit = _logging("create_port_postcommit")
    update_port_precommit = _logging("update_port_precommit")
    update_port_postcommit = _logging("update_port_postcommit")
    delete_port_precommit = _logging("delete_port_precommit")
    delete_port_postcommit = _logging("delete_port_postcommit")
