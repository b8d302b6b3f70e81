from hypothesis import given, settings
from hypothesis import strategies as st

from ml2core.db.ranges import RangeSet

numbers = st.integers(0, 20)
steps = st.tuples(st.sampled_from(["take", "give_back", "take_free"]), numbers, numbers)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(steps, max_size=60))
def test_it_behaves_as_a_set(steps):
    pool, model = RangeSet(), set()
    for step, low, high in steps:
        if step == "take":
            assert pool.take(low) == (low not in model)
            model.add(low)
        elif step == "give_back":
            assert pool.give_back(low) == (low in model)
            model.discard(low)
        else:
            free = sorted(set(range(low, high + 1)) - model)[:1]
            assert pool.take_free([(low, high)]) == (free[0] if free else None)
            model.update(free)
        assert pool.count_taken([(5, 15)]) == len(model & set(range(5, 16)))
        assert len(pool.ranges) == sum(number - 1 not in model for number in model)
