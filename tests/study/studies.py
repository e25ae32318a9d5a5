"""A study from tables written as text."""

from types import SimpleNamespace

import numpy as np

from svspark.genotypes.source import Samples
from svspark.options.inputs import StudyOptions
from svspark.study.assembly import Study


class AnalysedStudy(Study):
    def trait(self, name):
        """Return what a fit is given of a trait, with an entry or a row for each analysed sample."""
        trait = super().trait(name)
        cases = trait.complete_cases()
        analysed = trait.analysed()
        extra_fields = {
            "rows": trait.samples.rows[analysed],
            "sex": trait.samples.sex[analysed],
            "covariate_names": tuple(cases.covariates),
            "covariates": np.array(list(cases.covariates.values()), float).T,
        }
        return SimpleNamespace(
            levels=trait.levels,
            dropped=trait.dropped,
            time_scale=trait.time_scale,
            **vars(cases) | extra_fields,
        )


def build_study(pheno, ids, trait="y", tails=(), prevalence=None, loco=None, **options):
    samples = ids if isinstance(ids, Samples) else Samples.from_ids(list(ids))
    traits = (trait,) if isinstance(trait, str) else trait
    options["type"] = [options["type"]] if "type" in options else []
    return AnalysedStudy(
        StudyOptions(pheno, trait=traits, **options),
        samples,
        "continuous" if tails else "binary",
        {},
        loco=loco,
    )


def write_file(directory, text, name="pheno.txt"):
    (directory / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return str(directory / name)


def build_study_from_columns(directory, columns, **options):
    """Columns are strings of cells with | between them."""
    cells = {name: column.split("|") for name, column in columns.items()}
    ids = [f"s{i}" for i in range(len(next(iter(cells.values()))))]
    rows = [("IID", *cells), *zip(ids, *cells.values(), strict=True)]
    return build_study(write_file(directory, "".join("\t".join(row) + "\n" for row in rows)), ids, **options)
