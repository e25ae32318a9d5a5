"""Traits on their way to the workers, which open them in batches that fit in memory."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from svspark.association.scanner import PreparedTrait
from svspark.association.trait_batch import TraitBatch
from svspark.errors import InputError
from svspark.execution import worker_cache
from svspark.execution.payloads import EncryptedPayload
from svspark.io.storage import Location
from svspark.options import extract_options
from svspark.options.association import FilterOptions, ModelOptions
from svspark.study.assembly import Study
from svspark.study.phenome import TooFewCases

log = logging.getLogger(__name__)
BATCH_BYTES = 720 << 20  # with its libraries and temporaries, a worker then stays under 1.5 GB
_decrypt_sample_set = lru_cache(1)(EncryptedPayload.decrypt)


@dataclass(frozen=True)
class TraitPayload:
    """One trait's encrypted data, options and null fit. All traits of a run share the payload `samples`."""

    name: str
    samples: EncryptedPayload
    columns: EncryptedPayload
    model: ModelOptions
    filters: FilterOptions
    null_fit_cache: dict[str, Any] = field(default_factory=dict, compare=False)
    n_components: int | None = None  # once the null fit has chosen them
    working_bytes: int = 0  # that a worker needs to scan it

    def open(self) -> PreparedTrait:
        """Decrypt the trait. A process decrypts the shared samples only once."""
        trait = replace(self.columns.decrypt(), samples=_decrypt_sample_set(self.samples))
        if self.n_components is not None:
            trait = replace(trait, n_components=self.n_components)
        return PreparedTrait(trait, self.model, self.filters, {"": dict(self.null_fit_cache)})


@dataclass(frozen=True)
class TraitPayloads:
    """A study's traits: the payloads of those to scan, and why the others failed or were skipped."""

    traits: list[TraitPayload] = field(default_factory=list)
    digests: dict[str, str] = field(default_factory=dict)  # of each trait's data, for the run's fingerprint
    failed: dict[str, InputError] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_study(
        cls, study: Study, model: ModelOptions, filters: FilterOptions, directory: Location | None
    ) -> TraitPayloads:
        """Encrypt the traits of `study` into files of `directory`, or without one, in memory."""
        payloads = cls()
        samples = EncryptedPayload.encrypt(study.sample_set, directory)
        options = extract_options(model, ModelOptions), extract_options(filters, FilterOptions)
        samples_digest = study.sample_set.digest()
        for name in study.trait_names:
            try:
                trait = study.trait(name)
            except TooFewCases as error:
                log.info("Skipped: %s", error)
                payloads.skipped[name] = str(error)
                continue
            except InputError as error:
                payloads.failed[name] = error
                continue
            columns = EncryptedPayload.encrypt(replace(trait, samples=None), directory)  # type: ignore[arg-type]
            payloads.traits.append(TraitPayload(name, samples, columns, *options))
            payloads.digests[f"the data of {name}"] = samples_digest + trait.digest()
        if not payloads.traits:
            raise payloads.create_error()
        return payloads

    def create_error(self) -> InputError:
        """Return an error with the distinct causes of the failed traits, or else of the skipped ones."""
        return InputError("\n".join(dict.fromkeys(map(str, (self.failed or self.skipped).values()))))


Batch = tuple[TraitPayload, ...]


def split_into_batches(traits: Sequence[TraitPayload]) -> list[Batch]:
    """Split `traits` into consecutive batches of at most BATCH_BYTES, or of a single trait."""
    batches: list[Batch] = []
    for trait in traits:
        if not batches or sum(member.working_bytes for member in (*batches[-1], trait)) > BATCH_BYTES:
            batches.append(())
        batches[-1] += (trait,)
    return batches


def load_batch(batch: Batch) -> TraitBatch:
    """Open `batch`. Consecutive tasks of one worker reuse its traits' tables."""
    return worker_cache.get_or_create(batch, lambda: TraitBatch(trait.open() for trait in batch))


def clear_decrypted_data() -> None:
    """Free all that this process has opened, so that a caller's session does not keep it."""
    worker_cache.clear_cache()
    _decrypt_sample_set.cache_clear()
