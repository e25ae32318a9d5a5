"""The directory format that `polygenic` writes and `--loco` reads."""

import json
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from svspark.errors import InputError, suggest_names
from svspark.genotypes.source import Samples
from svspark.io import records
from svspark.io.sample_ids import SampleIds, match_required_ids
from svspark.io.storage import Location
from svspark.version import __version__

FORMAT_VERSION = 1
RECORD = "polygenic.json"
SAMPLES = "samples.parquet"
SCORES = "scores"
WEIGHTS = "weights"
_REMEDY = "Run `svspark polygenic` again."

Loco = dict[str, NDArray[np.float32]]  # by the chromosome that is left out


class Fit(TypedDict):
    """Statistics of a trait's fitted polygenic model."""

    n_variants: int
    unit: str  # of the weights
    r2: float  # held-out R² given the covariates
    gain: float  # effective sample size ratio
    used: bool  # whether scans use the score, which depends on `gain`


def get_trait_files(stem: str) -> tuple[str, str, str]:
    return f"{SCORES}/{stem}.parquet", f"{WEIGHTS}/{stem}.txt.gz", f"{WEIGHTS}/{stem}.pgs.txt.gz"


def write_record(directory: Location, stems: dict[str, str], fits: dict[str, Fit] | None) -> None:
    """Write polygenic.json for the traits in `stems`.

    With `fits` None it is marked incomplete, and only identifies the files of an interrupted run.
    """
    traits = {
        name: {"files": get_trait_files(stem), **(fits or {}).get(name, {})} for name, stem in stems.items()
    }
    record = {"format_version": FORMAT_VERSION, "svspark": __version__, "complete": fits is not None}
    (directory / RECORD).write_bytes(json.dumps(record | {"traits": traits}, indent=2).encode() + b"\n")


def write_sample_ids(directory: Location, samples: Samples, rows: NDArray[np.intp]) -> None:
    ids = {"FID": samples.fid, "IID": samples.iid}
    id_columns = {name: column[rows] for name, column in ids.items() if column is not None}
    records.write_table(directory / SAMPLES, pa.table(id_columns))


def write_scores(file: Location, loco: Loco) -> None:
    records.write_table(file, pa.table(dict(loco)))


def read_record(directory: Location, finished: bool = True) -> dict[str, Any]:
    """Return the entries of polygenic.json by trait. If `finished`, the run must be complete."""
    return dict(records.read_record(directory / RECORD, "polygenic", FORMAT_VERSION, finished)["traits"])


def list_owned_files(directory: Location) -> list[str]:
    """Return the relative paths of the files that polygenic.json lists, or none if it is unreadable."""
    try:
        trait_files = [entry["files"] for entry in read_record(directory, finished=False).values()]
    except InputError:
        return []
    contained_paths = (name for files in trait_files for name in files if ".." not in name.split("/"))
    return [RECORD, SAMPLES, *contained_paths]


def read_scores(directory: Location, trait: str, samples: Samples) -> tuple[Loco, Fit]:
    """Return the LOCO scores of `trait` aligned with `samples` (NaN if absent), and its fit statistics."""
    traits = read_record(directory)
    entry = traits.get(trait) or {name.casefold(): trait_entry for name, trait_entry in traits.items()}.get(
        trait.casefold()
    )
    if entry is None:
        raise InputError(f"{directory} has no polygenic model of {trait}. {suggest_names(trait, traits)}")
    scores_file = entry.pop("files")[0]
    if not entry["used"]:
        return {}, entry
    ids, scores = (records.read_table(directory / name, _REMEDY) for name in (SAMPLES, scores_file))
    if len(ids) != len(scores):
        raise InputError(
            f"{directory / scores_file} has the scores of other people than {SAMPLES}. {_REMEDY}"
        )
    scored_samples = Samples.from_ids(ids["IID"], ids["FID"] if "FID" in ids.column_names else None)
    rows = match_required_ids(
        SampleIds.from_samples(samples), SampleIds.from_samples(scored_samples, directory)
    )
    missing_score = np.float32("nan")
    return {
        chrom: np.append(scores[chrom].to_numpy(), missing_score)[rows] for chrom in scores.column_names
    }, entry
