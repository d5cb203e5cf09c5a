"""A mapping of bounded size, for state that callers can add keys to."""

from collections import OrderedDict


class LruCache[Key, Value]:
    """Keeps the `capacity` entries that were stored last."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries = OrderedDict[Key, Value]()

    def __len__(self) -> int:
        return len(self._entries)

    def __setitem__(self, key: Key, value: Value) -> None:
        self._entries[key] = value
        self._entries.move_to_end(key)
        if len(self._entries) > self._capacity:
            self._entries.popitem(last=False)

    def get(self, key: Key) -> Value | None:
        return self._entries.get(key)

    def discard(self, key: Key) -> None:
        self._entries.pop(key, None)
