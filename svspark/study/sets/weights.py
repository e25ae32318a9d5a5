"""The weights that a file of sets gives its variants."""

import logging

import numpy as np
import pandas as pd

from svspark.errors import InputError

log = logging.getLogger(__name__)
NO_WEIGHTS = "none"  # the --weight-column that ignores the file's weights
MISSING_WEIGHTS = ("", ".", "-", "na", "n/a", "#n/a", "nan", "null")


def parse_weights(origin: object, entries: pd.DataFrame, decimal_mark: str = ".") -> pd.DataFrame:
    """Return `entries` with any `weight` column as numbers. A missing weight becomes 0, with a warning."""
    if "weight" not in entries:
        return entries
    text = entries["weight"] if decimal_mark == "." else entries["weight"].str.replace(",", ".")
    is_missing = text.str.lower().isin(MISSING_WEIGHTS)
    weights = pd.to_numeric(text.mask(is_missing, "0"), errors="coerce").astype(float)
    if (is_invalid := ~(np.isfinite(weights) & (weights >= 0))).any():
        entry = entries[is_invalid].iloc[0]
        raise InputError(
            f"{origin}: set {entry['set']} has the weight {entry['weight']!r}. "
            "Give every variant a number that is 0 or more; 0 or NA leaves it out."
        )
    if is_missing.any():
        remedy = f"To weight all variants by frequency, give --weight-column {NO_WEIGHTS}."
        if is_missing.all():
            raise InputError(f"{origin}: every weight is missing. {remedy}")
        counts = entries["annotation"][is_missing].value_counts() if "annotation" in entries else pd.Series()
        by_annotation = ", ".join(f"{count:,} {name}" for name, count in counts.head(5).items())
        log.warning(
            "%s: %s of %s variants have no weight, and are left out%s. %s", origin, f"{is_missing.sum():,}",
            f"{len(entries):,}", by_annotation and f" ({by_annotation})", remedy,
        )  # fmt: skip
    return entries.assign(weight=weights)
