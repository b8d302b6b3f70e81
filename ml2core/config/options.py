"""The core's options. They keep Neutron's sections, names and syntax."""

import os
import re
import socket

from oslo_config import cfg, types

from .metadata import ADDRESS_OPTIONS, METADATA_OPTIONS


def _default_state_path() -> str:
    base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(base, "ml2core")


class _PhysicalNetworkMtu(types.String):
    def __call__(self, value: object) -> str:
        match = re.fullmatch(r"\s*([^:]*[^:\s])\s*:\s*([0-9]+)\s*", str(value))
        if not match or not 68 <= int(match[2]) <= 65535:
            raise ValueError(f"{value!r} is not NAME:MTU with an MTU from 68 to 65535")
        return f"{match[1]}:{match[2]}"


_BROKER = r"([^/,]*@)?(\[[0-9a-fA-F:.]+\]|[^/,:@]*)(:[0-9]{1,5})?"


#: For the server and the agents alike.
COMMON_OPTIONS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": [
        cfg.StrOpt(
            "host",
            default=socket.gethostname(),
            regex=r"^\S+$",
            sample_default="node1.example.com",
            help="The name by which the server and the agents know this machine. Unset, it is "
            "the machine's host name.",
        ),
        cfg.StrOpt(
            "state_path",
            default=_default_state_path(),
            regex=r"\S",
            sample_default="~/.local/state/ml2core",
            help="The folder for the SQLite database and other state.",
        ),
        cfg.BoolOpt("debug", default=False, help="Log in more detail."),
        cfg.StrOpt("log_file", help="Log to this file instead of standard error."),
        cfg.StrOpt("log_dir", help="The folder for log_file, if that is a relative path."),
        cfg.StrOpt(
            "transport_url",
            regex=rf"^(rabbit|kombu|fake)(\+\w+)?:/(/{_BROKER}(,{_BROKER})*)?(/.*)?$",
            secret=True,
            help="The broker, as rabbit://USER:PASSWORD@HOST:5672/. Unset, messages stay within "
            "the process, and no agent can reach the server.",
        ),
        cfg.StrOpt(
            "dns_domain",
            default="openstacklocal",
            regex=r"^$|^[A-Za-z0-9_-]{1,63}(\.[A-Za-z0-9_-]{1,63})*\.?$",
            help="The domain of ports' DNS names.",
        ),
        cfg.StrOpt("control_exchange", default="neutron", help="The broker's exchange."),
        cfg.IntOpt(
            "rpc_response_timeout",
            default=60,
            min=1,
            help="Seconds to wait for the reply to an RPC call.",
        ),
        *ADDRESS_OPTIONS,
    ],
    "oslo_concurrency": [
        cfg.StrOpt(
            "lock_path",
            default=os.environ.get("OSLO_LOCK_PATH", "$state_path/lock"),
            sample_default="$state_path/lock",
            help="The folder of the locks that [oslo_messaging_rabbit] use_queue_manager and some "
            "drivers take.",
        ),
    ],
    "securitygroup": [
        cfg.BoolOpt("enable_security_group", default=True, help="Filter ports' traffic."),
    ],
}

DEFAULT_QUOTAS = {
    "firewall_group": 10,
    "firewall_policy": 10,
    "firewall_rule": 100,
    "floatingip": 50,
    "network": 100,
    "port": 500,
    "rbac_policy": 10,
    "router": 10,
    "router_route": 30,
    "security_group": 10,
    "security_group_rule": 100,
    "subnet": 100,
}

