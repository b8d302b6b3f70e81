"""The rules in force: the defaults, and what the operator's policy files override."""

import difflib
import logging
import pathlib
import re
from collections.abc import Mapping
from typing import Any

import yaml
from oslo_config import cfg
from oslo_policy import policy as oslo

from ml2core import config
from ml2core.api import ConfigError

LOG = logging.getLogger(__name__)


@oslo.register("field")
class _FieldCheck(oslo.Check):
    """Neutron's `field:networks:shared=True`; a value that starts with ~ is a pattern."""

    def __init__(self, kind: str, match: str) -> None:
        super().__init__(kind, match)
        self._key, _, self._value = match.partition("=")
        self._pattern = re.compile(self._value[1:]) if self._value.startswith("~") else None

    def __call__(self, target: Any, creds: Any, enforcer: Any, current_rule: Any = None) -> bool:
        value = target.get(self._key)
        if self._pattern is not None:
            return isinstance(value, str) and bool(self._pattern.match(value))
        return str(value) == (self._value.title() if isinstance(value, bool) else self._value)


class Policy:
    """The files are read once, so a mistake in one stops the start and not the requests."""

    def __init__(self, conf: cfg.ConfigOpts, defaults: Mapping[str, str]) -> None:
        checks = dict(defaults)
        for path in _files(conf):
            overrides = _read(path)
            for name in overrides.keys() - defaults.keys():
                if close := difflib.get_close_matches(name, defaults, n=1, cutoff=0.93):
                    LOG.warning("%s: %s is no default rule; did you mean %s?", path, name, close[0])
            checks |= overrides
        self._enforcer = oslo.Enforcer(cfg.ConfigOpts(), use_conf=False)
        try:
            self._rules = oslo.Rules.from_dict(checks)
        except re.error as error:
            raise ConfigError(f"a field: check in the policy has a bad pattern: {error}") from None
        self._enforcer.rules = self._rules
        self._attribute_rules: dict[str, dict[str, str]] = {}
        for name in checks:
            rule, colon, attribute = name.partition(":")
            if colon:
                self._attribute_rules.setdefault(rule, {})[attribute] = name
        try:
            self._enforcer.check_rules(raise_on_violation=True)
        except oslo.InvalidDefinitionError as error:
            raise ConfigError(
                f"a policy rule is circular, or names no known rule: {error}"
            ) from None

    def __contains__(self, rule: str) -> bool:
        return rule in self._rules

    def attribute_rules(self, rule: str) -> Mapping[str, str]:
        """By attribute, declared or not, the rules such as `get_port:binding:host_id`."""
        return self._attribute_rules.get(rule, {})

    def allows(self, rule: str, target: Mapping[str, Any], credentials: dict[str, Any]) -> bool:
        """A rule that does not exist allows nothing."""
        return rule in self._rules and bool(self._rules[rule](target, credentials, self._enforcer))


def _files(conf: cfg.ConfigOpts) -> list[pathlib.Path]:
    """A relative name is looked for beside the ini files."""
    options = conf.oslo_policy
    main = conf.find_file(options.policy_file or "policy.yaml")
    if options.policy_file and main is None:
        where = config.location(conf, "oslo_policy", "policy_file")
        raise ConfigError(f"{where}: {options.policy_file} does not exist.")
    files = [pathlib.Path(main)] if main else []
    for folder in filter(None, map(conf.find_file, options.policy_dirs)):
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
        if "!" in str(oslo.Rules.from_dict({name: check})[name]) and "!" not in check:
            raise ConfigError(f"the policy file {path}: the rule {name} is malformed: {check!r}.")
    return found
