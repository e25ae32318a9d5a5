"""Result rows stay as they are unless a change means to move them.

After such a change, give its reason in the changelog and run `python -m tests.snapshot.test_snapshot`.
"""

import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import svspark
from svspark.genotypes.formats.bed import write_bed
from svspark.genotypes.source import Samples, VariantBlock, build_variant_table
from svspark.genotypes.values import from_values
from svspark.io.storage import Location
from tests.reference.studies import MODELS, PREVALENCE, make_study

FILE = Path(__file__).with_name("rows.parquet")
SECONDARY = {"primary": "disease", "prevalence": PREVALENCE}


def fitted(model, large=False, **options):
    study = make_study(21, 10_000, 12, dosages=True) if large else make_study(20, 600, 24)
    return svspark.fit(study.genotypes, **study.arguments(model) | options)


def scanned(command, table, **options):
    """A whole command on four chromosomes, with LOCO, a category, gaps and a condition."""
    n, rng = 900, np.random.default_rng(22)
    study, ids, sex = make_study(22, n, 48), [f"p{k}" for k in range(n)], rng.integers(1, 3, n)
    chroms, values = np.repeat(["1", "2", "X", "Y"], 12), study.genotypes.copy()
    values[24:, sex == 1] = 2 * (values[24:, sex == 1] > 0)
    variants = build_variant_table(
        chroms, 5_000_000 + np.arange(48), [f"v{k}" for k in range(48)], ["A"] * 48, ["C"] * 48
    )
    people = pd.DataFrame(study.columns | {"IID": ids, "pc": study.covariates[:, 0]})
    people["site"], people.loc[::9, "continuous"] = rng.choice(list("abc"), n), np.nan
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_bed(
            Location.from_path(folder / "g"),
            Samples.from_ids(ids, ids, sex),
            [VariantBlock(variants, from_values(values))],
        )
        scores = pd.DataFrame(rng.normal(size=(23, n)).round(3), range(1, 24), [f"{x}_{x}" for x in ids])
        scores.to_csv(folder / "a.loco", sep=" ", index_label="FID_IID")
        (folder / "pred.list").write_text("continuous a.loco\nbinary a.loco\n")
        if command is svspark.sets:
            options["sets"] = folder / "sets.tsv"
            options["sets"].write_text("set id\n" + "".join(f"G{k // 12} v{k}\n" for k in range(48)))
        options |= {"trait": "continuous,binary", "covariates": "pc,site", "loco": folder / "pred.list"}
        return getattr(command(folder / "g.bed", people, out=folder / "out", **options), table)()


CASES = {
    **{name: partial(fitted, name) for name in MODELS},
    **{f"large {name}": partial(fitted, name, True) for name in ("binary", "linear", "secondary binary")},
    **{coding: partial(fitted, "binary", coding=coding) for coding in ("dominant", "max3")},
    "published": partial(fitted, "binary", method="published"),
    "published linear": partial(fitted, "tied", method="published"),
    "published secondary": partial(fitted, "secondary continuous", method="published", covariates=None),
    "scan": partial(scanned, svspark.scan, "sumstats", condition="v2"),
    "loci": partial(scanned, svspark.scan, "loci", threshold=1e-3, **SECONDARY),
    "sets": partial(scanned, svspark.sets, "sumstats", max_maf=0.2, **SECONDARY),
}


@cache
def snapshot():
    return pd.read_parquet(FILE)


@pytest.mark.parametrize("case", CASES)
def test_rows_are_unchanged(case):
    rows, before = CASES[case](), snapshot().query("case == @case").reset_index(drop=True)
    for name, column in rows.items():
        if column.dtype.kind in "fi":
            logged = np.log if name == "p" or name.startswith("p_") else np.asarray
            # The sums are in single precision, and their order depends on the processor.
            np.testing.assert_allclose(logged(column), logged(before[name]), 1e-3, 1e-4, err_msg=name)
        else:
            assert list(column.fillna("")) == list(before[name].fillna("")), name


if __name__ == "__main__":
    tables = [make().assign(case=case) for case, make in CASES.items()]
    pd.concat(tables, ignore_index=True).to_parquet(FILE, compression="zstd")