SERVER_OPTIONS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": [
        cfg.HostAddressOpt(
            "bind_host", default="127.0.0.1", help="The address on which the API listens."
        ),
        cfg.PortOpt("bind_port", default=9696, help="The TCP port on which the API listens."),
        cfg.IntOpt("api_workers", default=1, min=0, help="How many processes serve the API."),
        cfg.Opt(
            "auth_strategy",
            type=types.String(choices=["keystone", "http_basic", "noauth", ""]),
            help="How callers are authenticated: keystone, http_basic, or noauth, which lets "
            "every caller do everything. Unset, it is keystone if [keystone_authtoken] is filled "
            "in; otherwise there is none, and bind_host must be a loopback address.",
        ),
        cfg.BoolOpt(
            "use_ssl", default=False, help="Serve HTTPS, with the certificate and key in [ssl]."
        ),
        cfg.ListOpt("service_plugins", default=[], help="The service plugins to load."),
        cfg.IntOpt(
            "agent_down_time",
            default=75,
            min=1,
            help="Seconds without a heartbeat after which an agent is dead. Keep it at least "
            "twice the agents' report_interval.",
        ),
        cfg.BoolOpt(
            "enable_new_agents",
            default=True,
            help="Whether a new agent starts enabled, with admin_state_up true.",
        ),
        cfg.IntOpt(
            "global_physnet_mtu",
            default=1500,
            min=68,
            max=65535,
            help="The MTU of the physical network. Tunnels' overhead is subtracted for you.",
        ),
        cfg.StrOpt(
            "base_mac",
            default="fa:16:3e:00:00:00",
            regex=r"^[0-9a-fA-F]{2}(:[0-9a-fA-F]{2}){5}$",
            help="The prefix of new ports' MAC addresses: its first three octets, and the fourth "
            "unless that is 00.",
        ),
        cfg.IntOpt(
            "max_dns_nameservers",
            default=5,
            min=0,
            help="The most DNS servers that a subnet may have.",
        ),
        cfg.IntOpt(
            "max_subnet_host_routes",
            default=20,
            min=0,
            help="The most host routes that a subnet may have.",
        ),
        cfg.IntOpt(
            "max_allowed_address_pair",
            default=10,
            min=0,
            help="The most allowed address pairs that a port may have.",
        ),
        cfg.IntOpt(
            "dhcp_agents_per_network",
            default=1,
            min=1,
            help="How many DHCP agents serve each network.",
        ),
        cfg.BoolOpt(
            "allow_automatic_dhcp_failover",
            default=True,
            help="Move networks from a dead or disabled DHCP agent to another.",
        ),
    ],
    "database": [
        cfg.StrOpt(
            "connection",
            secret=True,
            help="A sqlite:///, mysql+pymysql:// or postgresql:// URL. Unset, it is the SQLite "
            "file ml2core.db under state_path.",
        ),
        cfg.StrOpt(
            "connection_parameters",
            default="",
            secret=True,
            help="Extra query parameters for the connection URL, as a=1&b=2, such as the options "
            "for TLS.",
        ),
        cfg.IntOpt(
            "mysql_wsrep_sync_wait",
            min=0,
            max=15,
            help="The value of Galera's wsrep_sync_wait for each connection.",
        ),
        cfg.IntOpt(
            "max_pool_size", default=10, min=0, help="How many connections each worker keeps open."
        ),
        cfg.IntOpt(
            "max_overflow",
            default=50,
            min=-1,
            help="How many more connections a worker may open under load.",
        ),
        cfg.IntOpt(
            "pool_timeout", default=30, min=1, help="Seconds to wait for a free connection."
        ),
        cfg.IntOpt(
            "connection_recycle_time",
            default=3600,
            help="Seconds after which a connection is replaced.",
        ),
        cfg.BoolOpt(
            "sqlite_synchronous",
            default=True,
            help="Flush each SQLite commit to disk, so that it survives a power cut. Commits "
            "always survive a crash of the server.",
        ),
    ],
    "healthcheck": [
        cfg.StrOpt("disable_by_file_path", help="While this file exists, /healthcheck gives 503."),
        cfg.ListOpt(
            "disable_by_file_paths",
            item_type=types.String(regex=r"^[0-9]{1,5}:."),
            default=[],
            help="Like disable_by_file_path, as a list of PORT:PATH. Only entries with this "
            "server's bind_port count.",
        ),
        cfg.ListOpt(
            "enable_by_file_paths",
            default=[],
            help="While one of these files is missing, /healthcheck gives 503.",
        ),
        cfg.ListOpt(
            "backends",
            default=[],
            help="The names of oslo.middleware's checks by file. You need not set it: each check "
            "is on when its own option is set.",
        ),
        cfg.ListOpt(
            "allowed_source_ranges",
            default=[],
            help="If set, only clients in these prefixes may ask /healthcheck.",
        ),
        cfg.BoolOpt(
            "ignore_proxied_requests",
            default=False,
            help="Refuse /healthcheck to requests with a proxy's Forwarded headers.",
        ),
    ],
    "journal": [
        cfg.FloatOpt(
            "lease_seconds",
            default=30,
            min=0.1,
            help="Seconds after a worker's death until another worker takes over its calls.",
        ),
        cfg.FloatOpt(
            "retry_seconds",
            default=1,
            min=0.001,
            help="Seconds to wait after a call's first failure. The wait doubles with each "
            "failure, up to a minute.",
        ),
        cfg.IntOpt(
            "max_attempts",
            min=1,
            help="Park a call after this many failures. Unset, a failing call is retried until it "
            "succeeds.",
        ),
        cfg.ListOpt(
            "deferred_drivers",
            default=[],
            help="The mechanism drivers whose postcommit hooks run in the background, after the "
            "client has had its answer.",
        ),
    ],
    "oslo_middleware": [
        cfg.StrOpt(
            "http_basic_auth_user_file",
            default="/etc/htpasswd",
            deprecated_group="DEFAULT",
            help="The file of users for auth_strategy = http_basic, as `htpasswd -B` writes it.",
        ),
        cfg.BoolOpt(
            "enable_proxy_headers_parsing",
            default=False,
            help="Use a proxy's Forwarded and X-Forwarded-* headers for the links in responses.",
        ),
    ],
    "oslo_policy": [
        cfg.StrOpt(
            "policy_file",
            help="A file of rules that override the default policy. Unset, it is policy.yaml "
            "beside the ini files, if there is one.",
        ),
        cfg.MultiStrOpt("policy_dirs", default=["policy.d"], help="Folders of more policy files."),
    ],
    "quotas": [
        *(
            cfg.IntOpt(
                f"quota_{kind}",
                help=f"A project's limit on this resource; -1 for none. Unset, it is {limit} "
                "with authentication and -1 without.",
            )
            for kind, limit in DEFAULT_QUOTAS.items()
        ),
        cfg.IntOpt(
            "default_quota",
            default=-1,
            help="A project's limit on each resource that has no option of its own; -1 for none.",
        ),
    ],
    "ssl": [
        cfg.StrOpt("cert_file", help="The server's certificate, in PEM."),
        cfg.StrOpt("key_file", help="The server's private key, unless cert_file holds that too."),
        cfg.StrOpt(
            "ca_file", help="A CA file. If it is set, each client needs a certificate from this CA."
        ),
    ],
    "ml2": [
        cfg.ListOpt(
            "type_drivers",
            default=["local", "flat", "vlan", "gre", "vxlan", "geneve"],
            help="The type drivers to load.",
        ),
        cfg.ListOpt(
            "project_network_types",
            default=["vxlan"],
            deprecated_name="tenant_network_types",
            help="The network types to try, in order, when a request gives none. "
            "tenant_network_types is another name for it.",
        ),
        cfg.StrOpt(
            "external_network_type",
            help="The network type of an external network whose request gives none.",
        ),
        cfg.ListOpt(
            "mechanism_drivers",
            default=["openvswitch", "linuxbridge", "l2population"],
            help="The mechanism drivers to load, in the order in which they are called. Nova 34 "
            "refuses the ports that linuxbridge binds: use openvswitch on compute hosts.",
        ),
        cfg.ListOpt(
            "extension_drivers",
            default=["port_security"],
            help="The extension drivers to load, in the order in which they are called.",
        ),
        cfg.IntOpt(
            "path_mtu",
            default=0,
            min=0,
            help="The MTU of the path between tunnel endpoints, if it is below global_physnet_mtu.",
        ),
        cfg.ListOpt(
            "physical_network_mtus",
            item_type=_PhysicalNetworkMtu(),
            default=[],
            help="NAME:MTU for each physical network whose MTU is below global_physnet_mtu.",
        ),
        cfg.Opt(
            "overlay_ip_version",
            type=types.Integer(choices=[4, 6]),
            default=4,
            help="The IP version of the tunnel endpoints.",
        ),
    ],
}

