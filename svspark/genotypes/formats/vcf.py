"""VCF and BCF, parsed by htslib through cyvcf2: by window where there is an index, else as one stream."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice, takewhile
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from svspark.errors import InputError, join_with_and
from svspark.genotypes.chromosomes import (
    LAST_POSITION,
    Extent,
    are_human_codes,
    find_declared_build,
    merge_ranges,
    normalize_chromosome,
)
from svspark.genotypes.formats.ploidy import infer_sex_from_ploidy
from svspark.genotypes.formats.vcf_index import Window, check_end_marker, plan_windows
from svspark.genotypes.formats.vcf_records import (
    GENOTYPE_FIELDS,
    NUMERIC_FIELDS,
    Decoder,
    get_called_ploidy,
    get_filter,
    get_record_rows,
)
from svspark.genotypes.matrices import Genotypes, get_packed_width
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import FilteredVariant, Samples, Variant, VariantBlock, count_variants_per_chunk
from svspark.genotypes.values import gather_rows
from svspark.io.files import (
    cache_per_process,
    import_optional_package,
    open_bytes,
    require_local,
    translate_read_errors,
)
from svspark.io.sample_ids import SampleIds
from svspark.io.storage import Location

_ASSUMED = "Assumed by svspark"
_BATCH_CELLS = 1 << 20  # parsed records are buffered, so that the selection is applied in batches
_RECORDS_TO_PROBE = 100  # for a FORMAT field; a header may declare fields that were removed


@contextmanager
def _as_input_error(location: Location) -> Iterator[None]:
    """Convert htslib's failure to read `location` to InputError, or to RunError if the storage failed."""
    try:
        yield
    except InputError:
        raise
    except MemoryError:
        raise
    except Exception as error:  # cyvcf2 raises no narrower class
        with translate_read_errors(location):  # htslib does not say when the disk or a permission is at fault
            if isinstance(error, OSError) and error.errno:
                raise
            with location.open() as file:
                file.read(1)
        raise InputError(
            f"{location} is truncated, or is not valid VCF or BCF ({str(error).rstrip('.')}). "
            "Copy it again, or correct the line at which `bcftools view` stops."
        ) from error


@contextmanager
def _open_reader(location: Location, **options: Any) -> Iterator[Any]:
    """Yield a cyvcf2 reader of `location`. `options` are passed to cyvcf2.VCF."""
    cyvcf2 = import_optional_package("cyvcf2", location)
    cyvcf2.cyvcf2.set_htslib_log_level(0)  # its failures become one InputError
    with _as_input_error(location):
        reader = cyvcf2.VCF(require_local(location, "VCF and BCF"), gts012=True, strict_gt=True, **options)
        with closing(reader):
            if not location.name.lower().endswith(".bcf"):
                # Reserved fields need no header line, but htslib would then read them as text.
                for name in NUMERIC_FIELDS - _get_declared_fields(reader):
                    reader.add_to_header(f'##FORMAT=<ID={name},Number=.,Type=Float,Description="{_ASSUMED}">')
            yield reader


def _get_declared_fields(reader: Any) -> set[str]:
    """Return the FORMAT fields that the file's own header declares."""
    lines = (line for line in reader.header_iter() if line.type == "FORMAT")
    return {line["ID"] for line in lines if _ASSUMED not in line.info().get("Description", "")}


def _check_unique_samples(location: Location) -> None:
    """Raise InputError if a sample name is repeated. htslib rejects that without giving the cause."""
    with suppress(OSError), open_bytes(location) as text:
        for line in takewhile(lambda line: line.startswith(b"#"), text):
            if line.startswith(b"#CHROM"):
                names = line.decode(errors="replace").rstrip().split("\t")[9:]
                SampleIds.from_samples(Samples.from_ids(names), location).check_unique_ids()


