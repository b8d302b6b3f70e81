"""Cases for the refusals and special cases in Neutron's code. Each is given a `Pair`."""


def first(pair):
    network = pair.red.create("network")
    pair.red.subnet(network, "10.0.0.0/24")
    port = pair.red.port(network)
    pair.blue.show("port", port)
    pair.red.get("security-groups")
    pair.red.share("network", network, pair.blue)
    pair.blue.get("networks")
    pair.admin.show("port", port)


CASES = [first]
