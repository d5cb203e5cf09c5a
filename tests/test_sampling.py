import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sweeper.sampling import evenly


@given(st.integers(0, 500), st.integers(1, 200))
def test_as_many_are_taken_as_may_be_once_each_and_in_order(count, most):
    taken = evenly(list(range(count)), most)
    assert len(taken) == min(count, most) and taken == sorted(set(taken))
    assert taken == evenly(np.arange(count), most).tolist()


def test_rows_that_alternate_are_both_seen():
    assert 0.45 < (evenly(np.arange(4000), 2000) % 2).mean() < 0.55
