import os
import shutil
import uuid

from tests.environments import from_conda_forge
from tests.processes import ROOT, run

from .deployment import MARKS
from .keystone import PASSWORD

pytestmark = MARKS
COUNTS = {"networks": 2, "subnets": 2, "routers": 1, "floatingips": 1}


def test_the_example_applies_settles_and_is_destroyed(deployment, tmp_path):
    installed = from_conda_forge("opentofu", "terraform-provider-openstack")
    shutil.copy(ROOT / "examples/opentofu/main.tf", tmp_path)
    name = uuid.uuid4().hex
    project_id = deployment.keystone.create("project", name=name)
    deployment.keystone.add_user(name, project_id, "member")
    environment = {key: value for key, value in os.environ.items() if key[:3] != "OS_"} | {
        "OS_AUTH_URL": deployment.keystone.url,
        "OS_USERNAME": name,
        "OS_PASSWORD": PASSWORD,
        "OS_USER_DOMAIN_ID": "default",
        "OS_PROJECT_ID": project_id,
    }

    def tofu(*words):
        return run(installed / "bin/tofu", *words, "-no-color", cwd=tmp_path, env=environment)

    def owned(collection):
        return deployment.get(f"{collection}?project_id={project_id}")[collection]

    # conda-forge files the provider under its former name.
    publisher = tmp_path / "mirror/registry.opentofu.org/terraform-provider-openstack"
    [provider] = installed.glob("plugins/*/*/openstack")
    shutil.copytree(provider, publisher / "openstack")
    tofu("init", "-plugin-dir=mirror")
    tofu("apply", "-auto-approve")
    assert {collection: len(owned(collection)) for collection in COUNTS} == COUNTS
    [floating_ip] = owned("floatingips")
    assert floating_ip["fixed_ip_address"] == "10.10.1.10"
    assert floating_ip["floating_ip_address"] == tofu("output", "-raw", "web_address")

    assert "No changes" in tofu("plan", "-detailed-exitcode")

    tofu("destroy", "-auto-approve")
    assert [each for collection in (*COUNTS, "ports") for each in owned(collection)] == []
