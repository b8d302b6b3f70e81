"""Find the methods of a driver that look like hooks, and that the server will never call."""

import difflib
import inspect
import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from .drivers import Drivers

LOG = logging.getLogger(__name__)

#: The kinds of our own service plugins that can be turned off, each with its plugin.
OPTIONAL_KINDS = {
    **dict.fromkeys(("router", "floatingip"), "router"),
    "port_forwarding": "port_forwarding",
    **dict.fromkeys(("qos_policy", "bandwidth_limit_rule", "minimum_packet_rate_rule"), "qos"),
    **dict.fromkeys(("dscp_marking_rule", "minimum_bandwidth_rule"), "qos"),
    **dict.fromkeys(("firewall_group", "firewall_policy", "firewall_rule"), "firewall"),
    "trunk": "trunk",
}

_VERBS = ("create", "update", "delete")
_PHASES = ("precommit", "postcommit")
_SYNONYMS = {"add": "create", "modify": "update", "remove": "delete", "destroy": "delete"}


def warn(drivers: Drivers, object_types: Mapping[str, str]) -> None:
    """Only a warning, since a released driver must still load."""
    absent = {kind: p for kind, p in OPTIONAL_KINDS.items() if kind not in object_types.values()}
    for manager in drivers.managers:
        hooks, off = [], {}
        if manager is drivers.mechanisms:
            hooks = [hook for kind in object_types.values() for hook in _mechanism_hooks(kind)]
            off = {hook: absent[kind] for kind in absent for hook in _mechanism_hooks(kind)}
        elif manager is drivers.extensions:
            hooks = [hook for kind in object_types for hook in _extension_hooks(kind)]
            off = {hook: absent[kind] for kind in absent for hook in _extension_hooks(kind)}
        for name, driver in manager.drivers.items():
            for complaint in _complaints(driver, hooks, off):
                LOG.warning("the %s %s %s", manager.noun, name, complaint)


def _mechanism_hooks(kind: str) -> list[str]:
    return [f"{verb}_{kind}_{phase}" for verb in _VERBS for phase in _PHASES]


def _extension_hooks(kind: str) -> list[str]:
    return [f"process_create_{kind}", f"process_update_{kind}", f"extend_{kind}_dict"]


def _complaints(driver: object, hooks: Collection[str], off: dict[str, str]) -> Iterator[str]:
    """`hooks` are those beyond its base classes'. `off` has more, each with the plugin it needs."""
    ours = [cls for cls in type(driver).__mro__ if cls.__module__.startswith("ml2core.api.")]
    right = {*hooks, *(n for cls in ours for n in _public_methods(vars(cls)))}
    members = {
        name: member
        for holder in (*reversed(type(driver).__mro__), driver)
        if not any(holder is cls for cls in ours)
        for name, member in getattr(holder, "__dict__", {}).items()
    }
    used = {n for m in members.values() if inspect.isfunction(m) for n in m.__code__.co_names}
    idle = defaultdict(list)
    for name in sorted(set(_public_methods(members)) - right):
        if name in off:
            idle[off[name]].append(name)
        elif nearest := _meant(name, {*right, *off}, members, is_used=name in used):
            cure = f"Did you mean {nearest}?"
            if _is_well_formed(name) and _likeness(name, nearest) < 0.9:
                cure += " If its kind is another plugin's, add that to [DEFAULT] service_plugins."
            yield f"has a method {name}, which is not a hook and is never called. {cure}"
    # A built-in driver has hooks for every plugin that it can serve, and needs none of them.
    if type(driver).__module__.startswith("ml2drivers."):
        return
    for plugin, names in idle.items():
        yield (
            f"has hooks that are never called, since {plugin} is not in [DEFAULT] "
            f"service_plugins: {', '.join(names)}."
        )


def _meant(
    name: str, right: Collection[str], defined: Collection[str], is_used: bool
) -> str | None:
    """The hook that the method was probably meant to be. None for an ordinary helper."""
    words = _words(name)
    if _has_phase(words):
        among = [hook for hook in right if hook.endswith(_PHASES)]
        least = 0.6 if _is_like(words[0], _VERBS) else 0.8
    else:
        # Without a phase, `create_port` is a helper. So are `find_port` and `unbind_port`.
        among = [h for h in right if h[0] == name[0].lower() and not h.endswith(_PHASES)]
        least = 0.6 if _is_well_formed(name) else 0.87
    if not among:
        return None
    likeness, nearest = max((_likeness(name, hook), hook) for hook in among)
    if nearest in defined and (is_used or not (_has_phase(words) or _is_well_formed(name))):
        return None
    return nearest if likeness >= (0.93 if is_used else least) else None


def _public_methods(members: Mapping[str, object]) -> list[str]:
    return [name for name, member in members.items() if name[0] != "_" and _is_method(member)]


def _is_method(member: object) -> bool:
    return (callable(member) or isinstance(member, classmethod)) and not inspect.isclass(member)


def _is_well_formed(name: str) -> bool:
    verb = "(create|update|delete)"
    return bool(
        re.fullmatch(rf"{verb}_\w+_(pre|post)commit|process_{verb}_\w+|extend_\w+_dict", name)
    )


def _words(name: str) -> list[str]:
    first, *rest = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().split("_")
    return [_SYNONYMS.get(first, first), *rest]


def _has_phase(words: list[str]) -> bool:
    endings = (words[-1], "".join(words[-2:]), "".join(words)[-10:])
    return words[-1] in ("pre", "post") or any(_is_like(ending, _PHASES) for ending in endings)


def _is_like(word: str, others: Collection[str]) -> bool:
    return bool(difflib.get_close_matches(word, others, cutoff=0.8))


def _likeness(name: str, hook: str) -> float:
    return difflib.SequenceMatcher(None, "".join(_words(name)), hook.replace("_", "")).ratio()
