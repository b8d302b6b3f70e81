"""A pool with many gaps is stored in pages."""

import json
import random

import pytest
import sqlalchemy as sa

from ml2core.db import pools, tables
from ml2core.verify import faults
from tests.statements import counting, weighing

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(pools, "MOST_RANGES", 4)
    monkeypatch.setattr(pools, "FEWEST_RANGES", 2)


def rows(cloud):
    return dict(map(tuple, cloud.core.store.select(sa.select(tables.pools))))


def execute(cloud, statement):
    cloud._server.database.write(lambda tx: tx.connection.execute(statement))


def test_it_behaves_as_a_set_while_pages_come_and_go(cloud, small_pages):
    chance, model, most_rows, base = random.Random(1), set(), 0, 2**100
    for taking in [0.9] * 40 + [0.5] * 40 + [0.1] * 40:
        with cloud.core.transaction():
            pool = cloud.core.pool("acme")
            for _ in range(chance.choice([1, 2, 20])):
                low, high = sorted(base + chance.randrange(120) for _ in range(2))
                if chance.random() > taking:
                    assert pool.give_back(high) == (high in model)
                    model.discard(high)
                elif chance.random() < 0.7:
                    assert pool.take(high) == (high not in model)
                    model.add(high)
                else:
                    free = min(set(range(low, high + 1)) - model, default=None)
                    assert pool.take_free([(low, high)]) == free
                    model |= {free} - {None}
        for unlocked in (pool, cloud.core.pool("acme")):
            assert unlocked.count_taken([(low, high)]) == sum(low <= n <= high for n in model)
        stored = pools.whole("drivers/acme", rows(cloud)).ranges
        assert {n for first, last in stored for n in range(first, last + 1)} == model
        most_rows = max(most_rows, len(rows(cloud)))
    assert most_rows > 5
    with cloud.core.transaction():
        assert all(map(cloud.core.pool("acme").give_back, model))
    assert rows(cloud) == {}


def test_a_reader_with_no_lock_sees_one_moment(cloud, small_pages):
    with cloud.core.transaction():
        assert all(map(cloud.core.pool("acme").take, range(0, 40, 2)))
    early = cloud.core.pool("acme")
    with cloud.core.transaction():
        assert all(map(cloud.core.pool("acme").take, [*range(1, 20, 2), *range(50, 70, 2)]))
    assert early.count_taken([(0, 100)]) == 40


def with_gaps(cloud, name, first, gaps):
    """Store a pool in one row, however long, as the first release did."""
    ranges = [[n, n] for n in range(first, first + 2 * gaps, 2)]
    execute(cloud, tables.pools.delete().where(tables.pools.c.name == name))
    execute(cloud, tables.pools.insert().values(name=name, taken=json.dumps(ranges)))


@on_sqlite
@pytest.mark.parametrize("kind", ["port", "network"])
def test_ten_times_the_gaps_cost_the_same(start, kind):
    cloud = start("[ml2]\ntenant_network_types = vxlan\n[ml2_type_vxlan]\nvni_ranges = 1:99999")
    cloud.subnet(network := cloud.network(), "10.0.0.0/16")
    name, first, bodies = {
        "port": (
            f"addresses/{network['id']}",
            10 * 2**24 + 2,
            [{"network_id": network["id"]} | each for each in ({}, named("10.0.5.1"))],
        ),
        "network": (
            "drivers/vxlan",
            1,
            [{}, {"provider:network_type": "vxlan", "provider:segmentation_id": 1280}],
        ),
    }[kind]
    costs = []
    for gaps in (1000, 10_000):
        with_gaps(cloud, name, first, gaps)
        cloud.delete(kind, cloud.create(kind, bodies[0]))
        with weighing(cloud) as weights:
            for body in bodies:
                cloud.delete(kind, cloud.create(kind, body))
        costs.append(weights.total())
    assert costs[1] < 1.3 * costs[0]


def named(address):
    return {"fixed_ips": [{"ip_address": address}]}


@on_sqlite
def test_a_bulk_does_not_read_page_by_page(cloud, small_pages):
    cloud.subnet(network := cloud.network(), "10.0.0.0/16")
    with_gaps(cloud, f"addresses/{network['id']}", 10 * 2**24 + 2, 100)
    cloud.port(network)
    with counting(cloud) as statements:
        ports = cloud.call("POST", "ports", {"ports": [{"network_id": network["id"]}] * 80})
    assert [p["fixed_ips"][0]["ip_address"] for p in ports] == [
        f"10.0.0.{n}" for n in range(5, 165, 2)
    ]
    assert sum("FROM pools" in each for each in statements) <= 6


@on_sqlite
@pytest.mark.parametrize(
    ("statement", "words"),
    [
        (tables.pools.delete(), "is gone"),
        (tables.pools.update().values(taken="[[1,1]]"), "each other's numbers"),
        (tables.pools.update().values(taken="[]"), "marks as free what is in use"),
    ],
)
def test_verify_reads_the_pages(cloud, small_pages, statement, words):
    cloud.subnet(network := cloud.network(), "10.0.0.0/24")
    for n in range(2, 22, 2):
        cloud.port(network, named(f"10.0.0.{n}"))
        cloud.network({"provider:network_type": "vxlan", "provider:segmentation_id": 100 + n})
    assert list(faults(cloud._server)) == []
    execute(cloud, statement.where(tables.pools.c.name.startswith(pools.PAGES)))
    assert [words in each.problem for each in faults(cloud._server)] == [True, True]
