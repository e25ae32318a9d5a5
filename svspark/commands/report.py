"""`svspark report`: the last stage of a scan, from the result folder alone."""

import logging

from svspark.errors import InputError
from svspark.genotypes.coordinates import Coordinates
from svspark.io.storage import Location
from svspark.options.scan import ReportOptions
from svspark.reporting.report import write_report
from svspark.results import summary
from svspark.results.aggregation import open_stored_results
from svspark.results.genes import Genes
from svspark.results.names import REPORT
from svspark.results.rows import open_validated_rows

log = logging.getLogger(__name__)


def run(options: ReportOptions) -> str:
    record = summary.read(result := Location.from_path(options.result))
    rows, genes = open_validated_rows(result, record), None  # it refuses a damaged result
    if options.genes:
        if record["command"] == "sets":
            raise InputError(
                f"{result} holds the results of `svspark sets`, which have their names. Leave out --genes."
            )
        # A result's chromosomes are past 22 only if those are autosomes.
        chroms = next(iter(rows.values())).read_chromosomes()
        genes = Genes.read(options.genes).numbered(chroms.isdisjoint(map(str, range(23, 27))))
        genes.check_against(Coordinates(record.get("genome_build"), dict.fromkeys(sorted(chroms), 0)))
    if options.title:
        record["options"]["title"] = options.title
    write_report(result, record, open_stored_results(result, record, rows), genes)
    log.info("Wrote %s", result / REPORT)
    return str(result / REPORT)
