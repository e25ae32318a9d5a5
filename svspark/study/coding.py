"""Coding of parsed columns as traits, sex, covariates and times."""

import logging
import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from svspark.errors import InputError
from svspark.genotypes.formats.plink_text import SEXES
from svspark.genotypes.source import FEMALE, MALE, UNKNOWN_SEX
from svspark.io.tables.columns import Column, Values
from svspark.io.tables.layout import normalise_column_name
from svspark.study.trait import Kind

log = logging.getLogger(__name__)

MAX_UNTYPED_LEVELS = 10
MAX_ORDINAL_LEVELS = 20
MAX_CATEGORIES = 500
_SEX_NAME = re.compile(r"(genetic|inferred|biological|birth|(self)?reported)?(sex|gender)(atbirth|code)?")
_CASE_WORDS = {"case", "cases", "true", "t", "yes", "y", "affected", "positive"}
_CONTROL_WORDS = {"control", "controls", "ctrl", "false", "f", "no", "n", "unaffected", "negative"}


class ConstantTraitError(InputError):
    """The error for a trait with fewer than two distinct values."""


@dataclass(frozen=True)
class CodedTrait:
    """A trait over the rows of its table. Discrete ones have labels, in level order."""

    kind: Kind
    values: Values


def code_outcome(column: Column, kind: Kind | None, case_value: str | None) -> CodedTrait:
    """Code `column` as a trait of type `kind`, or if that is None, of its declared or evident type.

    `case_value` is the value that marks a case, if the user gave one.
    """
    is_ordered = column.declared == "ordered" and kind != "continuous"
    values = column.parse_ordered_levels() if is_ordered else column.parse_values()
    levels = values.find_levels()
    if not len(levels):
        raise ConstantTraitError(
            f"{column} holds no values, so there is nothing to test. Choose another column."
        )
    if len(levels) == 1:
        raise ConstantTraitError(
            t"{column} holds only the value {values.get_label(levels[0]):private}, "
            t"so there is nothing to test. "
            t"Choose another column."
        )
    kind = kind or _get_declared_kind(column, len(levels), case_value)
    is_012 = values.labels is None and levels.tolist() == [0, 1, 2]
    if kind in (None, "binary") and is_012:
        if find_level(case_value, values, levels) != 2:
            raise InputError(
                f"{column} holds 0, 1 and 2, which is ambiguous. If 2 is a case, 1 a control and 0 "
                "missing, give --case-value 2. If they are levels, give --type ordinal or --type continuous."
            )
        log.info("%s: 0 is read as missing (%d values)", column.name, (values.numbers == 0).sum())
        values = Values(np.where(values.numbers == 0, np.nan, values.numbers))
        levels = levels[1:]
    if kind == "binary" or (kind is None and len(levels) == 2):
        return CodedTrait("binary", _code_status(column, values, levels, case_value))
    if values.labels is not None and not is_ordered:
        raise InputError(
            t"{column} holds the words {_format_levels(values, levels):private}, which have no order. "
            t"Write the levels as numbers, and name any word for missing in --missing."
        )
    if kind is None and (len(levels) <= MAX_UNTYPED_LEVELS or column.declared == "categories"):
        raise InputError(
            t"{column} has {len(levels):,} values ({_format_levels(values, levels):private}), so its type is "
            t"unclear. Give --type ordinal or --type continuous, and name any code for missing in --missing."
        )
    if kind != "ordinal":
        return CodedTrait("continuous", values)
    if len(levels) > MAX_ORDINAL_LEVELS:
        raise InputError(
            f"{column} has {len(levels):,} values, and an ordinal trait may have {MAX_ORDINAL_LEVELS}. "
            "Give --type continuous."
        )
    return CodedTrait("ordinal", values.to_levels())


def _get_declared_kind(column: Column, level_count: int, case_value: str | None) -> Kind | None:
    """Return the trait type that the file of `column` declares, given its `level_count`, or None."""
    match column.declared:
        case "binary":
            return "binary"
        case "continuous" if level_count > 2 or case_value is None:
            return "continuous"
        case "ordered" if level_count > 2:
            return "ordinal"
    return None


