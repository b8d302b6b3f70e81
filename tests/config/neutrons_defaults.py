"""Run by Neutron's Python: print its options and its policy, with their defaults, as JSON."""

import json
from importlib import metadata

from neutron.conf import policies

options = {}
for point in metadata.entry_points(group="oslo.config.opts"):
    for group, opts in point.load()():
        section = options.setdefault(getattr(group, "name", group) or "DEFAULT", {})
        section.update({opt.dest: str(opt.default) for opt in opts})

rules = {}
for rule in policies.list_rules():
    rules[rule.name] = rule.check_str
    if rule.deprecated_rule and rule.deprecated_rule.name != rule.name:
        rules[rule.deprecated_rule.name] = f"rule:{rule.name}"

print(json.dumps({"options": options, "rules": rules}))
