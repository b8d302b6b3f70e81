"""What a client reads of the error that a driver raises."""

import copy

import pytest

from ml2core.api import Conflict, InvalidInput, VlanIdInUse
from tests.recorder import Recorder


class RackFull(Conflict):
    message = "Rack %(rack)s has all of its %(size)d VLANs in use."


class SwitchRefused(Conflict):
    message = "The switch said: %(message)s"


class Frozen(Conflict):
    message = "100% sure that changes are frozen."


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (RackFull(rack="r1", size=9), "Rack r1 has all of its 9 VLANs in use."),
        (RackFull(rack="r1"), RackFull.message),
        (RackFull(rack="r1", size=None), RackFull.message),
        (RackFull("5% left"), "5% left"),
        (RackFull(error_message="No."), "No."),
        (SwitchRefused(message="no"), "The switch said: no"),
        (Frozen(), "100% sure that changes are frozen."),
        (InvalidInput(message="No."), "No."),
        (InvalidInput(KeyError("rack")), "'rack'"),
        (VlanIdInUse(vlan_id=7, physical_network="physnet1"), "The segment is in use."),
    ],
)
def test_the_text_of_an_error(error, text):
    assert error.message == str(error) == text
    # The bus, too, builds an error anew from its text.
    assert str(copy.copy(error)) == text


def test_an_error_in_neutrons_style_reaches_the_client(start):
    cloud = start(a=Recorder(create_network_precommit=RackFull(rack="r1", size=9)))
    reply = cloud.request("POST", "networks", {"network": {}})
    assert reply.error == (409, "RackFull")
    assert reply.message == "Rack r1 has all of its 9 VLANs in use."
