"""The methods paragraph, from the options that a scan ran with."""

from collections.abc import Iterable, Iterator

from svspark.errors import join_with_and
from svspark.models.family import Family, Record, select_family

_MAX_LISTED_TRAITS = 6
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_TRANSFORMS = {
    "rank": "rank-normalised",
    "standardize": "standardised",
    "none": "left on the original scale",
}


def _format_number(number: float) -> str:
    mantissa, _, exponent = f"{number:g}".partition("e")
    return f"{mantissa}×10{str(int(exponent)).translate(_SUPERSCRIPTS)}" if exponent else mantissa


def paragraph(summary: Record) -> str:
    """Return the methods paragraph of the `scan` or `sets` result that `summary` describes."""
    options = summary["options"]
    traits = summary["traits"]
    kinds = {name: "tied" if trait["heavily_tied"] else trait["type"] for name, trait in traits.items()}
    # The disease may be scanned beside its secondary traits.
    trait_options = {
        name: options if trait["secondary"] else options | {"primary": None} for name, trait in traits.items()
    }
    families = {name: select_family(name, kind, trait_options[name]) for name, kind in kinds.items()}
    tests = {
        (families[name].describe_test(kind, trait_options[name]), kind): None for name, kind in kinds.items()
    }
    sentences = [
        f"Association tests were run with svspark {summary['versions']['svspark']}, each trait on the "
        "samples with complete data.",
        *_describe_models(options, traits, families),
        *dict.fromkeys(
            sentence
            for name, family in families.items()
            for sentence in family.get_methods_text(trait_options[name])
        ),
        *_describe_covariates(options, traits),
        *_describe_structure(summary.get("structure"), traits),
        *_describe_polygenic_scores(options, traits),
        *(
            _describe_set_tests(summary)
            if summary["command"] == "sets"
            else _describe_variant_tests(options, traits, tests)
        ),
        *_describe_filters(summary),
        *(
            ()
            if summary["command"] == "sets" or summary["format_version"] == 1
            else _describe_post_processing(summary)
        ),
    ]
    return " ".join(sentences)


def _describe_models(options: Record, traits: Record, families: dict[str, Family]) -> Iterator[str]:
    groups: dict[tuple[str, str, str], list[str]] = {}
    for name, trait in traits.items():
        time_scale = trait["null_fit"].get("time_scale")  # present only if the table gave dates
        model_options = {**options, "entry": ()} if time_scale else options
        model = f"modelled by {families[name].describe_model(trait['type'], model_options)}"
        model += f", with time in {time_scale}" if time_scale else ""
        treatment = f"{_TRANSFORMS[trait['transform']]} and {model}" if trait["transform"] else model
        groups.setdefault((trait["type"].replace("_", "-"), treatment, trait["beta_unit"]), []).append(name)
    for (kind, treatment, unit), names in groups.items():
        subject = (
            f"The {len(names)} {kind} traits"
            if len(names) > _MAX_LISTED_TRAITS
            else f"The {kind} trait{'s' * (len(names) > 1)} {join_with_and(names)}"
        )
        yield f"{subject} {'were' if len(names) > 1 else 'was'} {treatment}. Unit of effect: {unit}."


def _describe_covariates(options: Record, traits: Record) -> Iterator[str]:
    covariate_names = {name: None for trait in traits.values() for name in trait["covariates"]}
    if covariates := [
        name for name in covariate_names if name[0] != "(" and name not in options["condition"]
    ]:
        yield (
            f"The covariates were {join_with_and(covariates)}."
            if covariates[1:]
            else f"The covariate was {covariates[0]}."
        )
    if any(name.startswith("(environment ×") for name in covariate_names):
        yield f"The products of {options['interaction']} with the covariates were included."
    if heteroscedastic := [name for name, trait in traits.items() if trait.get("spread")]:
        trait_list = (
            f"{len(heteroscedastic)} traits"
            if len(heteroscedastic) > _MAX_LISTED_TRAITS
            else join_with_and(heteroscedastic)
        )
        yield f"The residual standard deviation of {trait_list} was log-linear in the covariates."
    if any(any(trait.get("primary_shape") or ()) for trait in traits.values()):
        yield f"A fitted transform made {options['primary']} normal."
    if options["condition"]:
        yield f"The tests were conditioned on {join_with_and(options['condition'])}."


