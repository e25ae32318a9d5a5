"""The result of a statistical check, and the parallel execution of its tasks."""

import operator
from typing import NamedTuple


class Finding(NamedTuple):
    subject: str
    expected: str
    measured: str
    passed: bool


def compare_with_published(subject, published, measured, error, tolerance, digits=3):
    """Return a finding that passes if `measured` (± `error`) is within `tolerance` of `published`."""
    return Finding(
        subject,
        f"{published:g} ± {tolerance:.2g}",
        f"{measured:.{digits}f} ± {error:.{digits}f}",
        bool(abs(measured - published) <= tolerance),
    )


def run_tasks(tasks, mapper):
    """Call each of `tasks` through `mapper`, which is `map` or a pool's `map`, and return the results."""
    return list(mapper(operator.call, tasks))
