"""The Python interface to a finished scan."""

import os

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from svspark.errors import InputError, suggest_names
from svspark.io.storage import Location
from svspark.loci import tables as loci_tables
from svspark.results import summary
from svspark.results.columns import SCHEMAS
from svspark.results.rows import get_headline, open_validated_rows
from svspark.results.terminal import format_result


class Result:
    """The --out directory `folder` of `scan` or `sets`. `str` gives the tables that the command prints."""

    def __init__(self, folder: str | os.PathLike[str] | Location) -> None:
        self.folder = Location.from_path(folder)
        self.summary = summary.read(self.folder)

    def __repr__(self) -> str:
        return f"Result({str(self.folder)!r})"

    def __str__(self) -> str:
        return format_result(self.folder, self.summary)

    def sumstats(self, trait: str | None = None) -> pd.DataFrame:
        """Return the rows of `trait`, or of all traits in turn, in memory and in the genotypes' order."""
        if trait is not None and trait not in self.summary["traits"]:
            raise InputError(
                f"{self.folder} has no trait {trait}. {suggest_names(trait, self.summary['traits'])}"
            )
        return self._read_rows(trait, None).to_pandas()

    def hits(self) -> pd.DataFrame:
        """Return the rows under the threshold, best first. A set has one: its lead row, by `p_gene`."""
        headline = get_headline(self.summary["command"], self.summary["format_version"])
        hits = self._read_rows(None, headline.build_hit_filter(self.summary["options"]["threshold"]))
        return hits.sort_by([(headline.mlog10p, "descending")]).to_pandas()

    def loci(self) -> pd.DataFrame:
        """Return the rows of loci.tsv."""
        return self._read_loci_table(loci_tables.LOCI_FILE)

    def credible_sets(self) -> pd.DataFrame:
        """Return the rows of credible_sets.tsv."""
        return self._read_loci_table(loci_tables.CREDIBLE_FILE)

    def _read_loci_table(self, name: str) -> pd.DataFrame:
        if self.summary["command"] != "scan":
            raise InputError(
                f"{self.folder} holds the results of `svspark sets`, which have no loci. Use hits()."
            )
        return loci_tables.read(self.folder, name, self.summary["format_version"]).to_pandas()

    def _read_rows(self, trait: str | None, where: pc.Expression | None) -> pa.Table:
        """Return the rows of `trait`, or of all traits if it is None, that match `where`."""
        readers = [
            rows
            for name, rows in open_validated_rows(self.folder, self.summary).items()
            if trait in (None, name)
        ]
        groups = [group for rows in readers for group in rows.iter_row_groups(where=where)]
        return pa.concat_tables([SCHEMAS[self.summary["command"]].empty_table(), *groups])
