"""The tables and registers of the integration bridge.

A frame from a port passes CLASSIFY, the anti-spoofing tables and the egress filter. A frame from
a tunnel or a physical network goes from CLASSIFY straight to SWITCH. SWITCH chooses where it goes,
and on its way to a port it passes the ingress filter. What matches no flow is dropped.
"""

import hashlib
from enum import IntEnum


class Table(IntEnum):
    CLASSIFY = 0
    SOURCES = 10
    UNADDRESSED = 11
    CLAIMS = 12
    EGRESS = 20
    EGRESS_TRACKED = 21
    EGRESS_VERDICT = 22
    SWITCH = 30
    LEARNED = 31
    KNOWN = 32
    FORWARD = 33
    FLOOD_PORTS = 34
    FLOOD_UPLINK = 35
    INGRESS = 40
    INGRESS_TRACKED = 41
    INGRESS_VERDICT = 42
    DELIVER = 43
    RULE_SET = 49
    EGRESS_RULES = 50
    INGRESS_RULES = 51
    EGRESS_STATELESS = 52
    INGRESS_STATELESS = 53
    EMPTY = 59


#: The `key` of the frame's segment.
NETWORK = "metadata"
#: The OpenFlow port that the frame is for, or 0 to flood it.
TARGET = "reg0"
#: 1 if the frame comes from a port of this host.
FROM_PORT = "reg1"
#: The OpenFlow port whose filter is at work, or 0 if it has none. It is also its conntrack zone.
FILTERED = "reg2"
#: `TRACKED` or `UNTRACKED` once a rule has matched.
ALLOWED = "reg3"
#: The number of the filtered port's set of rules.
RULES = "reg4"

#: What a stateful rule puts in `ALLOWED`, and what a stateless one does.
TRACKED, UNTRACKED = 1, 2


def flow(table: Table, priority: int, match: str, *actions: str) -> str:
    return f"table={table},priority={priority},{match} actions={','.join(actions) or 'drop'}"


def put(field: str, value: object) -> str:
    return f"set_field:{value}->{field}"


def visit(table: Table) -> str:
    return f"resubmit(,{table})"


def key(text: str) -> int:
    """A 64-bit name that every process computes alike, so that a restart changes no flow."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
