"""Converts flags, TOML values and Python arguments to validated options."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, Field, fields
from functools import cache
from types import NoneType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from svspark.errors import InputError, join_with_and, suggest_names
from svspark.io.storage import Location

PATH_METAVARS = ("FILE", "DIR", "PATH")  # the metavars of options that name files
POSITIONAL_OPTIONS = ("files", "result")  # on the command line
_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def get_flag_name(field: Field[Any]) -> str:
    """Return the command-line name of the option `field`: its flag, or its metavar if it is positional."""
    return (
        field.metadata["metavar"] if field.name in POSITIONAL_OPTIONS else "--" + field.name.replace("_", "-")
    )


def list_option_fields(options_class: Any) -> list[Field[Any]]:
    """Return the fields of `options_class`, with the required ones first."""
    return sorted(fields(options_class), key=lambda field: field.default is not MISSING)


def get_option_type(field: Field[Any]) -> Any:
    """Return the type of the option `field`, without any `| None`."""
    is_optional = get_origin(field.type) is Union
    if not is_optional:
        return field.type
    return next(member for member in get_args(field.type) if member is not NoneType)


def parse_options[Options](options_class: type[Options], arguments: Mapping[str, Any]) -> Options:
    """Return an `options_class` from `arguments`, which override the TOML file `arguments["config"]`.

    An argument of None counts as omitted. Raise InputError for an unknown, missing or invalid option.
    """
    values = {name: value for name, value in arguments.items() if value is not None}
    fields_by_name = {field.name: field for field in list_option_fields(options_class)}
    config = values.pop("config", None)
    if config:
        values = _read_config(Location.from_path(config), fields_by_name.keys() - {"config"}) | values
    for name in values.keys() - fields_by_name.keys():
        raise InputError(f"There is no option {name}. {suggest_names(name, fields_by_name)}")
    missing_flags = [
        get_flag_name(field)
        for name, field in fields_by_name.items()
        if field.default is MISSING and name not in values
    ]
    if missing_flags:
        raise InputError(f"{join_with_and(missing_flags)} must be given.")
    return options_class(
        **{
            name: _convert_value(value, fields_by_name[name], get_option_type(fields_by_name[name]))
            for name, value in values.items()
        }
    )


def _read_config(file: Location, valid_names: Iterable[str]) -> dict[str, Any]:
    """Read the TOML `file`, with its keys normalized to the option names in `valid_names`."""
    try:
        document = tomllib.loads(file.read_bytes().decode("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"--config {file} is not a readable UTF-8 TOML file: {error}") from error
    values = {key.lower().removeprefix("--").replace("-", "_"): value for key, value in document.items()}
    if len(values) < len(document):
        raise InputError(f"{file} gives one option twice, in two spellings. Keep one.")
    for name in values.keys() - set(valid_names):
        raise InputError(f"{file} has the unknown option {name}. {suggest_names(name, valid_names)}")
    return values


def _convert_value(value: Any, field: Field[Any], value_type: Any) -> Any:
    """Convert and validate `value` as the `value_type` of the option `field`, or of one of its items."""
    # An empty value is usually an unset shell variable. It must not mean "no covariates" or ".".
    is_empty_list = (
        isinstance(value, list | tuple) and not value and field.default != () and value_type is not Any
    )
    if is_empty_list or (isinstance(value, str) and not value.strip(", ")):
        raise InputError(f"{get_flag_name(field)} is empty. Give it a value, or leave it out.")
    if get_origin(value_type) is Sequence:
        if isinstance(value, str) and field.metadata["metavar"] not in PATH_METAVARS:
            # Positions may have thousands separators, so regions split only before a chromosome.
            parts = re.split(r",(?=[^,:]*:)" if field.name == "region" else ",", value)
            value = [part.strip() for part in parts if part.strip()]
        if isinstance(value, Mapping) and field.name == "type":
            value = [f"{column}={trait_type}" for column, trait_type in value.items()]
        items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        return tuple(_convert_value(item, field, get_args(value_type)[0]) for item in items)
    if field.name == "result":
        value = str(getattr(value, "folder", value))
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if value_type is Any:  # a table, its path, or an array
        return value
    try:
        return _create_validator(value_type, field.metadata["within"])(
            _normalize_value(value, field, value_type)
        )
    except ValueError:
        raise InputError(
            f"{get_flag_name(field)} {_describe_valid_values(field, value_type, value)}"
        ) from None


def _normalize_value(value: Any, field: Field[Any], value_type: Any) -> Any:
    """Accept a choice in any letter case and "1e3" as an int. Return None for a bool mismatch."""
    if get_origin(value_type) is Literal:
        return str(value).lower()
    if isinstance(value, bool) != (value_type is bool):
        return str(value) if field.name == "case_value" else None
    return float(value) if value_type is int and isinstance(value, str) else value


@cache
def _create_validator(value_type: Any, bounds: tuple[float, float] | None) -> Any:
    """Return a function that coerces a value to `value_type`, and checks the inclusive `bounds`."""
    import pydantic  # imported lazily, because Spark's workers never need it

    annotation: Any = (
        Annotated[value_type, pydantic.Field(ge=bounds[0], le=bounds[1])] if bounds else value_type
    )
    return pydantic.TypeAdapter(annotation, config={"coerce_numbers_to_str": True}).validate_python


def _describe_valid_values(field: Field[Any], value_type: Any, value: Any) -> str:
    """Return the end of the error message for the invalid `value`, which states the valid values."""
    if get_origin(value_type) is Literal:
        return f"cannot be {value}. Choose from {', '.join(get_args(value_type))}."
    bounds = field.metadata["within"]
    range_text = " from {:,.10g} to {:,.10g}".format(*bounds) if bounds else ""
    return f"must be {_TYPE_NAMES[value_type]}{range_text}, not {value}."
