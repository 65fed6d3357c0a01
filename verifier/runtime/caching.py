"""Caches that threads may share."""

import math
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from weakref import WeakKeyDictionary

Key = TypeVar("Key")
Value = TypeVar("Value")


class WeakCache(Generic[Key, Value]):
    """Keeps the values of the `size` keys last used, and earlier ones while all `share`s add up to at most 1.

    A value goes with its key, so must not refer to it.
    """

    def __init__(self, size: int, share: Callable[[Value], float] = lambda _: math.inf) -> None:
        self._size, self._share, self._lock = size, share, threading.Lock()
        self._values: WeakKeyDictionary[Key, Value] = WeakKeyDictionary()

    def get(self, key: Key, make: Callable[[], Value]) -> Value:
        """Looks the key up, or calls `make`. Threads that miss at once each call it, and get one result."""
        value = self._values.get(key)
        if value is None:
            value = make()
        with self._lock:
            self._values[key] = value = self._values.pop(key, value)
            used = 0.0
            for age, (earlier, kept) in enumerate(reversed(list(self._values.items()))):
                used += self._share(kept)
                if age >= self._size and used > 1:
                    del self._values[earlier]
        return value


if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:
        """Computes an attribute once. A thread only waits for the same attribute of the same object.

        In Python 3.11 that of `functools` has one lock for all instances, so one job could use up another's
        time. From 3.12 it has none, so each thread of a job would do the work again.
        """

        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute, self.__doc__ = compute, compute.__doc__
            self._locks: dict[int, threading.RLock] = {}

        def __get__(self, instance: object, owner: type | None = None) -> Any:
            if instance is None:
                return self
            values, name = instance.__dict__, self._compute.__name__
            with self._locks.setdefault(id(instance), threading.RLock()):
                try:
                    if name not in values:
                        values.setdefault(name, self._compute(instance))
                finally:
                    self._locks.pop(id(instance), None)
            return values[name]