def _format_range(values: list[int]) -> str:
    """Return "min to max" of `values`, or one number if all are equal."""
    return " to ".join(dict.fromkeys(f"{end:,}" for end in (min(values), max(values))))


def _describe_structure(structure: Record | None, traits: Record) -> Iterator[str]:
    if not structure:
        return
    if any(counts := [trait["n_components"] for trait in traits.values()]):
        yield (
            f"The leading principal components of {structure['n_markers']:,} common, nearly independent "
            f"variants were added as covariates ({_format_range(counts)} for each trait)."
        )
    if (chi2 := structure.get("null_chi2")) is not None:
        yield (
            "Corrected for related pairs and principal components alone, null variants of a polygenic trait "
            f"were expected to have a mean χ² of {chi2:.2f} in this cohort."
        )
    if structure.get("model") == "dense":
        matrix = "a given relationship matrix"
        if count := structure["n_dense_markers"]:
            matrix = f"the genomic relationship matrix of {count:,} variants, less the tested chromosome"
        yield f"The estimates and tests are those of a mixed model of the working residuals, with {matrix}."
        return
    if structure["kinship_from"] is None:
        yield "Relatedness was not checked."
        return
    source = {"markers": "the genotypes", "pedigree": "the pedigree", "table": "a kinship table"}
    source_clause = f"Relatives were identified from {source[structure['kinship_from']]}"
    if not any(trait["n_related"] for trait in traits.values()):
        yield f"{source_clause}, and none were among the samples analysed."
        return
    yield (
        f"{source_clause}. The variance of each score was corrected for them, and the tail of a rare "
        "variant's for the relatedness of its carriers."
    )
    if any(trait["mixed_model"] for trait in traits.values()):
        yield "Continuous traits were weighted as in a linear mixed model with a sparse kinship matrix."


def _describe_polygenic_scores(options: Record, traits: Record) -> Iterator[str]:
    if fits := [trait["polygenic"] for trait in traits.values() if trait.get("polygenic")]:
        variant_counts = [fit["n_variants"] for fit in fits]
        yield (
            f"A polygenic model of {_format_range(variant_counts)} variants was fitted with "
            "spike-and-slab priors in ten folds. Its held-out leave-one-chromosome-out score entered as a "
            "covariate wherever that raised the effective sample size."
        )
    elif options["loco"]:
        yield "Leave-one-chromosome-out polygenic predictions entered as a further covariate."


def _describe_variant_tests(
    options: Record, traits: Record, test_kinds: Iterable[tuple[str, str]]
) -> Iterator[str]:
    """Yield sentences on the coding and the tests. `test_kinds` holds (test description, trait kind)."""
    if options["coding"] == "max3":
        yield (
            "Each variant was tested under dominant, additive and recessive coding, and its p-value (MAX3) "
            "corrects the smallest of the three for their correlation; effects are additive, per alternate "
            "allele."
        )
    else:
        yield f"Genotypes were given {options['coding']} coding for the alternate allele."
    tests: dict[str, list[str]] = {}
    for test, kind in test_kinds:
        tests.setdefault(test, []).append(kind.replace("tied", "heavily tied").replace("_", "-"))
    descriptions = [f"{test} for {join_with_and(kinds)} traits" for test, kinds in tests.items()]
    yield f"P-values are from {', and from '.join(descriptions if len(tests) > 1 else tests)}."
    if any(trait["status"].get("separated") for trait in traits.values()):
        yield "Where all carriers shared one extreme outcome, the effect was estimated with Firth's penalty."


