"""Read the operator's policy files, which were probably written for Neutron."""

import difflib
import logging
import pathlib
import re
from collections.abc import Collection, Mapping

import yaml
from oslo_config import cfg
from oslo_policy import policy as oslo

from ml2core import config
from ml2core.api import ConfigError
from ml2core.config.loading import find_file

from .defaults import Defaults

LOG = logging.getLogger(__name__)

_REFERENCE = re.compile(r"(?<![^\s(])rule:([^\s)]+)")

# Neutron's rules for what ml2core lacks, or has only with a service plugin. Then they have nothing
# to guard, and are no mistake.
_OPTIONAL_OPERATION = re.compile(
    r"""
    (create|get|update|delete|add|remove|shared)_(
        address(es|_group|_scope) | alias_\w+_rule | auto_allocated_topology | availability_zone
        | default_security_group_rule | external_gateway | extraroute | firewall_(group|rule)
        | (firewall_)?polic(y|ie) | flavor(_service_profile)? | floatingip(_pool|_port_forwarding)?
        | l3-(agent|router) | local_ip(_port_association)? | log | loggable_resource
        | metering_label(_rule)? | ndp_proxy | network_ip_availability | network_segment_range
        | policy_(bandwidth_limit|dscp_marking|minimum_bandwidth|\w*packet_rate\w*)_rule
        | port_binding | prefixes | router(_conntrack_helper|_interface)? | rule_type
        | security_groups_default_statefulness | segment | service_(profile|provider) | subport
        | trunk
    )(s|s_tags)?
    | activate | onboard_network_subnets | (insert|remove)_rule
    """,
    re.VERBOSE,
)
_OPTIONAL_ATTRIBUTE = re.compile(
    r"""
    data_plane_status | enable_default_route_\w+ | evpn_vni | hints | leak_routes | pvlan\w*
    | resource_request | segment_id | service_types | target_project | trusted
    """,
    re.VERBOSE,
)

# Neutron's rules that are never checked here: Neutron's default, and what happens instead.
_NOT_CHECKED = {
    "default": (
        "rule:admin_or_owner",
        "an attribute with no rule of its own needs only the rule of its operation",
    ),
    "create_default_security_group": (
        "rule:admin_only or rule:service_api or role:reader and project_id:%(project_id)s",
        "every project gets a default security group",
    ),
}


def read_overrides(conf: cfg.ConfigOpts, defaults: Defaults) -> dict[str, str]:
    """The rules that count, under today's names. Warns of the others, if they may matter."""
    checks: dict[str, str] = {}
    origins: dict[str, pathlib.Path] = {}
    for path in _files(conf):
        found = _read(path)
        checks |= found
        origins |= dict.fromkeys(found, path)
    for old, new in defaults.renamed.items():
        # Neutron's sample file makes each older name a mere pointer to the newer.
        if old in checks and checks[old] != f"rule:{new}":
            checks.setdefault(new, checks[old])
    referred_to = {name for check in checks.values() for name in _REFERENCE.findall(check)}
    for name, path in origins.items():
        known = name in defaults.checkable or name in defaults.renamed or name in referred_to
        if not known and (doubt := _doubt(name, checks[name], defaults.checkable)):
            LOG.warning("%s: the rule %s %s", path, name, doubt)
    return _in_use(checks, defaults)


def _in_use(checks: Mapping[str, str], defaults: Defaults) -> dict[str, str]:
    """A rule that nothing checks may well refer to others that only Neutron has."""
    names = [n for n in checks if {n, n.partition(":")[0]} & defaults.checkable]
    names += (name for check in defaults.rules.values() for name in _REFERENCE.findall(check))
    used: dict[str, str] = {}
    while names:
        if (name := names.pop()) in checks and name not in used:
            used[name] = checks[name]
            names += _REFERENCE.findall(checks[name])
    return used


def _doubt(name: str, check: str, checkable: Collection[str]) -> str | None:
    if name in _NOT_CHECKED:
        usual, effect = _NOT_CHECKED[name]
        return None if _parsed(check) == _parsed(usual) else f"is ignored: {effect}."
    operation, _, attribute = name.partition(":")
    close = difflib.get_close_matches(name, checkable, n=1, cutoff=0.9)
    guess = f" Did you mean {close[0]}?" if close else ""
    if operation not in checkable:
        # A stray plural, as in create_routers, is a mistake while its resource is there.
        if _OPTIONAL_OPERATION.fullmatch(operation) and operation[:-1] not in checkable:
            return None
        return f"is ignored, so it restricts nobody: no loaded plugin or driver checks it.{guess}"
    if _OPTIONAL_ATTRIBUTE.fullmatch(attribute):
        return None
    # It may be for a part of an attribute, or for an attribute that a driver does not declare.
    if close and f"{operation}:{attribute.rpartition(':')[0]}" not in checkable:
        return f"names no known attribute.{guess}"
    return None


def _files(conf: cfg.ConfigOpts) -> list[pathlib.Path]:
    """A relative name is looked for beside the ini files."""
    options = conf.oslo_policy
    main = find_file(conf, options.policy_file or "policy.yaml")
    if options.policy_file and main is None:
        where = config.location(conf, "oslo_policy", "policy_file")
        raise ConfigError(f"{where}: {options.policy_file} does not exist.")
    if main is None and (older := find_file(conf, "policy.json")):
        LOG.warning(
            "%s is not read, so the default policy applies. Name it in [oslo_policy] policy_file.",
            older,
        )
    files = [pathlib.Path(main)] if main else []
    for name in options.policy_dirs:
        if folder := find_file(conf, name):
            files += sorted(p for p in pathlib.Path(folder).glob("[!.]*") if p.is_file())
    return files


def _read(path: pathlib.Path) -> dict[str, str]:
    try:
        found = yaml.safe_load(path.read_bytes()) or {}
    except (OSError, yaml.YAMLError) as error:
        raise ConfigError(f"the policy file {path} cannot be read: {error}") from None
    if not isinstance(found, dict) or not all(
        isinstance(x, str) for x in (*found, *found.values())
    ):
        raise ConfigError(f'the policy file {path} must have lines of the form "rule": "check".')
    for name, check in found.items():
        # oslo.policy reads what it cannot parse as "nobody", and only logs it.
        if "!" in _parsed(check) and "!" not in check:
            raise ConfigError(f"the policy file {path}: the rule {name} is malformed: {check!r}.")
        if re.search(r"(?<![^\s(])https?:", check):
            raise ConfigError(
                f"the policy file {path}: the rule {name} asks a web server, which ml2core does "
                "not do. Write it with roles."
            )
    return found


def _parsed(check: str) -> str:
    return str(oslo.Rules.from_dict({"rule": check})["rule"])
