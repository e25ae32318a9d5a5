"""svspark.fit: the estimators on arrays in memory, without Spark."""

import logging
from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from svspark.association.preparation import fit_null, log_null_fit, open_study, with_components
from svspark.association.scanner import PreparedTrait, TraitScanner
from svspark.commands.background import find_structure_directory, load_adjustments
from svspark.errors import InputError
from svspark.genotypes.chromosomes import normalize_chromosome
from svspark.genotypes.source import Samples
from svspark.genotypes.values import from_values
from svspark.io.sample_ids import SampleIds
from svspark.options import extract_options
from svspark.options.association import FitOptions, ModelOptions
from svspark.options.inputs import CodingOptions, StudyOptions
from svspark.population_structure.relationship import MarkerRelationship, Relationship
from svspark.results.columns import statistics

log = logging.getLogger(__name__)
_ID_COLUMN = "(sample)"


def _iter_sample_indexes(genotypes: Any, inputs: dict[str, Any]) -> Iterator[tuple[str, pd.Index]]:
    """Yield (description for messages, sample index) for each pandas object in `genotypes` and `inputs`."""
    if isinstance(genotypes, pd.Series | pd.DataFrame):
        yield "the genotypes", genotypes.axes[-1]
    for role, values in inputs.items():
        for key, part in values.items() if isinstance(values, dict) else [("", values)]:
            if isinstance(part, pd.Series | pd.DataFrame):
                yield f"the {role} {key}".strip(), part.index


def _have_conflicting_order(first: pd.Index, second: pd.Index) -> bool:
    """Return whether `first` and `second` have the same sample at different positions."""
    if len(first) != len(second) or first.equals(second):
        return False
    first, second = (index.to_flat_index().map(str) for index in (first, second))
    is_shared = first.isin(second)
    default_index = pd.RangeIndex(len(first)).map(str)
    # A default RangeIndex holds no sample IDs, so it conflicts only with a reordering of itself.
    both_have_ids = not (first.equals(default_index) or second.equals(default_index))
    return bool(
        (is_shared & (first != second)).any()
        and (both_have_ids or first.sort_values().equals(second.sort_values()))
    )


def _to_data_frame(values: Any, name: str, n_samples: int) -> pd.DataFrame:
    """Convert `values` to a data frame of `n_samples` rows, whose unnamed columns are named after `name`."""
    if isinstance(values, pd.Series) and isinstance(values.name, str):
        values = values.to_frame()
    if isinstance(values, dict):  # pandas would align these by label
        values = {
            key: x.reset_index(drop=True) if isinstance(x, pd.Series) else x for key, x in values.items()
        }
        if len({len(x) for x in values.values() if np.ndim(x)}) > 1:
            raise InputError(f"The columns of the {name} differ in length. Give each a row per sample.")
    if isinstance(values, dict | pd.DataFrame):
        table = pd.DataFrame(values).rename(columns=lambda c: c if isinstance(c, str) else f"{name}{c}")
    else:
        table = pd.DataFrame(values)
        table.columns = pd.Index(
            [name] if table.shape[1] == 1 else [f"{name}{j + 1}" for j in range(table.shape[1])]
        )
    if len(table) != n_samples:
        raise InputError(
            f"The {name} has {len(table):,} rows, and the genotypes {n_samples:,} samples. "
            "Genotypes have a row per variant and a column per sample."
        )
    return table.reset_index(drop=True)


