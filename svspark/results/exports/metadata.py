"""The YAML file beside each export. Every format's has the fields of GWAS-SSF."""

import hashlib
import re
from collections.abc import Sequence
from datetime import date
from typing import Any

import yaml

from svspark.io.storage import Location
from svspark.options.scan import ExportOptions
from svspark.results.effects import choose_effect
from svspark.results.exports.scales import LOG_ODDS
from svspark.results.summary import Summary

_IS_WEIGHTED = " Z and P are those of inverse-probability weighting."
_IS_EFFECTIVE = " N is the effective sample size, 4 / (1 / cases + 1 / controls)."
_SIGNATURE = b"analysis_software: svspark"
_NOT_REPORTED = "NR"  # the standard's value for an unknown field


def get_metadata_path(file: Location) -> Location:
    return Location(f"{file}-meta.yaml")


def mark_in_progress(file: Location, trait: str) -> None:
    """Write a placeholder metadata file for `file`, so that an interrupted export is still recognised."""
    get_metadata_path(file).write_bytes(
        _SIGNATURE + b"\n" + yaml.safe_dump({"trait_description": [trait]}).encode()
    )


def is_svspark_export(file: Location) -> bool:
    return get_metadata_path(file).exists() and _SIGNATURE in get_metadata_path(file).read_bytes()


def read_trait_name(file: Location) -> str | None:
    """Return the trait of the export `file`, or None if its side file does not name exactly one."""
    try:
        [name] = yaml.safe_load(get_metadata_path(file).read_bytes())["trait_description"]
    except yaml.YAMLError, KeyError, TypeError, ValueError:
        return None
    return str(name)


def list_missing_flags(export: ExportOptions) -> list[str]:
    """Return the flags that were not given, and whose fields GWAS-SSF 1.1 makes mandatory."""
    values = {
        "--genome-build": export.genome_build,
        "--ancestry": export.ancestry,
        "--genotyping-technology": export.genotyping_technology,
    }
    return [flag for flag, value in values.items() if not value]


def _parse_terms(values: Sequence[str]) -> list[str]:
    """Rejoin a term that was split at a comma in parentheses, which one ancestry category has."""
    return re.split(r", (?![^()]*\))", ", ".join(values)) if values else [_NOT_REPORTED]


def list_model_tags(options: dict[str, Any]) -> list[str]:
    """Return what sets a scan apart from the additive one that readers assume."""
    coding = [] if options["coding"] == "additive" else [options["coding"]]
    return coding + ["interaction"] * bool(options["interaction"])


def describe_beta(summary: Summary, name: str, unit: str) -> str:
    options = summary["options"]
    effect = {
        "dominant": "the effect of carrying the effect allele (dominant coding)",
        "recessive": "the effect of two effect alleles (recessive coding)",
    }.get(options["coding"], "the additive effect per effect allele")
    if is_sets := summary["command"] == "sets":
        effect = "the burden's effect per weighted minor allele"
    if options["interaction"]:
        effect = f"the interaction with {options['interaction']} of {effect}, not a main effect"
    notes = [f"beta is {effect}.", f"Unit: {unit}."]
    if unit.startswith("probit"):
        notes.append("It is not a log odds ratio; do not pool the two.")
        if summary["command"] == "scan" and summary["traits"][name]["type"] == "binary":
            has_odds = summary["format_version"] > 1
            notes.append(
                "log_or is the effect to pool." if has_odds else "Scan again for an effect that pools."
            )
    elif unit.startswith(LOG_ODDS) and options["link"] == "probit" and not options["interaction"]:
        notes.append("It is converted from a probit fit.")
    if is_sets and summary["format_version"] > 1:
        ratio = choose_effect(summary, name).ratio
        scale = f"as a log {ratio}" if ratio else "in that unit"
        notes.append(f"beta_carrier is the effect of being a carrier, {scale}.")
    if options["coding"] == "max3":
        notes.append("The p-value is that of MAX3, over three codings.")
    if options["condition"]:
        notes.append(f"Conditioned on {', '.join(options['condition'])}.")
    if summary["traits"][name]["secondary"]:
        notes.append(f"A secondary trait, corrected for the sampling on {options['primary']}.")
    return " ".join(notes)


def write_metadata(file: Location, summary: Summary, name: str, export: ExportOptions, unit: str) -> None:
    """Write the GWAS-SSF metadata of `file`, the export of trait `name`, whose beta is in `unit`."""
    trait, options = summary["traits"][name], summary["options"]
    samples = {"sample_ancestry_category": _parse_terms(export.ancestry), "sample_size": trait["n"]}
    if trait["type"] == "binary":  # of the trait itself, not of the disease that the study was sampled on
        controls, cases = trait["levels"].values()
        samples |= {"case_control_study": True, "case_count": cases, "control_count": controls}
    is_weighted = (
        export.format == "ldsc"
        and summary["format_version"] > 1
        and options["prevalence"]
        and trait["secondary"]
        and options["method"] == "calibrated"
    )
    with file.open() as data:
        checksum = hashlib.file_digest(data, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    document = {
        "author_notes": describe_beta(summary, name, unit)
        + _IS_WEIGHTED * bool(is_weighted)
        + _IS_EFFECTIVE * (export.format == "metal" and trait["type"] == "binary"),
        "date_metadata_last_modified": date.today(),
        "trait_description": [name],
        "genome_assembly": export.genome_build or _NOT_REPORTED,
        "coordinate_system": "1-based",
        "genotyping_technology": _parse_terms(export.genotyping_technology),
        "samples": [samples],
        "data_file_name": file.name,
        "file_type": "GWAS-SSF v1.1" if export.format == "ssf" else "non-GWAS-SSF",
        "data_file_md5sum": checksum,
        "analysis_software": f"svspark {summary['versions']['svspark']}",
        "adjusted_covariates": trait["covariates"],
        "minor_allele_freq_lower_limit": summary["options"]["min_maf"],
        "is_harmonised": False,
        "is_sorted": True,
    }
    get_metadata_path(file).write_bytes(
        yaml.safe_dump(document, encoding="utf-8", allow_unicode=True, sort_keys=False)
    )
