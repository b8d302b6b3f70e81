"""What of a router goes unenforced if its agent lacks an extension."""

from ml2core.api import ResourceDict

FORWARDING = "port_forwarding"


def needed_extensions(router: ResourceDict) -> dict[str, str]:
    """Each with what it would enforce. The router is as agents get it."""
    floating = (*router["_floatingips"], *router["_pf_floatingips"])
    uses = {
        (FORWARDING, "port forwardings"): router["_pf_floatingips"],
        ("fip_qos", "floating IPs' QoS policies"): any(
            each["qos_policy_id"] or each.get("qos_network_policy_id") for each in floating
        ),
        ("gateway_ip_qos", "gateway's QoS policy"): (
            (router["external_gateway_info"] or {}).get("qos_policy_id")
        ),
    }
    return {name: what for (name, what), is_used in uses.items() if is_used}
