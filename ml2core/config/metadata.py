"""The options of the metadata agent, and of the proxies that the L3 and DHCP agents run for it."""

from oslo_config import cfg, types

_SHARED = [
    cfg.StrOpt(
        "metadata_proxy_socket",
        default="$state_path/metadata_proxy",
        sample_default="$state_path/metadata_proxy",
        regex=r"\S",
        help="The metadata agent's UNIX socket. The L3 and DHCP agents must name the same one.",
    ),
    cfg.StrOpt(
        "metadata_proxy_user",
        help="The user that the metadata proxies run as, by name or number. Only this user may "
        "use the socket. Unset, it is haproxy.",
    ),
]

_AGENT = [
    cfg.HostAddressOpt(
        "nova_metadata_host",
        default="127.0.0.1",
        help="The host name or address of Nova's metadata API.",
    ),
    cfg.PortOpt("nova_metadata_port", default=8775, help="The TCP port of Nova's metadata API."),
    cfg.StrOpt(
        "nova_metadata_protocol",
        default="http",
        choices=["http", "https"],
        help="The protocol of Nova's metadata API.",
    ),
    cfg.BoolOpt("nova_metadata_insecure", default=False, help="Do not check Nova's certificate."),
    cfg.StrOpt(
        "auth_ca_cert",
        help="The CA file that verifies Nova's certificate. Unset, the system's CAs are used.",
    ),
    cfg.StrOpt("nova_client_cert", help="The client certificate for Nova's metadata API."),
    cfg.StrOpt(
        "nova_client_priv_key",
        help="The private key of nova_client_cert, unless that file holds it too.",
    ),
    cfg.StrOpt(
        "metadata_proxy_shared_secret",
        default="",
        secret=True,
        help="The secret that signs metadata requests. It must equal Nova's option of this name "
        "in [neutron].",
    ),
]

_PROXIES = [
    cfg.BoolOpt(
        "enable_metadata_proxy", default=True, help="The L3 agent serves metadata in each router."
    ),
    cfg.BoolOpt(
        "enable_isolated_metadata",
        default=False,
        help="The DHCP agent serves metadata on subnets whose gateway is not one of the cloud's "
        "routers.",
    ),
    cfg.BoolOpt(
        "force_metadata", default=False, help="The DHCP agent serves metadata on every subnet."
    ),
]

#: The server needs these too, if its driver tells guests the way there.
ADDRESS_OPTIONS: list[cfg.Opt] = [
    cfg.IPOpt(
        "metadata_ipv4_address",
        default="169.254.169.254",
        version=4,
        help="The IPv4 address at which guests ask for their metadata, on port 80.",
    ),
    cfg.IPOpt(
        "metadata_ipv6_address",
        default="fe80::a9fe:a9fe",
        version=6,
        help="The IPv6 address at which guests ask for their metadata, on port 80.",
    ),
]

_RATE_LIMITS = [
    cfg.BoolOpt("rate_limit_enabled", default=False, help="Limit each guest's metadata requests."),
    cfg.ListOpt(
        "ip_versions",
        item_type=types.Integer(choices=[4, 6]),
        default=[4],
        help="The IP versions whose metadata requests are limited.",
    ),
    cfg.IntOpt(
        "base_window_duration",
        default=10,
        min=1,
        max=86400,
        help="The length of the base window, in seconds.",
    ),
    cfg.IntOpt(
        "base_query_rate_limit",
        default=10,
        min=1,
        help="How many requests a guest may make in the base window.",
    ),
    cfg.IntOpt(
        "burst_window_duration",
        default=10,
        min=1,
        max=86400,
        help="The length of the burst window, in seconds.",
    ),
    cfg.IntOpt(
        "burst_query_rate_limit",
        default=10,
        min=1,
        help="How many requests a guest may make in the burst window.",
    ),
]

METADATA_OPTIONS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": [*_SHARED, *_AGENT, *_PROXIES],
    "metadata_rate_limiting": _RATE_LIMITS,
}

#: What the metadata agent of an OVN host reads besides.
OVN_METADATA_OPTIONS: dict[str, list[cfg.Opt]] = {
    "ovn": [
        cfg.ListOpt(
            "ovn_sb_connection",
            item_type=types.String(regex=r"^(tcp|ssl|unix):.+"),
            default=["tcp:127.0.0.1:6642"],
            help="OVN's southbound database, as tcp:HOST:PORT, ssl:HOST:PORT or unix:PATH. "
            "List each member of a cluster.",
        ),
        cfg.StrOpt("ovn_sb_private_key", help="With ssl:, this host's private key, in PEM."),
        cfg.StrOpt("ovn_sb_certificate", help="With ssl:, this host's certificate, in PEM."),
        cfg.StrOpt(
            "ovn_sb_ca_cert",
            help="With ssl:, the CA file with which to check the database's certificate.",
        ),
        cfg.IntOpt(
            "ovsdb_probe_interval",
            default=60000,
            min=0,
            help="Milliseconds of silence after which a connection is probed. 0 turns probes off.",
        ),
    ],
    "ovs": [
        cfg.StrOpt(
            "ovsdb_connection",
            regex=r"^(tcp|unix):.+",
            help="This host's Open vSwitch, as unix:PATH or tcp:HOST:PORT, if not at its usual "
            "socket.",
        )
    ],
}
