from tests.services.test_bindings import Bindings


def test_bindings_are_for_services_and_an_admin_may_read_them(tenants):
    tenants.cloud.heartbeat("h1")
    tenants.cloud.heartbeat("h2")
    port = tenants.admin.port(host="h1", project_id="red")
    nova = Bindings(tenants.user("service", "service"), port)
    assert nova.create("h2").status == 201
    for user in (tenants.admin, tenants.red):
        theirs = Bindings(user, port)
        replies = theirs.create("h3"), theirs.activate("h2"), theirs.delete("h2")
        assert [reply.status for reply in replies] == [403] * 3
    assert Bindings(tenants.admin, port).states().keys() == {"h1", "h2"}
    assert tenants.red.request("GET", nova.path).status == 403
    assert (nova.activate("h2").status, nova.delete("h1").status) == (200, 204)