def _to_long_format(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Convert `tables`, whose trait and time have one column per visit, to one row per visit."""
    n_samples, n_visits = tables["time"].shape
    if tables["trait"].shape[1] != n_visits:
        raise InputError(
            f"The trait has {tables['trait'].shape[1]} columns and the time {n_visits}. Give both a column "
            "for each visit, with NaN for a visit that is lacking."
        )
    rows = np.arange(n_samples).repeat(n_visits)
    stacked = {role: pd.DataFrame({role: tables[role].to_numpy().ravel()}) for role in ("trait", "time")}
    return {role: table.take(rows).reset_index(drop=True) for role, table in tables.items()} | stacked


def _build_samples(options: FitOptions, positions: np.ndarray) -> Samples:
    """Return the samples with the IDs of `options.samples`, or with `positions` as IDs if that is None."""
    if options.samples is None:
        return Samples.from_ids(positions)
    if isinstance(options.samples, str) or len(options.samples) != len(positions):
        raise InputError(f"`samples` must list the IDs of the {len(positions):,} samples, in their order.")
    samples = Samples.from_ids([str(name) for name in options.samples])
    SampleIds.from_samples(samples, "`samples`").check_unique_ids()
    return samples


def _get_loco_keys(chrom: Any, dense: Relationship | None, variant_count: int) -> np.ndarray:
    """Return the chromosome that the dense model leaves out for each variant, or "" for none."""
    if np.ndim(chrom) and len(chrom) != variant_count:
        raise InputError(
            f"`chrom` has {len(chrom):,} values for {variant_count:,} variants. Give one, or one for each."
        )
    if chrom is None and isinstance(dense, MarkerRelationship):
        log.warning(
            "Without `chrom`, the mixed model includes each variant's own chromosome, which costs power"
        )
    if chrom is None or dense is None:
        return np.full(variant_count, "", object)
    names = np.broadcast_to(np.asarray(chrom, str), variant_count).tolist()
    return np.array(
        [dense.get_loco_key(normalize_chromosome(name, human_codes=False)) for name in names], object
    )


def run(options: FitOptions) -> pd.DataFrame:
    """Test each variant of `options.genotypes`, and return one row per trait and variant."""
    genotypes = options.genotypes
    matrix = from_values(np.atleast_2d(options.genotypes))
    inputs = {
        "trait": options.trait,
        "covariate": options.covariates,
        "primary": options.primary,
        "interaction": options.interaction,
        "event": options.event,
        "entry": options.entry,
        "time": options.time,
    }
    tables = {role: _to_data_frame(x, role, matrix.n_samples) for role, x in inputs.items() if x is not None}
    for (name1, first), (name2, second) in combinations(_iter_sample_indexes(genotypes, inputs), 2):
        if _have_conflicting_order(first, second):
            raise InputError(
                f"The pandas indexes of {name1} and {name2} put samples in different orders, and fit matches "
                "by position. Align them with .loc, or pass .to_numpy() if the positions are right."
            )
    ids = np.arange(matrix.n_samples).astype(str)
    tables = {"id": pd.DataFrame({_ID_COLUMN: ids})} | tables
    tables = _to_long_format(tables) if "time" in tables else tables
    table = pd.concat(tables.values(), axis=1)
    # These may be among the covariates too, and the event may be what the study was sampled on.
    repeatable_names = [name for role in ("interaction", "entry", "event") for name in tables.get(role, ())]
    table = table.loc[:, ~(table.columns.duplicated() & table.columns.isin(repeatable_names))]
    names: dict[str, Any] = {
        role: tuple(role_table.columns) for role, role_table in tables.items() if role != "id"
    }
    names["covariates"] = names.pop("covariate", ())
    names |= {role: names[role][0] for role in ("primary", "interaction", "time") if role in names}
    study_options = StudyOptions(
        table, id_column=_ID_COLUMN, **names, **vars(extract_options(options, CodingOptions))
    )
    adjustment_loader = partial(
        load_adjustments,
        options,
        options.method,
        _build_samples(options, ids),
        find_structure_directory(options),
    )
    study = open_study(study_options, options, Samples.from_ids(ids), adjustment_loader)
    results = []
    chroms = _get_loco_keys(options.chrom, study.sample_set.dense, len(matrix))
    for name in study.trait_names:
        prepared = with_components(
            PreparedTrait(study.trait(name), extract_options(options, ModelOptions), options)
        )
        log_null_fit(name, fit_null(prepared)["entry"])
        if not len(matrix):
            raise InputError("The genotypes hold no variants.")
        rows = statistics(TraitScanner(prepared).scan(matrix, chroms))
        rows = rows.add_column(0, "variant", pa.array(np.arange(len(matrix))))
        results.append(rows.add_column(0, "trait", pa.repeat(name, len(matrix))))
    return pa.concat_tables(results).to_pandas()
