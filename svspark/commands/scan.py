"""`svspark scan`."""

from svspark.association.pipeline import VARIANTS, run_tests
from svspark.association.variant_lists import check_variant_lists
from svspark.commands.association import open_scan_context
from svspark.loci.pipeline import add_loci_to_summary, analyze_loci
from svspark.loci.sampling_check import check_sampling
from svspark.options.scan import ScanOptions
from svspark.reporting.pipeline import run_report
from svspark.results.genes import Genes
from svspark.results.result import Result


def run(options: ScanOptions) -> Result:
    genes = Genes.read(options.genes)
    with open_scan_context("scan", options, genes=genes) as scan:
        executor = scan.executor
        record = scan.record
        output = scan.output
        record["variants"] = check_variant_lists(executor, scan.source, scan.selection)
        traits = scan.fit_null_models()
        results = run_tests(executor, output, record, VARIANTS, scan.chunks, traits, scan.selection)
        with_hits = scan.write_hits(results)
        trait_types = {name: entry["type"] for name, entry in record["traits"].items()}
        tables = analyze_loci(
            executor, output.destination, scan.source, with_hits, results.traits, trait_types, options
        )
        add_loci_to_summary(record, tables.loci, options)
        tables.write(output.destination, genes.numbered(scan.source.samples.human_codes), options.clump_kb)
        check_sampling(options, scan.source, with_hits, tables.loci, output.destination, record)
        scan.check_tested_counts(run_report(executor, output.destination, record, results.traits))
    return Result(output.root)