def _describe_set_tests(summary: Record) -> Iterator[str]:
    options = summary["options"]
    by_gene = summary["format_version"] > 1
    limits = [f"{cutoff:g}" for cutoff in sorted(set(options["max_maf"]))]
    cut_offs = join_with_and(limits) + " in turn" * (len(limits) > 1)
    if masks := summary.get("masks"):
        joined = {name: "+".join(annotations) for name, annotations in masks.items()}
        mask_labels = [name if name == terms else f"{name} ({terms})" for name, terms in joined.items()]
        yield f"Annotations defined the mask{'s' * (len(masks) > 1)} {join_with_and(mask_labels)}."
    weights = "the supplied" if summary.get("set_weights") == "given" else "Beta(1, 25)"
    yield (
        f"In each set{' and mask' * bool(masks)}, the variants with a minor allele frequency of at most "
        f"{cut_offs}{', and the singletons alone,' * bool(masks)} were tested together by burden, "
        f"SKAT{', SKAT-O' * by_gene} and ACAT-V tests on their efficient scores, with {weights} weights. "
        "Outside the burden test, variants of minor allele count 10 or less were collapsed. A Cauchy "
        "combination joined the burden, SKAT and ACAT-V p-values."
    )
    if window_kb := options.get("condition_kb"):
        yield (
            "Sets with p under 0.001, or under the significance threshold, were tested again given the "
            f"common variants within {window_kb:g} kb that had p < 10⁻⁶, chosen by forward selection."
        )
    if by_gene and (masks or len(limits) > 1):
        yield "Simes' rule joined a set's distinct masks and cut-offs into one p-value."
    if by_gene:
        is_discrete = any(trait["type"] in ("binary", "ordinal") for trait in summary["traits"].values())
        odds = ", as a log odds ratio from the logistic model for discrete traits" * is_discrete
        yield f"The effect of carrying any minor allele (a dosage of 0.5 or more) was estimated{odds}."


def _describe_missing_calls_in_sets(format_version: int) -> Iterator[str]:
    if format_version == 1:
        yield "Missing calls took the mean in single scores, and were predicted from the covariates in sums."
    else:
        yield (
            "Samples with a missing call were left out of that variant's own score. In sums of variants, "
            "missing calls were predicted from the covariates where that moved the score by over 0.02 "
            "standard errors, and otherwise counted as no minor allele."
        )
    yield "In sums and covariances, a minor allele dosage of 0.05 or less counted as 0."


def _describe_post_processing(summary: Record) -> Iterator[str]:
    options = summary["options"]
    traits = summary["traits"].values()
    if any(trait.get("fine_mapping") for trait in traits):
        yield (
            f"Each region was fine-mapped with SuSiE (Wang et al. 2020; Zou et al. 2022), for up to "
            f"{options['max_signals']} signals, from the z-scores and the analysed samples' LD, adjusted for "
            "the covariates. The 95% credible sets whose variants all had |r| ≥ 0.5 were kept, and a clump "
            "that the signals explained was joined to their locus."
        )
    if options["link"] == "probit" and any(trait["type"] == "binary" for trait in traits):
        yield (
            "Odds ratios are from the logistic model."
            if options["interaction"]
            else "Odds ratios are from the logistic model at the lead variants, and elsewhere were "
            "converted from the probit effects."
        )


def _describe_filters(summary: Record) -> Iterator[str]:
    options = summary["options"]
    is_set_test = summary["command"] == "sets"
    names = {
        "min_mac": "minor allele count",
        "min_maf": "minor allele frequency",
        "min_call_rate": "call rate",
        "min_hwe": "Hardy-Weinberg exact p-value",
        "min_info": "imputation info",
    }
    if is_set_test:
        yield f"Sets needed a total {names.pop('min_mac')} of at least {options['min_mac']:g}."
    if limits := [f"{name} ≥ {_format_number(options[key])}" for key, name in names.items() if options[key]]:
        yield f"Variants were used if they had {join_with_and(limits)}."
    if is_set_test:
        yield from _describe_missing_calls_in_sets(summary["format_version"])
    elif summary["format_version"] > 1 or (options["method"] == "published" and options["primary"]):
        yield "Samples with a missing call were left out of that variant's test."
    else:  # results in format 1
        yield (
            "Missing calls took the variant's mean, and results with p < 10⁻⁴ were refitted on the called "
            "samples."
        )
    yield f"The significance threshold was p < {_format_number(options['threshold'])}."
    if corrected := summary.get("corrected_threshold"):
        rounded = _format_number(float(f"{corrected:.2g}"))
        yield f"Bonferroni's correction for the number of traits made it p < {rounded}."
    if clumping := summary.get("clumping"):
        yield (
            f"Loci were formed by LD clumping in the analysed samples (r² ≥ {clumping['r2']:g} within "
            f"{clumping['kb']:g} kb of the lead variant"
            f"{', or as far as LD reached' if clumping.get('follows_ld') else ''})."
        )
