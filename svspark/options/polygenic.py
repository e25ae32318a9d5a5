"""The options of `polygenic`."""

from dataclasses import dataclass

from svspark.options import RunOptions, option
from svspark.options.association import ModelOptions
from svspark.options.inputs import GenotypeOptions, StudyOptions
from svspark.options.structure import BackgroundOptions


@dataclass(frozen=True, kw_only=True)
class PolygenicOptions(RunOptions, BackgroundOptions, ModelOptions, StudyOptions, GenotypeOptions):
    """Fit each trait's polygenic model, whose scores give a scan more power."""

    genome_build: str | None = option("Such as GRCh38, for the PGS Catalog scoring files.", None, "NAME")
