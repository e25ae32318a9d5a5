"""Accumulates a hit region's clumps and fine-mapping results, and builds its output tables."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from svspark.genotypes.source import VARIANT_SCHEMA
from svspark.loci.clumping import NO_LEAD, select_leads
from svspark.loci.fine_mapping import Signals
from svspark.loci.region_variants import HitRegion
from svspark.loci.susie import CredibleSet
from svspark.loci.tables import FineMappingStatus, LociTables
from svspark.loci.windows import Window
from svspark.results.names import get_variant_name


@dataclass
class LocusBuilder:
    """A locus is identified by its lead's row in `variants`, until all the trait's loci are numbered."""

    hit_region: HitRegion
    variants: pd.DataFrame  # from read_region_variants, with the `lead` of each variant's clump
    regions: pd.DataFrame
    _mapped: dict[int, FineMappingStatus] = field(default_factory=dict)  # by the lead of each clump
    _shadow_clumps: dict[int, int] = field(default_factory=dict)
    _sets: list[tuple[int, CredibleSet]] = field(default_factory=list)
    _inclusion: list[pd.Series] = field(default_factory=list)

    def add_signals(self, window: Window, signals: Signals) -> None:
        self._mapped |= dict.fromkeys(
            window.leads, FineMappingStatus.whole if window.is_complete else FineMappingStatus.partial
        )
        self._shadow_clumps |= signals.shadow_clumps
        self._sets += signals.sets
        self._inclusion.append(signals.inclusion)

    def mark_failed(self, window: Window) -> None:
        """Mark the loci of `window` as failed, unless their signals were added already."""
        self._mapped = dict.fromkeys(window.leads, FineMappingStatus.failed) | self._mapped

    def build_tables(self, threshold: float) -> LociTables:
        """Return the tables, with shadow clumps merged into their loci. A hit has p < `threshold`."""
        variants = self.variants.assign(
            trait=self.hit_region.trait,
            lead=self.variants["lead"].replace(self._shadow_clumps),
            pip=pd.concat(self._inclusion) if self._inclusion else np.nan,
        )
        members = self._build_set_table()
        signal = members["signal"][~members.index.duplicated()]
        regions = self.regions[~self.regions["locus"].isin(list(self._shadow_clumps))]
        return LociTables(
            self._build_locus_table(variants, threshold),
            regions.join(variants.assign(signal=signal)),
            members.join(variants),
        )

    def _build_set_table(self) -> pd.DataFrame:
        counts: dict[int, int] = {}
        members, rows = [], []
        for lead, credible_set in self._sets:
            counts[lead] = counts.get(lead, 0) + 1
            members += [
                (
                    lead,
                    counts[lead],
                    len(credible_set.rows),
                    credible_set.coverage,
                    credible_set.min_correlation**2,
                )
            ] * len(credible_set.rows)
            rows += credible_set.rows.tolist()
        return pd.DataFrame(
            members, pd.Index(rows, int), ["locus", "signal", "set_size", "coverage", "min_r2"]
        )

    def _build_locus_table(self, variants: pd.DataFrame, threshold: float) -> pd.DataFrame:
        clumped, loci = variants[variants["lead"] != NO_LEAD], select_leads(variants)
        non_leads = clumped[clumped["lead"] != clumped.index]
        names = pd.Series(
            map(get_variant_name, non_leads[VARIANT_SCHEMA.names].to_dict("records")), non_leads.index, str
        )
        spans, mapped = clumped["pos"].groupby(clumped["lead"]), pd.Series(self._mapped, loci.index, object)

        def count_by_lead(leads: list[int]) -> pd.Series:
            counts = pd.Series(leads, dtype=int).value_counts().reindex(loci.index, fill_value=0)
            return counts.where(mapped.isin([FineMappingStatus.whole, FineMappingStatus.partial]))

        return loci.assign(
            locus=loci.index,
            start=spans.min(),
            end=spans.max(),
            n_variants=spans.size(),
            n_hits=(clumped["p"] < threshold).groupby(clumped["lead"]).sum(),
            members=names.groupby(non_leads["lead"]).agg(",".join).reindex(loci.index, fill_value=""),
            n_signals=count_by_lead([lead for lead, _ in self._sets]),
            n_echoes=count_by_lead(list(self._shadow_clumps.values())),
            fine_mapping=mapped.map(str, "ignore"),
        )
