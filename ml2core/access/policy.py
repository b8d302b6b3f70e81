"""The rules in force: the defaults, and what the operator's policy files override."""

import re
from collections.abc import Mapping
from typing import Any

from oslo_config import cfg
from oslo_policy import policy as oslo

from ml2core.api import ConfigError

from .caller import Caller
from .defaults import Defaults
from .overrides import read_overrides
from .verdicts import Verdicts


@oslo.register("field")
class _FieldCheck(oslo.Check):
    """Neutron's `field:networks:shared=True`; a value that starts with ~ is a pattern."""

    def __init__(self, kind: str, match: str) -> None:
        super().__init__(kind, match)
        self._key, _, self._value = match.partition("=")
        self._pattern = re.compile(self._value[1:]) if self._value.startswith("~") else None

    def __call__(self, target: Any, creds: Any, enforcer: Any, current_rule: Any = None) -> bool:
        value = target.get(self._key)
        if value is None:
            # Neutron overlooks the resource's name, so its `rule:shared` fits a QoS policy too.
            value = target.get(self._key.partition(":")[2])
        if value is None:
            return False
        if self._pattern is not None:
            return isinstance(value, str) and bool(self._pattern.match(value))
        return str(value) == (self._value.title() if isinstance(value, bool) else self._value)


class _Credentials(dict[str, Any]):
    def __init__(self, found: Mapping[str, Any]) -> None:
        super().__init__(found)
        self.verdicts = Verdicts()


class Policy:
    """The API's policy rules. The files are read once, so a mistake in one keeps the server from
    starting, and never fails a request.
    """

    def __init__(self, conf: cfg.ConfigOpts, defaults: Defaults) -> None:
        self._enforcer = oslo.Enforcer(cfg.ConfigOpts(), use_conf=False)
        try:
            checks = defaults.rules | read_overrides(conf, defaults)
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

    def credentials(self, caller: Caller) -> dict[str, Any]:
        """All that a rule may ask about the caller, with what the `context_` rules make of it."""
        if "credentials" not in caller.memo:
            caller.memo["credentials"] = _Credentials(self._work_out(caller))
        known: _Credentials = caller.memo["credentials"]
        return known

    def _work_out(self, caller: Caller) -> dict[str, Any]:
        found = caller.credentials()

        def meets(*rules: str) -> bool:
            return any(self.allows(rule, found, found) for rule in rules)

        admin = found["is_admin"] = meets("context_is_admin")
        service = found["is_service_role"] = meets("service_api", "context_is_advsvc")
        found["has_global_access"] = admin or meets("context_with_global_access")
        found["can_set_project_id"] = admin or service or meets("context_can_set_project_id")
        return found

    def allows(self, rule: str, target: Mapping[str, Any], credentials: dict[str, Any]) -> bool:
        """A rule that does not exist allows nothing."""

        def evaluate(seen: Mapping[str, Any]) -> bool:
            return rule in self._rules and bool(
                self._rules[rule](seen, credentials, self._enforcer)
            )

        if isinstance(credentials, _Credentials):
            return credentials.verdicts.of(rule, target, evaluate)
        return evaluate(target)
