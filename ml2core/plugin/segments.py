"""A network's segments: those that it was created with, and the dynamic ones that drivers add."""

from collections.abc import Sequence
from typing import Any, cast

import sqlalchemy as sa

from ml2core.api import (
    BadRequest,
    Document,
    FilterClause,
    Index,
    InvalidInput,
    Request,
    Segment,
    parsers,
)
from ml2core.api.parsers import parse_value
from ml2core.db.tables import networks, segments
from ml2core.engine.write import Write
from ml2core.managers.type_manager import SEGMENT_KEYS, TypeManager

PROVIDER_PARSERS = {
    "provider:network_type": parsers.text(32),
    "provider:physical_network": parsers.optional(parsers.text(64)),
    "provider:segmentation_id": parsers.optional(parsers.integer()),
}


def _rows(network: Document) -> list[dict[str, Any]]:
    return [
        {
            "id": segment["id"],
            "network_type": segment["network_type"],
            "physical_network": segment["physical_network"] or "",
            "segmentation_id": segment["segmentation_id"],
            "is_dynamic": key == "_dynamic",
        }
        for key in ("_segments", "_dynamic")
        for segment in network[key]
    ]


INDEX = Index(segments.c.network_id, _rows)


def provider_filter(key: str) -> FilterClause:
    def clause(values: Sequence[Any]) -> sa.ColumnElement[bool]:
        if key == "segmentation_id":
            values = [parse_value(f"provider:{key}", parsers.integer(), value) for value in values]
        # The table has the empty text for null, which no filter matches.
        values = [value for value in values if value != ""]
        having = sa.select(segments.c.network_id).where(~segments.c.is_dynamic)
        return networks.c.id.in_(having.where(segments.c[key].in_(values)))

    return clause


def every_segment(network: Document) -> list[Segment]:
    return [*network["_segments"], *network["_dynamic"]]


def with_segments(network: Document, own: Sequence[Segment]) -> Document:
    """The API shows one segment as provider attributes, and several as a list."""
    shown = [{f"provider:{key}": segment[key] for key in SEGMENT_KEYS} for segment in own]
    rest = {k: value for k, value in network.items() if k not in (*PROVIDER_PARSERS, "segments")}
    return rest | {"_segments": list(own)} | (shown[0] if len(own) == 1 else {"segments": shown})


def _from_provider(attributes: Request) -> Segment:
    given = {key: attributes.get(f"provider:{key}") for key in SEGMENT_KEYS}
    return cast(Segment, {key: None if value == "" else value for key, value in given.items()})


def _requested(request: Request) -> list[Segment]:
    single = _from_provider(request)
    given = any(value is not None for value in single.values())
    if not request.get("segments"):
        return [single] if given else []
    if given:
        raise BadRequest(
            "Give either segments or the provider attributes, not both.",
            error_type="SegmentsSetInConjunctionWithProviders",
        )
    return [_from_provider(each) for each in request["segments"]]


def _take_turns(types: TypeManager, write: Write) -> None:
    """So a type driver may simply read what is free, and then take it."""
    if any(driver.takes_turns for driver in types.by_type.values()):
        write.lock_name("segments")


def reserve(
    types: TypeManager, write: Write, documents: Sequence[Document], requests: Sequence[Request]
) -> list[list[Segment]]:
    """The segments of each new network."""
    _take_turns(types, write)
    context = write.context
    wanted = [_requested(request) for request in requests]
    whole: list[tuple[int, int]] = []
    partial: list[tuple[int, int]] = []
    for network, own in enumerate(wanted):
        for position, segment in enumerate(own):
            is_partial = types.validate(context, segment)
            (partial if is_partial else whole).append((network, position))
            if not is_partial and segment in own[:position]:
                raise BadRequest(
                    f"segments lists the same {segment['network_type']} segment twice.",
                    error_type="SegmentsContainDuplicateEntry",
                )
    # Named ids go first, or a free choice earlier in the request could take one of them.
    for network, position in whole + partial:
        own = wanted[network]
        own[position] = types.reserve(context, own[position], documents[network])
    return [
        own or [types.allocate(context, document, external=document["router:external"])]
        for document, own in zip(documents, wanted, strict=True)
    ]


def change(
    types: TypeManager, write: Write, network: Document, request: Request, *, in_use: bool
) -> Document:
    """Apply an update's provider attributes. Only the id of a lone VLAN segment may change."""
    changed = [
        k
        for k in (*PROVIDER_PARSERS, "segments")
        if request.get(k, network.get(k)) != network.get(k)
    ]
    if not changed:
        return network
    if changed != ["provider:segmentation_id"] or network.get("provider:network_type") != "vlan":
        raise InvalidInput(
            f"{', '.join(changed)} cannot change; only the provider:segmentation_id of a network "
            "with one VLAN segment can."
        )
    if in_use:
        raise InvalidInput(
            "provider:segmentation_id cannot change while ports are bound; unbind them first."
        )
    _take_turns(types, write)
    old = network["_segments"][0]
    wanted = _from_provider(network | request)
    types.validate(write.context, wanted)
    new = types.reserve(write.context, wanted, network) | {"id": old["id"]}
    write.free(network["id"], segment=old)
    return with_segments(network, [new])


def allocate_dynamic(types: TypeManager, write: Write, network_id: str, wanted: Segment) -> Segment:
    """Under the network's lock, so that two ports that bind at once share one segment."""
    network = write.lock_one("network", network_id)
    given = [key for key in SEGMENT_KEYS if wanted.get(key) is not None]
    dynamic: list[Segment] = network["_dynamic"]
    for present in dynamic:
        if given and all(present.get(key) == wanted.get(key) for key in given):
            return present.copy()
    _take_turns(types, write)
    types.validate(write.context, wanted)
    segment = types.reserve(write.context, wanted, network)
    write.amend("network", network | {"_dynamic": [*dynamic, segment]})
    return segment
