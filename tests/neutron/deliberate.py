"""The differences from Neutron that are meant."""

#: Words from the reason in docs/api.md, and a pattern for the lines of `Pair.differences`.
DELIBERATE = {
    "`vlan_transparent` is always": r'vlan_transparent: ours false, Neutron "absent"',
    "`is_default` is shown": r'networks?\.is_default: ours false, Neutron "absent"',
    "A rule reads the same inside its group as alone": (
        r"security_group_rules\.(standard_attr_id|tags): ours \"absent"
        r"|rules?\.(description|belongs_to_default_sg): .*Neutron null"
    ),
}
