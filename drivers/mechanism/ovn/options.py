"""[ovn], with Neutron's names and defaults."""

import ipaddress
import re
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oslo_config import cfg, types
from oslo_utils.netutils import is_valid_ip

from ml2core.api import ConfigError

_HOST = r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|\[[0-9a-fA-F:.]+\]"
_REMOTE = re.compile(rf"unix:.+|(tcp|ssl):({_HOST}):(?P<port>\d{{1,5}})", re.ASCII)
TLS_FILES = ("private_key", "certificate", "ca_cert")


class _DhcpValue(types.String):
    #: They separate its addresses, so the check of ini files lets them pass.
    has_semicolons = True


def _connection_options(side: str, title: str, port: int) -> list[cfg.Opt]:
    return [
        cfg.ListOpt(
            f"ovn_{side}_connection",
            default=[f"tcp:127.0.0.1:{port}"],
            help=f"The {title} database, as tcp:HOST:PORT, ssl:HOST:PORT or unix:PATH. For a "
            "cluster, list its servers.",
        ),
        cfg.StrOpt(
            f"ovn_{side}_private_key",
            default="",
            help="With ssl:, the PEM file of this server's private key.",
        ),
        cfg.StrOpt(
            f"ovn_{side}_certificate",
            default="",
            help="With ssl:, the PEM file of this server's certificate.",
        ),
        cfg.StrOpt(
            f"ovn_{side}_ca_cert",
            default="",
            help="With ssl:, the CA file with which to check the database's certificate.",
        ),
    ]


OPTIONS = [
    *_connection_options("nb", "northbound", 6641),
    *_connection_options("sb", "southbound", 6642),
    cfg.IntOpt(
        "ovsdb_connection_timeout", default=180, min=1, help="Seconds to wait for a transaction."
    ),
    cfg.IntOpt(
        "ovsdb_probe_interval",
        default=60000,
        min=0,
        help="Milliseconds of silence after which the southbound database is probed. 0 turns "
        "probes off.",
    ),
    cfg.FloatOpt(
        "audit_interval",
        default=10,
        min=0,
        help="The minimum seconds between audits, which compare the northbound database with "
        "ml2core's and repair differences. A large cloud is audited less often. 0 turns "
        "audits off.",
    ),
    cfg.BoolOpt(
        "ovn_metadata_enabled",
        default=False,
        help="Give each network a port for the hosts' metadata agents, and guests a route to it.",
    ),
    cfg.BoolOpt(
        "enable_distributed_floating_ip",
        default=False,
        help="A floating IP's traffic leaves from its port's host, not from the gateway chassis. "
        "Every host then needs the external network.",
    ),
    cfg.BoolOpt(
        "ovn_router_indirect_snat",
        default=True,
        help="SNAT covers the destinations of a router's routes too, not only its own subnets.",
    ),
    cfg.BoolOpt(
        "stateless_nat_enabled",
        default=False,
        help="Use stateless NAT for floating IPs, with no connection tracking.",
    ),
    cfg.IntOpt(
        "dhcp_default_lease_time", default=43200, min=1, help="Seconds that a DHCP lease lasts."
    ),
    cfg.ListOpt(
        "dns_servers",
        item_type=types.IPAddress(),
        default=[],
        help="The DNS servers of subnets that have none. Unset, they are those in this machine's "
        "resolv.conf.",
    ),
    cfg.Opt(
        "ovn_dhcp4_global_options",
        type=types.Dict(_DhcpValue()),
        default={},
        help="Further DHCP options for every subnet, by OVN's names and in its syntax: "
        "ntp_server:192.0.2.1;192.0.2.2. An empty value removes one.",
    ),
    cfg.Opt(
        "ovn_dhcp6_global_options",
        type=types.Dict(_DhcpValue()),
        default={},
        help="Further DHCPv6 options for every subnet, in the format of ovn_dhcp4_global_options.",
    ),
    cfg.BoolOpt(
        "disable_ovn_dhcp_for_baremetal_ports",
        default=False,
        help="Leave bare-metal ports to a DHCP agent.",
    ),
    cfg.BoolOpt(
        "localnet_learn_fdb", default=False, help="Learn MACs behind physical networks' ports."
    ),
    cfg.IntOpt(
        "fdb_age_threshold",
        default=300,
        min=0,
        help="Seconds to keep a MAC that was learned through localnet_learn_fdb.",
    ),
    cfg.IntOpt(
        "mac_binding_age_threshold",
        default=300,
        min=0,
        help="Seconds that routers keep ARP entries.",
    ),
    cfg.BoolOpt(
        "broadcast_arps_to_all_routers",
        default=True,
        help="Flood an external network's ARP requests to all its routers.",
    ),
    cfg.StrOpt(
        "live_migration_activation_strategy",
        default="rarp",
        choices=["rarp", ""],
        help="With rarp, a moving port passes traffic on its new host only once the guest has "
        "announced itself there.",
    ),
    cfg.StrOpt(
        "vhost_sock_dir", default="/var/run/openvswitch", help="The folder of vhost-user sockets."
    ),
    cfg.BoolOpt("ovs_create_tap", default=True, help="Ask Nova to make a port's tap in advance."),
    cfg.StrOpt(
        "ha_failover_strategy",
        default="normal",
        choices=["normal", "aggressive", "conservative", "manual"],
        help="How soon a silent gateway chassis fails over: after 3 seconds (normal), 1.5 "
        "(aggressive) or 6 (conservative), or as the three bfd options say (manual).",
    ),
    cfg.IntOpt(
        "bfd_min_rx", default=1000, min=1, help="Milliseconds between BFD packets received."
    ),
    cfg.IntOpt("bfd_min_tx", default=100, min=1, help="Milliseconds between BFD packets sent."),
    cfg.IntOpt(
        "bfd_mult",
        default=3,
        min=1,
        help="How many BFD packets may be missed before a chassis counts as down.",
    ),
]

