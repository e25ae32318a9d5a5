"""Refits lead variants under other models: the logistic link, other prevalences and a gene-by-trait term."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from svspark.association.scanner import PreparedTrait, TraitScanner
from svspark.loci.fetching import BlockFile
from svspark.loci.tables import REFITTED
from svspark.results.columns import GENE_BY_TRAIT, ODDS

MAX_REFITTED_LOCI = 20  # of a trait's loci, at other prevalences


def get_refit_prevalences(prevalence: float) -> dict[str, float]:
    """Return half and double of `prevalence`, with the double capped halfway to 1."""
    return {"low": prevalence / 2, "high": min(2 * prevalence, (1 + prevalence) / 2)}


def needs_refits(kind: str, options: dict[str, Any]) -> bool:
    """Tell whether `refit_leads` returns any column for a trait of type `kind` under the scan's `options`."""
    is_secondary = bool(options["prevalence"] and options["primary"])
    is_converted = kind == "binary" and options["link"] == "probit"
    return is_secondary or is_converted or bool(options["interaction"] and kind != "continuous")


def refit_leads(loci: pd.DataFrame, prepared: PreparedTrait, blocks: BlockFile) -> pd.DataFrame:
    """Return the columns that other models give the leads, such as beta_low_k."""
    options, trait, columns = prepared.options, prepared.trait, loci[[]].copy()
    top_loci = loci[loci["locus"] <= MAX_REFITTED_LOCI]
    if options.prevalence is not None and trait.primary is not None and len(top_loci):
        for side, prevalence in get_refit_prevalences(options.prevalence).items():
            refitted = _fit_with_options(top_loci, prepared, blocks, prevalence=prevalence)
            for name in REFITTED:
                columns[f"{name}_{side}_k"] = refitted[name]
    if options.prevalence is not None and trait.primary is not None and len(loci):
        columns[list(GENE_BY_TRAIT)] = _fit_gene_by_trait(loci, prepared, blocks)
    if trait.samples.environment and trait.kind != "continuous":
        for link in "probit", "logit":
            refitted = loci if link == options.link else _fit_with_options(loci, prepared, blocks, link=link)
            columns[f"p_{link}"] = refitted["p"]
    elif trait.kind == "binary" and options.link == "probit":
        columns[list(ODDS)] = _fit_with_options(loci, prepared, blocks, link="logit")[list(ODDS)]
    return columns


def _fit_with_options(
    leads: pd.DataFrame, prepared: PreparedTrait, blocks: BlockFile, **changes: Any
) -> pd.DataFrame:
    """Return the leads' result columns under other options. They are empty if that model cannot be fitted."""
    scanner = TraitScanner(
        replace(prepared, options=replace(prepared.options, **changes), null_fit_caches={})
    )
    ordered_leads, genotypes = blocks.read_stacked(leads)
    return pd.DataFrame(scanner.scan(genotypes, ordered_leads["chrom"].to_numpy()), ordered_leads.index)


def _fit_gene_by_trait(leads: pd.DataFrame, prepared: PreparedTrait, blocks: BlockFile) -> pd.DataFrame:
    """Return the leads' fits with a gene-by-trait term, where the trait has a model of the disease."""
    scanner, (ordered_leads, genotypes) = TraitScanner(prepared), blocks.read_stacked(leads)
    columns = pd.DataFrame(np.nan, ordered_leads.index, list(GENE_BY_TRAIT))
    for chrom, rows in scanner.split(ordered_leads["chrom"].to_numpy()):
        if (analysis := scanner.analysis(chrom)) and analysis.specification.weighted:
            fits = analysis.with_gene_by_trait(genotypes.take(rows), scanner.groups(chrom))
            columns.iloc[rows] = pd.DataFrame(fits).to_numpy()
    return columns
