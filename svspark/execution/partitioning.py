"""Divides a stage's items among tasks, so that every core stays busy and a killed task loses little."""

from collections.abc import Sequence
from itertools import pairwise

MAX_TASK_SECONDS = 20.0  # as estimated, which leaves room for a slow machine within a minute
TASKS_PER_CORE = 4  # estimates are rough, so each core takes several tasks


def split_evenly[Item](items: Sequence[Item], count: int) -> list[Sequence[Item]]:
    """Split `items` into at most `count` contiguous partitions whose lengths differ by at most one."""
    count = min(count, len(items))
    edges = [round(index * len(items) / count) for index in range(count + 1)] if items else []
    return [items[start:stop] for start, stop in pairwise(edges)]


def partition_items[Item](
    items: Sequence[Item], core_count: int, max_length: int = 16, tasks_per_core: int = TASKS_PER_CORE
) -> list[Sequence[Item]]:
    """Split `items` into partitions of at most `max_length`, with at least `tasks_per_core` for each core."""
    required_per_core = -(-len(items) // (max_length * core_count))
    return split_evenly(items, core_count * max(tasks_per_core, required_per_core))


def partition_by_cost[Item](
    items: Sequence[Item], seconds: Sequence[float], core_count: int
) -> list[list[Item]]:
    """Split `items`, of the estimated CPU `seconds` each, into partitions of about MAX_TASK_SECONDS."""
    max_seconds = min(MAX_TASK_SECONDS, sum(seconds) / (core_count * min(core_count, 3)))
    partitions: list[list[Item]] = []
    partition_seconds = 0.0
    for item, item_seconds in zip(items, seconds):
        if not partitions or partition_seconds + item_seconds / 2 > max_seconds:
            partitions.append([])
            partition_seconds = 0.0
        partitions[-1].append(item)
        partition_seconds += item_seconds
    return partitions
