"""Every option, declared once for the command line, TOML files, spark-submit and Python.

A command's options are composed of small classes, and each layer receives only the class that it uses.
"""

from dataclasses import MISSING, dataclass, field, fields
from typing import Any

# Inclusive ranges, for the `within` parameter of `option`.
FRACTION = 0, 1
P_VALUE = 1e-300, 1
PREVALENCE = 1e-9, 0.9
SEED = 0, 2**53
COUNT = 0, 1e9


def option(
    help_text: str,
    default: Any = MISSING,
    metavar: str | None = None,
    within: tuple[float, float] | None = None,
    is_repeatable: bool = False,
) -> Any:
    """Declare a dataclass field as an option with `help_text`. Its annotation gives its type.

    Without a `default` it is required. `metavar` names its value in --help, and `within` is its valid range.
    `is_repeatable` lets the command line give several values to an option that is not a Sequence.
    """
    metadata = {"help": help_text, "metavar": metavar, "within": within, "is_repeatable": is_repeatable}
    return field(default=default, metadata=metadata)


def extract_options[Base](options: Any, base_class: type[Base]) -> Base:
    """Return an instance of `base_class` with the values that its fields have in `options`."""
    names = [option_field.name for option_field in fields(base_class)]  # type: ignore[arg-type]
    return base_class(**{name: getattr(options, name) for name in names})


@dataclass(frozen=True, kw_only=True)
class Configurable:
    config: str | None = option("A TOML file of options; explicit options override it.", None, "FILE")


@dataclass(frozen=True, kw_only=True)
class RunOptions(Configurable):
    """The Spark master and the output directory of a command."""

    out: str = option("Output directory.", metavar="DIR")
    master: str | None = option("Spark master (the submitter's, else local[*]).", None, "URL")
    overwrite: bool = option("Replace the output of an earlier run.", False)
