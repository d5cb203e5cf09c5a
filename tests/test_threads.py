import time

import pytest

from sweeper.threads import MOST_THREADS, in_order


def test_results_keep_their_order_and_few_items_are_read_ahead():
    read = []

    def items():
        for item in range(30):
            read.append(item)
            yield item

    def slower_if_even(item):
        time.sleep(0.002 * (item % 2 == 0))
        return item

    for expected, result in enumerate(in_order(slower_if_even, items())):
        assert result == expected and len(read) <= expected + 1 + MOST_THREADS
    assert expected == 29


def test_the_error_is_that_of_the_first_item_that_fails():
    def work(item):
        time.sleep(0.02 * (item == 3))
        if item >= 3:
            raise ValueError(f"item {item}")

    with pytest.raises(ValueError, match="item 3"):
        list(in_order(work, range(10)))
