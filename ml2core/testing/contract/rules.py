"""The rules. docs/reference/contract-kit.md lists them for drivers' authors."""

from .report import Rule

_NO_BINDING = "the driver bound none of the kit's ports; describe one in `ports` or `hosts`"
_NO_BACKEND = "the contract class defines no read_backend()"
_NO_POSTCOMMIT = "no postcommit hook of the driver was called"
_NO_SEGMENT = (
    "the driver gave the kit no segment; give it a pool in `config`, or list some in `segments`"
)
_NO_VALUES = "the driver has no attribute for which the kit found a value; list some in `values`"

STARTS = Rule(
    "starts",
    "The driver loads by its entry point, is built with no arguments, and initializes on an "
    "empty and on a used database.",
    "Install the package, give the options that it needs in `config`, and let initialize() "
    "expect what an earlier start has left.",
)
RETURNS = Rule(
    "calls_end",
    "Every call returns, and hooks do not trigger each other endlessly.",
    "Hold no lock while you call self.core, since it may call your hooks. Change a port only if "
    "it differs from what you want.",
)
NO_IO = Rule(
    "no_io_in_transaction",
    "Inside the transaction a driver uses no socket, starts no process or thread, and does not "
    "sleep or wait.",
    "Move that work to a postcommit hook. The transaction holds locks, and may be rolled back.",
)

