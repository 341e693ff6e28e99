"""Fitting the mixed model of a study: exactly if it is small, and otherwise by whole-genome regression."""

from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from gwasbma.errors import InputError, TraitError
from gwasbma.execution.tasks import broadcast_value, compute_tasks, create_task
from gwasbma.genotypes.blocks import Genotypes
from gwasbma.io.people import get_sample_ids
from gwasbma.io.traits import Trait
from gwasbma.stats.null_model import NullModel, fit_null
from gwasbma.stats.panel import choose_panel
from gwasbma.stats.panel_matrix import PanelMatrix
from gwasbma.stats.pca import Components, find_ancestry_components
from gwasbma.stats.study import Study
from gwasbma.whole_genome.calibration import (
    Calibration,
    compare_scores,
    compute_offsets,
    estimate_calibration,
)
from gwasbma.whole_genome.exact import compute_kinships
from gwasbma.whole_genome.families import PRODUCT_VARIANTS, estimate_family_excess
from gwasbma.whole_genome.groups import Groups
from gwasbma.whole_genome.loco import TraitFit, fit_trait
from gwasbma.whole_genome.model import MixedModel, fit_exact_correction
from gwasbma.whole_genome.reml import MAX_H2, Heritability
from gwasbma.whole_genome.variational import Design

MAX_EXACT_SAMPLES = 2000
_MAX_EXACT_VALUES = 1 << 27  # in all traits' covariance matrices, which a worker holds together
_PANEL_VARIANTS, _EXACT_PANEL_VARIANTS, _CALIBRATION_VARIANTS = 1 << 18, 1 << 16, 1 << 15
_MIN_FREQUENCY = 0.01
_MIN_TRAIT_SAMPLES = 100  # in fewer, the regression's tests are conservative
_HELD_OUT_PROPORTION = 0.1
_DUPLICATED_SENSITIVITY = 0.6  # it is 1 / k for k copies of each sample
_MAX_FAMILY_PROPORTION = 0.02  # a more common family ID is a label, such as 0 or a population


class Fit(NamedTuple):
    model: MixedModel
    components: Components | None  # those that the fit added to the study's covariates
    summary: dict[str, Any]
    skipped: dict[str, str]  # as `Study.skipped`, for the traits that the model lacks


def fit_mixed_model(ds: xr.Dataset, study: Study) -> Fit:
    """Fit the model to the calls of `ds`, whose samples are the study's."""
    sample_count = int(study.used.sum())
    is_exact = sample_count <= MAX_EXACT_SAMPLES and len(study.traits) * sample_count**2 <= _MAX_EXACT_VALUES
    max_variants = _EXACT_PANEL_VARIANTS if is_exact else _PANEL_VARIANTS
    variants = choose_panel(ds, study.used, max_variants, None, _MIN_FREQUENCY)
    groups = Groups.from_panel(ds, variants)
    excluded = groups.mask_excluded(ds, variants)
    if excluded.all(axis=1).any():
        raise InputError(
            "The mixed model cannot leave out part of the genome, as the variants have one contig and too "
            "few positions. It needs genome-wide calls."
        )
    # Exact variances already allow for ancestry, unless it also changes the trait's variance.
    is_complete = is_exact and not groups.has_segments and all(t.kind == "quantitative" for t in study.traits)
    components = None if is_complete or study.components else find_ancestry_components(ds, study.used)
    study = replace(study.add_components(components), skipped={})
    fit_model = _fit_exact_model if is_exact else _fit_regression
    study, model, heritabilities = fit_model(ds, study, variants, groups, excluded)
    names = [trait.name for trait in study.traits]
    factors = np.ones(len(names)) if model.calibrations is None else model.calibrations[:, 0]
    summary = {
        "method": "exact" if is_exact else "whole-genome regression",
        "variants": len(variants),
        "left_out": "segments" if groups.has_segments else "chromosomes",
        "h2": {name: h2.estimate for name, h2 in zip(names, heritabilities, strict=True)},
        "h2_interval": {name: [h2.low, h2.high] for name, h2 in zip(names, heritabilities, strict=True)},
        "calibration": dict(zip(names, factors.round(4).tolist(), strict=True)),
    }
    return Fit(model, components, summary, dict(study.skipped))


