"""The commands as Python functions, whose signatures are derived from their options classes."""

# mypy: disable-error-code="empty-body"
import inspect
from annotationlib import Format
from collections.abc import Callable
from functools import wraps
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, cast

from svspark.options.association import DataFrameOptions, FitOptions
from svspark.options.inputs import ImportOptions
from svspark.options.polygenic import PolygenicOptions
from svspark.options.scan import ExportOptions, ReportOptions, ScanOptions
from svspark.options.sets import SetsOptions
from svspark.options.simulation import PowerOptions, SimulateOptions
from svspark.options.structure import StructureOptions
from svspark.parsing import list_option_fields, parse_options

if TYPE_CHECKING:
    import pandas as pd
    from pyspark.sql import DataFrame

    from svspark.results.result import Result


def _define_command[**Options, Returned](
    options_class: Callable[Options, Any],
) -> Callable[[Callable[[], Returned]], Callable[Options, Returned]]:
    """Replace a stub by a function that builds `options_class` and calls `svspark.commands.<name>.run`."""

    def decorate(stub: Callable[[], Returned]) -> Callable[Options, Returned]:
        return_annotation = inspect.get_annotations(stub, format=Format.STRING)["return"]
        signature = inspect.signature(options_class).replace(return_annotation=return_annotation)

        @wraps(stub)
        def run_command(*args: Options.args, **kwargs: Options.kwargs) -> Returned:
            # The options are validated first, so a usage error does not wait for the command's imports.
            values = dict(**signature.bind_partial(*args).arguments, **kwargs)
            options: Any = parse_options(cast(type, options_class), values)
            return resolve_name(f"svspark.commands.{stub.__name__}:run")(options)

        option_help = "".join(
            f"\n{field.name}: {field.metadata['help']}" for field in list_option_fields(options_class)
        )
        vars(run_command).update(__signature__=signature, options=options_class)
        run_command.__doc__ = f"{options_class.__doc__} {stub.__doc__}\n{option_help}"
        return run_command

    return decorate


@_define_command(ScanOptions)
def scan() -> Result:
    """Traits that cannot be scanned are listed in the result's `summary["failed_traits"]`."""


@_define_command(SetsOptions)
def sets() -> Result:
    """Traits that cannot be tested are listed in the result's `summary["failed_traits"]`."""


@_define_command(FitOptions)
def fit() -> pd.DataFrame:
    """The table has a row for each trait and variant, with the columns of a scan."""


@_define_command(DataFrameOptions)
def scan_dataframe() -> DataFrame:
    """Nothing is written, so there are no loci and no report."""


@_define_command(ImportOptions)
def import_genotypes() -> str:
    """The store's path is returned."""


@_define_command(StructureOptions)
def structure() -> str:
    """The output directory's path is returned."""


@_define_command(PolygenicOptions)
def polygenic() -> str:
    """The output directory's path is returned."""


@_define_command(ReportOptions)
def report() -> str:
    """`result` may be a Result, and the page's path is returned."""


@_define_command(ExportOptions)
def export() -> list[str]:
    """`result` may be a Result, and the tables' paths are returned."""


@_define_command(SimulateOptions)
def simulate() -> str:
    """The output directory's path is returned."""


@_define_command(PowerOptions)
def power() -> pd.DataFrame:
    """The table that is written is also returned."""
