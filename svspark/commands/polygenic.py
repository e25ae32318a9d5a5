"""`svspark polygenic`, and the polygenic step that `scan` and `sets` can run first."""

import logging
from dataclasses import replace
from functools import partial

from svspark.association import preparation
from svspark.association.null_fits import fit_null_models
from svspark.association.trait_payloads import TraitPayloads, clear_decrypted_data
from svspark.commands.background import create_adjustment_loader
from svspark.execution.executor import Executor
from svspark.execution.fingerprint import check_genotypes_unchanged, compute_fingerprint, list_input_files
from svspark.execution.output_directory import FencingToken, OutputDirectory, OutputLayout
from svspark.execution.payloads import EncryptedPayload
from svspark.execution.scratch import Scratch
from svspark.execution.spark.session import start_if_submitted, start_in_background
from svspark.genotypes.detect import open_genotypes
from svspark.genotypes.selection import Selection
from svspark.genotypes.source import GenotypeSource
from svspark.io.storage import Location
from svspark.options.association import FilterOptions
from svspark.options.polygenic import PolygenicOptions
from svspark.polygenic_model import storage as files
from svspark.polygenic_model.passes import PolygenicModel
from svspark.polygenic_model.pipeline import fit_polygenic
from svspark.polygenic_model.weights import parse_genome_build, write_catalog_weights, write_plink_weights
from svspark.results.names import make_file_stems

log = logging.getLogger(__name__)
OUTPUT = OutputLayout((files.RECORD, files.SAMPLES), (files.SCORES, files.WEIGHTS), files.list_owned_files)


def _write_model(
    output_directory: Location,
    fencing_token: FencingToken,
    stems: dict[str, str],
    genome_build: str,
    trait_index: int,
    model: PolygenicModel,
) -> None:
    """Write the scores and weights of `model`, which belongs to entry `trait_index` of `stems`."""
    fencing_token.check_valid()
    (trait, stem) = list(stems.items())[trait_index]
    variants = model.variants()
    scores_file, plink_file, catalog_file = (output_directory / file for file in files.get_trait_files(stem))
    files.write_scores(scores_file, model.loco)
    write_plink_weights(plink_file, variants, model.weights)
    write_catalog_weights(catalog_file, variants, model.weights, trait, genome_build)


def run(options: PolygenicOptions) -> str:
    """Fit and write each trait's polygenic model, and return the output directory."""
    preparation.check(options, options, more_covariates=True)
    genome_build = parse_genome_build(options.genome_build)
    start_if_submitted(options.master)
    source = open_genotypes(options.genotypes, options)
    selection = source.selection
    output = OutputDirectory(Location.from_path(options.out), OUTPUT)
    with output.open_transaction(list_input_files(options, source), options.overwrite):
        fingerprint = compute_fingerprint(options, source)
        chunks = source.chunks(selection)
        if not chunks:
            raise selection.make_empty_selection_error()
        adjustment_loader = create_adjustment_loader(options, source, output, fingerprint)
        study = preparation.open_study(options, options, source.samples, adjustment_loader)
        start_in_background(options.master, len(chunks))
        payloads = TraitPayloads.from_study(study, options, FilterOptions(), output.work_directory)
        fingerprint.analysis.update(payloads.digests)
        output.begin_run(fingerprint)
        executor = Executor.for_output(options.master, output)
        output_directory = output.destination
        try:
            fitted = fit_null_models(executor, payloads, require_all=True)
            fitted.log_results()
            traits = fitted.payloads.traits
            stems = make_file_stems(trait.name for trait in traits)
            files.write_record(output_directory, stems, None)
            files.write_sample_ids(output_directory, source.samples, study.sample_set.rows)
            write_model = partial(_write_model, output_directory, output.fencing_token, stems, genome_build)
            fits = fit_polygenic(executor, executor.create_scratch("training"), traits, chunks, write_model)
        finally:
            clear_decrypted_data()
        check_genotypes_unchanged(fingerprint, options, source)
        files.write_record(output_directory, stems, fits)
    log.info("Wrote %s. Give it to `scan` or `sets` as --loco.", output.root)
    return str(output.root)


def _save_scores(scratch: Scratch, trait_index: int, model: PolygenicModel) -> None:
    scratch.put(f"loco-{trait_index}", chroms=list(model.loco), scores=list(model.loco.values()))


def add_scores(executor: Executor, source: GenotypeSource, payloads: TraitPayloads) -> TraitPayloads:
    """Return `payloads` with each trait's LOCO scores. These are personal data, and are kept encrypted."""
    scratch = executor.create_scratch("polygenic-scores")
    payloads = fit_null_models(executor, payloads, stage_name="preliminary-null-fits").payloads

    def fit_models(stages: Executor) -> dict[str, files.Fit]:
        chunks = source.chunks(Selection())
        save_scores = partial(_save_scores, scratch)
        return fit_polygenic(stages, stages.create_scratch("training"), payloads.traits, chunks, save_scores)

    fits = executor.run_pipeline("polygenic", fit_models)
    traits = []
    for index, trait in enumerate(payloads.traits):
        arrays = scratch.get(f"loco-{index}")
        fit = fits[trait.name]
        loco = dict(zip(arrays["chroms"].tolist(), arrays["scores"])) if fit["used"] else {}
        columns = EncryptedPayload.encrypt(
            replace(trait.columns.decrypt(), loco=loco, polygenic=fit), executor.work_directory
        )
        traits.append(replace(trait, columns=columns, null_fit_cache={}))
    return replace(payloads, traits=traits)
