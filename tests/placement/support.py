from ml2core.api import RequestContext

OVS = "Open vSwitch agent"
AGENT = f"compute1:{OVS}"
A, B = f"{AGENT}:br-a", f"{AGENT}:br-b"
EGRESS, INGRESS = "NET_BW_EGR_KILOBIT_PER_SEC", "NET_BW_IGR_KILOBIT_PER_SEC"
BOTH = {"br-a": {"egress": 1000, "ingress": 2000}, "br-b": {"egress": 3000, "ingress": None}}
ONLY_A = {"br-a": BOTH["br-a"]}


def report(cloud, bandwidths=BOTH, *, host="compute1", agent_type=OVS, started=False, **more):
    configurations = {"bridge_mappings": {"physnet1": "br-a", "physnet2": "br-b"}, **more}
    if bandwidths is not None:
        configurations["resource_provider_bandwidths"] = bandwidths
    state = {"agent_type": agent_type, "host": host, "binary": "agent", "topic": "N/A"}
    state |= {"start_flag": started, "configurations": configurations}
    cloud._server.plugin.agents.report_state(RequestContext(), state)


def agent_on(cloud, host="compute1"):
    (agent,) = cloud.search("agent", f"host={host}")
    return agent


def beat(cloud, *args, host="compute1", **more):
    """A heartbeat, and the sync that it may cause. Returns `resources_synced`."""
    report(cloud, *args, host=host, **more)
    cloud.drain()
    return agent_on(cloud, host)["resources_synced"]
