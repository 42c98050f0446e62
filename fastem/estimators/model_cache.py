"""The values that an estimator derives from its fitted attributes, kept until one of those attributes changes.

An assignment clears the cache. An edit in place needs a reference to the array, which code gets by reading the
attribute. So a read takes a snapshot, and later calls compare the attribute with it until that reference is released.
"""

import sys
import threading
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

SOLE_OWNER_COUNT = 2  # `sys.getrefcount` counts the owner's reference, and that of its own argument


def compute_fingerprint(value: Any) -> object:
    """Return a copy of the bytes of `value`, or of each of its items."""
    if isinstance(value, list | tuple):
        return list(map(compute_fingerprint, value))
    return None if value is None else bytearray(np.asarray(value).tobytes())


def matches_fingerprint(value: Any, fingerprint: Any) -> bool:
    """Return whether `value` has `fingerprint`. A contiguous array of numbers is compared without a copy."""
    if type(value) is np.ndarray and type(fingerprint) is bytearray and value.flags.c_contiguous:
        return bytearray.__eq__(fingerprint, value) is True or fingerprint == compute_fingerprint(value)
    return fingerprint == compute_fingerprint(value)


def _has_shared_memory(view: Any) -> bool:
    """Return whether the memory of `view` may be reachable other than through `view`."""
    if type(view) in (bytes, bytearray):  # the memory of an unpickled array
        return False
    if type(view) not in (np.ndarray, memoryview):
        return True
    name = "base" if type(view) is np.ndarray else "obj"
    if getattr(view, name) is None:
        return False
    return sys.getrefcount(getattr(view, name)) > SOLE_OWNER_COUNT or _has_shared_memory(getattr(view, name))


def is_shared(container: Any, key: Hashable) -> bool:
    """Return whether `container[key]` may be modified other than through `container`."""
    if isinstance(container[key], float | int | str | np.generic | None):
        return False
    if sys.getrefcount(container[key]) > SOLE_OWNER_COUNT:
        return True
    value = container[key]
    if isinstance(value, list | tuple):
        return any(is_shared(value, index) for index in range(len(value)))
    return _has_shared_memory(value)


class ModelCache:
    """Derived values by key, and a snapshot of each tracked attribute that may be modified in place.

    Each `attributes` is the estimator's `__dict__`. A value must not keep a reference to a tracked attribute, or that
    attribute is compared in every call.
    """

    def __init__(self) -> None:
        self.values: dict[Hashable, Any] = {}
        self.snapshots: dict[str, object] = {}
        self._lock = threading.Lock()

    def take_snapshot(self, name: str, value: Any) -> None:
        """Record the attribute `name` before a reference to its `value` is returned."""
        with self._lock:
            if name not in self.snapshots:
                self.snapshots[name] = compute_fingerprint(value)

    def watch_shared_attributes(self, attributes: dict[str, Any], names: Iterable[str]) -> None:
        """Take a snapshot of each attribute in `names` to which other code has a reference."""
        for name in names:
            if name in attributes and is_shared(attributes, name):
                self.take_snapshot(name, attributes[name])

    def is_current(self, attributes: dict[str, Any]) -> bool:
        """Return whether all attributes match their snapshots, and delete the snapshots that are no longer needed."""
        with self._lock:
            for name in list(self.snapshots):
                if name not in attributes:
                    return False
                is_needed = is_shared(attributes, name)  # first, since another thread may edit and then release it
                if not matches_fingerprint(attributes[name], self.snapshots[name]):
                    return False
                if not is_needed:
                    del self.snapshots[name]
        return True


class CacheSlot:
    """Holds an estimator's current cache, or None, so that prediction does not modify the estimator's `__dict__`."""

    cache: ModelCache | None = None

    def get_value[T](self, estimator: Any, compute: Callable[[Any], T]) -> T:
        """Return `compute(estimator)`, from the cache unless an attribute has changed since the last call."""
        cache = self.cache
        if cache is None or (cache.snapshots and not cache.is_current(estimator.__dict__)):
            cache = self.cache = ModelCache()
            cache.watch_shared_attributes(estimator.__dict__, estimator._parameter_attributes)
        if compute not in cache.values:
            cache.values[compute] = compute(estimator)
        return cache.values[compute]


class TrackedAttribute:
    """A descriptor that stores a fitted attribute in the instance's `__dict__`, and reports reads to its cache."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        if self._name not in estimator.__dict__:
            raise AttributeError(f"{type(estimator).__name__!r} object has no attribute {self._name!r}")
        value = estimator.__dict__[self._name]
        if (cache := estimator._cache_slot.cache) is not None:
            cache.take_snapshot(self._name, value)
        return value

    def __set__(self, estimator: Any, value: Any) -> None:
        estimator.__dict__[self._name] = value

    def __delete__(self, estimator: Any) -> None:
        self.__get__(estimator)  # raises AttributeError if absent; otherwise the snapshot invalidates the cache
        del estimator.__dict__[self._name]
