"""Which effect an export carries. A binary trait's is the log odds ratio, which pools across designs."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from svspark.results.summary import Summary

LOG_ODDS = "log odds"


@dataclass(frozen=True)
class Scale:
    unit: str
    columns: tuple[str, str] = ("beta", "se")
    effective_fraction: float | None = None  # of a binary trait's samples

    @classmethod
    def from_poolable_effect(cls, summary: Summary, name: str) -> Scale:
        trait = summary["traits"][name]
        if trait["type"] != "binary":
            return cls(trait["beta_unit"])
        controls, cases = trait["levels"].values()
        fraction = 4 * cases * controls / (cases + controls) ** 2
        if summary["format_version"] == 1:  # it has no log_or
            return cls(trait["beta_unit"], effective_fraction=fraction)
        _, given, covariate = trait["beta_unit"].partition(", given")
        return cls(LOG_ODDS + given + covariate, ("log_or", "log_or_se"), fraction)

    def compute_effective_n(self, n: pa.ChunkedArray) -> pa.ChunkedArray:
        """Return the size of a balanced study with as much power: 4 / (1 / cases + 1 / controls)."""
        return n if self.effective_fraction is None else pc.round(pc.multiply(n, self.effective_fraction), 1)
