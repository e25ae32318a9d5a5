"""The files of REGENIE and SAIGE that list a gene's variants, and the detection of their formats."""

import logging
import re
from collections.abc import Callable, Iterator
from itertools import islice

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from svspark.errors import InputError
from svspark.genotypes.chromosomes import MAX_AUTOSOMES, normalize_chromosome
from svspark.genotypes.coordinates import is_standard_chrom
from svspark.genotypes.genes import is_total_label
from svspark.io.files import open_text, translate_read_errors
from svspark.io.storage import Location
from svspark.io.tables.layout import SPACES, Layout, guess_separator, is_blank, split
from svspark.io.tables.text import HEAD_LINES, TextTable
from svspark.study.sets.weights import MISSING_WEIGHTS, NO_WEIGHTS, parse_weights

log = logging.getLogger(__name__)
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
GROUP_FILE, SET_LIST, ANNOTATION_FILE = (
    "SAIGE's group file",
    "REGENIE's set list",
    "REGENIE's annotation file",
)
_MAX_DOMAIN_NUMBER = 999
_GROUP_LINES = {"var": "id", "anno": "annotation", "weight": "weight"}  # SAIGE's, and the columns they give


def iter_line_fields(file: Location) -> Iterator[tuple[int, list[str]]]:
    """Yield each line's number and fields. An ID may hold `;`, which thus splits only unspaced lines."""
    with translate_read_errors(file), open_text(file) as text:
        for number, line in enumerate(text, 1):
            if not (is_blank(line) or line.lstrip('"').startswith("#")):
                separators = '",' if len(line.replace("; ", ";").split(None, 1)) > 1 else '",;|'
                yield number, line.translate(dict.fromkeys(map(ord, separators), " ")).split()


def _is_group_line(fields: list[str]) -> bool:
    return len(fields) > 1 and fields[1].lower() in _GROUP_LINES


def _is_set_line(fields: list[str]) -> bool:
    return len(fields) > 3 and bool(_NUMBER.fullmatch(fields[2])) and not all(map(str.isdecimal, fields[3:]))


def _is_annotation_line(fields: list[str]) -> bool:
    if len(fields) < 3 or not _NUMBER.fullmatch(fields[2]):
        return len(fields) > 2
    # VARIANT GENE 2 lof has a numbered domain, and GENE 1 2 VARIANT is a line of a set list.
    chrom = normalize_chromosome(fields[1])
    is_chrom = is_standard_chrom(chrom) and not (chrom.isdecimal() and int(chrom) > MAX_AUTOSOMES)
    is_domain = float(fields[2]) <= _MAX_DOMAIN_NUMBER
    return is_domain and not is_chrom and len(fields) > 3 and not _NUMBER.fullmatch(fields[3])


def detect_format(file: Location, has_set_list: bool) -> str | None:
    """Return the format that most of the file's first lines are in."""
    head = [fields for _, fields in islice(iter_line_fields(file), HEAD_LINES)]
    formats = {GROUP_FILE: _is_group_line, ANNOTATION_FILE: _is_annotation_line, SET_LIST: _is_set_line}
    name = next(
        (name for name, is_valid in formats.items() if 2 * sum(map(is_valid, head)) > len(head)), None
    )
    return ANNOTATION_FILE if name == SET_LIST and has_set_list else name


def _iter_data_lines(
    file: Location, is_valid: Callable[[list[str]], bool], expected: str
) -> Iterator[list[str]]:
    """Yield the fields of each line from the first valid one on. A later invalid line is an error."""
    started = False
    for number, fields in iter_line_fields(file):
        if fields and is_total_label(fields[0]) and all(map(_NUMBER.fullmatch, fields[1:])):
            log.warning("%s: ignoring the totals on line %d.", file, number)
        elif is_valid(fields):
            started = True
            yield fields
        elif started:
            raise InputError(f"{file}: line {number:,} is not {expected}. Correct or remove it.")
        else:
            log.warning("%s: line %d is not %s, and is taken for a title.", file, number, expected)
    if not started:
        raise InputError(f"{file} has no line that is {expected}.")


def read_set_list(file: Location) -> pd.DataFrame:
    """Read REGENIE's set list. Its positions go unused, since the genotypes give the variants' positions."""
    expected = "a set, its chromosome, its position and its variants"
    sets = [(fields[0], pa.array(fields[3:])) for fields in _iter_data_lines(file, _is_set_line, expected)]
    names, ids = zip(*sets)
    return pd.DataFrame(
        {"set": pd.Series(names).repeat(list(map(len, ids))).array, "id": _concatenate_strings(ids)}
    )


def _concatenate_strings(parts: tuple[pa.Array, ...] | list[pa.Array]) -> pd.Series:
    return pa.chunked_array(parts, pa.string()).to_pandas()