def _fit_plain_null(study: Study, trait: Trait) -> NullModel:
    sample_mask, min_count = study.get_sample_mask(trait), min(_MIN_TRAIT_SAMPLES, study.used.sum() // 2)
    if sample_mask.sum() < min_count:
        raise TraitError(
            f"{trait.name} has {sample_mask.sum()} samples, but beside other traits the mixed model needs "
            f"{min_count}. Scan it alone."
        )
    return fit_null(trait, study.covariates, sample_mask)


def _fit_exact_model(
    ds: xr.Dataset, study: Study, variants: np.ndarray, groups: Groups, excluded: np.ndarray
) -> tuple[Study, MixedModel, list[Heritability]]:
    study, nulls = study.map_traits(partial(_fit_plain_null, study))
    samples = np.flatnonzero(study.used)
    kinships = compute_kinships(PanelMatrix.from_dataset(ds, variants, samples), excluded)
    triangle, rows = broadcast_value(kinships[-1]), np.searchsorted(samples, np.arange(ds.sizes["samples"]))
    tasks = [
        create_task(attrgetter("heritability"), create_task(fit_exact_correction, null, triangle, rows))
        for null in nulls
    ]
    heritabilities = compute_tasks(tasks, label="Mixed model: heritability")
    return study, MixedModel(groups, kinships=kinships, kinship_rows=rows), heritabilities


def _fit_regression(
    ds: xr.Dataset, study: Study, variants: np.ndarray, groups: Groups, excluded: np.ndarray
) -> tuple[Study, MixedModel, list[Heritability]]:
    panels: list[PanelMatrix] = []  # the last one, which serves the next trait if it has the same samples

    def fit_offsets(trait: Trait) -> tuple[np.ndarray, Calibration, Heritability]:
        null = _fit_plain_null(study, trait)
        samples, n_training = _order_samples(ds, null.basis.samples)
        if not (panel := next((each for each in panels if np.array_equal(each.samples, samples)), None)):
            panels.clear()
            panels[:] = [panel := PanelMatrix.from_dataset(ds, variants, samples)]
        design = Design.from_null(null, samples, n_training)
        fit = fit_trait(panel, design, excluded)
        if fit.heritability.high >= MAX_H2 and fit.ridge.sensitivity_ratio < _DUPLICATED_SENSITIVITY:
            raise TraitError(
                f"The mixed model of {trait.name} has no residual variance, because nearly identical "
                "samples have the same value. Keep one sample of each individual or line."
            )
        offsets = np.zeros((ds.sizes["samples"], len(excluded)), np.float32)
        offsets[samples] = compute_offsets(null, design, fit.tuned, samples).T
        del design  # it holds the covariates' dense basis
        return offsets, _calibrate_scores(ds, null, panel, groups, offsets, fit), fit.heritability

    # The cached panel, its Gram matrices, and the lanes' vectors.
    trait_bytes = (
        min(len(variants) * len(study.used) / 4, 1 << 29) + 512 * len(variants) + 4096 * len(study.used)
    )
    fitted_study, fits = study.map_traits(fit_offsets, trait_bytes)
    offsets, calibrations, heritabilities = zip(*fits, strict=True)
    return (
        fitted_study,
        MixedModel(groups, np.stack(offsets, axis=1), np.array(calibrations)),
        [*heritabilities],
    )


def _order_samples(ds: xr.Dataset, samples: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the samples in an order that the file's does not affect, and how many of the first ones train.

    Individuals are held out, not families, because an offset is a prediction from all the other samples.
    """
    ids = get_sample_ids(ds).iloc[samples] if "sample_id" in ds else pd.DataFrame({"IID": samples})
    order = ids.reset_index(drop=True).sort_values(list(ids.columns), kind="stable").index.to_numpy()
    families = pd.factorize(ids.iloc[order, 0])[0]
    is_label = np.bincount(families)[families] > _MAX_FAMILY_PROPORTION * len(samples)
    families = np.where(is_label, len(samples) + np.arange(len(samples)), families)
    ranks = np.random.default_rng(0).permutation(2 * len(samples))[families]
    is_held_out = np.random.default_rng(1).random(len(samples)) < _HELD_OUT_PROPORTION
    return samples[order[np.lexsort([ranks, is_held_out])]], int(np.count_nonzero(~is_held_out))


def _calibrate_scores(
    ds: xr.Dataset, null: NullModel, panel: PanelMatrix, groups: Groups, offsets: np.ndarray, fit: TraitFit
) -> Calibration:
    variants = panel.variants[:: -(-len(panel.variants) // _CALIBRATION_VARIANTS)]
    genotypes, variant_groups, shared_null = (
        Genotypes(ds, best_guess=True),
        groups.assign_variants(ds, variants),
        broadcast_value(null),
    )
    ridge_residuals = np.zeros((len(fit.ridge.residuals), len(offsets)), np.float32)
    ridge_residuals[:, panel.samples] = fit.ridge.residuals
    tasks = [
        create_task(
            compare_scores, genotypes.select_variants(variants[variant_groups == group]), shared_null,
            offsets[:, group].copy(), residuals,
        )
        for group, residuals in zip(fit.ridge_groups, ridge_residuals, strict=True)
        if group in variant_groups
    ]  # fmt: skip
    spaced = np.unique(np.linspace(0, len(panel.variants) - 1, PRODUCT_VARIANTS).astype(int))
    excess_task = create_task(
        estimate_family_excess, genotypes.select_variants(panel.variants[spaced]), shared_null, panel.samples,
        [create_task(attrgetter("residuals"), task) for task in tasks], fit,
    )  # fmt: skip
    family_excesses, *comparisons = compute_tasks([excess_task, *tasks], label="Mixed model: calibration")
    return estimate_calibration(comparisons, fit, family_excesses)
