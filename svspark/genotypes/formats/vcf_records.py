"""Decodes a cyvcf2 record to one row of genotypes for each ALT allele."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from svspark.errors import InputError
from svspark.genotypes.alleles import assign_allele_ids
from svspark.genotypes.chromosomes import (
    PAR_IN_ANY_BUILD,
    PAR_IN_SOME_BUILD,
    is_within_spans,
    normalize_chromosome,
)
from svspark.genotypes.formats.ploidy import get_allele_counts, make_ploidy_error
from svspark.genotypes.matrices import MISSING_CALL, Calls, Genotypes
from svspark.genotypes.source import FEMALE, MALE, Variant
from svspark.genotypes.values import from_values
from svspark.jit import kernel

GENOTYPE_FIELDS = ("DS", "HDS", "GP", "LGP", "GT", "LGT")  # a sample's first that has a value is used
NUMERIC_FIELDS = {"DS", "HDS", "GP", "LGP", "LAA", "LA", "DP", "GQ"}
_MONOALLELIC = "MONOALLELIC"  # GLnexus's FILTER for a record in which only the copies of ALT are called
_MISSING, _NO_ALLELE = -1, -2  # a missing allele, and the end of a shorter call
_END_OF_VECTOR = 1 - 2**31  # htslib's code for the latter
_CALL_VALUES = np.array([0, 1, 2, np.nan], np.float32)
Values = NDArray[np.floating]


def get_record_rows(record: Any) -> dict[int, Variant]:
    """Return the variants of `record` by allele index, without a gVCF's <NON_REF> or <*>."""
    chrom = record.CHROM
    pos = record.POS
    ref = record.REF
    alts = {
        allele: alt for allele, alt in enumerate(record.ALT or ["."], 1) if alt not in ("<NON_REF>", "<*>")
    }
    ids = assign_allele_ids(record.ID or ".", pos, ref, list(alts.values()))
    return {allele: (chrom, pos, name, ref, alt) for (allele, alt), name in zip(alts.items(), ids)}


def get_filter(record: Any) -> str | None:
    """Return the record's FILTER, or None for PASS. MONOALLELIC is an encoding that `Decoder` reads."""
    return record.FILTER and ";".join(mark for mark in record.FILTER.split(";") if mark != _MONOALLELIC)


def get_called_ploidy(record: Any, n_samples: int) -> NDArray[np.integer]:
    """Return each sample's number of alleles, or 0 where its call is missing or fails its filter."""
    if (alleles := _read_alleles(record)) is None:
        return np.zeros(n_samples, int)
    return (alleles != _NO_ALLELE).sum(axis=1) * ((alleles[:, 0] >= 0) & ~_find_failed_samples(record))


@kernel
def _decode_alleles(coded: NDArray[np.int32]) -> NDArray[np.int16]:
    """Return the (ploidy, samples) alleles of BCF's (samples, ploidy) codes 2 · (allele + 1) + phase."""
    alleles = np.empty(coded.shape[::-1], np.int16)
    for k in range(len(alleles)):
        for i in range(len(coded)):
            code = coded[i, k]
            alleles[k, i] = _NO_ALLELE if code == _END_OF_VECTOR else min(max(code >> 1, 0), 2**15) - 1
    return alleles


def _read_alleles(record: Any) -> NDArray[np.int16] | None:
    """Return the samples × ploidy alleles of GT, else of LGT, or None without either."""
    if "GT" in record.FORMAT:
        return _decode_alleles(
            record.format("GT", "Integer")
        ).T  # cyvcf2's own array of alleles is far slower
    if "LGT" not in record.FORMAT:
        return None
    texts, rows = np.unique(record.format("LGT"), return_inverse=True)
    calls = [re.split("[/|]", text.lstrip("/|")) for text in texts]
    table = np.full((len(calls), max(map(len, calls))), _NO_ALLELE, np.int16)
    for row, call in zip(table, calls):
        row[: len(call)] = [_MISSING if allele in ("", ".") else int(allele) for allele in call]
    return table[rows]


def _find_failed_samples(record: Any) -> Any:
    """Return the mask of samples whose FT is not PASS, or a scalar False if `record` has no FT."""
    return ~np.isin(record.format("FT"), ["PASS", ".", ""]) if "FT" in record.FORMAT else np.False_


