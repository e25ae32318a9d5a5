"""The regression, over a scan, of a secondary trait's joint-minus-IPW difference on the disease's z."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from svspark.arrays import Array

_MIN_VARIANTS = 100
_MIN_MAF = 0.01


def compute_slope_sums(rows: pa.Table) -> Array:
    """Return the (3, 3) sums of products of (1, x, y) over `rows`, which add across row ranges.

    x = gamma1 / gamma1_se and y = (joint beta - beta_ipw) / joint se. Only variants with MAF ≥ 0.01 whose
    `test` is not "ipw" count. The sums are 0 for sets and for primary traits, which have no `gamma1`.
    """
    if "gamma1" not in rows.schema.names or rows["gamma1"].null_count == len(rows):
        return np.zeros((3, 3))
    # A result without `beta_sv` and `se_sv` has the joint fit in `beta` and `se`.
    beta = pc.coalesce(rows["beta_sv"], rows["beta"]).to_numpy()
    se = pc.coalesce(rows["se_sv"], rows["se"]).to_numpy()
    af = rows["af"].to_numpy()
    disease_z = pc.divide(rows["gamma1"], rows["gamma1_se"]).to_numpy()
    terms = np.array([np.ones(len(rows)), disease_z, (beta - rows["beta_ipw"].to_numpy()) / se])
    is_joint = pc.not_equal(rows["test"], "ipw").fill_null(False).to_numpy()
    terms = terms[:, is_joint & (af >= _MIN_MAF) & (af <= 1 - _MIN_MAF) & ~np.isnan(terms).any(0)]
    return terms @ terms.T


def estimate_disease_slope(sums: Array) -> dict[str, float] | None:
    """Return the slope of y on x through the origin from `compute_slope_sums`, or None for few variants.

    If the disease model is right, the joint estimates are efficient and the slope is 0.
    """
    variant_count = sums[0, 0]
    if variant_count < _MIN_VARIANTS:
        return None
    slope = sums[1, 2] / sums[1, 1]
    residual_variance = (sums[2, 2] - slope * sums[1, 2]) / (variant_count - 1)
    return {
        "slope": float(slope),
        "se": float(np.sqrt(residual_variance / sums[1, 1])),
        "n_variants": int(variant_count),
    }