#: The agent programs' own options. Their plugins, like the server's, declare `options`.
AGENT_OPTIONS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": [
        cfg.ListOpt(
            "extension_drivers",
            deprecated_group="agent",
            help="The L3 agent's extensions, such as firewall, besides any in [agent] extensions.",
        ),
        cfg.IntOpt(
            "dhcp_lease_duration",
            default=86400,
            min=-1,
            max=2**31 - 1,
            help="Seconds that a DHCP lease lasts, at least 120; -1 means that it never ends.",
        ),
        cfg.ListOpt(
            "dnsmasq_dns_servers",
            item_type=types.IPAddress(),
            default=[],
            help="Where dnsmasq sends the DNS queries that it cannot answer.",
        ),
        cfg.StrOpt("dnsmasq_config_file", help="A file of further settings for every dnsmasq."),
        *METADATA_OPTIONS["DEFAULT"],
    ],
    "metadata_rate_limiting": METADATA_OPTIONS["metadata_rate_limiting"],
    "agent": [
        cfg.StrOpt(
            "datapath",
            help="The L2 agent's datapath, such as linuxbridge or openvswitch. Unset, it is the "
            "one whose sections are filled in.",
        ),
        cfg.ListOpt("extensions", default=[], help="The agent's extensions, such as qos."),
        cfg.FloatOpt(
            "extension_timeout",
            default=5,
            min=0.01,
            help="Seconds that the agent waits for an extension to handle a change.",
        ),
        cfg.FloatOpt("report_interval", default=30, min=0.1, help="Seconds between heartbeats."),
        cfg.FloatOpt(
            "repair_interval",
            default=15,
            min=0.1,
            help="Seconds between checks of the host for changes made by hand.",
        ),
        cfg.FloatOpt(
            "resync_interval",
            default=60,
            min=0.1,
            help="Seconds between checks with the server that no message was lost.",
        ),
        cfg.FloatOpt(
            "polling_interval",
            default=2,
            min=0.01,
            help="Seconds between scans for new devices, on a datapath that cannot watch for them.",
        ),
    ],
}
