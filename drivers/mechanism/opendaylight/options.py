"""[ml2_odl], with networking-odl's names and defaults."""

import re

from oslo_config import cfg

from ml2core.api import ConfigError

OPTIONS = [
    cfg.StrOpt("url", help="The API's address: http://HOST:8181/controller/nb/v2/neutron."),
    cfg.StrOpt("username", help="The user name for the controller's HTTP Basic authentication."),
    cfg.StrOpt(
        "password", secret=True, help="The password for the controller's HTTP Basic authentication."
    ),
    cfg.FloatOpt("timeout", default=10, min=0.1, help="Seconds to wait for each answer."),
    cfg.FloatOpt(
        "restconf_poll_interval",
        default=30,
        min=0.1,
        help="The longest time between two reads of the hosts' configurations, in seconds.",
    ),
    cfg.StrOpt(
        "odl_hostconf_uri",
        default="/restconf/operational/neutron:neutron/hostconfigs",
        regex=r"^/\S*$",
        help="The path of the hosts' configurations, on the server of `url`.",
    ),
    cfg.ListOpt(
        "odl_features",
        help="The controller's features, such as operational-port-status. Unless this or "
        "odl_features_json is set, the controller is asked.",
    ),
    cfg.StrOpt(
        "odl_features_json",
        help="The controller's features, in its own JSON format. It overrides odl_features.",
    ),
]


def check_url(url: str | None) -> None:
    # The address is shown in logs and in the journal.
    if url and "@" in url:
        raise ConfigError("[ml2_odl] url has a user in it. Set username and password instead.")
    if not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[^\s?#]*)?", url or ""):
        raise ConfigError(
            "[ml2_odl] url must be OpenDaylight's address, such as "
            "http://HOST:8181/controller/nb/v2/neutron."
        )
