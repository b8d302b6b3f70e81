"""The real python-openstackclient, against a real server."""

import contextlib
import io
import json

import pytest
from openstackclient import shell

from tests.processes import ServerProcess


# One server for all, since the client remembers its first endpoint for the life of the process.
@pytest.fixture(scope="module")
def openstack(tmp_path_factory):
    with (
        pytest.MonkeyPatch.context() as patch,
        ServerProcess(tmp_path_factory.mktemp("a")) as server,
    ):
        patch.setenv("no_proxy", "127.0.0.1")

        def run(command):
            # In this process, since the client takes seconds to import.
            words = ["--os-auth-type", "none", "--os-endpoint", server.url, *command.split()]
            as_json = {"create", "list", "show"} & set(words)
            with contextlib.redirect_stdout(io.StringIO()) as output:
                assert shell.OpenStackShell().run(words + ["-f", "json"] * bool(as_json)) == 0
            return json.loads(output.getvalue()) if as_json else None

        yield run


@pytest.mark.parametrize(("flag", "project"), [("", "fake_project_id"), ("--project red", "red")])
def test_the_life_of_a_network_a_subnet_and_a_port(openstack, flag, project):
    arguments = {
        "network": "--mtu 1400",
        "subnet": "--network network-1 --subnet-range 192.0.2.0/24 --dns-nameserver 192.0.2.53",
        "port": "--network network-1 --fixed-ip subnet=subnet-1,ip-address=192.0.2.9",
    }
    for kind, more in arguments.items():
        made = openstack(f"{kind} create {flag} {more} --tag new {kind}-1")
        assert made["project_id"] == project
        assert [row["ID"] for row in openstack(f"{kind} list {flag} --tags new")] == [made["id"]]
    for kind in reversed(arguments):
        openstack(f"{kind} set --name {kind}-2 --description changed {kind}-1")
        assert openstack(f"{kind} show {kind}-2")["description"] == "changed"
        openstack(f"{kind} delete {kind}-2")
        assert openstack(f"{kind} list") == []
