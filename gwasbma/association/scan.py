"""The scan: a lazy computation from genotypes to Bayes factors and posteriors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from gwasbma.association.condition import read_conditions
from gwasbma.association.genes import read_genes
from gwasbma.association.job import ScanJob
from gwasbma.association.methods import score_block
from gwasbma.association.plan import Plan, plan_methods
from gwasbma.association.scan_model import ScanModel
from gwasbma.association.variables import QC_FAILURE, RELATIVES, VARIABLES
from gwasbma.errors import InputError
from gwasbma.execution.tasks import broadcast_value
from gwasbma.execution.warning_log import record_warnings
from gwasbma.genotypes.blocks import Block, get_dosage_field, split_blocks
from gwasbma.genotypes.dataset import drop_dosages, get_original_calls, require_axes
from gwasbma.genotypes.opening import Location
from gwasbma.genotypes.sex_linkage import detect_sex_linkage
from gwasbma.io import sex
from gwasbma.io.column import Missing
from gwasbma.io.disclosure import remove_trait_range
from gwasbma.io.names import check_trait_count, list_other_names
from gwasbma.io.people import expand_sample_columns, list_sample_columns
from gwasbma.kernels.evidence import MODELS, MODES
from gwasbma.redaction import strip_credentials
from gwasbma.stats.study import Study, define_study
from gwasbma.stats.thresholds import Thresholds
from gwasbma.whole_genome.saved import VARIABLES as NULL_MODEL_VARIABLES
from gwasbma.whole_genome.saved import build_null_model_variables
from gwasbma.whole_genome.selection import choose_model


def scan(
    ds: xr.Dataset,
    traits: str | Sequence[str] | None = None,
    *,
    all_traits: bool = False,
    inverse_normal: bool = False,
    covariates: str | Sequence[str] = (),
    pcs: int = 0,
    unrelated: bool = False,
    sample_qc: bool = True,
    mixed_model: str = "auto",
    model_genotypes: xr.Dataset | Location | Iterable[Location] | None = None,
    null_model: Location | None = None,
    split: Mapping[str, float] | None = None,
    trait_types: Mapping[str, str] | None = None,
    missing: Missing = (),
    prior: Sequence[float] | None = None,
    thresholds: Thresholds | None = None,
    min_info: float | None = None,
    hard_calls: bool = False,
    finemap: bool = True,
    condition: str | Sequence[str] = (),
    genes: Location | None = None,
    as_published: bool = False,
    merge: bool = True,
) -> xr.Dataset:
    """Compute the evidence that each variant acts on each trait, or on two traits jointly.

    Parameters
    ----------
    ds
        An sgkit Dataset with the traits and covariates as `sample_` variables.
    traits
        Names without `sample_`, ranges (`y1-y20`) or patterns (`subtype_*`). The default is the trait of a
        `.fam`. Two traits, Da and Db, are analysed jointly. Three to 500 are each analysed in their own
        samples, and one that cannot be analysed is skipped with a warning.
    all_traits
        Whether to scan every sample variable but the covariates and sex, in place of `traits`.
    inverse_normal
        Whether to replace quantitative traits with the normal quantiles of their ranks.
    covariates
        The names of numeric or categorical covariates.
    pcs
        The number of principal components to add as covariates. They are computed at once.
    unrelated
        Whether to exclude one sample of each pair of close relatives. They are found at once.
    sample_qc
        Whether to exclude samples that fail on call rate, heterozygosity or sex. They are found at once.
    mixed_model
        "auto" uses the mixed model if the samples are related or differ in ancestry, or if a trait's scores
        are inflated. "on" and "off" decide regardless. The model is fitted at once.
    model_genotypes
        Genome-wide calls, as a Dataset or paths, for the mixed model, sample QC, `pcs` and `unrelated`. The
        default is `ds`.
    null_model
        The directory of an earlier scan of these traits, whose samples, components and model are reused.
    split
        For a quantitative trait to be made binary, the value from which a sample is a case.
    trait_types
        A trait's type, "binary", "quantitative" or "probability", where it should not be inferred.
    missing
        Further codes for a missing value.
    prior
        Fixed prior probabilities of M0, Ma, Mb and Mab, or of M0 and Ma. By default they are estimated.
    thresholds
        The limits at which variants are flagged; by default `Thresholds()`.
    min_info
        The imputation quality below which a variant is flagged, in place of that of `thresholds`.
    hard_calls
        Whether to ignore any dosages.
    finemap
        Whether `hits` and `save_scan` fine-map the loci.
    condition
        The IDs of variants whose genotypes are added as covariates.
    genes
        A GFF3, GTF or BED file, for each locus's nearest gene and the report's gene track.
    as_published
        Whether to follow the paper exactly: no quality control or clumping, equal priors, X as an autosome.
    merge
        Whether to return the variables of `ds` too.

    Returns
    -------
    xarray.Dataset
        A lazy Dataset with `variant_lnbf` (variants, models, modes) and the other variables of
        `gwasbma.association.variables`. `results`, `hits` and the plots compute it into memory, once between
        them. `save_scan` streams it to disk. With three or more traits, the variables have the further
        dimension `scan_traits`: see `select_trait` and `pleiotropy`.

    References
    ----------
    Hartley et al. (2012). Bayesian methods for multivariate modeling of pleiotropic SNP associations and
    genetic risk prediction. Frontiers in Genetics 3:176.
    """
    ds = drop_dosages(ds) if hard_calls or as_published else ds
    require_axes(ds)
    if not ds.sizes["variants"]:
        raise InputError("The Dataset has no variants. Check the selection.")
    traits = _list_traits(ds, traits, covariates, all_traits)
    check_trait_count(len(traits), ds.sizes["samples"])
    is_per_trait = len(traits) > 2
    thresholds = None if as_published else thresholds or Thresholds()
    if thresholds and min_info is not None:
        thresholds = replace(thresholds, info=min_info)
    with record_warnings() as warning_log:
        ds = ds if as_published else detect_sex_linkage(ds)
        gene_table = None if genes is None else read_genes(genes, ds)
        conditions = read_conditions(ds, condition)
        define = partial(
            define_study, ds, traits, covariates, pcs=pcs, unrelated=unrelated, split=split,
            trait_types=trait_types, missing=missing, sample_qc=sample_qc and not as_published,
            inverse_normal=inverse_normal, is_per_trait=is_per_trait,
        )  # fmt: skip
        study, model, model_summary = choose_model(
            ds, define, mixed_model, model_genotypes, null_model, as_published
        )
        study = conditions.add_covariates(study)
        models = list(MODELS[1 : 2 if is_per_trait else 2 * len(study.traits)])
        fixed_prior = _normalize_prior(prior, models, as_published)
        if is_per_trait:
            from gwasbma.association import many_traits

            study, model, trait_plans, plan = many_traits.plan_traits(ds, study, thresholds, model)
            blocks, score = many_traits.split_trait_blocks(ds, study), many_traits.score_trait_block
            trait_settings = {each.name: each.describe_trait(len(plan.methods)) for each in trait_plans}
            encoding: dict[str, Any] = {
                "trait_models": {
                    each.name: each.build_scan_model(len(plan.methods), gene_table) for each in trait_plans
                }
            }
        else:
            plan = plan_methods(ds, study, thresholds, model)
            blocks, score = split_blocks(ds, dosages=True), score_block
            trait_settings = {
                each.name: {"kind": each.kind, "coding": remove_trait_range(each.coding)}
                for each in study.traits
            }
            encoding = {"scan_model": ScanModel(study, tuple(plan.methods.values()), model, gene_table)}
    # Variants of one group share their priors. The groups are labelled by the coordinate `routes`.
    prior_groups, group_names = plan.method_index, list(plan.methods)

    null_model_variables = {} if null_model else build_null_model_variables(study, model, "sample_id" in ds)
    if not pcs and ("pcs" in ds.dims or "sample_id" not in ds):  # the model's would replace the caller's own
        study = replace(study, components=None)
    trait_names = [trait.name for trait in study.traits]
    coordinates = {"models": models, "modes": list(MODES), "scan_traits": trait_names, "routes": group_names}
    sizes = {name: len(labels) for name, labels in coordinates.items()}
    job = ScanJob(
        blocks=_bind_methods(blocks, plan, as_published),
        edges=np.array([0, *(block.variants.stop for block in blocks)]),
        key=(plan, as_published),
        prior_groups=prior_groups,
        fixed_prior=fixed_prior,
        sizes=sizes | {"classes": study.n_classes, "alt_counts": 3},
        calls=get_original_calls(ds),
        score_block=score,
        is_per_trait=is_per_trait,
    )
    arrays = {
        "variant_route": prior_groups,
        "sample_scanned": study.used,
        "sample_scan_trait": np.column_stack([trait.values for trait in study.traits]),
    }
    # In JSON's types, so that the Dataset can be saved. Further entries are copied into summary.json.
    settings = {
        "traits": trait_settings,
        **({"skipped_traits": dict(study.skipped)} if is_per_trait else {}),
        "covariates": list(study.covariates.names) if study.covariates else [],
        "pcs": 0 if study.components is None else len(study.components.explained),
        "mixed_model": model_summary,
        "people": study.sample_counts,
        "fixed_prior": None if fixed_prior is None else fixed_prior.tolist(),
        "as_published": as_published,
        "genotype_field": get_dosage_field(ds) or "hard calls",
        "options": {
            "inverse_normal": inverse_normal,
            "pcs": pcs,
            "unrelated": unrelated,
            "sample_qc": sample_qc,
            "mixed_model": mixed_model,
            "null_model": None if null_model is None else strip_credentials(str(null_model)),
            "finemap": finemap and not as_published,
            "condition": conditions.ids,
            "genes": None if genes is None else strip_credentials(str(genes)),
            **(asdict(thresholds) if thresholds else {}),
        },
        "sizes": {name: ds.sizes[name] for name in ("variants", "samples")} | sizes,
        "warnings": warning_log.list_messages(),
    }
    scanned = xr.Dataset(
        job.create_lazy_variables()
        | {name: (VARIABLES[name].dims, array, VARIABLES[name].attrs) for name, array in arrays.items()}
        | _build_study_variables(study, ds.sizes["variants"])
        | null_model_variables,
        coords={name: np.array(labels, object) for name, labels in coordinates.items()},
        attrs={"scan": settings},
    )
    if merge:
        outdated = [*scanned.variables, *VARIABLES, *RELATIVES, *NULL_MODEL_VARIABLES]
        remaining = ds.drop_vars(outdated, errors="ignore")
        scanned = remaining.assign(scanned.data_vars).assign_attrs(scanned.attrs)
    scanned.encoding = {
        name: value for name, value in scanned.encoding.items() if name not in ("scan_model", "trait_models")
    } | encoding
    return scanned


def _list_traits(
    ds: xr.Dataset, traits: str | Sequence[str] | None, covariates: str | Sequence[str], all_traits: bool
) -> list[str]:
    if not all_traits:
        return expand_sample_columns(ds, () if traits is None else traits)
    if traits:
        raise InputError("Give `traits` or `all_traits=True`, not both.")
    outputs = {*VARIABLES, QC_FAILURE, *NULL_MODEL_VARIABLES}
    columns = [name for name in list_sample_columns(ds) if f"sample_{name}" not in outputs]
    names = list_other_names(columns, [*expand_sample_columns(ds, covariates), *sex.COLUMNS])
    return [name for name in names if not ds[f"sample_{name}"].attrs.get("fam")] or names


def _bind_methods(blocks: Sequence[Block], plan: Plan, as_published: bool) -> list[tuple[Any, ...]]:
    """Return each block's arguments of `score_block`. A method that it does not use is None."""
    methods, arguments = [broadcast_value(method) for method in plan.methods.values()], []
    for block in blocks:
        method_index = plan.method_index[block.variants]
        counts = np.bincount(method_index, minlength=len(methods))
        used_methods = [method if count else None for method, count in zip(methods, counts, strict=True)]
        null_index, flags = plan.null_index[block.variants], plan.flags[block.variants]
        arguments.append((block.calls, used_methods, method_index, null_index, flags, as_published))
    return arguments


def _build_study_variables(study: Study, variant_count: int) -> dict[str, Any]:
    variables: dict[str, Any] = {QC_FAILURE: ("samples", study.qc_failures.astype(object))}
    if study.components is not None:
        from gwasbma.stats.pca import build_component_variables

        variables |= build_component_variables(study.components, variant_count)
    if study.relatives is not None:
        variables |= {
            name: ("pairs", values) for name, values in zip(RELATIVES, study.relatives, strict=True)
        }
    return variables


def _normalize_prior(
    prior: Sequence[float] | None, models: list[str], as_published: bool
) -> np.ndarray | None:
    """Return the fixed prior probabilities, or None if they are to be estimated."""
    if prior is None:
        return np.full(1 + len(models), 1 / (1 + len(models))) if as_published else None
    weights = np.array(prior, float)
    if weights.shape != (1 + len(models),) or not (np.isfinite(weights) & (weights > 0)).all():
        raise InputError(
            f"`prior` needs a positive number for each of {', '.join(['M0', *models])}, in order."
        )
    return weights / weights.sum()
