"""Working through a table's batches on several cores. NumPy, Arrow and torch let other threads run while they work."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice

import pyarrow as pa

MOST_THREADS = 4


def in_order[Item, Result](work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, with a few items under way at once. The first needs no thread, and is often the only one."""
    items = iter(items)
    yield from map(work, islice(items, 1))
    if not (second := list(islice(items, 1))):
        return
    threads = min(MOST_THREADS, pa.cpu_count())
    under_way: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in chain(second, items):
            under_way.append(pool.submit(work, item))
            if len(under_way) > threads:
                yield under_way.popleft().result()
        while under_way:
            yield under_way.popleft().result()
