"""The differences from Neutron that are meant."""

_OURS_OBEYS = r" => status: ours 20\d, Neutron 40\d "
_OURS_REFUSES = r" => status: ours 400 \w+, Neutron 20\d"

#: Words from the reason in docs/reference/differences.md, and patterns for `Pair.differences`.
_REASONS = {
    "Where Neutron answers 500": [r"status: ours [24]\d\d.*, Neutron 500"],
    "Any attribute can filter": [
        r"ours (200|400 \w+), Neutron 400 .*invalid attribute for filt",
        r"normalized_cidr= None => security_group_rules: ours \[\]",
    ],
    "An id that the caller may not see gives 404": [
        r"ours 404 \w+NotFound, Neutron 403",
        r"POST rbac-policies.*ours 404 \w+NotFound, Neutron 400 InvalidInput",
    ],
    "A malformed body gives 400 before": [
        r"PUT .*ours 400 \w+, Neutron 40[34]",
        r"ours 400 HTTPBadRequest, Neutron 403 .*Invalid input",
    ],
    "Naming an attribute's default": [
        r'POST ports .*"(binding:\w+|allowed_address_pairs)": (""|\{\}|\[\]|null).*' + _OURS_OBEYS
    ],
    "What has one plain meaning is accepted": [
        r'"name": "( a | |)".*' + _OURS_OBEYS,
        r'(hints|segmentation_id|default_quota|mac_address)": null.*' + _OURS_OBEYS,
        r'(project_id|network_type)": "".*' + _OURS_OBEYS,
        _OURS_OBEYS + r".*(Duplicate items|Required attribute 'name'|allowed only for specific)",
        r'"name": "default".*' + _OURS_OBEYS + "SecurityGroupDefaultAlreadyExists",
        r'"fixed_ips": \[\].*' + _OURS_OBEYS + "IpAddressGenerationFailureNoMatchingSubnet",
    ],
    "is refused, not guessed at": [
        r'(mtu|prefixlen|quota)": (\d+\.5|true).*ours 400 InvalidInput',
        _OURS_REFUSES + ".*unknown key",
        r"DELETE rbac-policies.*ours 412",
        r'remote_\w+": (0|\[\]|\{\})\}.*ours 400 \w+, Neutron 201',
        r"ours 400 HTTPBadRequest, Neutron 404 SecurityGroupNotFound .*is not a string",
        r"page_reverse=x.*" + _OURS_REFUSES,
        r"ip_version= .*" + _OURS_REFUSES,
        r'PUT networks.*"segments".*' + _OURS_REFUSES,
    ],
    "A tunnel id outside": [r'segmentation_id": 16777216.*' + _OURS_REFUSES],
    "A /32 or /128 subnet": [r'0/3[12]", .*(gateway_ip: ours null|Neutron 409 IpamValueInvalid)'],
    "whether or not the prefix comes from a pool": [
        r"ours 400 \w+, Neutron (409 IpamValueInvalid|400 AddrFormatError)"
    ],
    "that ml2core lacks": [
        r"ours 400 HTTPBadRequest, Neutron 404 (AvailabilityZone|AddressScope)NotFound",
        "prefix_delegation",
    ],
    "no packet-rate limits": [r"GET qos/rule_types.* rule_types: "],
    "A request with two faults": [
        r"subnetpool_id.*ours 400 \w+Error, Neutron 400 InvalidInput",
        "ours 404 SecurityGroupNotFound, Neutron 409 SecurityGroupDefaultAlreadyExists",
    ],
    "need not be a UUID": [r"'other' is not a valid target project ID"],
    "Routes that do not exist": [
        r"(PUT|DELETE) networks None .*ours 405|POST extensions .*ours 405",
        r"GET (policies|extensions/nothing) .*ours 404",
    ],
    "An extension's `description`": [r"extension\.(description|updated):"],
    "`vlan_transparent` is always": [r'vlan_transparent: ours false, Neutron "absent"'],
    "`ip_allocation` on every port": [r'\.ip_allocation: ours "\w+", Neutron "absent"'],
    "`is_default` is shown": [r'networks?\.is_default: ours false, Neutron "absent"'],
    "An update of a subnet pool": [r"PUT subnetpools.* subnetpool\.\w+(len|quota|scope_id): "],
    "whoever made them": [r"on the admin's subnet.* port\.fixed_ips: .*Neutron \[\]"],
    "A QoS rule always": [r'_rules?\.qos_policy_id: .*Neutron "absent"'],
    "QoS policies can have a quota": [r'quota\.(policy|address_group): .*Neutron "absent"'],
    "A port keeps the tags": [r'POST ports .* port\.tags: ours \["a"\], Neutron \[\]'],
    "A rule reads the same inside its group as alone": [
        r'security_group_rules\.(standard_attr_id|tags): ours "absent',
        r"rules?\.(description|belongs_to_default_sg): .*Neutron null",
    ],
    "A list of rules has those": [r"GET security-group-rules None => security_group_rules: "],
    "A rule belongs to its group's project": [r"security_group_rules?\.(project|tenant)_id: "],
}
DELIBERATE = {words: "|".join(patterns) for words, patterns in _REASONS.items()}
