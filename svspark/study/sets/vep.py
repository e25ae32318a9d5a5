"""The table of Ensembl's Variant Effect Predictor, in its default format or that of --tab.

A row's first column names a whole VCF record, with all its ALT alleles, so rows are matched on `Location` and
`Allele` instead. Both sides are reduced to the key CHROM_FIRST_LAST_ALLELE: the reference bases that the
variant replaces, and their replacement. An insertion has its two flanking bases, and a deletion the allele -.
"""

import operator
import re
from itertools import islice, takewhile

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from svspark.errors import InputError, join_with_and
from svspark.genotypes.alleles import trim_allele
from svspark.genotypes.chromosomes import normalize_chromosomes
from svspark.io.files import open_text, translate_read_errors
from svspark.io.storage import Location
from svspark.io.tables.layout import Layout, guess_separator, split
from svspark.io.tables.text import TextTable

FORMAT_NAME = "VEP's table"
_MAX_HEADER_LINES = 2000  # plugins describe each of their columns above the header
_REQUIRED_COLUMNS = ("location", "allele", "gene", "consequence")
_EXTRA_FIELDS = ("symbol", "impact")  # columns under --tab, and otherwise keys of `Extra`
_HEADER = re.compile(r'(^|[\t,;|])"?#?uploaded[_ ]variation', re.IGNORECASE)
_LOCATION = r"^(?P<chrom>.+):(?P<first>\d+)(?:-(?P<last>\d+))?$"


def find_layout(file: Location) -> Layout | None:
    """Return the table's layout, or None if `file` has no VEP header."""
    with translate_read_errors(file), open_text(file) as text:
        for number, line in enumerate(islice(text, _MAX_HEADER_LINES), 1):
            if _HEADER.search(line):
                separator = guess_separator([line])
                return Layout(separator, tuple(split(line.lower().replace("#", "", 1), separator)), number)
    return None


def read_table(file: Location, layout: Layout, human_codes: bool) -> pd.DataFrame:
    """Return an entry for each distinct allele, gene and annotation. The impact counts as a consequence."""
    if missing := [name.capitalize() for name in _REQUIRED_COLUMNS if name not in layout.names]:
        raise InputError(f"{file} lacks the column {join_with_and(missing)}. Add it to VEP's --fields.")
    names = [name for name in (*_REQUIRED_COLUMNS, *_EXTRA_FIELDS, "extra") if name in layout.names]
    cells = TextTable(file).read(layout, list(map(layout.names.index, names)))
    table = pa.table(list(map(pc.utf8_trim_whitespace, cells)), names)
    # Intergenic and regulatory rows have no gene, and joined files repeat the header.
    table = table.filter(pc.invert(pc.is_in(pc.utf8_lower(table["gene"]), pa.array(["", "-", "gene"]))))
    symbols, impacts = (_get_field(table, name).replace("-", "") for name in ("symbol", "impact"))
    entries = pd.DataFrame(
        {
            "id": _make_row_keys(file, table, human_codes),
            "set": _name_genes(table["gene"].to_pandas(), symbols),
            "annotation": (table["consequence"].to_pandas() + "," + impacts).str.rstrip(","),
        }
    )
    return entries.drop_duplicates()


def replace_ids_with_keys(variants: pa.Table) -> pa.Table:
    """Return `variants` with, in place of each ID, the keys that VEP may give it, joined by semicolons."""
    sites = list(zip(*(variants[name].to_pylist() for name in ("chrom", "pos", "ref", "alt"))))
    unanchored = {(chrom, pos, ref) for chrom, pos, ref, alt in sites if ref[:1] != alt[:1]}
    keys = []
    for chrom, pos, ref, alt in sites:
        forms = [(pos, ref, alt)]
        if len(ref) + len(alt) > 2:
            # VEP keeps the anchor base if another ALT of the record lacks it. Two bases with their anchor
            # have the key of an insertion, so they get that form only where the record has such an ALT.
            if len(ref) == 2 != len(alt) and (chrom, pos, ref) not in unanchored:
                forms = []
            forms += [_trim_prefix(pos, ref, alt, 1), _trim_prefix(pos, ref, alt, len(ref))]
            forms.append(_trim_prefix(*trim_allele(pos, ref, alt), 1))  # if VEP read a normalized copy
        keys.append(";".join({_format_key(chrom, *form) for form in forms}))
    return variants.set_column(variants.column_names.index("id"), "id", pa.array(keys, pa.string()))


def _trim_prefix(pos: int, ref: str, alt: str, max_length: int) -> tuple[int, str, str]:
    length = sum(takewhile(bool, map(operator.eq, ref[:max_length], alt)))
    return pos + length, ref[length:], alt[length:]


def _format_key(chrom: str, pos: int, ref: str, alt: str) -> str:
    first, last = sorted((pos, pos + len(ref) - 1))
    return f"{'X' if chrom == 'XY' else chrom}_{first}_{last}_{alt or '-'}"


def _get_field(table: pa.Table, name: str) -> pd.Series:
    if name in table.column_names:
        return table[name].to_pandas()
    if "extra" in table.column_names:
        matches = pc.extract_regex(table["extra"], rf"(?i)(?:^|;){name}=(?P<value>[^;]*)")
        return pc.struct_field(matches, "value").fill_null("").to_pandas()
    return pd.Series("", range(len(table)), str)


def _name_genes(gene_ids: pd.Series, symbols: pd.Series) -> pd.Series:
    """Return each row's symbol, or its gene ID if it has none, or SYMBOL@ID if genes share the symbol."""
    symbols = symbols.groupby(gene_ids).max()
    names = symbols.mask(symbols.duplicated(keep=False), symbols + "@" + symbols.index)
    return gene_ids.map(names.mask(symbols == "", symbols.index.to_series()))


def _make_row_keys(file: Location, table: pa.Table, human_codes: bool) -> pd.Series:
    parts = pc.extract_regex(table["location"], _LOCATION)
    if parts.null_count:
        location = table["location"].filter(parts.is_null())[0].as_py()
        raise InputError(f"{file} has the Location {location!r}. Expected CHROM:START or CHROM:START-END.")
    chroms = (
        normalize_chromosomes(pc.struct_field(parts, "chrom"), human_codes).to_pandas().replace("XY", "X")
    )
    first, last = (pc.struct_field(parts, name).to_pandas() for name in ("first", "last"))
    return chroms + "_" + first + "_" + last.mask(last == "", first) + "_" + table["allele"].to_pandas()
