"""The providers that an agent should have."""

from dataclasses import dataclass
from uuid import UUID

from ml2core.api import MechanismDriver, ResourceDict
from ml2core.api.placement import (
    BANDWIDTH_CLASSES,
    BANDWIDTHS,
    TUNNEL_TRAIT,
    Inventories,
    Report,
    provider_id,
    trait,
)

#: Traits that begin otherwise are other owners'.
OUR_TRAITS = ("CUSTOM_PHYSNET_", "CUSTOM_VNIC_TYPE_", TUNNEL_TRAIT)


@dataclass(frozen=True)
class Provider:
    id: str
    name: str
    hypervisor: str
    #: None for the agent's own provider, whose parent is the hypervisor's.
    parent_id: str | None
    traits: tuple[str, ...]
    #: Classes that are not among the keys are other owners'.
    inventories: Inventories


@dataclass(frozen=True)
class Naming:
    """How one kind of agent names its providers."""

    namespace: UUID
    agent_type: str

    @classmethod
    def of(cls, driver: MechanismDriver) -> "Naming":
        assert driver.resource_provider_uuid5_namespace is not None
        return cls(driver.resource_provider_uuid5_namespace, driver.agent_type)

    def provider(
        self,
        hypervisor: str,
        device: str | None,
        traits: tuple[str, ...],
        inventories: Inventories,
    ) -> Provider:
        return Provider(
            id=provider_id(self.namespace, hypervisor, device),
            name=":".join(filter(None, (hypervisor, self.agent_type, device))),
            hypervisor=hypervisor,
            parent_id=None if device is None else provider_id(self.namespace, hypervisor),
            traits=traits,
            inventories=inventories,
        )

    def recognise(self, hypervisor: str, name: str, uuid: str) -> Provider | None:
        """An existing provider with nothing of ours on it; None if it is another owner's."""
        device = name.removeprefix(f"{hypervisor}:{self.agent_type}")[1:] or None
        emptied: Inventories = dict.fromkeys(BANDWIDTH_CLASSES.values()) if device else {}
        provider = self.provider(hypervisor, device, (), emptied)
        return provider if (provider.id, provider.name) == (uuid, name) else None


def wanted_providers(driver: MechanismDriver, agent: ResourceDict, tunnel: str) -> list[Provider]:
    """Parents come first. Raises `ValueError` if the agent's report is malformed."""
    if not (reported := Report.of(agent).inventories):
        return []
    try:
        mappings = [
            (trait("PHYSNET", physnet), _devices(devices))
            for physnet, devices in driver.get_standard_device_mappings(agent).items()
        ]
    except Exception as error:
        raise ValueError(f"its mappings cannot be read: {type(error).__name__}: {error}") from None
    vnic_traits = {trait("VNIC_TYPE", name) for name in driver.supported_vnic_types}
    providers = []
    for (hypervisor, device), inventories in reported.items():
        carried = {name for name, devices in mappings if device in devices}
        if device == tunnel:
            carried.add(TUNNEL_TRAIT)
        if device is not None and not carried:
            raise ValueError(f"{BANDWIDTHS}: no physical network is mapped to {device}")
        traits = tuple(sorted(carried | vnic_traits))
        providers.append(Naming.of(driver).provider(hypervisor, device, traits, inventories))
    return providers


def _devices(devices: object) -> list[object]:
    if not isinstance(devices, list):
        raise TypeError(f"get_standard_device_mappings gave {devices!r:.80} in place of a list")
    return devices
