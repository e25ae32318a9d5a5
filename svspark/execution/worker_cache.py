"""A one-entry cache for the large object that a process keeps between tasks. Spark reuses its workers."""

import gc
from collections.abc import Callable, Hashable
from typing import Any

_cache: dict[Hashable, Any] = {}


def get_or_create[Value](key: Hashable, create: Callable[[], Value]) -> Value:
    """Return the value of `key`. If another key's value is cached, free it before calling `create`."""
    if key not in _cache:
        clear_cache()
        _cache[key] = create()
    return _cache[key]


def clear_cache() -> None:
    """Free the cached value now, with its reference cycles."""
    if _cache:
        _cache.clear()
        gc.collect()