def read_groups(file: Location, weight_column: str | None) -> pd.DataFrame:
    """Read SAIGE's group file."""
    genes: dict[str, dict[str, pa.Array]] = {}
    for gene, kind, *values in _iter_data_lines(
        file, _is_group_line, "a gene, then var, anno or weight, then a list"
    ):
        if (column := _GROUP_LINES[kind.lower()]) in genes.setdefault(gene, {}):
            raise InputError(f"{file} has two {kind} lines for {gene}. Join them, or rename one gene.")
        genes[gene][column] = pa.array(values, pa.string())
    kinds = {
        kind: column
        for kind, column in _GROUP_LINES.items()
        if any(column in gene_lines for gene_lines in genes.values())
    }
    for gene, gene_lines in genes.items():
        for kind, column in ({"var": "id"} | kinds).items():
            if column not in gene_lines:
                raise InputError(f"{file} has no {kind} line for {gene}. Every gene needs the same lines.")
            if len(gene_lines[column]) != len(gene_lines["id"]):
                raise InputError(
                    f"{file}: {gene} has {len(gene_lines['id']):,} variants, but its {kind} line has "
                    f"{len(gene_lines[column]):,} values. Give one for each variant."
                )
    entries = pd.DataFrame(
        {
            column: _concatenate_strings([gene_lines[column] for gene_lines in genes.values()])
            for column in kinds.values()
        }
    )
    entries["set"] = (
        pd.Series(list(genes)).repeat([len(gene_lines["id"]) for gene_lines in genes.values()]).array
    )
    if weight_column == NO_WEIGHTS:
        return entries.drop(columns="weight", errors="ignore")
    return parse_weights(file, entries)


def _read_columns(file: Location) -> list[pd.Series]:
    """Return the columns of a file without a header, less its titles, comments and trailing empty columns."""
    with translate_read_errors(file), open_text(file) as text:
        head = ["" if line.startswith("#") else line for line in islice(text, HEAD_LINES)]
    lines = [line for line in head if not is_blank(line)]
    # REGENIE takes spaces and tabs alike, even within one line.
    is_spaced = len(lines[-1].split()) > 2 and not re.search(r"[,;] ", lines[-1])
    # Only tabs can delimit an empty cell, such as a missing weight.
    is_tabbed = " " not in "".join(lines) and len({line.count("\t") for line in lines}) == 1
    separator = SPACES if is_spaced and not is_tabbed else guess_separator(lines)
    rows = [split(line, separator) for line in head]
    widths = [len(row) for row in rows if sum(map(bool, row)) > 2]
    width = max(reversed(widths), key=widths.count, default=len(split(lines[-1], separator)))
    # A first row that names a set is data, whose wrong width is an error.
    set_names = {row[1] for row in rows if len(row) == width and sum(map(bool, row)) > 1}
    skip = next((k for k, row in enumerate(rows) if len(row) > 1 and row[1] in set_names), 0)
    if any(map(any, rows[:skip])):
        log.warning("%s: what is above line %d has other columns, and is taken for a title.", file, skip + 1)
    cells = TextTable(file).read(Layout(separator, ("",) * width, skip), list(range(width)))
    columns = [pc.utf8_trim_whitespace(column).to_pandas() for column in cells]
    if width < 3:
        raise InputError(f"{file} has {width} columns, and needs the variant, the set and the annotation.")
    is_data = (columns[1] != "") & ~columns[0].str.startswith("#")
    is_data.iloc[-1] &= not is_total_label(columns[0].iat[-1])
    columns = [column[is_data] for column in columns]
    while len(columns) > 3 and (columns[-1] == "").all():
        columns.pop()
    return columns


def _is_weight_column(column: pd.Series) -> bool:
    """Tell whether most values that are not missing are numbers, so that one bad weight is reported."""
    values = column[~column.str.lower().isin(MISSING_WEIGHTS)]
    return 2 * values.str.fullmatch(_NUMBER.pattern, case=False).sum() >= len(values)


def read_annotations(file: Location, weight_column: str | None) -> pd.DataFrame:
    """Read REGENIE's annotation file: variant, set, perhaps a domain, annotation, and any weights."""
    columns = _read_columns(file)
    has_domain = len(columns) > 3 and not _is_weight_column(columns[3])
    entries = pd.DataFrame(dict(zip(["id", "set", *["domain"] * has_domain, "annotation"], columns)))
    weights = {str(number): column for number, column in enumerate(columns, 1) if number > entries.shape[1]}
    if weight_column == NO_WEIGHTS or not (weights or weight_column):
        return entries
    choices = ", ".join([*weights, NO_WEIGHTS])
    if weight_column is None and len(weights) > 1:
        raise InputError(
            f"{file} has {len(weights)} columns after the annotation. Choose the weights with "
            f"--weight-column, which can be {choices}."
        )
    if weight_column is not None and weight_column not in weights:
        raise InputError(f"--weight-column {weight_column} holds no weights in {file}. It can be {choices}.")
    return parse_weights(file, entries.assign(weight=weights[weight_column or min(weights)]), ",")
