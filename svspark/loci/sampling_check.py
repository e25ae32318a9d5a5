"""Checks each trait's loci against the binary columns of the tables, in a scan without --primary."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from svspark.arrays import Array
from svspark.association.sampling_check import compute_partial_z, select_related_columns
from svspark.association.trait_payloads import TraitPayload
from svspark.errors import InputError
from svspark.genotypes.source import GenotypeSource
from svspark.io.sample_ids import SampleIds
from svspark.io.sorting import open_temporary_file
from svspark.io.storage import Location
from svspark.io.tables.binary_columns import read_binary_columns
from svspark.io.tables.table import open_table
from svspark.loci.fetching import BlockFile
from svspark.options.scan import ScanOptions
from svspark.pvalues import mlog10p_to_z
from svspark.results.names import get_variant_name
from svspark.results.sampling_notice import describe_possible_primaries
from svspark.results.summary import Summary

log = logging.getLogger(__name__)
_MAX_TRAITS, _MAX_LOCI = 50, 20  # those with the smallest p


def _read_statuses(options: ScanOptions, source: GenotypeSource) -> dict[str, NDArray[np.float32]]:
    columns: dict[str, NDArray[np.float32]] = {}
    samples = SampleIds.from_samples(source.samples)
    for role, table in ("covar", options.covar), ("pheno", options.pheno):
        try:
            if table is not None:
                columns |= read_binary_columns(open_table(table, options.id_column, role), samples)
        except InputError as error:  # in a column that the scan does not use, so its result stands
            log.warning("--%s could not be checked for a case status: %s", role, error)
    return columns


def _open_trait(parcel: TraitPayload) -> tuple[NDArray[np.intp], Array, Array]:
    """Return the analysed samples' indices among the genotyped, their values, and their covariates."""
    trait = parcel.open().trait
    cases = trait.complete_cases()
    covariates = np.array(list(cases.covariates.values()), float).reshape(-1, len(cases.values))
    return trait.samples.rows[trait.analysed()], cases.values, covariates


def check_sampling(
    options: ScanOptions, source: GenotypeSource, traits: Sequence[TraitPayload], loci: pd.DataFrame,
    result: Location, summary: Summary,
) -> None:  # fmt: skip
    """Add `possible_primary` to the entry of each trait that has a suspect locus, and log a warning."""
    if options.primary or loci.empty or not (columns := _read_statuses(options, source)):
        return
    names, statuses = list(columns), np.array(list(columns.values()))
    parcels, related = {parcel.name: parcel for parcel in traits}, {}
    for name in loci.groupby("trait")["mlog10p"].max().nlargest(_MAX_TRAITS).index:
        samples, values, covariates = _open_trait(parcels[name])
        if indices := select_related_columns(values, statuses[:, samples], covariates):
            related[name] = indices
    if not related:
        return
    all_leads = loci[loci["trait"].isin(list(related)) & (loci["locus"] <= _MAX_LOCI)]
    with open_temporary_file(result) as file:
        blocks = BlockFile(file, source, [all_leads])
        for name, leads in all_leads.groupby("trait"):
            samples, _, covariates = _open_trait(parcels[name])
            leads, genotypes = blocks.read_stacked(leads)
            dosages = genotypes.values()[:, samples]
            status_z = np.abs(
                [
                    compute_partial_z(statuses[k, samples].astype(float), dosages, covariates)
                    for k in related[name]
                ]
            )
            is_suspect = status_z > mlog10p_to_z(leads["mlog10p"].to_numpy())
            if is_suspect.any():
                column, lead = np.unravel_index((status_z * is_suspect).argmax(), status_z.shape)
                summary["traits"][name]["possible_primary"] = {
                    "column": names[related[name][column]],
                    "variant": get_variant_name(leads.iloc[lead].to_dict()),
                    "n_loci": int(is_suspect[column].sum()),
                }
    for heading, text in describe_possible_primaries(summary["traits"]):
        log.warning("%s %s", heading, text)
