"""Detects the format of genotype paths, and opens them as one cohort."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import cycle

from svspark.errors import InputError
from svspark.genotypes.cohort import Cohort
from svspark.genotypes.formats.bed import BedFile
from svspark.genotypes.formats.bgen import BgenFile
from svspark.genotypes.formats.parquet_matrix import SAMPLE_FILE_ENDINGS, MatrixFile, list_parquet_parts
from svspark.genotypes.formats.pgen import PgenFile
from svspark.genotypes.formats.vcf import VcfFile
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import GenotypeFile
from svspark.genotypes.store import MANIFEST, PARTS, Store
from svspark.io.files import require_file, translate_read_errors
from svspark.io.storage import Location
from svspark.options.inputs import ReadOptions


def _find_file(prefix: str, endings: Iterable[str]) -> Location | None:
    """Return the first file that exists among `prefix` plus each of `endings`, or None."""
    return next((file for file in (Location(prefix + ending) for ending in endings) if file.exists()), None)


def _require_companion(prefix: str, *kinds: str) -> Location:
    """Return the companion file `prefix` plus one of `kinds`, compressed or not, which must exist."""
    if file := _find_file(prefix, (kind + ending for kind in kinds for ending in ("", ".zst", ".gz"))):
        return file
    raise InputError(f"{prefix}{kinds[0]} does not exist. The genotypes need it beside them.")


def _open_bed(file: Location, prefix: str, options: ReadOptions) -> GenotypeFile:
    return BedFile(file, _require_companion(prefix, ".bim"), _require_companion(prefix, ".fam"))


def _open_pgen(file: Location, prefix: str, options: ReadOptions) -> GenotypeFile:
    return PgenFile(
        file, _require_companion(prefix, ".pvar", ".bim"), _require_companion(prefix, ".psam", ".fam")
    )


def _open_bgen(file: Location, prefix: str, options: ReadOptions) -> GenotypeFile:
    sample = _find_file(prefix, (".sample", ".bgen.sample"))
    if sample is None:  # UK Biobank appends the number of samples: c1_b0_v3_s487159.sample
        candidates = [
            match for match in _match_pattern(Location(f"{prefix}_s[0-9]*.sample")) if match.exists()
        ]
        sample = candidates[0] if len(candidates) == 1 else None
    return BgenFile(file, sample, options.ref_last)


def _open_vcf(file: Location, prefix: str, options: ReadOptions) -> GenotypeFile:
    return VcfFile(file, options.min_dp, options.min_gq)


def _open_matrix(file: Location, prefix: str, options: ReadOptions) -> GenotypeFile:
    if not list_parquet_parts(file):
        raise InputError(f"{file} holds no Parquet files. Check the path.")
    return MatrixFile(file, _find_file(prefix, SAMPLE_FILE_ENDINGS))


# By file ending, in the order in which a bare prefix tries them.
_FORMATS: dict[str, Callable[[Location, str, ReadOptions], GenotypeFile]] = {
    ".pgen": _open_pgen,
    ".bed": _open_bed,
    ".bgen": _open_bgen,
    **dict.fromkeys((".bcf", ".vcf.gz", ".vcf.bgz", ".vcf"), _open_vcf),
    **dict.fromkeys((".parquet", ".pq"), _open_matrix),
}
# A shell's `cohort.*` names these too.
_COMPANIONS = re.compile(r"\.(bim|fam|pvar|psam|samples?|bgi|tbi|csi|pgi|log|nosex|hh)(\.zst|\.gz)?$")


def open_genotypes(paths: Sequence[str], options: ReadOptions) -> Cohort:
    """Open `paths`, which are stores, files, PLINK prefixes or glob patterns of one cohort."""
    if not paths:
        raise InputError("No genotypes were given. Name a store or genotype files.")
    locations = []
    for path in paths:
        with translate_read_errors(path, "Check the path."):
            locations += _expand_pattern(Location.from_path(path))
    genotype_locations = [location for location in locations if not _COMPANIONS.search(location.name)]
    if not genotype_locations:
        raise InputError(f"{locations[0]} holds no genotypes. Name the .bed, .pgen, .bgen or VCF beside it.")
    members = []
    for location in genotype_locations:
        with translate_read_errors(location, "Check the path."):
            members.append(_detect_format(location, options))
    members = list(dict.fromkeys(members))
    _check_distinct_prefixes(members)
    if options.ref_last and not any(isinstance(member, BgenFile) for member in members):
        raise InputError("--ref-last applies to BGEN files only; other formats name their REF. Leave it out.")
    _check_quality_fields(members, options)
    return Cohort(
        _assign_sample_files(members, options.sample), Selection.from_options(options), options.accept_filter
    )


def _check_quality_fields(members: list[GenotypeFile], options: ReadOptions) -> None:
    """Raise InputError if --min-dp or --min-gq would have no effect on one of the files."""
    for flag, field, minimum in (("--min-dp", "DP", options.min_dp), ("--min-gq", "GQ", options.min_gq)):
        for member in members if minimum else ():
            if not isinstance(member, VcfFile):
                path = member.directory if isinstance(member, Store) else member.files[0]
                raise InputError(
                    f"{flag} {minimum} needs the {field} field of a VCF or BCF, and {path} is neither. "
                    f"Give {flag} when the VCF is imported, or omit it."
                )
            if member.lacks_field(field):
                raise InputError(
                    f"{flag} {minimum} needs the FORMAT field {field}, which the records of {member.vcf} "
                    f"lack. Omit {flag}."
                )


def _assign_sample_files(members: list[GenotypeFile], paths: Sequence[str]) -> list[GenotypeFile]:
    """Return `members` with each BGEN's .sample file from `paths`: one for all, or one for each."""
    if not paths:
        return members
    bgens = [member for member in members if isinstance(member, BgenFile)]
    if not bgens:
        raise InputError(
            "--sample applies to BGEN files only; other formats name their samples. Leave it out."
        )
    files: list[Location] = []
    for path in paths:
        with translate_read_errors(path, "Check the path."):
            files += map(require_file, _expand_pattern(Location.from_path(path)))
    if len(files) not in (1, len(bgens)):
        raise InputError(
            f"--sample names {len(files)} files, and the genotypes have {len(bgens)} in BGEN. "
            "Give one for all, or one for each in the same order."
        )
    sample_by_bgen = dict(zip(bgens, cycle(files)))
    return [
        replace(member, sample=sample_by_bgen[member]) if isinstance(member, BgenFile) else member
        for member in members
    ]


