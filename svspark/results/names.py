"""Users' names, made fit for files, terminals and ordering."""

import math
import re
from collections.abc import Iterable

REPORT, PLOTS = "report.html", "report_plots"
_LONGEST_STEM = 50  # characters of up to four bytes, within a file system's 255
_AFTER_AUTOSOMES = ("X", "XY", "Y", "MT")


def make_file_stems(traits: Iterable[str], keep_signs: bool = True) -> dict[str, str]:
    """Return a plain file name for each trait, distinct even where case is ignored.

    Without `keep_signs`, `CD4+` and `CD4-` both become `CD4`, as in the plots of releases up to 0.2.0.
    """
    stems: dict[str, str] = {}
    taken = set()
    for trait in traits:
        if keep_signs:
            plain = re.sub(r"[^\w+-]+", "_", trait.replace("\N{MINUS SIGN}", "-")).lstrip("_-").rstrip("_")
        else:
            plain = re.sub(r"[^\w-]+", "_", trait).strip("_-")
        stem = plain = plain[:_LONGEST_STEM] or "trait"
        number = 1
        while stem.casefold() in taken:
            stem = f"{plain}-{(number := number + 1)}"
        stems[trait] = stem
        taken.add(stem.casefold())
    return stems


def make_printable(text: str, longest: int = 40) -> str:
    """Return one short line, without control characters."""
    line = "".join(character if character.isprintable() else "?" for character in text)
    return line if len(line) <= longest else line[: longest - 3] + "..."


def get_variant_name(row: dict[str, object]) -> str:
    """Return the ID, or where there is none, the position and alleles."""
    return "{chrom}:{pos}:{ref}:{alt}".format(**row) if row["id"] in (None, "", ".") else str(row["id"])


def get_chromosome_sort_key(chrom: str) -> tuple[int, int, str]:
    if chrom.isdecimal():
        return 0, int(chrom), chrom
    return (1, _AFTER_AUTOSOMES.index(chrom), "") if chrom in _AFTER_AUTOSOMES else (2, 0, chrom)


def interval(effect: float, se: float, as_ratio: bool) -> list[float]:
    """Return an estimate and the ends of its 95% interval, which `as_ratio` exponentiates."""
    values = [effect, effect - 1.96 * se, effect + 1.96 * se]
    return [math.exp(min(value, 700)) for value in values] if as_ratio else values


def scientific(mlog10p: float, digits: int = 1) -> tuple[str, int]:
    """Return the mantissa and exponent of a p-value, which may be too small for a float."""
    whole, fraction = divmod(-mlog10p, 1)
    mantissa, _, carry = f"{10**fraction:.{digits}e}".partition("e")
    return mantissa, int(whole) + int(carry)
