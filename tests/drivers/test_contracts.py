"""The contract kit, with what each driver's real agent reports."""

from ml2core.testing import MechanismDriverContract

PHYSNETS = ("physnet1", "physnet2")


class TestSriov(MechanismDriverContract):
    driver = "sriovnicswitch"
    ports = [{"binding:vnic_type": "direct"}]
    agent = {"device_mappings": {name: [f"ens-{name}"] for name in PHYSNETS}}


class TestMacvtap(MechanismDriverContract):
    driver = "macvtap"
    agent = {"interface_mappings": {name: f"eth-{name}" for name in PHYSNETS}}


class TestHyperV(MechanismDriverContract):
    driver = "hyperv"
    agent = {"vswitch_mappings": {"physnet.*$": "external"}, "tunnel_types": ["gre"]}


class TestInfiniBand(MechanismDriverContract):
    driver = "mlnx_infiniband"
    ports = [{"binding:vnic_type": "direct"}]
    agent = {"interface_mappings": {name: f"ib-{name}" for name in PHYSNETS}}
