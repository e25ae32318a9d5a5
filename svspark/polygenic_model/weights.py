"""A polygenic model's weights, as `plink2 --score` and the PGS Catalog's tools read them."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from svspark.arrays import Array
from svspark.errors import InputError
from svspark.genotypes.alleles import trim_alleles
from svspark.genotypes.variant_names import format_site_names
from svspark.io.storage import Location
from svspark.io.tsv import write_rows

# The only builds that the PGS Catalog's reader accepts.
_BUILD_ALIASES = {"GRCh38": "hg38", "GRCh37": "hg19", "NCBI36": "hg18", "NCBI35": "hg17"}


def parse_genome_build(name: str | None) -> str:
    """Return the Catalog's spelling of the build `name`, or NR (not reported) for None."""
    if name is None:
        return "NR"
    for build, alias in _BUILD_ALIASES.items():
        if name.casefold() in (build.casefold(), alias):
            return build
    raise InputError(f"--genome-build cannot be {name}. Choose from {', '.join(_BUILD_ALIASES)}.")


def _build_table(ids: pa.ChunkedArray, variants: pa.Table, weights: pa.ChunkedArray | Array) -> pa.Table:
    sources = {"chr_name": "chrom", "chr_position": "pos", "effect_allele": "alt", "other_allele": "ref"}
    columns = {name: variants[source] for name, source in sources.items()}
    return pa.table({"rsID": ids, **columns, "effect_weight": np.asarray(weights, np.float32)})


def _write_table(file: Location, table: pa.Table, header: str = "") -> None:
    with file.create() as raw, gzip.GzipFile("", "wb", 4, raw, mtime=0) as compressed:
        compressed.write(header.encode())
        write_rows(compressed, table.column_names, [table])


def write_plink_weights(file: Location, variants: pa.Table, weights: Array) -> None:
    """Write a table for `plink2 --score`, which compares IDs and alleles as the genotype files spell them.

    `variant_id` has the alleles in ASCII order, because a .bim file does not say which one is REF.
    """
    is_unnamed = pc.is_in(variants["id"].fill_null("."), pa.array([".", ""]))
    table = _build_table(
        pc.if_else(is_unnamed, format_site_names(variants), variants["id"]), variants, weights
    )
    alleles = variants["ref"], variants["alt"]
    ordered = {"ref": pc.min_element_wise(*alleles), "alt": pc.max_element_wise(*alleles)}
    variant_ids = format_site_names(pa.table({"chrom": variants["chrom"], "pos": variants["pos"], **ordered}))
    _write_table(file, table.append_column("variant_id", variant_ids))


def write_catalog_weights(
    file: Location, variants: pa.Table, weights: Array, trait: str, genome_build: str
) -> None:
    """Write a PGS Catalog scoring file. Its reader rejects a position of 0 or less."""
    mapped = trim_alleles(variants.append_column("weight", pa.array(weights)).filter(pc.field("pos") > 0))
    rsids = pc.extract_regex(mapped["id"], r"(?:^|;)(?P<rsid>rs\d+)(?:;|$)")
    table = _build_table(pc.struct_field(rsids, "rsid"), mapped, mapped["weight"])
    name = file.name.partition(".")[0]
    metadata = {
        "format_version": "2.0",
        "pgs_id": name,
        "pgs_name": name,
        "trait_reported": " ".join(trait.replace("=", " ").split()),  # the reader splits a line at every =
        "genome_build": genome_build,
        "variants_number": len(table),
    }
    _write_table(file, table, "".join(f"#{key}={value}\n" for key, value in metadata.items()))