BEARS_ALL = Rule(
    "hooks_bear_every_resource",
    "Hooks raise nothing for any resource, the driver's own or not. A precommit hook may refuse "
    "one with an ApiError.",
    "Return early for what is not yours, and use `original` only in update hooks. If the backend "
    "was out of reach, point `config` at a simulator.",
)
ROLLBACK = Rule(
    "precommit_bears_rollback",
    "A precommit hook leaves nothing behind when the transaction rolls back, and can run again.",
    "Keep state only in your own tables, through context.plugin_context.session.",
    "no precommit hook of the driver was called",
)
REPEAT = Rule(
    "postcommit_bears_repeat",
    "A postcommit hook that is called again raises nothing and changes nothing more.",
    'Make the backend match the context: treat "exists already" and "is gone" as success.',
    _NO_POSTCOMMIT,
)
UNSEEN = Rule(
    "delete_bears_unseen",
    "A delete hook succeeds even if the create failed or never reached the driver.",
    'Treat "not found" as success.',
    "no delete postcommit hook of the driver was called",
)
LATE = Rule(
    "postcommit_bears_delay",
    "A postcommit hook succeeds even if the resource has since changed again or been deleted.",
    "Work from the context, and catch NotFound where you look the resource up.",
    _NO_POSTCOMMIT,
)
UNCHANGED = Rule(
    "context_unchanged",
    "Hooks leave the context's resources and segments unchanged.",
    "Change a copy.deepcopy() of the value. To change a port, call self.core.update_port.",
)
DECLINES = Rule(
    "bind_declines_without_raising",
    "bind_port raises nothing, whatever the host, VNIC type or segments, and also when repeated.",
    "Call context.decline(reason) and return.",
    "the driver has no bind_port",
)
OFFERED = Rule(
    "bind_picks_offered_segment",
    "bind_port picks one segment of context.segments_to_bind, and only once.",
    'Pass the segment["id"] of a segment on offer, and return straight after the call.',
    _NO_BINDING,
)
VIF = Rule(
    "bind_gives_valid_vif",
    "set_binding gives a real VIF type, a known status, and details that fit 4095 characters of "
    "JSON.",
    "Name a VIF type such as ovs or other, and keep the details small. To refuse, call "
    "context.decline(reason).",
    _NO_BINDING,
)
CHAIN = Rule(
    "bind_chain_ends",
    "continue_binding offers at least one segment of the same network, and the chain ends "
    "within 10 levels.",
    "Offer what context.allocate_dynamic_segment returned, and decline it at the next level.",
    "the driver did not call continue_binding",
)
DESCRIBED = Rule(
    "binds_described_ports",
    "The driver binds each port that the contract class describes in `ports`.",
    "Correct the description, or add the `hosts`, `networks`, `agent` or `config` that it needs.",
    "the contract class describes no `ports`",
)
AGENT = Rule(
    "bind_needs_fit_agent",
    "An agent-based driver declines if the host's agent is dead or lacks the physical network.",
    'Check agent["alive"] and its mappings, or subclass SimpleAgentMechanismDriverBase.',
    "the driver bound no port that depends on an agent",
)
DYNAMIC = Rule(
    "dynamic_segments_released",
    "A dynamic segment is released when its last port is unbound, moved or deleted, and no "
    "earlier.",
    "In the update and the delete precommit hook, release the old bottom segment if "
    "self.core.get_ports_on_segment finds no other port on it.",
    "the driver bound no port on a dynamic segment of its own",
)
BLOCKS = Rule(
    "blocks_completed",
    "Each provisioning block on a bound port is completed, outside the transaction and once the "
    "backend is ready. A driver completes only blocks that it has set.",
    "In update_port_precommit, call self.core.add_provisioning_component for the ports that you "
    "bind, and no others. Call self.core.provisioning_complete as the last step of "
    "update_port_postcommit.",
    "the driver used no provisioning block of its own",
)
ANSWERS = Rule(
    "answers_are_valid",
    "connectivity is l2, l3 or legacy, and check_vlan_transparency returns True, False or None.",
    "Return one of those values.",
)
PLACEMENT = Rule(
    "placement_is_consistent",
    "A Placement driver has a constant namespace, maps each physical network to a list, and "
    "claims only its own providers.",
    "Write the namespace as a literal, return {physnet: [device]}, and inherit "
    "responsible_for_ports_allocation.",
    "the driver has no resource_provider_uuid5_namespace",
)
CLEANS_UP = Rule(
    "backend_cleaned_up",
    "Nothing remains on the backend of a deleted resource, an old host or a dropped binding.",
    "Program the backend in postcommit hooks, never in bind_port. In update_port_postcommit, "
    "unplug what the original_* members describe.",
    _NO_BACKEND,
)
MATCHES = Rule(
    "backend_matches_database",
    "After each kind of change, and after random operations, repeats, outages and crashes, the "
    "backend matches the database.",
    "Let each postcommit hook set the whole state that its context describes. Keep in memory "
    "nothing that a restart would lose, or that another process would not know.",
    _NO_BACKEND,
)
OUTAGES = Rule(
    "postcommit_bears_outage",
    "A change that is made while the backend is down reaches it once it is back.",
    "Let the backend's error propagate, and not as PermanentFailure: the server then calls the "
    "hook again. Record nothing as done before it is done, and reopen a broken connection.",
    "the contract class defines no outage()",
)
RACES = Rule(
    "postcommit_bears_concurrency",
    "Hooks that run at the same time do not undo each other's work.",
    "Return the same order_key for changes that share something on the backend, such as a "
    "trunk's list of VLANs. A lock of your own holds only within one process.",
    _NO_BACKEND,
)

