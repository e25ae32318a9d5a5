"""A cohort's structure and its directory format: Parquet for scans, and TSV for users."""

import json
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

import numpy as np
import pandas as pd
import pyarrow as pa

from svspark.errors import InputError
from svspark.genotypes.matrices import get_packed_width
from svspark.genotypes.source import Samples
from svspark.io import records
from svspark.io.sample_ids import SampleIds
from svspark.io.storage import Location
from svspark.io.tsv import write_tsv
from svspark.population_structure.components import Components
from svspark.population_structure.confounding import Confounding
from svspark.population_structure.pairs import DEGREES, Pairs, unrelated
from svspark.population_structure.panels import Panel, transpose_to_samples
from svspark.population_structure.relationship import MarkerRelationship
from svspark.version import __version__

FORMAT_VERSION = 1
IN_STORE = "structure"  # the subdirectory of a genotype store
RECORD = "structure.json"
PAGE = "structure.html"
_SAMPLES = "data/samples.parquet"
_PAIRS = "data/pairs.parquet"
_MARKERS = "data/markers.parquet"
FILES = (RECORD, "samples.tsv", "pairs.tsv", "unrelated.tsv", PAGE, _SAMPLES, _PAIRS, _MARKERS)
_REMEDY = "Run `svspark structure`, or the import, again."


class Basis(TypedDict):
    """The data from which a structure was estimated."""

    n_markers: int
    kinship_from: Literal["markers", "pedigree", "table"] | None  # None if relatedness was not checked
    least_kinship: float | None  # minimum kinship detectable from the markers


@dataclass(frozen=True)
class Structure:
    samples: pd.DataFrame  # FID if there is one, IID, and the sample checks
    pairs: Pairs
    components: Components
    basis: Basis
    confounding: Confounding | None = None  # None if it was not measured
    markers: MarkerRelationship | None = None  # if the cohort needs the dense model

    @staticmethod
    def ids_of(samples: Samples) -> pd.DataFrame:
        return pd.DataFrame(({} if samples.fid is None else {"FID": samples.fid}) | {"IID": samples.iid})

    @property
    def _id_columns(self) -> list[str]:
        return [name for name in ("FID", "IID") if name in self.samples]

    def people(self, origin: object) -> SampleIds:
        return SampleIds.from_samples(Samples.from_ids(self.samples["IID"], self.samples.get("FID")), origin)

    def sample_table(self) -> pd.DataFrame:
        relationship = self.pairs.relationship(len(self.samples))
        table = self.samples.assign(
            n_relatives=np.diff(relationship.indptr),
            unrelated=1 * unrelated(relationship, self.samples["call_rate"].to_numpy()),
        )
        return table.assign(**{f"PC{k}": scores for k, scores in enumerate(self.components.scores, 1)})

    def pair_table(self) -> pd.DataFrame:
        columns = {
            f"{name}{k}": self.samples[name].to_numpy(object)[rows]
            for k, rows in enumerate([self.pairs.first, self.pairs.second], 1)
            for name in self._id_columns
        }
        kinship = self.pairs.kinship.astype(float).round(5)
        degree = np.take(DEGREES, self.pairs.degree)
        return pd.DataFrame(columns | {"kinship": kinship, "degree": degree})

    def write_tables(self, directory: Location) -> None:
        table = self.sample_table()
        for name, data in (_SAMPLES, table), (_PAIRS, pd.DataFrame(vars(self.pairs))):
            records.write_table(directory / name, pa.Table.from_pandas(data))
        if self.markers:
            _write_markers(directory / _MARKERS, self.markers)
        rounded = {name: scores.astype(float).round(5) for name, scores in table.filter(regex="^PC").items()}
        write_tsv(directory / "samples.tsv", table.assign(**rounded), missing="NA")
        write_tsv(directory / "pairs.tsv", self.pair_table())
        write_tsv(directory / "unrelated.tsv", table.loc[table["unrelated"] == 1, self._id_columns])

    def write_record(self, directory: Location, complete: bool) -> None:
        """Write the JSON record to `directory`.

        It is first written with `complete` false, which identifies the files of a killed run as svspark's.
        """
        record = {
            "format_version": FORMAT_VERSION,
            "svspark": __version__,
            "complete": complete,
            **self.basis,
        }
        record |= {"n_samples": len(self.samples), "n_pairs": len(self.pairs)}
        record["confounding"] = self.confounding and self.confounding._asdict()
        record["n_dense_markers"] = len(self.markers.chroms) if self.markers else 0
        (directory / RECORD).write_bytes(
            json.dumps(record | {"strengths": self.components.strengths}).encode()
        )

    @classmethod
    def read(cls, directory: Location) -> Structure:
        record = _read_record(directory)
        table, pairs = (
            records.read_table(directory / name, _REMEDY).to_pandas() for name in (_SAMPLES, _PAIRS)
        )
        if (len(table), len(pairs)) != (record["n_samples"], record["n_pairs"]):
            raise InputError(f"{directory} holds the tables of another cohort than its {RECORD}. {_REMEDY}")
        scores = table.filter(regex="^PC")
        return cls(
            table.drop(columns=[*scores.columns, "n_relatives", "unrelated"]),
            Pairs(*(column.to_numpy() for _, column in pairs.items())),
            Components(scores.to_numpy(np.float32).T, tuple(record["strengths"])),
            Basis(**{name: record[name] for name in Basis.__annotations__}),  # type: ignore[typeddict-item]
            # Structures from before the dense model have neither key.
            Confounding(**record["confounding"]) if record.get("confounding") else None,
            _read_markers(directory / _MARKERS, record) if record.get("n_dense_markers") else None,
        )


def _write_markers(file: Location, markers: MarkerRelationship) -> None:
    by_marker = np.ascontiguousarray(transpose_to_samples(markers.panel.calls, len(markers.chroms)))
    calls = pa.Array.from_buffers(
        pa.binary(by_marker.shape[1]), len(by_marker), [None, pa.py_buffer(by_marker)]
    )
    records.write_table(
        file, pa.table({"chrom": markers.chroms, "af": markers.panel.frequency, "calls": calls})
    )


def _read_markers(file: Location, record: dict[str, Any]) -> MarkerRelationship:
    table, shape = (
        records.read_table(file, _REMEDY),
        (record["n_dense_markers"], get_packed_width(record["n_samples"])),
    )
    if (len(table), table["calls"].type.byte_width) != shape:
        raise InputError(f"{file} holds the markers of another cohort than its {RECORD}. {_REMEDY}")
    calls = np.frombuffer(table["calls"].combine_chunks().buffers()[1], np.uint8, shape[0] * shape[1])
    panel = Panel(transpose_to_samples(calls.reshape(shape), record["n_samples"]), table["af"].to_numpy())
    return MarkerRelationship(panel, table["chrom"].to_numpy().astype(str))


def _read_record(directory: Location, finished: bool = True) -> dict[str, Any]:
    return records.read_record(directory / RECORD, "structure", FORMAT_VERSION, finished)


def list_owned_files(directory: Location) -> tuple[str, ...]:
    """Return the names of svspark's files in `directory`, or none if it has no structure record."""
    try:
        return FILES if _read_record(directory, finished=False) else ()
    except InputError:
        return ()
