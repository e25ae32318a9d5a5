"""Reads the variants of --condition, which become covariates."""

from collections.abc import Sequence

import pyarrow as pa

from svspark.arrays import Array
from svspark.association.variants.coding import recode
from svspark.errors import InputError
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import GenotypeSource
from svspark.genotypes.variant_names import VariantNames, format_site_names
from svspark.io.files import open_text, translate_read_errors
from svspark.io.storage import Location

MAX_CONDITIONS = 200


def expand_names(arguments: Sequence[str]) -> tuple[str, ...]:
    """Return the distinct variant names in `arguments`, each of which is a name or a file of names."""
    names = []
    for argument in arguments:
        if (file := Location.from_path(argument)).exists() and not file.is_dir():
            with translate_read_errors(file), open_text(file) as text:
                if not (file_names := text.read().replace('"', " ").replace(",", " ").split()):
                    raise InputError(f"--condition {file} is empty. List a variant on each line.")
            names += file_names
        else:
            names.append(argument)
    if len(names) > MAX_CONDITIONS:
        raise InputError(f"--condition names {len(names):,} variants, and the limit is {MAX_CONDITIONS}.")
    return tuple(dict.fromkeys(names))


def read_genotypes(source: GenotypeSource, names: Sequence[str], coding: str) -> dict[str, Array]:
    """Return the genotypes under `coding` of each of `names`, with NaN where the call is missing.

    Raises InputError unless each name matches exactly one usable variant of `source`.
    """
    name_index = VariantNames.from_names(pa.array(names, pa.string()), source.samples.human_codes)
    matches: dict[int, list[tuple[str, Array]]] = {}
    excluded: dict[int, str] = {}  # the reason, by the name's number
    chunks = source.chunks(Selection(ids=names, keeps_excluded=True)) if names else []
    for block in (block for chunk in chunks for block in chunk.read()):
        values = recode(block.genotypes, "additive" if coding == "max3" else coding).values()
        sites = format_site_names(block.variants).to_pylist()
        is_excluded = block.is_excluded
        for index, row in sorted(set(zip(*name_index.match_variants(block.variants)))):
            if not is_excluded[row]:
                matches.setdefault(index, []).append((sites[row], values[row]))
            elif mark := block.get_filters()[row].as_py():
                excluded[index] = f"has FILTER {mark}. To use it, give --accept-filter."
            else:
                excluded[index] = "is a `*` allele. Name the deletion that spans it."
    genotypes = {}
    for name, index in zip(names, name_index.find_indices(pa.array(names, pa.string())).tolist()):
        if index not in matches:
            if index in excluded:
                raise InputError(f"--condition {name} {excluded[index]}")
            raise InputError(f"--condition {name} is neither a variant nor a file. Check the ID or the path.")
        if len(matches[index]) > 1:
            site_list = ", ".join(site for site, _ in matches[index][:3])
            raise InputError(f"--condition {name} names several variants: {site_list}. Name one by its site.")
        genotypes[name] = matches[index][0][1]
    return genotypes