def _check_distinct_prefixes(members: list[GenotypeFile]) -> None:
    """Raise InputError if two `members` differ only in their extension, as `cohort.*` may match."""
    seen: dict[str, Location] = {}
    for file in (member.files[0] for member in members):
        prefix = next((file.uri[: -len(end)] for end in _FORMATS if file.uri.lower().endswith(end)), file.uri)
        if (other := seen.setdefault(prefix, file)) != file:
            raise InputError(
                f"{other} and {file.name} look like the same data in two formats. Name one of them."
            )


def _is_pattern(location: Location) -> bool:
    return bool(re.search(r"[*?\[]", location.uri)) and not location.exists()


def _match_pattern(pattern: Location) -> list[Location]:
    """Return the files that match `pattern`, or the pattern itself if it is a plain path."""
    if not _is_pattern(pattern):
        return [pattern]
    directories = [directory for directory in _match_pattern(pattern.parent) if directory.is_dir()]
    return [
        child
        for directory in directories
        for child in directory.list_children()
        if fnmatchcase(child.name, pattern.name) and not child.name.startswith(".")
    ]


def _expand_pattern(location: Location) -> list[Location]:
    """Return the matches of the pattern `location` in natural order, with chr2 before chr10."""
    if not (matches := _match_pattern(location)):
        raise InputError(f"No file matches {location}. Check the pattern.")
    return sorted(matches, key=lambda match: re.sub(r"\d+", lambda digits: digits[0].zfill(12), match.uri))


def _detect_format(location: Location, options: ReadOptions) -> GenotypeFile:
    """Return the reader of `location`, which is a store, a file, a PLINK prefix or a Parquet directory."""
    if location.is_dir() and any((location / name).exists() for name in (MANIFEST, PARTS, "_work")):
        return Store(location)
    for ending, reader in _FORMATS.items():
        if location.name.lower().endswith(ending) and location.exists():
            return reader(location, location.uri[: -len(ending)], options)
    for ending, reader in _FORMATS.items():
        if (file := Location(location.uri + ending)).exists():
            return reader(file, location.uri, options)
    if location.is_dir() and list_parquet_parts(location):
        return _open_matrix(location, location.uri, options)
    if not location.exists():
        raise InputError(f"{location} does not exist, as a file, a store or a PLINK prefix. Check the path.")
    raise InputError(
        f"{location} is not a store, and its name has none of the endings {', '.join(_FORMATS)}. "
        "Name the genotype files themselves; plink2 converts other formats."
    )