GLOBAL_OPTIONS = [
    cfg.BoolOpt("ignore_lsp_down", default=False, help="Answer ARP for ports that are down, too."),
    cfg.IntOpt(
        "fdb_removal_limit",
        default=0,
        min=0,
        help="The most expired MACs that OVN removes at once; 0 for no limit.",
    ),
    cfg.IntOpt(
        "mac_binding_removal_limit",
        default=0,
        min=0,
        help="The most expired ARP entries that OVN removes at once; 0 for no limit.",
    ),
]


def check_connection(options: Any, side: str) -> None:
    name = f"ovn_{side}_connection"
    for remote in options[name] or [""]:
        if not (parts := _REMOTE.fullmatch(remote)) or not 0 < int(parts["port"] or 1) < 2**16:
            raise ConfigError(
                f"[ovn] {name} has {remote!r}. Write tcp:HOST:PORT, ssl:HOST:PORT or unix:PATH."
            )
    if not any(remote.startswith("ssl:") for remote in options[name]):
        return
    files = [f"ovn_{side}_{each}" for each in TLS_FILES]
    for option in files:
        if not Path(options[option]).is_file():
            raise ConfigError(f"[ovn] {option} must name a PEM file, since {name} has ssl.")
    try:
        tls_context(*(options[option] for option in files))
    except OSError as error:
        raise ConfigError(
            f"[ovn] {', '.join(files)} cannot be loaded: {error}. They must be readable PEM files, "
            "and the key must be the certificate's own, with no passphrase."
        ) from None


def tls_context(key: str, certificate: str, authority: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # As in OVN's own programs: ovs-pki's certificates name no host.
    context.check_hostname = False
    context.load_verify_locations(authority)
    # Without a password, OpenSSL would ask for one on the terminal.
    context.load_cert_chain(certificate, key, password="")
    return context


@dataclass(frozen=True)
class Settings:
    """What the translation needs of the configuration."""

    #: The section [ovn].
    ovn: Any
    #: NB_Global's options.
    global_options: dict[str, str]
    has_groups: bool
    base_mac: str
    #: Empty unless the operator has chosen one.
    dns_domain: str
    dns_servers: list[str]
    #: By IP version. Empty without metadata.
    metadata_addresses: dict[int, str]

    @classmethod
    def of(cls, conf: cfg.ConfigOpts) -> "Settings":
        ovn, domain = conf.ovn, conf.dns_domain.removesuffix(".")
        addresses = {4: conf.metadata_ipv4_address, 6: conf.metadata_ipv6_address}
        bfd = {
            "normal": (1000, 100, 3),
            "aggressive": (500, 100, 3),
            "conservative": (1000, 100, 6),
            "manual": (ovn.bfd_min_rx, ovn.bfd_min_tx, ovn.bfd_mult),
        }[ovn.ha_failover_strategy]
        timers = dict(zip(("bfd-min-rx", "bfd-min-tx", "bfd-mult"), bfd, strict=True))
        return cls(
            ovn=ovn,
            global_options={k: str(v).lower() for k, v in {**conf.ovn_nb_global, **timers}.items()},
            has_groups=conf.securitygroup.enable_security_group,
            base_mac=conf.base_mac,
            dns_domain="" if domain == "openstacklocal" else domain,
            dns_servers=ovn.dns_servers or _resolvers(),
            metadata_addresses=addresses if ovn.ovn_metadata_enabled else {},
        )


def _resolvers() -> list[str]:
    path = Path("/etc/resolv.conf")
    text = path.read_text(errors="replace") if path.exists() else ""
    named = re.findall(r"^nameserver\s+([0-9a-fA-F:.]+)", text, re.MULTILINE)
    # A guest cannot reach this machine's own resolver.
    return [
        each for each in named if is_valid_ip(each) and not ipaddress.ip_address(each).is_loopback
    ]
