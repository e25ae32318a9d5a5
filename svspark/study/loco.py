"""Leave-one-chromosome-out scores: those of `polygenic`, or REGENIE's."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from svspark.errors import InputError, suggest_names
from svspark.genotypes.chromosomes import normalize_chromosome
from svspark.genotypes.source import Samples
from svspark.io.files import open_text, translate_read_errors
from svspark.io.sample_ids import SampleIds, match_required_ids
from svspark.io.storage import Location
from svspark.polygenic_model.storage import Fit, Loco, read_record, read_scores

_AUTOSOME_COUNT = 22
_WHOLE_GENOME_MESSAGE = (
    "whole-genome predictions (REGENIE's --print-prs), which include the variants being tested. "
    "Give --loco the _pred.list file."
)


def open_loco(path: str) -> Callable[[str, Samples], tuple[Loco, Fit | None]]:
    """Validate the --loco `path`, and return the reader of a trait's scores and, if known, their fit.

    The scores run over all genotyped samples, and are NaN where there is none.
    """
    if (location := Location.from_path(path)).is_dir():
        read_record(location)
        return partial(read_scores, location)
    entries = _read_listing(location)
    return lambda trait, samples: (
        _read_regenie(location, _find_file(location, entries, trait), samples),
        None,
    )


def _read_regenie(listing: Location, file: Location, samples: Samples) -> Loco:
    """Return the predictions in the .loco `file` by chromosome, in the order of `samples`.

    `listing` is the _pred.list that names the file. Raise InputError if the file is truncated.
    """
    predictions = {}
    labels = []
    with translate_read_errors(file), open_text(file) as text:
        header = text.readline()
        first_field, *ids = header.split() or [""]
        if first_field.upper() != "FID_IID":
            raise InputError(f"{file} does not start with FID_IID. Give the files of REGENIE's step 1.")
        sample_ids = SampleIds(str(file), pa.array(ids, pa.string()))
        sample_ids.check_unique_ids()
        rows = match_required_ids(SampleIds.from_samples(samples), sample_ids)
        for line_number, line in enumerate(text, 2):
            if line.strip():
                label, numbers = _read_line(line, len(ids), f"{file}: line {line_number}")
                labels.append(label)
                predictions[normalize_chromosome(label, samples.human_codes)] = np.append(
                    numbers, np.float32("nan")
                )[rows]
    if list(predictions) == ["0"]:
        raise InputError(f"{file} holds {_WHOLE_GENOME_MESSAGE}")
    if len(predictions) < len(labels):
        raise InputError(f"{file} has two lines for one chromosome. Give the files of REGENIE's step 1.")
    # REGENIE, which ends each line with a space, always writes a line for X. Other tools may not.
    expected_count = header.endswith(" \n") + _AUTOSOME_COUNT
    is_consecutive = list(predictions) == [
        normalize_chromosome(str(k + 1), samples.human_codes) for k in range(len(labels))
    ]
    if is_consecutive and len(labels) < expected_count and len(labels) != _read_chromosome_count(listing):
        raise InputError(
            f"{file} has predictions for {len(labels)} of {expected_count} chromosomes. It may be "
            "truncated; copy it again. If step 1 ran with --nauto, put its .log file beside the list."
        )
    if "X" in predictions:  # REGENIE counts the pseudo-autosomal regions as X
        predictions.setdefault("XY", predictions["X"])
    return predictions


def _read_line(line: str, sample_count: int, location: str) -> tuple[str, NDArray[np.float32]]:
    """Return the chromosome and the `sample_count` predictions of `line`, which messages call `location`."""
    fields = pc.ascii_split_whitespace(pa.array([line.strip()])).flatten()
    cells = fields[1:]
    if len(cells) != sample_count:
        raise InputError(
            f"{location} has {len(cells):,} predictions for {sample_count:,} samples. "
            "The file may be truncated; copy it again."
        )
    if not line[-1].isspace():
        raise InputError(
            f"{location} has no line ending, so its last number may be truncated. Copy it again."
        )
    try:
        numbers = pc.if_else(pc.equal(cells, "NA"), None, cells).cast(pa.float32())
    except pa.ArrowInvalid as error:
        raise InputError(t"{location} should hold numbers and NA: {error:private}. Copy it again.") from error
    return fields[0].as_py(), numbers.to_numpy(zero_copy_only=False)


def _read_chromosome_count(listing: Location) -> int | None:
    """Return the chromosome count that --nauto gives in the step 1 log beside `listing`, or None."""
    log = listing.parent / f"{listing.name.removesuffix('_pred.list')}.log"
    autosomes = log.exists() and re.search(rb"--nauto[ =]+(\d+)", log.read_bytes())
    return int(autosomes[1]) + 1 if autosomes else None


def _read_listing(file: Location) -> list[list[str]]:
    """Return the trait and the path on each line of a _pred.list."""
    with translate_read_errors(file), open_text(file) as text:
        entries = [line.strip().split(maxsplit=1) for line in text if line.strip()]
    if not entries or any(len(entry) != 2 for entry in entries) or entries[0][0] == "FID_IID":
        raise InputError(
            f"{file} should have a trait and a path on each line. Give REGENIE's _pred.list file."
        )
    if any(path.endswith((".prs", ".prs.gz")) for _, path in entries):
        raise InputError(f"{file} lists {_WHOLE_GENOME_MESSAGE}")
    return entries


def _find_file(listing: Location, entries: list[list[str]], trait: str) -> Location:
    """Return the one .loco file that the `entries` of `listing` give for `trait`."""
    paths = {path for name, path in entries if name == trait}
    paths = paths or {path for name, path in entries if name.casefold() == trait.casefold()}
    if not paths:
        raise InputError(f"{listing} lists no predictions for {trait}. {suggest_names(trait, dict(entries))}")
    if len(paths) > 1:
        raise InputError(
            f"{listing} lists {len(paths)} files for {trait}: {', '.join(sorted(paths)[:3])}. Keep one line "
            "for each trait."
        )
    # The list holds the paths of the machine that made it, and is often copied along with its files.
    path = paths.pop()
    suffix = _find_unique_suffix(path, [other for _, other in entries])
    for file in (listing.parent / path, Location.from_path(path), listing.parent / suffix):
        if file.exists():
            return file
    if "/" in suffix:
        raise InputError(
            f"{listing} names {path}, which does not exist, and another path with the same file name. "
            f"Correct the paths, or copy the file to {listing.parent / suffix}."
        )
    raise InputError(
        f"{listing} names {path}, which is neither there nor beside the list. Copy it beside it."
    )


def _find_unique_suffix(path: str, listed_paths: list[str]) -> str:
    """Return the fewest trailing components of `path` that no other of `listed_paths` ends with."""
    parts = PurePosixPath(path).parts
    other_paths = {PurePosixPath(other).parts for other in listed_paths if other.endswith(parts[-1])} - {
        parts
    }
    lengths = (k for k in range(1, len(parts)) if all(other[-k:] != parts[-k:] for other in other_paths))
    return "/".join(parts[-next(lengths, len(parts)) :]).lstrip("/")
