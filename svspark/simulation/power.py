"""Power and type I error: tasks that simulate studies, and the table that aggregates their results."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from svspark.arrays import Array
from svspark.simulation.designs import Setting
from svspark.simulation.replicates import ReplicateBatch

_SAMPLES_PER_BATCH = 300_000  # bounds memory
_SAMPLES_PER_TASK = 3_000_000  # one to two CPU seconds

# (link, test) -> the rejection count at each α, then Σ1, Σβ, Σβ², Σse and Σse² over the finite estimates.
ReplicateSums = dict[tuple[str, str], Array]


@dataclass(frozen=True)
class PowerTask:
    """A range of one setting's replicates. `seed` determines them, whatever the order of execution."""

    setting: Setting
    replicate_count: int
    seed: tuple[int, ...]
    alphas: Sequence[float]
    links: Sequence[str]
    test_names: Collection[str] = ()  # empty selects all tests

    def __call__(self) -> ReplicateSums:
        """Simulate and test the replicates."""
        rng = np.random.default_rng(self.seed)
        sums: ReplicateSums = {}
        batch_size = max(1, _SAMPLES_PER_BATCH // (self.setting.cases + self.setting.controls))
        for start in range(0, self.replicate_count, batch_size):
            batch = ReplicateBatch(self.setting, min(batch_size, self.replicate_count - start), rng)
            for link in self.links:
                for test, run_test in batch.iter_tests(link):
                    if self.test_names and test not in self.test_names:
                        continue
                    log_p, beta, se = run_test()
                    is_finite = np.isfinite(beta) & np.isfinite(se)
                    rejection_counts = (log_p[:, None] < np.log(self.alphas)).sum(0)
                    moments = np.array([is_finite, beta, beta**2, se, se**2])[:, is_finite].sum(1)
                    sums[link, test] = sums.get((link, test), 0) + np.r_[rejection_counts, moments]
        return sums


def plan_tasks(
    settings: Sequence[Setting],
    replicate_count: int,
    seed: int,
    alphas: Sequence[float],
    links: Sequence[str],
    test_names: Collection[str] = (),
) -> list[PowerTask]:
    """Split `replicate_count` replicates of each of `settings` into tasks with seeds derived from `seed`.

    Each task runs `test_names` (by default all) under each of `links`, and counts rejections at `alphas`.
    """
    tasks = []
    for setting_index, setting in enumerate(settings):
        task_size = max(_SAMPLES_PER_TASK // (setting.cases + setting.controls), replicate_count // 1000, 1)
        for start in range(0, replicate_count, task_size):
            count = min(task_size, replicate_count - start)
            tasks.append(PowerTask(setting, count, (seed, setting_index, start), alphas, links, test_names))
    return tasks


def build_power_table(tasks: Sequence[PowerTask], results: Sequence[ReplicateSums]) -> pd.DataFrame:
    """Aggregate the `results` of `tasks` into one row per setting, link, test and α.

    The moments of the estimates exclude the replicates in which the estimate diverges.
    """
    totals: dict[tuple[Setting, str, str], Array] = {}
    for task, task_sums in zip(tasks, results):
        for (link, test), sums in task_sums.items():
            key = task.setting, link, test
            totals[key] = totals.get(key, 0) + np.r_[task.replicate_count, sums]
    rows = []
    for (setting, link, test), sums in totals.items():
        count, *rejection_counts, finite_count, beta_sum, beta_square_sum, se_sum, se_square_sum = sums
        with np.errstate(all="ignore"):
            moments = {
                "mean_beta": beta_sum / finite_count,
                "sd_beta": np.sqrt((beta_square_sum - beta_sum**2 / finite_count) / (finite_count - 1)),
                "mean_se": se_sum / finite_count,
                "mean_variance": se_square_sum / finite_count,
                "estimable": finite_count / count,
            }
        for alpha, rejection_count in zip(tasks[0].alphas, rejection_counts):
            power = rejection_count / count
            rows.append(
                asdict(setting)
                | {"alpha": alpha, "link": link, "test": test, "replicates": int(count), "power": power}
                | {"mc_error": np.sqrt(power * (1 - power) / count)}
                | moments
            )
    return pd.DataFrame(rows)
