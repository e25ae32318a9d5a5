"""The command line. Its flags are generated from svspark.options."""

import argparse
import logging
import sys
from collections.abc import Sequence
from dataclasses import MISSING
from typing import Any, Literal, NoReturn, get_args, get_origin

from svspark import api
from svspark.errors import InputError, RunError, suggest_names
from svspark.parsing import (
    PATH_METAVARS,
    POSITIONAL_OPTIONS,
    get_flag_name,
    get_option_type,
    list_option_fields,
)
from svspark.version import __version__

COMMANDS: dict[str, Any] = {
    "import": api.import_genotypes,
    "structure": api.structure,
    "polygenic": api.polygenic,
    "scan": api.scan,
    "sets": api.sets,
    "report": api.report,
    "export": api.export,
    "simulate": api.simulate,
    "power": api.power,
}


class _Parser(argparse.ArgumentParser):
    """Raises InputError for a usage error, instead of printing the usage and exiting."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


class _StoreOnceAction(argparse.Action):
    """Rejects a repeated flag. By default, a second --remove would silently replace the first."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, value: Any, name: Any = None) -> None:
        if getattr(namespace, self.dest) is not None:
            raise InputError(f"{name} is given twice, and takes one file. Join the two.")
        setattr(namespace, self.dest, value)


def add_options(parser: argparse.ArgumentParser, options_class: type) -> None:
    """Add an argument to `parser` for each field of `options_class`."""
    for field in list_option_fields(options_class):
        value_type = get_option_type(field)
        help_text = field.metadata["help"]
        metavar = field.metadata["metavar"]
        default = field.default
        if default is not MISSING and default is not False and default not in (None, ()):
            default_values = default if isinstance(default, tuple) else (default,)
            help_text += f" ({','.join(x if isinstance(x, str) else format(x, 'g') for x in default_values)})"
        settings: dict[str, Any] = {"help": help_text.replace("%", "%%"), "default": None, "metavar": metavar}
        is_multivalued = get_origin(value_type) is Sequence or field.metadata["is_repeatable"]
        if value_type is bool:
            settings = {"help": help_text, "default": None, "action": "store_true"}
        elif get_origin(value_type) is Literal:
            settings["metavar"] = "|".join(get_args(value_type))
        elif field.name in POSITIONAL_OPTIONS:
            settings["nargs"] = "*" if is_multivalued else "?"
        elif is_multivalued and metavar in PATH_METAVARS:
            settings |= {"nargs": "+", "action": "extend"}
        elif is_multivalued:
            settings |= {"action": "append", "metavar": f"{metavar},..."}
        elif metavar == "FILE" and default is None:
            settings["action"] = _StoreOnceAction
        parser.add_argument(
            field.name if field.name in POSITIONAL_OPTIONS else get_flag_name(field), **settings
        )


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of `svspark`, with a subparser for each of COMMANDS."""
    parser = _Parser(prog="svspark", description="Genome-wide association scans with set-valued estimators.")
    parser.add_argument("--version", action="version", version=f"svspark {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, function in COMMANDS.items():
        description = function.options.__doc__
        add_options(
            commands.add_parser(name, help=description, description=description, allow_abbrev=False),
            function.options,
        )
    return parser


def _parse_arguments(argv: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """Return the command in `argv`, and its unvalidated option values by field name."""
    namespace, unknown = make_parser().parse_known_args(argv)
    values = {name: value for name, value in vars(namespace).items() if value != []}
    command = values.pop("command")
    options_class = COMMANDS[command].options
    flags = [get_flag_name(field) for field in list_option_fields(options_class)]
    if unknown and unknown[0].startswith("-"):
        raise InputError(f"{command} has no option {unknown[0]}. {suggest_names(unknown[0], flags)}")
    if unknown:
        raise InputError(f"{unknown[0]} belongs to no option. Separate a list's values with commas alone.")
    for field in list_option_fields(options_class):
        if isinstance(values.get(field.name), list) and field.metadata["metavar"] not in PATH_METAVARS:
            values[field.name] = ",".join(values[field.name])  # a repeated flag adds to its list
    return command, values


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`. Return 0 on success, 2 for bad input or usage, and 1 otherwise."""
    log = logging.getLogger("svspark")
    log.handlers[:] = [logging.StreamHandler()]
    log.setLevel(logging.INFO)
    try:
        command, values = _parse_arguments(sys.argv[1:] if argv is None else argv)
        result = COMMANDS[command](**values)
    except (InputError, RunError, OSError) as error:
        print(f"svspark: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("svspark: interrupted", file=sys.stderr)
        return 1
    if command not in ("scan", "sets"):
        return 0
    print(f"\n{result}")
    return 1 if result.summary["failed_traits"] else 0
