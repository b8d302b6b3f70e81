from tests.services.test_trunks import INI, add, new_trunk, remove, simple_trunk, tagged


def test_a_trunk_and_its_ports_are_their_projects(start_tenants, database_url):
    tenants = start_tenants(INI + "[quotas]\nquota_trunk = 1")
    red, blue, reader = tenants.red, tenants.blue, tenants.user("red", "reader")
    trunk, _, child = simple_trunk(red)
    ours, theirs, listing = red.port(), blue.port(), f"trunks/{trunk['id']}/get_subports"
    assert add(red, trunk, tagged(theirs, 2)).error == (404, "PortNotFound")
    assert new_trunk(blue, ours).error == (404, "PortNotFound")
    assert new_trunk(blue, theirs, tagged(ours, 2)).error == (404, "PortNotFound")
    for user, status in ((blue, 404), (reader, 403)):
        assert add(user, trunk, tagged(theirs, 2)).status == status
        assert remove(user, trunk, child).status == status
    assert [user.request("GET", listing).status for user in (blue, reader)] == [404, 200]
    assert new_trunk(red, ours).error == (409, "OverQuota")
