"""Masks: the annotations whose variants are tested together."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from svspark.errors import InputError, join_with_and, suggest_names
from svspark.io.storage import Location
from svspark.study.sets.membership import UNANNOTATED, Sets
from svspark.study.sets.peers import iter_line_fields

log = logging.getLogger(__name__)
ALL_ANNOTATIONS = "all"
MAX_MASKS = 100
# An equals sign within a label, as in missense(>=1/5) or CADD>=20, does not end a mask's name.
_NAMED_MASK = re.compile(r"([^=(\[<>!]*)=(.*)")
_TERM_SEPARATOR = re.compile(r"[&,;](?![^(]*\))")  # outside parentheses


@dataclass(frozen=True)
class Mask:
    name: str
    annotations: tuple[str, ...]
    is_typed: bool = True  # on the command line, and not read from a mask file

    def __str__(self) -> str:
        terms = "+".join(self.annotations)
        return terms if terms == self.name else f"{self.name}={terms}"

    @classmethod
    def from_text(cls, text: str) -> Mask:
        """Read `lof+missense`, or with a name, `M2=lof+missense`."""
        match = _NAMED_MASK.fullmatch(text)
        name, terms = match.groups() if match else ("", text)
        annotations = tuple(term.strip() for term in terms.split("+"))
        return cls(name.strip() or "+".join(annotations), annotations)

    def match_annotations(self, annotations: tuple[str, ...]) -> NDArray[np.bool_]:
        """Tell which of a file's `annotations` are in the mask."""
        return _match_terms(self.annotations, annotations)


def split_annotation(annotation: str) -> list[str]:
    """Return the consequences in a compound annotation, such as stop_gained&splice_region_variant."""
    return [term.strip() for term in _TERM_SEPARATOR.split(annotation)]


@lru_cache(1024)
def _match_terms(terms: tuple[str, ...], annotations: tuple[str, ...]) -> NDArray[np.bool_]:
    """Tell which annotations equal one of `terms` or have it as a consequence, in any letter case."""
    selected = set(map(str.casefold, terms))
    labels = ([ALL_ANNOTATIONS, name, *split_annotation(name)] for name in map(str.casefold, annotations))
    return np.array([not selected.isdisjoint(label) for label in labels], bool)


def read_masks(requested: Sequence[str]) -> list[Mask]:
    """Return the masks of --masks, with those of a mask file in place of its path."""
    masks: list[Mask] = []
    for argument in dict.fromkeys(requested):
        file = Location.from_path(argument)
        if file.exists() and not file.is_dir():
            masks += _read_mask_file(file)
        elif re.search(r"\.(masks?|txt|tsv|csv|gz)$", argument):
            raise InputError(f"--masks {argument} does not exist. Check the path.")
        else:
            masks.append(Mask.from_text(argument))
    if len(masks) > MAX_MASKS:
        raise InputError(f"--masks has {len(masks):,} masks, and the limit is {MAX_MASKS}. Check its file.")
    for name, count in Counter(mask.name for mask in masks).items():
        if count > 1:
            raise InputError(f"--masks has {count} masks named {name}. Rename all but one.")
    return masks


def _read_mask_file(file: Location) -> Iterator[Mask]:
    lines = list(iter_line_fields(file))
    if not lines:
        raise InputError(f"--masks {file} is empty. Give each mask a line, as in M2 LoF,missense.")
    for line_number, fields in lines:
        if len(fields) < 2:
            raise InputError(
                f"--masks {file}: line {line_number} needs a name, then annotations, as in M1 LoF."
            )
        yield Mask(fields[0], tuple(fields[1:]), is_typed=False)


def select_usable_masks(requested: Sequence[Mask], sets: Sets) -> tuple[Mask, ...]:
    """Return the `requested` masks that match an annotation of `sets`, or by default the mask `all`.

    A mask file often serves many studies, so an annotation that this one lacks is refused only if typed.
    """
    annotations = sets.annotations
    file = sets.origin
    masks = []
    choices = dict.fromkeys(term for name in annotations for term in split_annotation(name))
    if not requested and annotations != (UNANNOTATED,):
        log.warning("%s has annotations, but without --masks a set's variants are all tested together.", file)
    for mask in requested or [Mask.from_text(ALL_ANNOTATIONS)]:
        unknown = [term for term in mask.annotations if not _match_terms((term,), annotations).any()]
        if unknown and annotations == (UNANNOTATED,):
            raise InputError(
                f"--masks needs annotations, and {file} has none. Give it an annotation column, or give "
                "REGENIE's annotation file as --sets and its set list as --set-list."
            )
        if unknown and mask.is_typed:
            raise InputError(
                f"--masks {mask}: {file} has no annotation {unknown[0]!r}. "
                f"{suggest_names(unknown[0], choices)}"
            )
        is_used = len(unknown) < len(mask.annotations)
        if is_used:
            masks.append(mask)
        if unknown:
            consequence = "" if is_used else ", so it is left out"
            log.warning(
                "Mask %s: no variant is annotated %s%s.", mask.name, join_with_and(unknown), consequence
            )
    if not masks:
        raise InputError(f"No mask of --masks has an annotation of {file}. {suggest_names('', choices)}")
    return tuple(masks)
