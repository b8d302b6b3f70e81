import logging

import pytest

from ml2core.agent.hosting import StateFolder, Troubles
from ml2core.api import ConfigError

ID = "11111111-1111-1111-1111-111111111111"


def test_any_trouble_is_contained_and_logged_once_until_it_ends(caplog):
    troubles = Troubles(logging.getLogger(__name__), "%s: %s")
    for _ in range(2):
        with troubles.noting("a"):
            raise LookupError("unforeseen")
    assert (caplog.messages, troubles.reasons) == (["a: unforeseen"], {"a": "unforeseen"})
    with troubles.noting("a"):
        pass
    assert troubles.reasons == {}


def test_only_folders_named_by_an_id_are_the_agents(load, tmp_path):
    folder = StateFolder(load(f"[DEFAULT]\nstate_path = {tmp_path}"), "routers")
    folder.create()
    for name in (ID, "lost+found"):
        (folder.path / name).mkdir()
    assert folder.ids() == {ID}


def test_a_state_path_that_cannot_be_used_is_named(load, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match=r"state_path: cannot use .*Not a directory"):
        StateFolder(load(f"[DEFAULT]\nstate_path = {tmp_path}/file"), "dhcp").create()
