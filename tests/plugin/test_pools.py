"""A driver's pool of numbers."""

import pytest


def test_a_pool_changes_only_inside_its_transaction(cloud):
    with cloud.core.transaction():
        kept = cloud.core.pool("acme")
        assert kept.take_free([(1, 9)]) == 1
    for pool in (cloud.core.pool("acme"), kept):
        assert pool.count_taken([(1, 9)]) == 1
        for method, argument in ((pool.take_free, [(1, 9)]), (pool.take, 2), (pool.give_back, 1)):
            with pytest.raises(RuntimeError, match="transaction"):
                method(argument)