@dataclass(frozen=True)
class VcfFile:
    vcf: Location
    min_dp: int | None = None
    min_gq: int | None = None

    @property
    def files(self) -> list[Location]:
        return [self.vcf]

    def read_samples(self) -> Samples:
        check_end_marker(self.vcf)
        _check_unique_samples(self.vcf)
        with _open_reader(self.vcf) as reader:
            return Samples.from_ids(reader.samples)

    def lacks_field(self, field: str) -> bool:
        """Tell whether the file has records, and none of the first has this FORMAT field."""
        with _open_reader(self.vcf) as reader:
            is_empty = True
            for record in islice(reader, _RECORDS_TO_PROBE):
                if field in record.FORMAT:
                    return False
                is_empty = False
        return not is_empty

    def read_extent(self) -> Extent:
        return _read_extent(self.vcf)

    def chunks(self, selection: Selection, n_samples: int) -> list[VcfChunk]:
        with _open_reader(self.vcf) as reader:
            first = next(reader, None)
            if first is None:
                return []
            declared = _get_declared_fields(reader)
            if not {*declared, *first.FORMAT} & set(GENOTYPE_FIELDS):
                raise InputError(
                    f"{self.vcf} has none of the fields {join_with_and(GENOTYPE_FIELDS)}. "
                    "Give a file with genotypes."
                )
            row_bytes = 2 * n_samples if declared & {"DS", "HDS", "GP"} else get_packed_width(n_samples)
            windows = plan_windows(self.vcf, reader.seqnames, count_variants_per_chunk(row_bytes))
            if windows is None:
                # For the progress bar alone; compression shrinks genotypes some twenty times.
                text_bytes = os.path.getsize(self.vcf.uri) * (1 if self.vcf.name.endswith("vcf") else 20)
                return [VcfChunk(self, None, selection, max(1, text_bytes // len(str(first))))]
        return [
            VcfChunk(self, window, selection, window.size)
            for window in windows
            if selection.may_include_ranges({window.contig: (window.first, window.last)})
        ]

    def read_x_ploidies(self, selection: Selection) -> Iterator[NDArray[np.integer]]:
        """Yield each sample's ploidy, 0 where missing, for each record of `selection`."""
        if not selection.may_include_ranges(self.read_extent().ranges):
            return
        for chunk in self.chunks(selection, len(self.read_samples())):
            with _open_reader(self.vcf) as reader:
                yield from (
                    get_called_ploidy(record, len(reader.samples)) for record, _ in chunk.read_records(reader)
                )


@cache_per_process(1024)
def _read_extent(location: Location) -> Extent:
    """Return the file's extent from its index, or else from a pass over its records."""
    # Without its samples, a file is read several times as fast.
    with _open_reader(location, samples=[], lazy=True) as reader:
        declared = [line["ID"] for line in reader.header_iter() if line.type == "CONTIG"]
        genome_build = find_declared_build(reader.raw_header.splitlines())
        if (windows := plan_windows(location, declared, LAST_POSITION)) is not None:
            spans = {window.contig: window.position_range for window in windows}
        else:
            spans = merge_ranges({record.CHROM: (record.POS, record.POS)} for record in reader)
    ranges = merge_ranges(
        {normalize_chromosome(name, human_codes=False): span} for name, span in spans.items()
    )
    return Extent(ranges, not are_human_codes(declared), genome_build)


@dataclass(frozen=True)
class VcfChunk:
    """One window of an indexed file, or with `window` None, a whole file."""

    file: VcfFile
    window: Window | None
    selection: Selection
    size: int

    def sites(self) -> Iterator[pa.Table]:
        with self._open_reader(samples=[], lazy=True) as reader:
            rows = (row for _, rows in self.read_records(reader) for row in rows.values())
            while batch := list(islice(rows, count_variants_per_chunk(1))):
                yield self.selection.make_variant_table(*zip(*batch))

    def read(self) -> Iterator[VariantBlock]:
        with self._open_reader() as reader:
            yield from gather_rows(self._iter_rows(reader), self.selection.human_codes)

    def _open_reader(self, **options: Any) -> AbstractContextManager[Any]:
        if self.window is not None:
            self.window.verify_checksums(self.file.vcf)
        return _open_reader(self.file.vcf, **options)

    def _iter_rows(self, reader: Any) -> Iterator[tuple[FilteredVariant, Genotypes]]:
        """Yield each selected variant with its FILTER, and its genotypes."""
        n_samples = len(reader.samples)
        human_codes = self.selection.human_codes
        decoder = Decoder(
            self.file.vcf,
            n_samples,
            human_codes,
            allows_phred=bool(re.match(r"##fileformat=VCFv4\.[012]\b", reader.raw_header)),
            read_sex=partial(infer_sex_from_ploidy, self.file, n_samples, human_codes),
            min_dp=self.file.min_dp,
            min_gq=self.file.min_gq,
        )
        for record, rows in self.read_records(reader):
            genotypes = decoder.decode_record(record)
            site_filter = get_filter(record)
            for allele, row in rows.items():
                yield (*row, site_filter), genotypes.take(slice(allele - 1, allele))

    def read_records(self, reader: Any) -> Iterator[tuple[Any, dict[int, Variant]]]:
        """Yield each selected record of `reader`, and its selected rows by allele index."""
        records = iter(reader) if self.window is None else _query_window(reader, self.window)
        batch_size = max(1, min(4096, _BATCH_CELLS // max(1, len(reader.samples))))
        while batch := list(islice(records, batch_size)):
            yield from self.selection.select_alleles(batch, get_record_rows)


def _query_window(reader: Any, window: Window) -> Iterator[Any]:
    """Return the records of `reader` whose POS lies in `window`."""
    last = "" if window.last == LAST_POSITION else window.last
    # A query also returns the deletions that reach into the window from the one before.
    return (
        record
        for record in reader(f"{{{window.contig}}}:{max(1, window.first)}-{last}")
        if window.first <= record.POS
    )
