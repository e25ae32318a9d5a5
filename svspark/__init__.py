"""Genome-wide association scans with set-valued (probit) estimators, on Spark."""

import warnings
from typing import TYPE_CHECKING, Any

from svspark.api import (
    export,
    fit,
    import_genotypes,
    polygenic,
    power,
    report,
    scan,
    scan_dataframe,
    sets,
    simulate,
    structure,
)
from svspark.errors import InputError, RunError
from svspark.version import __version__

if TYPE_CHECKING:
    from svspark.results.result import Result

__all__ = ["InputError", "Result", "RunError", "__version__", "export", "fit", "import_genotypes", "power"]
__all__ += ["polygenic", "report", "scan", "scan_dataframe", "sets", "simulate", "structure"]

# pyspark says this of its pandas API at every UDF. The plain data frames that we exchange are not affected.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)


def __getattr__(name: str) -> Any:
    """Import `Result` on first use, so that a worker or `--help` does not load pandas for it."""
    if name != "Result":
        raise AttributeError(f"module 'svspark' has no attribute {name!r}")
    from svspark.results.result import Result

    return Result


def __dir__() -> list[str]:
    return __all__
