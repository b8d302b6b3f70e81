import pytest

from tests.statements import stepping


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_members_lists_read_nothing_of_other_projects(tenants):
    paths = ("ports", "subnets", "networks", "security-groups", "security-group-rules")

    def steps_of(path):
        with stepping(tenants.cloud) as steps:
            assert tenants.red.call("GET", path)
        return steps.total()

    tenants.red.port()
    tenants.blue.port()
    before = list(map(steps_of, paths))
    for number in range(20):
        tenants.user(f"p{number}", "member").port()
    for path, steps in zip(paths, before, strict=True):
        assert steps_of(path) - steps < 20, path