WHOLE = Rule(
    "segments_are_whole",
    "get_type() is constant. Every segment returned has that type, is not partial, keeps the "
    "values asked for, and makes a network.",
    "Return network_type, physical_network and segmentation_id, with what was given unchanged.",
    _NO_SEGMENT,
)
VALIDATES = Rule(
    "bad_segments_refused",
    "validate_provider_segment changes nothing, and refuses a bad segment with InvalidInput and "
    "no other error.",
    "Check each attribute, None included, and raise ml2core.api.InvalidInput.",
)
UNIQUE = Rule(
    "no_segment_twice",
    "A segment is not allocated twice, by one server or several, and reserving a taken one "
    "raises SegmentInUse.",
    "Record every segment in self.core.pool() or a table, and raise ml2core.api.SegmentInUse.",
    _NO_SEGMENT,
)
RELEASE = Rule(
    "released_segments_return",
    "A released segment can be allocated again. Releasing it twice is harmless.",
    "Free exactly that segment in release_segment, and ignore one that is free.",
    _NO_SEGMENT,
)
FORGETS = Rule(
    "rollback_keeps_nothing",
    "A rollback undoes an allocation, a reservation and a release.",
    "Keep the pool in self.core.pool() or in a table through `session`, never in memory.",
    _NO_SEGMENT,
)
EXHAUSTION = Rule(
    "exhaustion_is_reported",
    "With the pool used up, allocation returns None and a partial reservation raises "
    "NoNetworkAvailable.",
    "Return None from allocate_tenant_segment, and raise ml2core.api.NoNetworkAvailable from "
    "reserve_provider_segment.",
    _NO_SEGMENT,
)
MTU = Rule(
    "mtu_is_valid",
    "get_mtu returns None, or an integer from 0 to global_physnet_mtu.",
    "Subtract your overhead from self.core.conf.global_physnet_mtu.",
)

ROUND_TRIP = Rule(
    "attributes_round_trip",
    "A value set by a create or an update is in that reply, in show and in list, also after a "
    "restart. An update that omits it keeps it.",
    "Leave the attribute stored=True. Or store it in process_* if its name is in `data`, and read "
    "it back in extend_*_dict.",
    _NO_VALUES,
)
REFUSES = Rule(
    "refused_values_store_nothing",
    "A bad value gets a 4xx error, and a request that fails stores nothing.",
    "Raise ValueError in the parser, or InvalidInput in process_*. Write only through "
    "plugin_context.session.",
    _NO_VALUES,
)
ONLY_READS = Rule(
    "extend_only_reads",
    "extend_*_dict and extend_page write nothing, and touch only the driver's own keys.",
    "Store in process_*, and set only the keys that you declare in `attributes`.",
)
OLDER = Rule(
    "older_resources_get_default",
    "A resource that is older than the driver shows a default, and can be updated and deleted.",
    "Give the attribute a default, and expect your table to have no row for the resource.",
)

BEARS_ROUTERS = Rule(
    "hooks_bear_every_router",
    "Hooks and handlers raise nothing, whatever ports a router has, and also for a router that "
    "the extension has never seen.",
    "Expect gw_port to be None, the API's look-ups to give None, and delete_router to come first.",
)
ROUTER_REPEAT = Rule(
    "hooks_bear_repeat",
    "A hook or push that is repeated, even after a restart, raises nothing and changes "
    "nothing more.",
    "Set the whole state each time, as NftTable.ensure does, and do not add to it.",
)
HANDS_OFF = Rule(
    "routing_left_alone",
    "The agent's devices, addresses, static routes and nftables table stay as it made them.",
    "Use a table of your own. To keep an interface down, return its id from guard_ports.",
    "the kit cannot make network namespaces; run it as root",
)

MECHANISM_RULES = (
    *(STARTS, RETURNS, NO_IO, BEARS_ALL, ROLLBACK, REPEAT, UNSEEN, LATE, UNCHANGED, DECLINES),
    *(OFFERED, VIF, CHAIN, DESCRIBED, AGENT, DYNAMIC, BLOCKS, ANSWERS, PLACEMENT),
    *(CLEANS_UP, MATCHES, OUTAGES, RACES),
)
TYPE_RULES = (STARTS, RETURNS, NO_IO, WHOLE, VALIDATES, UNIQUE, RELEASE, FORGETS, EXHAUSTION, MTU)
EXTENSION_RULES = (STARTS, RETURNS, NO_IO, BEARS_ALL, ROUND_TRIP, REFUSES, ONLY_READS, OLDER)
L3_EXTENSION_RULES = (STARTS, RETURNS, BEARS_ROUTERS, ROUTER_REPEAT, HANDS_OFF)
