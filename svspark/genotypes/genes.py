"""Genes and where they lie, from a GTF, GFF3 or BED file."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from typing import NamedTuple
from urllib.parse import unquote

import pandas as pd

from svspark.errors import InputError
from svspark.genotypes.builds import find_build
from svspark.genotypes.chromosomes import normalize_chromosome
from svspark.genotypes.coordinates import is_standard_chrom
from svspark.io.files import get_uncompressed_name, open_text, require_file, translate_read_errors
from svspark.io.storage import Location

FEATURE_ENDINGS, BED_ENDING = (".gtf", ".gff", ".gff3"), ".bed"
_GENE_TYPES = ("gene", "ncRNA_gene", "pseudogene")
_ATTRIBUTE = re.compile(
    r'(?:^|;)\s*(gene_id|transcript_id|gene_name|gene_type|gene_biotype|biotype|gene|Name|ID)[ =]"*([^";]*)'
)
_HUMAN_ACCESSION = re.compile(r"NC_0000(\d\d)\.\d+|NC_012920\.\d+")  # RefSeq's names of the chromosomes
_TOTAL_LABEL = re.compile(r"(grand |sub ?)?totals?:?", re.IGNORECASE)
_MAX_HEADER_LINES = 1000
_MAX_INTRON_BP = 2_000_000  # the longest human introns have about 1.2 Mb
_MAX_TRANSCRIPT_GAP_BP = 100_000


class _Feature(NamedTuple):
    gene_id: str
    name: str
    chrom: str
    start: int
    end: int
    strand: str
    is_coding: bool = False
    transcript_id: str = ""


def read_genes(file: Location, human_codes: bool = True, as_spans: bool = False) -> pd.DataFrame:
    """Return the columns name, chrom, start, end and strand. Positions count from 1 and include both ends.

    A gene of a GTF or GFF3 file has one row for each of its copies. A BED file's lines stay apart, so its
    genes may be lists of exons. With `as_spans`, they too are merged, and a file that marks protein-coding
    genes gives those alone. Where genes or copies share a name, all but one become NAME@CHROM:START.
    """
    is_bed = get_uncompressed_name(require_file(file)).endswith(BED_ENDING)
    with translate_read_errors(file):
        if is_bed:
            features = list(_iter_bed_features(file))
        else:  # UCSC's files have no lines for whole genes, which then span their other features
            features = list(_iter_gff_features(file, only_genes=True)) or list(
                _iter_gff_features(file, only_genes=False)
            )
    if not features:
        raise InputError(
            f"{file} holds no gene. It needs tab-separated lines in the format that its name says."
        )
    genes = pd.DataFrame(features)
    if as_spans and genes["is_coding"].any():
        genes = genes[genes["is_coding"]]
    genes["chrom"] = genes["chrom"].map(
        {name: _normalize_chrom(name, human_codes) for name in genes["chrom"].unique()}
    )
    if as_spans or not is_bed:
        genes = _merge_nearby(genes, ["gene_id", "chrom", "transcript_id"], _MAX_INTRON_BP)
        genes = _merge_nearby(genes, ["gene_id", "chrom"], _MAX_TRANSCRIPT_GAP_BP)
        copy_ids = pd.Series(range(len(genes)), genes.index)
    else:
        copy_ids = genes.groupby(["gene_id", "chrom"], sort=False).ngroup()
    genes["name"] = _make_names_unique(genes, copy_ids)
    return genes[["name", "chrom", "start", "end", "strand"]].reset_index(drop=True)


def read_declared_build(file: Location) -> str | None:
    """Return the build that the comments above the data name, or the first row's first two columns.

    Those columns hold RefSeq's versioned accession, and UCSC's source, such as hg19_refGene.
    """
    header = []
    with translate_read_errors(file):
        for _, line in islice(_iter_lines(file), _MAX_HEADER_LINES):
            if line.strip() and not line.startswith(("#", "track", "browser")):
                header += line.split()[:2]
                break
            header.append(line)
    return find_build(" ".join(header))


def _merge_nearby(features: pd.DataFrame, keys: list[str], max_gap_bp: int) -> pd.DataFrame:
    """Merge the features that share `keys` and lie within `max_gap_bp` of each other, in file order."""
    ordered = features.assign(group=features.groupby(keys).ngroup()).sort_values(["group", "start"])
    previous_end = ordered.groupby("group")["end"].cummax().groupby(ordered["group"]).shift()
    cluster_ids = (~(ordered["start"] - previous_end <= max_gap_bp)).cumsum().reindex(features.index)
    clusters = features.groupby(cluster_ids)
    merged = features.assign(start=clusters["start"].transform("min"), end=clusters["end"].transform("max"))
    return merged[~cluster_ids.duplicated()]


def _make_names_unique(genes: pd.DataFrame, copy_ids: pd.Series) -> pd.Series:
    """Leave the plain name to the first copy on a primary chromosome, and add the others' positions.

    An alternate contig's name is longer than its chromosome's, in any species.
    """
    ranks = {chrom: 0 if is_standard_chrom(chrom) else len(chrom) for chrom in genes["chrom"].unique()}
    by_rank = genes["chrom"].map(ranks).sort_values(kind="stable").index
    primary_ids = copy_ids[by_rank].groupby(genes["name"]).transform("first").reindex(genes.index)
    starts = genes["start"].groupby(copy_ids).transform("min").astype(str)
    return genes["name"].where(copy_ids == primary_ids, genes["name"] + "@" + genes["chrom"] + ":" + starts)


def is_total_label(cell: str) -> bool:
    """Tell whether a row's first cell marks a spreadsheet's totals row."""
    return bool(_TOTAL_LABEL.fullmatch(cell))


def _normalize_chrom(name: str, human_codes: bool) -> str:
    if accession := _HUMAN_ACCESSION.fullmatch(name):
        return normalize_chromosome(accession[1] or "MT")
    return normalize_chromosome(name, human_codes)


def _iter_lines(file: Location) -> Iterable[tuple[int, str]]:
    with open_text(file) as text:
        yield from enumerate(takewhile(lambda line: not line.startswith("##FASTA"), text), 1)


def _parse_span(
    file: Location, line_number: int, start: str, end: str, first_position: int
) -> tuple[int, int]:
    """Return the 1-based first and last position. The format counts `start` from `first_position`."""
    if not (start.isdecimal() and end.isdecimal() and int(start) <= int(end)):
        raise InputError(
            f"{file}: line {line_number:,} has no start and end: found {start!r} and {end!r}. "
            "Write them as plain digits, the smaller first."
        )
    return int(start) + 1 - first_position, int(end)


def _iter_gff_features(file: Location, only_genes: bool) -> Iterator[_Feature]:
    started = False
    for line_number, line in _iter_lines(file):
        if line.startswith("#") or not line.strip():
            continue
        fields = line.split("\t", 8)
        if len(fields) < 9:
            if started:
                raise InputError(
                    f"{file}: line {line_number:,} lacks the nine tab-separated columns of a feature."
                )
            continue
        started = True
        if only_genes and fields[2] not in _GENE_TYPES:
            continue
        tags = {tag: unquote(value.strip()) for tag, value in _ATTRIBUTE.findall(fields[8].strip('"'))}
        gene_id = tags.get("gene_id") or (only_genes and (tags.get("ID") or tags.get("Name")))
        if gene_id:
            name = tags.get("gene_name") or tags.get("gene") or (only_genes and tags.get("Name")) or gene_id
            span = _parse_span(file, line_number, fields[3], fields[4], 1)
            # Two gene lines with one ID are copies, unless they are as near as two transcripts may be.
            transcript_id = str(line_number) if only_genes else tags.get("transcript_id", "")
            yield _Feature(
                gene_id, name, fields[0], *span, fields[6], "protein_coding" in tags.values(), transcript_id
            )


def _iter_bed_features(file: Location) -> Iterator[_Feature]:
    with file.open() as opened:
        if opened.read(2) == b"\x6c\x1b":
            raise InputError(f"{file} holds PLINK's genotypes. A BED file of genes is text.")
    started = False
    for line_number, line in _iter_lines(file):
        fields = [field.strip('" \n') for field in (line.split("\t") if "\t" in line else line.split())]
        if not any(fields) or line.startswith(("#", "track", "browser")):
            continue
        if is_total_label(fields[0]):
            continue
        # A first gene with an invalid start must not be skipped as a header.
        has_position = len(fields) > 2 and (
            fields[1][:1].isdecimal() or ("\t" in line and fields[2].isdecimal())
        )
        started = started or has_position
        if not started:
            continue  # a header
        chrom, start, end, name, _, strand, *_ = *fields, *[""] * 5
        first, last = _parse_span(file, line_number, start, end, 0)
        name = name if name not in ("", ".") else f"{chrom}:{first}-{last}"
        yield _Feature(name, name, chrom, first, last, strand or ".")
