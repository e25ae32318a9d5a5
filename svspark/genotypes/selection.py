"""Selects variants by ID, list, region and chromosome."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from svspark.errors import InputError
from svspark.genotypes.chromosomes import (
    LAST_POSITION,
    PAR_IN_SOME_BUILD,
    Ranges,
    may_be_par,
    normalize_chromosome,
)
from svspark.genotypes.source import Variant, build_variant_table
from svspark.genotypes.variant_names import VariantList, VariantNames, read_variant_list
from svspark.io.files import require_file
from svspark.io.storage import Location
from svspark.options.inputs import ReadOptions

Region = tuple[str, int, int]  # chromosome, first and last position


@dataclass(frozen=True)
class Selection:
    """The variants that meet every criterion that is not None. X includes XY, its PAR."""

    ids: Collection[str] | None = None
    regions: Sequence[Region] | None = None
    chroms: Sequence[str] | None = None
    extract: VariantList | None = None
    exclude: VariantList | None = None
    keeps_excluded: bool = False  # whether blocks include the rows of `VariantBlock.is_excluded`
    human_codes: bool = False  # the source sets it; until then 23 to 26 are left as they are

    def __post_init__(self) -> None:
        if self.ids is not None:
            object.__setattr__(self, "ids", tuple(sorted(set(self.ids))))
        human_codes = self.human_codes
        if self.regions is not None:
            canonical_regions = (
                (normalize_chromosome(str(chrom), human_codes), int(start), int(end))
                for chrom, start, end in self.regions
            )
            object.__setattr__(self, "regions", tuple(sorted(canonical_regions)))
        if self.chroms is not None:
            object.__setattr__(
                self, "chroms", tuple(normalize_chromosome(str(chrom), human_codes) for chrom in self.chroms)
            )

    @classmethod
    def from_options(cls, options: ReadOptions) -> Selection:
        """Return the selection of --extract, --exclude, --region and --chrom, and read the two lists."""
        extract, exclude = (
            read_variant_list(require_file(Location.from_path(path))) if path else None
            for path in (options.extract, options.exclude)
        )
        return cls(
            regions=[_parse_region(text) for text in options.region] or None,
            chroms=[chrom for text in options.chrom for chrom in _parse_chroms(str(text))] or None,
            extract=extract,
            exclude=exclude,
        )

    @property
    def is_everything(self) -> bool:
        return self == Selection(keeps_excluded=self.keeps_excluded, human_codes=self.human_codes)

    def with_human_codes(self, human_codes: bool) -> Selection:
        """Return a copy in which 23 to 26 are X, Y, XY and MT if `human_codes`, and else autosomes."""
        return replace(self, human_codes=human_codes)

    def make_variant_table(self, *columns: Any) -> pa.Table:
        """Return a variant table of the `columns` chrom, pos, id, ref and alt, with canonical chromosomes."""
        chrom, pos, ids, ref, alt = columns
        return build_variant_table(chrom, pos, ids, ref, alt, human_codes=self.human_codes)

    def make_empty_selection_error(self) -> InputError:
        """Return the InputError for a selection that matches no variant, naming the options used."""
        flags = {
            "--chrom": self.chroms,
            "--region": self.regions,
            f"--extract {self.extract}": self.extract,
            f"--exclude {self.exclude}": self.exclude,
            "the IDs given": self.ids,
        }
        if not (used_flags := [flag for flag, value in flags.items() if value is not None]):
            return InputError("The genotype files hold no variants. Check the paths.")
        return InputError(
            f"No variant is left after {' and '.join(used_flags)}. "
            "Compare the IDs, chromosomes and positions with those of the genotypes."
        )

    def may_include_ranges(self, ranges: Ranges) -> bool:
        """Tell whether a variant within `ranges` could be selected."""
        return any(
            self._may_overlap(normalize_chromosome(chrom, self.human_codes), *span)
            for chrom, span in ranges.items()
        )

    def _may_overlap(self, chrom: str, first: int, last: int) -> bool:
        """Tell whether a variant on `chrom`, from `first` to `last` inclusive, could be selected."""
        in_par = chrom == "X" and any(start <= last and first <= end for start, end in PAR_IN_SOME_BUILD)
        names = ("X", "XY") if chrom == "XY" or in_par else (chrom,)
        if self.chroms is not None and not any(name in self.chroms for name in names):
            return False
        return self.regions is None or any(
            _overlaps_regions(self.regions, name, np.array([first]), np.array([last]))[0] for name in names
        )

    def mask(self, variants: pa.Table) -> NDArray[np.bool_]:
        """Return the mask of the selected rows of `variants`."""
        selected = np.ones(len(variants), bool)
        human_codes = self.human_codes
        if self.chroms is not None or self.regions is not None:
            selected &= self._mask_by_position(variants)
        if self.ids is not None:
            selected &= VariantNames.from_names(pa.array(self.ids, pa.string()), human_codes).mask_variants(
                variants
            )
        if self.extract is not None:
            selected &= self.extract.get_names(human_codes).mask_variants(variants)
        if self.exclude is not None:
            selected &= ~self.exclude.get_names(human_codes).mask_variants(variants)
        return selected

    def filter_variants(self, variants: pa.Table) -> Iterator[pa.Table]:
        """Yield the selected rows of `variants` as one table, or nothing if there are none."""
        if (selected := self.mask(variants)).any():
            yield variants.filter(selected)

    def select_alleles[Record](
        self, records: Iterable[Record], get_rows: Callable[[Record], dict[int, Variant]]
    ) -> list[tuple[Record, dict[int, Variant]]]:
        """Return the `records` that have a selected row, each with those rows by allele index.

        `get_rows(record)` returns all of a record's rows by allele index.
        """
        pairs = [(record, rows) for record in records if (rows := get_rows(record))]
        if self.is_everything or not pairs:
            return pairs
        selected = iter(
            self.mask(self.make_variant_table(*zip(*(row for _, rows in pairs for row in rows.values()))))
        )
        return [
            (record, selected_rows)
            for record, rows in pairs
            if (selected_rows := {allele: row for allele, row in rows.items() if next(selected)})
        ]

    def _mask_by_position(self, variants: pa.Table) -> NDArray[np.bool_]:
        """Return the mask of `variants` that `chroms` and `regions` include."""
        positions = variants["pos"].to_numpy()
        rows_by_chrom = {
            chrom: np.asarray(pc.equal(variants["chrom"], chrom))
            for chrom in pc.unique(variants["chrom"]).to_pylist()
        }
        par = rows_by_chrom.get("XY", False)
        rows_by_chrom |= {
            "X": rows_by_chrom.get("X", np.zeros(len(variants), bool)) | par,
            "XY": may_be_par(variants) | par,
        }
        on_chrom = np.full(len(variants), self.chroms is None)
        in_region = np.full(len(variants), self.regions is None)
        for chrom, rows in rows_by_chrom.items():
            if self.chroms is not None and chrom in self.chroms:
                on_chrom |= rows
            if self.regions is not None:
                in_region |= rows & _overlaps_regions(self.regions, chrom, positions, positions)
        return on_chrom & in_region


@lru_cache(64)
def _index_regions(regions: tuple[Region, ...], chrom: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the sorted starts of the `regions` on `chrom`, and the largest end before each."""
    spans = np.array([region[1:] for region in regions if region[0] == chrom], np.int64).reshape(-1, 2)
    return spans[:, 0], np.maximum.accumulate(np.append(-LAST_POSITION, spans[:, 1]))