def _code_status(
    column: Column, values: Values, levels: NDArray[np.float64], case_value: str | None
) -> Values:
    """Return `values` as 1 for a case and 0 for a control, by `case_value` or by conventional labels."""
    if len(levels) != 2:
        raise InputError(
            t"{column} should hold a case and a control value, but has {len(levels):,}: "
            t"{_format_levels(values, levels):private}. Name any code for missing in --missing."
        )
    case = find_level(case_value, values, levels)
    if case is None:
        level_labels = [values.get_label(level).casefold() for level in levels]
        if level_labels in (["1", "0"], ["2", "1"]) or (
            level_labels[0] in _CASE_WORDS and level_labels[1] in _CONTROL_WORDS
        ):
            case = levels[0]
        elif (
            level_labels in (["0", "1"], ["1", "2"])
            or (level_labels[0] in _CONTROL_WORDS and level_labels[1] in _CASE_WORDS)
            or column.declared == "ordered"
        ):
            case = levels[1]
        else:
            raise InputError(
                t"{column} holds {_format_levels(values, levels):private}. "
                t"Say which of them marks a case with --case-value."
            )
    labels = values.get_label(levels[levels != case][0]), values.get_label(case)
    log.info("%s: %s is the case and %s the control", column.name, labels[1], labels[0])
    return Values(np.where(np.isnan(values.numbers), np.nan, values.numbers == case), labels)


def find_level(name: str | None, values: Values, levels: NDArray[np.float64]) -> float | None:
    """Return the one of `levels` whose label in `values` is `name`, in any letter case, or None."""
    if name is None:
        return None
    expected_label = re.sub(r"(?<=\d)\.0*$", "", str(name).strip().casefold())
    return next(
        (float(level) for level in levels if values.get_label(level).casefold() == expected_label), None
    )


def has_level(column: Column, name: str) -> bool:
    """Return whether `name` is a level of the discrete `column`."""
    try:
        values = column.parse_values(categorical=column.declared == "ordered")
    except InputError:  # reported when that trait is built
        return True
    levels = values.find_levels()
    return len(levels) <= MAX_UNTYPED_LEVELS and find_level(name, values, levels) is not None


def _format_levels(values: Values, levels: NDArray[np.float64]) -> str:
    """Return the labels of the first six `levels`, for a message."""
    return ", ".join(values.get_label(level) for level in levels[:6]) + (", ..." if len(levels) > 6 else "")


def code_sex(column: Column) -> NDArray[np.float64]:
    """Return MALE, FEMALE or UNKNOWN_SEX for each row of `column`."""
    values = column.parse_values(categorical=True)
    labels = [label.casefold() for label in values.labels or ()]
    if labels == ["0", "1"]:
        raise InputError(
            f"{column} codes sex as 0 and 1, and either may be male. Use 1 (male) and 2, or M and F."
        )
    sexes = SEXES | dict.fromkeys(("0", "u", "unknown", "other"), UNKNOWN_SEX)
    coded = np.full(len(values.numbers), float(UNKNOWN_SEX))
    for level, label in enumerate(labels):
        rows = values.numbers == level
        if label not in sexes:
            raise column.make_cell_error(
                int(rows.argmax()), f"which is not a sex. Use {MALE} or M, and {FEMALE} or F."
            )
        coded[rows] = sexes[label]
    if (coded == UNKNOWN_SEX).all():
        raise InputError(
            f"{column} gives nobody's sex. Name another column in --sex-column, or leave it out."
        )
    return coded


def infer_sex_from_covariate(name: str, values: Values) -> NDArray[np.int8] | None:
    """Return each sample's sex if the covariate's `name` and `values` identify it unambiguously, or None."""
    if not _SEX_NAME.fullmatch(normalise_column_name(name)):
        return None
    rows = {values.get_label(level).casefold(): values.numbers == level for level in values.find_levels()}
    if counts_by_digit := {label: is_level.sum() for label, is_level in rows.items() if label.isdigit()}:
        # Only PLINK's 1 and 2 are a convention, and a 0 means unknown only if it is the rarest.
        unknown_count = counts_by_digit.pop("0", 0)
        if counts_by_digit.keys() != {"1", "2"} or unknown_count >= min(counts_by_digit.values()):
            return None
    elif len(rows) > 1 and not {MALE, FEMALE} <= {SEXES.get(label) for label in rows}:
        return None  # beside a word of another language, M may be a woman
    sex = np.full(len(values.numbers), UNKNOWN_SEX, np.int8)
    for label, is_level in rows.items():
        sex[is_level] = SEXES.get(label, UNKNOWN_SEX)
    return sex


def code_covariate(column: Column, categorical: bool) -> Values:
    """Parse `column` as a covariate, with labels if `categorical` is true or its file declares categories."""
    values = column.parse_values(categorical or column.declared in ("categories", "ordered"))
    if values.labels is not None and len(values.labels) > MAX_CATEGORIES:
        raise InputError(
            t"{column} has {len(values.labels):,} categories "
            t"({_format_levels(values, values.find_levels()):private}), and a covariate may have "
            t"{MAX_CATEGORIES}. Merge them, or leave the column out of --covariates."
        )
    return values


def code_times(column: Column) -> Values:
    """Parse `column` as numbers or dates, or raise InputError if it holds words."""
    values = column.parse_values()
    if values.labels is not None:
        raise column.make_cell_error(
            int(np.isnan(values.numbers).argmin()), "which is no time. Give numbers or dates."
        )
    return values
