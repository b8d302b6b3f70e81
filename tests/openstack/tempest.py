"""Tempest, set up for a deployment."""

import configparser
import os
import re
import subprocess
from dataclasses import dataclass

from .keystone import PASSWORD


@dataclass(frozen=True)
class Outcome:
    passed: int
    #: A class whose set-up or clean-up fails counts as one.
    failed: int
    report: str


def run_tempest(deployment, folder, package, *patterns):
    """Run the tests of `package`, or those that match a pattern. Requests go to tempest.log."""
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_dict(_settings(deployment, folder))
    with (folder / "tempest.conf").open("w") as file:
        parser.write(file)
    [site] = deployment.environment.glob("lib/python*/site-packages")
    where = [f"--top-dir={site}", f"--test-path={site.joinpath(*package.split('.'))}"]
    # The tests of a class share what it sets up, so they must stay in one process.
    stestr = [deployment.environment / "bin/stestr", *where, r"--group-regex=([^.]+\.)+"]
    python = deployment.environment / "bin/python"
    report = subprocess.run(
        [*stestr, "run", "--concurrency=2", "--suppress-attachments", *patterns],
        cwd=folder,
        env=os.environ | {"TEMPEST_CONFIG_DIR": str(folder), "PYTHON": str(python)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ).stdout
    totals = dict(re.findall(r"^ - (Passed|Failed): (\d+)$", report, re.MULTILINE))
    assert totals, report
    return Outcome(int(totals["Passed"]), int(totals["Failed"]), report)


def _settings(deployment, folder):
    aliases = (each["alias"] for each in deployment.get("extensions")["extensions"])
    absent = dict.fromkeys(("cinder", "glance", "horizon", "nova", "swift"), False)
    return {
        "DEFAULT": {"log_file": folder / "tempest.log"},
        "oslo_concurrency": {"lock_path": folder},
        "identity": {"uri_v3": deployment.keystone.url, "region": ""},
        "auth": {
            "admin_username": "admin",
            "admin_password": PASSWORD,
            "admin_project_name": "admin",
            "admin_domain_name": "Default",
        },
        "service_available": {"neutron": True, **absent},
        # Tests then read as a user who has only the reader role.
        "enforce_scope": {"neutron": True},
        "network": {
            "public_network_id": deployment.external_network_id,
            "floating_network_name": "public",
            "build_timeout": 90,
        },
        "network-feature-enabled": {
            "api_extensions": ",".join(aliases),
            "ipv6_subnet_attributes": True,
            "port_security": True,
        },
        "neutron_plugin_options": {
            "available_type_drivers": "flat,geneve,gre,local,vlan,vxlan",
            "provider_vlans": "physnet1",
        },
    }