def _overlaps_regions(
    regions: Sequence[Region], chrom: str, first: NDArray[np.int64], last: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Tell which intervals from `first` to `last` on `chrom` overlap any of `regions`."""
    starts, max_ends = _index_regions(tuple(regions), chrom)
    return max_ends[np.searchsorted(starts, last, side="right")] >= first


def _parse_region(text: str) -> Region:
    """Parse CHROM:START-END, CHROM:START- or CHROM:POSITION. Thousands separators are ignored."""
    parts = re.fullmatch(r"(.+):(\d+)(?:(-)(\d*))?", re.sub(r"(?<=\d),(?=\d{3})|\s", "", text))
    if parts:
        start = int(parts[2])
        end = int(parts[4] or LAST_POSITION) if parts[3] else start
        if start <= end <= LAST_POSITION:
            return parts[1], start, end
    raise InputError(f"--region {text} is not a region. Write CHROM:START-END, such as 6:25000000-34000000.")


def _parse_chroms(text: str) -> list[str]:
    """Expand a range such as 1-22 or 1-X to its chromosomes. Any other `text` is one chromosome."""
    first, dash, last = (normalize_chromosome(part, human_codes=False) for part in text.partition("-"))
    through_x = ["X"] * (last == "X")
    first = "23" if first == "X" else first
    last = "22" if through_x else last
    if not (dash and first.isdigit() and last.isdigit()):
        return [text]
    if not int(first) <= int(last) < 1000:
        raise InputError(f"--chrom {text} is not a range of chromosomes. Write one such as 1-22.")
    return [str(number) for number in range(int(first), int(last) + 1)] + through_x
