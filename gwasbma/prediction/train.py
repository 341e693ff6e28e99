"""Training and cross-validating models of risk and of quantitative traits."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from gwasbma.errors import InputError
from gwasbma.genotypes.contigs import get_species_settings
from gwasbma.genotypes.dataset import require_axes
from gwasbma.genotypes.sex_linkage import detect_sex_linkage
from gwasbma.io.column import Missing
from gwasbma.io.people import get_sample_ids
from gwasbma.prediction.arc_priors import PriorSource, compute_arc_prior_log_odds
from gwasbma.prediction.fitting import FAST_LEAVE_ONE_OUT_METHODS, fit_model
from gwasbma.prediction.folds import LEAVE_ONE_OUT, Folds, dichotomise_trait, make_folds, shuffle_samples
from gwasbma.prediction.methods.nested import list_candidate_sizes
from gwasbma.prediction.model import METHODS, Model
from gwasbma.prediction.problem import Problem
from gwasbma.prediction.relatives import assign_families
from gwasbma.prediction.scoring import CLASSIFIERS
from gwasbma.stats.sample_qc import build_failure_table
from gwasbma.stats.study import Study, define_study
from gwasbma.stats.thresholds import Clumping, Thresholds
from gwasbma.stats.variant_qc import VariantFilter, compute_site_flags, fit_variant_filter

log = logging.getLogger(__name__)

MAX_NESTED_SIZE = 100_000
#: The largest samples x samples x variants for which a method is refitted without each sample in turn.
_MAX_REFITTED_CALLS = 10**12


def train(
    ds: xr.Dataset, traits: str | Sequence[str] | None = None, *, method: str = "averaged", **options: Any
) -> Model:
    """Train a model of the first trait, Da, and cross-validate it. This call computes.

    Parameters
    ----------
    ds
        The genotypes, with the traits and covariates as `sample_*` variables.
    traits
        The name of Da, and optionally of a second trait, Db. The default is the `.fam` phenotype.
    method
        "averaged", "nested" (Hartley et al. 2012), or "manb", "fsnb" or "nb" (Wei et al. 2011).
    **options
        Any of the keywords below.

    Returns
    -------
    Model
        With the cross-validated measures in `summary["cv"]`.

    Other Parameters
    ----------------
    cv : int or "loo", default 10
        The number of folds, leave-one-out, or 0 for one fit with no recalibration.
    covariates, pcs, unrelated, split, trait_types, missing, thresholds, clumping
        As in `scan`. Only "averaged" accepts covariates, components, quantitative traits or class
        probabilities, and only it trains on dosages. The covariates' effects are part of the model.
    sample_qc : bool, default True
        Exclude the samples that fail on call rate, heterozygosity or sex. `excluded_samples` lists them.
    find_relatives : bool, optional
        Whether close relatives found by kinship are kept in one fold. By default they are, if there are
        enough common variants.
    ignore_fid : bool, default False
        Do not keep the samples with one family ID in one fold.
    expected_arcs : float, default 20
        For "manb" and "fsnb", the expected number of associated variants.
    arc_priors : path, DataFrame, mapping or array, optional
        For "manb" and "fsnb", the prior probability of association of some or all variants.
    size, max_size : int, optional
        For "nested", the number of variants, or the largest number to try (default 1,000).
    classifier : "single" or "ensemble", optional
        For "nested". The default is the better one, or "single" if `size` is given.
    evaluate : bool, default True
        If False, the folds only tune and recalibrate the model.
    seed : int, default 0
        Models with the same seed have the same folds, as `compare_models` requires.
    as_published : bool, default False
        Switch off quality control, clumping, recalibration, families and inner folds.

    References
    ----------
    Hartley et al. 2012, Frontiers in Genetics 3:176.
    Wei, Visweswaran and Cooper 2011, Journal of the American Medical Informatics Association 18:370.
    """
    return prepare_training(ds, traits, methods=[method], **options).fit_model(method)


@dataclass(frozen=True)
class Training:
    """Validated inputs and folds, for any of the methods given to `prepare_training`."""

    problem: Problem
    folds: Folds | None
    classifiers: Sequence[str]
    evaluate: bool

    def fit_model(self, method: str) -> Model:
        study = self.problem.study
        summary = {
            "traits": {trait.name: {"kind": trait.kind, "coding": trait.coding} for trait in study.traits},
            "covariates": list(study.covariates.names) if study.covariates else [],
            "people": study.sample_counts,
            "variants": self.problem.ds.sizes["variants"],
            "as_published": self.problem.as_published,
            **get_species_settings(self.problem.ds.attrs),
        }
        model = fit_model(
            self.problem,
            method,
            self.folds,
            classifiers=self.classifiers,
            evaluate=self.evaluate,
            summary=summary,
        )
        _log_model_warnings(model)
        if (failures := study.qc_failures).any():
            return replace(model, excluded_samples=build_failure_table(self.problem.ds, failures))
        return model


def _log_model_warnings(model: Model) -> None:
    summary = model.summary
    passing = (
        f"{summary['passing']:,} of {summary['variants']:,} variants are autosomal and pass the quality flags"
    )
    (log.warning if 2 * summary["passing"] < summary["variants"] else log.info)(f"{model.method}: {passing}.")
    if not summary["model_variants"]:
        log.warning(f"The {model.method} model has no variants, so genotypes do not affect the risks.")
    # Where it can, the whole-genome fit tests for ancestry and removes it.
    if summary["inflated"] and not summary.get("whole_genome", {}).get("ancestry_checked"):
        options = "`pcs=10`" if model.method == "averaged" else "`method='averaged'`"
        log.warning(
            f"Inflation is high for {model.traits[0]} (lambda {summary['lambda_gc']:.2f}). That is expected "
            "of a polygenic trait, of relatives, and of variants selected for their association. Otherwise "
            "the model may predict ancestry or batch, which cross-validation counts as success. "
            f"To adjust for ancestry, use {options}."
        )
    measures = summary.get("cv", {})
    if measures.get("auc_low", 1) <= 0.5 or measures.get("r2_low", 1) == 0:
        log.info(
            f"{model.method}: the genotypes do not clearly predict {model.traits[0]} in cross-validation."
        )


def prepare_training(
    ds: xr.Dataset,
    traits: str | Sequence[str] | None = None,
    *,
    methods: Sequence[str] = ("averaged",),
    cv: int | str = 10,
    covariates: str | Sequence[str] = (),
    pcs: int = 0,
    unrelated: bool = False,
    sample_qc: bool = True,
    find_relatives: bool | None = None,
    ignore_fid: bool = False,
    split: Mapping[str, float] | None = None,
    trait_types: Mapping[str, str] | None = None,
    missing: Missing = (),
    expected_arcs: float = 20,
    arc_priors: PriorSource | None = None,
    size: int | None = None,
    max_size: int = 1000,
    classifier: str | None = None,
    thresholds: Thresholds | None = None,
    clumping: Clumping | None = None,
    evaluate: bool = True,
    seed: int = 0,
    as_published: bool = False,
    dry_run: bool = False,
) -> Training:
    """Validate the inputs and assign the folds, once for several `methods`. See `train` for the options.

    A `dry_run` reads no genotypes, so it skips sample QC, components and kinship.
    """
    cv = _validate_options(methods, cv, bool(covariates or pcs), classifier, size or max_size, size)
    if arc_priors is not None and not {"manb", "fsnb"} & set(methods):
        raise InputError("`arc_priors` is for manb and fsnb. Choose one of them with `method`.")
    sample_qc = sample_qc and not as_published and not dry_run
    if dry_run:
        pcs, unrelated, find_relatives = 0, False, False
    require_axes(ds)
    if not ds.sizes["variants"]:
        raise InputError("The Dataset has no variants. Check the selection.")
    if not (as_published or dry_run):
        ds = detect_sex_linkage(ds)
    study = define_study(
        ds,
        traits,
        covariates,
        pcs=pcs,
        unrelated=unrelated,
        sample_qc=sample_qc,
        split=split,
        trait_types=trait_types,
        missing=missing,
    )
    _validate_trait_kinds(study, methods)
    if cv == LEAVE_ONE_OUT:
        _validate_leave_one_out(methods, int(study.used.sum()), ds.sizes["variants"])
    ids = get_sample_ids(ds)
    variant_filter = None
    if not as_published:
        thresholds = thresholds or Thresholds()
        variant_filter = VariantFilter(thresholds) if dry_run else fit_variant_filter(study, thresholds)
    fold_ids = ids[["IID"]] if ignore_fid or as_published else ids
    use_kinship = False if not cv or unrelated or (as_published and not find_relatives) else find_relatives
    problem = Problem(
        ds,
        study,
        flags=np.zeros(ds.sizes["variants"], np.uint16) if as_published else compute_site_flags(ds),
        variant_filter=variant_filter,
        clumping=None if as_published else clumping or Clumping(),
        arc_prior=compute_arc_prior_log_odds(ds, expected_arcs, arc_priors),
        sizes=np.array([size])
        if size
        else list_candidate_sizes(min(max_size, ds.sizes["variants"]), every=as_published),
        order=shuffle_samples(ids, seed),
        families=assign_families(ds, fold_ids, study.used, use_kinship=use_kinship, passed_qc=sample_qc),
        seed=seed,
        fixed_prior=cv == LEAVE_ONE_OUT and not as_published,
    )
    folds = None
    if cv:
        rounded = [dichotomise_trait(trait, study.used) for trait in study.traits]
        strata = np.where(study.used, 2 * rounded[0] + (rounded[1] if len(rounded) == 2 else 0), -1)
        folds = make_folds(cv, strata, problem.families, problem.order, study.traits[0].name)
        if as_published and evaluate and "nested" in methods:
            log.warning(
                "As published, the size and threshold are tuned and evaluated on the same folds, so the "
                "measures are optimistic."
            )
    # A fixed size implies the single classifier, unless the ensemble is requested.
    return Training(problem, folds, [classifier] if classifier else CLASSIFIERS[: 1 if size else 2], evaluate)


def _validate_options(
    methods: Sequence[str],
    cv: int | str,
    adjusted: bool,
    classifier: str | None,
    max_size: int,
    size: int | None,
) -> int | str:
    for method in methods:
        if not isinstance(method, str) or method not in METHODS:
            raise InputError(f"There is no method {method!r}. Choose one of {', '.join(METHODS)}.")
        if adjusted and method != "averaged":
            raise InputError(
                f"{method} works from count tables, so it cannot adjust for `covariates` or `pcs`. "
                "Use `method='averaged'`, or omit them."
            )
    if classifier not in (None, *CLASSIFIERS):
        raise InputError(f"There is no classifier {classifier!r}. Choose {' or '.join(CLASSIFIERS)}.")
    if (size is not None or classifier) and "nested" not in methods:
        raise InputError("`size` and `classifier` are for nested. Add `method='nested'`, or omit them.")
    if not 0 < max_size <= MAX_NESTED_SIZE:
        raise InputError(f"A nested classifier has 1 to {MAX_NESTED_SIZE:,} variants, not {max_size:,}.")
    text = str(cv).strip().lower()
    if text == LEAVE_ONE_OUT:
        return text
    if not text.isdecimal() or int(text) == 1:
        raise InputError(f"`cv` takes a number of folds from 2, or loo, or 0 for none; not {cv!r}.")
    if int(text) == 2 and "nested" in methods and size is None:
        raise InputError(
            "nested needs 3 folds or more: one to train, one to select the size and one to evaluate it."
        )
    return int(text)


def _validate_trait_kinds(study: Study, methods: Sequence[str]) -> None:
    count_methods = [method for method in methods if method != "averaged"]
    for trait in study.traits:
        if trait.kind == "quantitative" and count_methods:
            raise InputError(
                f"'{trait.name}' is quantitative, but {count_methods[0]} needs classes. "
                f"Use `method='averaged'`, or add `split={{'{trait.name}': VALUE}}`."
            )
        if trait.kind == "probability" and count_methods:
            raise InputError(
                f"'{trait.name}' is a class probability, which {count_methods[0]} cannot count. "
                f"Use `method='averaged'`, or round it with `split={{'{trait.name}': 0.5}}`."
            )


def _validate_leave_one_out(methods: Sequence[str], n_samples: int, n_variants: int) -> None:
    for method in methods:
        if method not in FAST_LEAVE_ONE_OUT_METHODS and n_samples**2 * n_variants > _MAX_REFITTED_CALLS:
            raise InputError(
                f"Leave-one-out would fit {method} {n_samples:,} times, which is too slow for {n_variants:,} "
                f"variants. Use `cv=10`, or one of {', '.join(FAST_LEAVE_ONE_OUT_METHODS)}, which need no "
                "refitting."
            )