def _is_below(record: Any, field: str, minimum: int) -> Any:
    """Tell which samples have a value of `field` under `minimum`. A missing value is not under it."""
    if field not in record.FORMAT:
        return np.False_
    values = record.format(field)
    if values.dtype.kind not in "if":  # the header declares it as String
        return pd.to_numeric(values.astype(str), errors="coerce") < minimum
    # As unsigned bits, non-negative numbers keep their order, and htslib's missing values exceed them all.
    return values[:, 0].view(np.uint32) < np.array(minimum, values.dtype).view(np.uint32)


@dataclass(frozen=True)
class Decoder:
    """Decodes the records of one file. `read_sex` is called only for a dosage on X of unknown ploidy."""

    file: object
    n_samples: int
    human_codes: bool
    allows_phred: bool  # before VCF 4.3 GP was to be phred-scaled, though most programs wrote probabilities
    read_sex: Callable[[], NDArray[np.int8]]
    min_dp: int | None  # None rejects only the hard calls with DP=0
    min_gq: int | None

    def decode_record(self, record: Any) -> Genotypes:
        """Return the genotypes of `record`, with one row for each ALT allele."""
        return _RecordDecoder(record, self).decode_genotypes()


class _RecordDecoder:
    """The fields of one record, each decoded when it is first needed."""

    def __init__(self, record: Any, decoder: Decoder) -> None:
        self.record = record
        self.decoder = decoder
        self.fields = record.FORMAT
        self.context = f"{decoder.file}: the variant at {record.CHROM}:{record.POS}"
        self.n_alts = len(record.ALT)
        self.has_calls = "GT" in self.fields or "LGT" in self.fields
        self.skip_reasons: list[str] = []  # why a field's values could not be used

    def decode_genotypes(self) -> Genotypes:
        """Return one row per ALT, with each sample's value from its first usable field in GENOTYPE_FIELDS."""
        if not self.fields:
            raise InputError(
                f"{self.context} has no sample columns. The file may be truncated; copy it again."
            )
        readers = {"DS": self._read_ds, "HDS": self._read_hds, "GP": self._read_gp, "LGP": self._read_lgp}
        dosage_readers = [read for name, read in readers.items() if name in self.fields and self.n_alts]
        failed = _find_failed_samples(self.record)
        for field, minimum in (("DP", self.decoder.min_dp), ("GQ", self.decoder.min_gq)):
            if minimum:
                failed = failed | _is_below(self.record, field, minimum)
        if not dosage_readers:
            calls = self._count_alts()
            return Calls.pack(np.where(failed, MISSING_CALL, calls) if failed.any() else calls)
        dosages = dosage_readers[0]()
        for read in (*dosage_readers[1:], lambda: _CALL_VALUES.take(self._count_alts())):
            if not (is_missing := np.isnan(dosages)).any():
                break
            dosages = np.where(is_missing, read(), dosages)
        if self.skip_reasons and not self.has_calls and np.isnan(dosages).any():
            raise InputError(f"{self.context} has {self.skip_reasons[0]}")
        return from_values(
            np.where(failed, np.nan, dosages) if failed.any() else dosages, lambda _: self.context
        )

    def _read_numbers(self, field: str) -> Values:
        """Return the (samples, values) matrix of the FORMAT `field`, with NaN where missing."""
        values = self.record.format(field)
        if values.dtype.kind == "i":
            return np.where(values < -(2**30), np.nan, values).astype(np.float32)
        if values.dtype.kind != "f":
            raise InputError(f"{self.context} has {field}, which the header declares as text. Make it Float.")
        # htslib marks gaps with signalling NaNs, which make arithmetic warn.
        return np.where(np.isnan(values), np.float32("nan"), values)

    def _skip_field(self, values: Values, reason: str) -> Values:
        """Return all-missing dosages in place of the unusable `values`, and record `reason` for an error."""
        if not np.isnan(values).all():
            self.skip_reasons.append(reason)
        return np.full((self.n_alts, self.decoder.n_samples), np.nan, np.float32)

    @cached_property
    def _local_alleles(self) -> NDArray[np.int16]:
        """Return the (samples, local alleles + 1) global allele indices. The last column is invalid."""
        if not (field := next((name for name in ("LAA", "LA") if name in self.fields), None)):
            raise InputError(
                f"{self.context} has local alleles, but no LAA to name them. Keep LAA in the file."
            )
        alts = self._read_numbers(field)[:, field == "LA" :]  # Hail's LA starts with REF
        table = np.pad(np.nan_to_num(alts, nan=self.n_alts + 1), ((0, 0), (1, 1))).astype(np.int16)
        table[:, -1] = self.n_alts + 1
        return table

    @cached_property
    def _alleles(self) -> tuple[NDArray[np.int16], NDArray[np.int16]]:
        """Return each sample's first and second allele."""
        table = _read_alleles(self.record)
        if table is None:
            table = np.full((self.decoder.n_samples, 1), _MISSING, np.int16)
        elif table.shape[1] > 2:
            raise make_ploidy_error(self.context, table.shape[1])
        elif "GT" not in self.fields and table.max() > 0:
            local = self._local_alleles
            table = np.where(
                table > 0, np.take_along_axis(local, table.clip(0, local.shape[1] - 1), 1), table
            )
        return table[:, 0], table[:, 1] if table.shape[1] > 1 else np.full(len(table), _NO_ALLELE, np.int16)

    def _lacks_reads(self) -> Any:
        """Tell which samples have DP=0. GATK and GLnexus write those as 0/0."""
        return _is_below(self.record, "DP", 1) if self.decoder.min_dp is None else np.False_

    def _fill_monoallelic(self) -> tuple[NDArray[np.int16], NDArray[np.int16]]:
        """Return the alleles with `.` read as REF, unless RNC gives another cause for it than the site."""
        first, second = self._alleles
        is_filled = second != _NO_ALLELE
        if "RNC" in self.fields:
            is_filled &= np.strings.strip(self.record.format("RNC").astype(str), ".,1") == ""
        return np.where(is_filled, first.clip(0), first), np.where(is_filled, second.clip(0), second)

    def _count_alts(self) -> NDArray[np.uint8]:
        """Return ALT counts, alleles × samples. A half call such as ./1 is missing, unless MONOALLELIC."""
        is_monoallelic = self.has_calls and _MONOALLELIC in (self.record.FILTER or "").split(";")
        first, second = self._fill_monoallelic() if is_monoallelic else self._alleles
        if (highest := max(first.max(), second.max())) > self.n_alts:
            call = f"allele {highest}, which ALT" if "GT" in self.fields else "a local allele that LAA or ALT"
            raise InputError(f"{self.context} has a call of {call} does not list. Correct the record.")
        if (haploid := second == _NO_ALLELE).any():
            second = np.where(haploid, first, second)
        alleles = np.arange(1, max(1, self.n_alts) + 1, dtype=np.int16)[:, None]
        missing = ((first < 0) | (second < 0) | self._lacks_reads()).view(np.uint8) * np.uint8(MISSING_CALL)
        return ((first == alleles).view(np.uint8) + (second == alleles).view(np.uint8)) | missing

    def _read_ds(self) -> Values:
        """Return DS, alleles × samples, with haploid samples doubled."""
        dosages = self._read_numbers("DS").T
        if len(dosages) != self.n_alts:  # a single DS does not say which ALT it counts
            reason = f"{self.n_alts} ALT alleles but {len(dosages)} DS values. Give one for each."
            return self._skip_field(dosages, reason)
        chrom = normalize_chromosome(self.record.CHROM, self.decoder.human_codes)
        if chrom not in ("X", "Y", "MT"):
            return dosages
        if not self.has_calls:
            if chrom == "X" and is_within_spans(np.array(self.record.POS), PAR_IN_ANY_BUILD):
                return dosages
            return self._skip_field(
                dosages,
                "DS without GT, so a haploid dosage may run to 1 or to 2. "
                "Keep GT in the file, or leave this chromosome out with --chrom.",
            )
        first, second = self._alleles
        scale = np.where(second == _NO_ALLELE, np.float32(2), np.float32(1))
        # A bare `.` is written for samples of either ploidy. Above 1 a dosage is diploid, and 0 is 0.
        is_bare_missing = (first < 0) & (second == _NO_ALLELE)
        scale[is_bare_missing] = 1
        total = np.nansum(dosages, axis=0)
        if (is_ambiguous := is_bare_missing & (total > 0) & (total <= 1)).any():
            scale[is_ambiguous] = self._infer_dosage_scale(chrom)[is_ambiguous]
        return dosages * scale

    def _infer_dosage_scale(self, chrom: str) -> Values:
        """Return 2 for the samples that other calls show to be haploid here, 1 for diploid, else NaN."""
        first, second = self._alleles
        haploid = second[first >= 0] == _NO_ALLELE
        if chrom != "X":
            return np.full(len(first), 2.0 if haploid.all() else np.nan if haploid.any() else 1.0)
        if not haploid.any() and is_within_spans(np.array(self.record.POS), PAR_IN_SOME_BUILD):
            return np.ones(len(first))
        sex = self.decoder.read_sex()
        all_diploid = len(haploid) and not haploid.any() and not (sex == MALE).any()
        return np.select([sex == MALE, (sex == FEMALE) | bool(all_diploid)], [2, 1], np.nan)

    def _read_hds(self) -> Values:
        """Return the (1, samples) sums of haplotype dosages. A single one is haploid, and is doubled."""
        values = self._read_numbers("HDS")
        if self.n_alts > 1 or values.shape[1] > 2:
            return self._skip_field(values, "HDS for more than one ALT or two haplotypes. Give DS or GT.")
        first = values[:, 0]
        last = values[:, -1]
        single = np.isnan(last) | (values.shape[1] == 1)
        if single.any():
            last = np.where(single, np.where(self._alleles[1] == _NO_ALLELE, first, np.nan), last)
        return (first + last)[None]

    def _read_gp(self) -> Values:
        """Return the (ALT alleles, samples) dosages of GP."""
        return self._compute_dosages(self._read_probabilities("GP"), self.n_alts).T

    def _read_lgp(self) -> Values:
        """Return the (ALT alleles, samples) dosages of LGP."""
        probabilities = self._read_probabilities("LGP")
        dosages = np.zeros((self.decoder.n_samples, self.n_alts))
        allele_lists, list_indices = np.unique(self._local_alleles[:, 1:], axis=0, return_inverse=True)
        for list_index, listed in enumerate(allele_lists):
            rows = np.flatnonzero(list_indices == list_index)
            alts = listed[listed <= self.n_alts] - 1
            dosages[np.ix_(rows, alts)] = self._compute_dosages(probabilities[rows], len(alts))
        dosages[np.isnan(dosages).any(axis=1) | ~(np.nansum(probabilities, axis=1) > 0)] = np.nan
        return dosages.T

    def _read_probabilities(self, field: str) -> Values:
        """Return the (samples, genotypes) values of `field`; NaN if they are equal and GT is missing."""
        values = self._read_numbers(field)
        highest = np.fmax.reduce(values, axis=1)
        lowest = np.fmin.reduce(values, axis=1)
        if self.decoder.allows_phred and (highest > 1.02).any():
            values = np.where((highest > 0)[:, None], 10 ** (-values.astype(float) / 10), np.nan)
            values /= np.nansum(values, axis=1, keepdims=True).clip(1e-300)
            values[self._lacks_reads()] = np.nan  # a caller's prior, not an imputed dosage
        if self.has_calls:
            values[(highest - lowest < 0.011) & (self._alleles[0] < 0)] = np.nan
        return values

    def _compute_dosages(self, probabilities: Values, n_alts: int) -> Values:
        """Return (samples, `n_alts`) dosages. The number of a sample's `probabilities` gives its ploidy."""
        value_counts = (~np.isnan(probabilities)).sum(axis=1)
        totals = np.nansum(probabilities, axis=1, dtype=float)
        dosages = np.full((len(value_counts), n_alts), np.nan)
        is_decoded = totals == 0
        for ploidy in (1, 2):
            counts = get_allele_counts(n_alts + 1, ploidy)[:, 1:]
            rows = (value_counts == len(counts)) & (
                np.abs(totals - 1) < 0.02
            )  # rounded to two decimals at worst
            if rows.any():
                dosages[rows] = (probabilities[rows, : len(counts)] @ counts / totals[rows, None]).round(9)
                is_decoded |= rows
        if not is_decoded.all():
            self.skip_reasons.append(
                "only GP, and its values are not probabilities of haploid or diploid genotypes "
                "that sum to 1. Give a file with GT or DS."
            )
        return dosages
