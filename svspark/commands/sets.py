"""`svspark sets`."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial

from svspark.association.option_checks import check_incompatible_options
from svspark.association.pipeline import SETS, reserve_logistic_model_memory, run_tests
from svspark.association.sets.common_variants import CommonVariantSearch
from svspark.association.sets.groups import SetDesign
from svspark.association.sets.planning import open_sets, plan_set_groups
from svspark.association.variant_lists import check_variant_lists
from svspark.commands.association import ScanContext, open_scan_context
from svspark.execution.payloads import EncryptedPayload
from svspark.genotypes.coordinates import Coordinates, check_coordinates
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import GenotypeSource
from svspark.io.storage import Location
from svspark.options.sets import SetsOptions
from svspark.reporting.pipeline import run_report
from svspark.results.aggregation import ScanResults
from svspark.results.columns import SINGLETONS
from svspark.results.result import Result
from svspark.study.sets.files import read_sets
from svspark.study.sets.masks import Mask, read_masks, select_usable_masks
from svspark.study.sets.membership import Sets

log = logging.getLogger(__name__)


def _make_search(scan: ScanContext, window_kb: float, min_maf: float) -> CommonVariantSearch:
    """Of the selection, only --exclude applies, so a set's result does not depend on how a run is split."""
    selection = replace(scan.selection, regions=None, chroms=None, extract=None)
    load_source = EncryptedPayload.encrypt(scan.source, scan.output.work_directory).decrypt
    return CommonVariantSearch(load_source, selection, round(1000 * window_kb), min_maf)


def _log_conditioned_sets(results: ScanResults) -> None:
    for name, result in results.traits.items():
        conditioned_count, remaining_count = result.conditioned_counts
        if conditioned_count:
            log.info(
                "%s: %d significant sets were conditioned on common variants near them, and %d remain hits",
                name, conditioned_count, remaining_count,
            )  # fmt: skip


def run(options: SetsOptions) -> Result:
    conflicts = {
        f"--coding {options.coding}": options.coding != "additive",
        "--method published": options.method == "published",
        "--interaction": bool(options.interaction),
    }
    check_incompatible_options("`svspark sets`", True, conflicts)
    masks = read_masks(options.masks)
    options = replace(options, masks=tuple(map(str, masks)))  # so that a rerun notices a changed mask file

    @cache
    def read_inputs(human_codes: bool) -> tuple[Sets, tuple[Mask, ...]]:
        """Read --sets and --set-list, once. Workers get a copy, and never open the files."""
        set_list = Location.from_path(options.set_list) if options.set_list else None
        sets = read_sets(Location.from_path(options.sets), human_codes, set_list, options.weight_column)
        return sets, select_usable_masks(masks, sets)

    def restrict_to_sets(source: GenotypeSource, selection: Selection) -> Selection:
        sets = read_inputs(source.samples.human_codes)[0]
        check_coordinates(f"--sets {sets.origin}", sets.get_coordinates(), Coordinates.from_source(source))
        rows = sets.rows
        if "chrom" not in rows or selection.regions is not None:
            return selection
        return replace(selection, regions=list(rows[["chrom", "start", "end"]].itertuples(index=False)))

    with open_scan_context("sets", options, restrict_to_sets) as scan, ExitStack() as cleanup:
        executor = scan.executor
        record = scan.record
        output = scan.output
        cleanup.callback(open_sets.cache_clear)
        sets, usable_masks = read_inputs(scan.source.samples.human_codes)
        cutoffs = tuple(sorted({*options.max_maf, SINGLETONS} if masks else set(options.max_maf)))
        load_sets = partial(open_sets, EncryptedPayload.encrypt(sets, output.work_directory))
        search = _make_search(scan, options.condition_kb, cutoffs[-1]) if options.condition_kb else None
        design = SetDesign(load_sets, usable_masks, cutoffs, options.threshold, search)
        record["masks"] = {mask.name: list(mask.annotations) for mask in design.masks if masks}
        record["set_weights"] = "given" if sets.is_weighted else "frequency"
        record["variants"] = check_variant_lists(executor, scan.source, scan.selection)
        has_loco = bool(options.loco) or options.polygenic
        is_dense = (record["structure"] or {}).get("model") == "dense"
        groups, record["variants"]["sets"] = plan_set_groups(
            executor, design, scan.chunks, has_loco, is_dense
        )
        traits = scan.fit_null_models()
        traits = reserve_logistic_model_memory(traits, record)
        results = run_tests(executor, output, record, SETS, groups, traits, scan.selection)
        scan.write_hits(results)
        _log_conditioned_sets(results)
        scan.check_tested_counts(run_report(executor, output.destination, record, results.traits))
    return Result(output.root)
