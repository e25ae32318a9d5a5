"""What a rerun must share with an unfinished run in order to resume it."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from itertools import islice
from typing import Any

from svspark.errors import InputError
from svspark.execution.encryption import EncryptionKey
from svspark.genotypes.cohort import Cohort
from svspark.genotypes.matrices import Dosages
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import GenotypeSource
from svspark.io.storage import Location
from svspark.options import RunOptions
from svspark.options.inputs import ReadOptions
from svspark.parsing import PATH_METAVARS, get_flag_name
from svspark.version import __version__


@dataclass(frozen=True)
class RunFingerprint:
    """All that decides what a run writes, as JSON values under names that a user would recognise."""

    genotypes: dict[str, Any]  # the files and the selection from them
    analysis: dict[str, Any]

    def derive_key(self) -> EncryptionKey:
        """Return the key of the run's saved results. Its secret is the digests of the run's personal data."""
        return EncryptionKey.derive(json.dumps(asdict(self), sort_keys=True).encode())

    def compute_digests(self) -> dict[str, dict[str, str]]:
        """Return the form that is stored: a digest of each value, from which the key cannot be derived."""
        return {
            part: {
                name: hashlib.sha256(json.dumps(value).encode()).hexdigest() for name, value in values.items()
            }
            for part, values in asdict(self).items()
        }


def stat_files(files: Iterable[Location]) -> dict[str, dict[str, Any]]:
    """Return the size and modification time of each of `files`, by its path."""
    infos = {str(file): file.get_info() for file in files}
    return {path: {"bytes": info.size, "modified_ns": info.mtime_ns} for path, info in infos.items()}


def _get_option_files(options: Any) -> dict[str, Location]:
    """Return the file that each option names, by the option's name."""
    paths = {
        field.name: getattr(options, field.name)
        for field in fields(options)
        if field.metadata["metavar"] == "FILE"
    }
    return {name: Location.from_path(path) for name, path in paths.items() if isinstance(path, str)}


def list_input_files(options: Any, source: GenotypeSource) -> list[Location]:
    """Return the genotype files of `source`, and the files that `options` name."""
    return [*source.files, *_get_option_files(options).values()]


def compute_fingerprint(options: Any, source: Cohort | None) -> RunFingerprint:
    """Return the fingerprint of a command's `options` and genotypes.

    Files count by size and time, however their paths are spelt. --extract and --exclude count by the names
    that were read, so a later change to their files is harmless. The Spark master does not count.
    """
    files = source.files if source else []
    fingerprint = RunFingerprint(
        genotypes={**stat_files(files), "the genotype files": [str(file) for file in files]},
        analysis={"the version of svspark": __version__, "the command": type(options).__name__},
    )
    option_files = _get_option_files(options)
    ignored_names = (*RunOptions.__annotations__, "config")
    for field in fields(options):
        part = fingerprint.genotypes if field.name in ReadOptions.__annotations__ else fingerprint.analysis
        if source and field.name in ("extract", "exclude"):
            variant_list = getattr(source.selection, field.name)
            part[get_flag_name(field)] = variant_list and variant_list.names.digest
        elif field.name in option_files:
            part[get_flag_name(field)] = stat_files([option_files[field.name]])
        elif field.name not in ignored_names and field.metadata["metavar"] not in PATH_METAVARS:
            part[get_flag_name(field)] = repr(getattr(options, field.name))
    return fingerprint


def digest_genotypes(source: GenotypeSource) -> str:
    """Return a secret of whoever holds the genotypes: a digest of the sample IDs and the first block."""
    digest = hashlib.sha256("\n".join(source.samples.iid).encode())
    blocks = (block for chunk in source.chunks(Selection()) for block in chunk.read() if len(block))
    for block in islice(blocks, 1):
        dosages = Dosages.from_genotypes(block.genotypes)
        digest.update(dosages.calls.words().tobytes() + dosages.listed.tobytes())
    return digest.hexdigest()


def check_genotypes_unchanged(fingerprint: RunFingerprint, options: Any, source: Cohort) -> None:
    """Raise InputError if a genotype file differs from `fingerprint`: workers read them all through a run."""
    for name, actual in compute_fingerprint(options, source).genotypes.items():
        if actual != (expected := fingerprint.genotypes[name]):
            raise InputError(
                f"{name} changed during the run: expected {expected}, found {actual}. "
                "Run the command again, and do not modify the input until it finishes."
            )
