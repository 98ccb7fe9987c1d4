"""The programs that this process holds, within a bound."""

import collections
import threading
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

# On a CPU each kernel takes about three memory mappings. Linux allows a process 65,530, and XLA
# crashes when they run out.
MOST_KERNELS = 5000


class LeastRecentlyUsed(Generic[T]):
    """A mapping that drops the values used longest ago once their sizes pass ``limit``."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._entries: collections.OrderedDict[Hashable, tuple[T, int]] = collections.OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> T | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: T, size: int) -> None:
        with self._lock:
            self._entries[key] = (value, size)
            self._entries.move_to_end(key)
            total = sum(size for _, size in self._entries.values())
            while total > self.limit and len(self._entries) > 1:
                _, (_, dropped) = self._entries.popitem(last=False)
                total -= dropped

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()


PROGRAMS: LeastRecentlyUsed = LeastRecentlyUsed(MOST_KERNELS)
