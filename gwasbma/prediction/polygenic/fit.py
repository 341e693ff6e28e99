"""Tuning the whole-genome fit, fitting every training set, and converting the effects to a model."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gwasbma.execution.tasks import broadcast_value, run_jobs
from gwasbma.kernels.lanes import LANES
from gwasbma.prediction.methods.dependence import compute_residuals
from gwasbma.prediction.methods.inflation import summarize_inflation
from gwasbma.prediction.methods.rankings import compute_held_out_log_odds
from gwasbma.prediction.methods.tilts import build_tilted_tables, compute_class_tilts, rank_by_variance
from gwasbma.prediction.model import WEIGHT_COLUMNS
from gwasbma.prediction.polygenic.panel import Panel
from gwasbma.prediction.polygenic.prior import MODELS, LanePriors
from gwasbma.prediction.polygenic.selection import Selection, select_variants
from gwasbma.prediction.polygenic.sweeps import LaneFit, Responses, fit_lanes
from gwasbma.prediction.problem import Classifier, Fit, Problem
from gwasbma.prediction.splits import Splits
from gwasbma.stats.null_model import NullModel, fit_null, warn_of_outliers
from gwasbma.stats.study import Study
from gwasbma.whole_genome.variational import Design

log = logging.getLogger(__name__)

_TUNING_PROPORTION = 0.3
_MIN_UNEXPLAINED_PROPORTION = 0.05
# The model is the mean of this many fits to all samples. The first has the mean prior, like the folds.
_FULL_LANE_COUNT = 6
_TEMPERATURE = 1.5  # above 1, because the mean of similar fits is better than the best of them
_UNINFLATED_LOG_ODDS = -3.0  # of a polygenic prior, if the variants' statistics are not inflated
_OFFSET_ITERATIONS = 50


class _GeneticValues(NamedTuple):
    """Genetic values and effects, in the traits' units and free of any ancestry components."""

    held_out: np.ndarray  # (traits, samples): from the training set that omits each, or 0 if it is unused
    tuning: np.ndarray  # (traits, samples that tuning held out)
    effects: np.ndarray  # (traits, variants, 3): centred, at 0, 1 and 2 ALT alleles
    residual_covariance: np.ndarray  # of the traits, given the covariates and the genetic values


def fit_whole_genome(problem: Problem, splits: Splits, study: Study, reason: str) -> Fit:
    """Fit all training sets of `splits`. `study` is the problem's, with any further components."""
    nulls = _fit_linear_models(study)
    selection = select_variants(problem, nulls[0])
    component_count = 0 if study.components is None else study.components.projection.shape[1]
    details: dict[str, Any] = {"passing": selection.passing_count, "fitted_jointly": True}
    if not len(selection.variants):
        values = _GeneticValues(
            np.zeros((2, len(study.used))), np.zeros((2, 1)), np.zeros((2, 0, 3)), np.eye(2)
        )
        return _build_fit(problem, splits, selection, values, {}, details | summarize_inflation(np.empty(0)))
    removed = f", adjusted for {component_count} principal component(s)" * bool(component_count)
    log.info(f"Fitting {len(selection.variants):,} variants jointly{removed}, because {reason}.")
    (samples, tuning_count), units = _order_samples(problem), np.array([null.unit for null in nulls])
    responses = Responses(
        np.array([null.residuals[samples] for null in nulls], np.float32),
        Design.from_null(nulls[0], samples, len(samples)).basis,
    )
    panel = Panel.from_selection(problem.ds, selection, samples, responses)
    ancestry = study.components.projection[samples] if study.components else np.empty((len(samples), 0))

    inflation = summarize_inflation(panel.estimates.chi_squares)
    priors, weights, tuning = _tune_priors(panel, responses, tuning_count, ancestry, inflation["inflated"])
    lane_splits = np.append(np.zeros(_FULL_LANE_COUNT - 1, int), np.arange(len(splits)))
    lanes = np.resize(lane_splits, (-(-len(lane_splits) // LANES), LANES))
    mixing, quantiles = np.tile(weights[:, None], lanes.size), np.linspace(0.1, 0.9, _FULL_LANE_COUNT - 1)
    mixing[:, 1:_FULL_LANE_COUNT] = np.eye(LANES)[:, np.searchsorted(weights.cumsum(), quantiles)]
    masks = np.column_stack([splits.get_training_mask(split)[samples] for split in range(len(splits))])
    shared = broadcast_value(responses)
    jobs = [
        (panel.parts, shared, masks[:, row], priors.mix_lanes(matrix), False)
        for row, matrix in zip(lanes, np.hsplit(mixing, len(lanes)), strict=True)
    ]
    fits: list[LaneFit] = run_jobs(fit_lanes, jobs, label="Whole-genome fit")
    fitted = np.concatenate([panel.multiply_effects(fit.effects) for fit in fits], axis=2)
    held_out, held_out_lanes = (
        np.zeros((len(units), len(study.used))),
        splits.cells[samples] + _FULL_LANE_COUNT,
    )
    held_out[:, samples] = compute_residuals(fitted, ancestry)[:, np.arange(len(samples)), held_out_lanes]

    effects = fits[0].effects[..., :_FULL_LANE_COUNT].mean(axis=-1, dtype=float)
    effects, columns = effects.swapaxes(0, 1).reshape(len(units), -1, 2), {}
    if component_count:
        loadings = panel.fit_loadings(ancestry)
        effects[..., 0] -= fitted[..., :_FULL_LANE_COUNT].mean(axis=2) @ ancestry @ loadings.T
        per_allele = loadings * np.diff(panel.codings.values[:, 0, :2])
        columns = {f"pc{index + 1}": values for index, values in enumerate(per_allele.T)}
    effects = np.einsum("tvp,vpg->tvg", effects, panel.codings.values)[:, : len(selection.variants)]
    models = MODELS[: 3 if len(units) == 2 else 1]
    posteriors = fits[0].posteriors[: len(selection.variants)].astype(float)
    columns = {f"post_{name[1:]}": posteriors[:, index] for index, name in enumerate(models)} | columns
    details |= inflation | {
        "shares": {name: float(posteriors[:, MODELS.index(name)].mean()) for name in ("M0", *models)},
        "whole_genome": {
            "reason": reason,
            "variants": len(selection.variants),
            "components": component_count,
            "ancestry_checked": bool(component_count)
            or (study.screen is not None and not problem.as_published),
        },
    }
    covariance = np.atleast_2d(np.cov(responses.values)) - tuning @ tuning.T / tuning.shape[1]
    eigenvalues, vectors = np.linalg.eigh(covariance)
    covariance = vectors * eigenvalues.clip(_MIN_UNEXPLAINED_PROPORTION) @ vectors.T * np.outer(units, units)
    scales = units[:, None]
    values = _GeneticValues(held_out * scales, tuning * scales, effects * scales[..., None], covariance)
    return _build_fit(problem, splits, selection, values, columns, details)


def _fit_linear_models(study: Study) -> list[NullModel]:
    """Regress each trait on the covariates. Linear models let the traits share their Gram matrices."""
    nulls = [
        fit_null(replace(trait, kind="quantitative"), study.covariates, study.used) for trait in study.traits
    ]
    for trait, null in zip(study.traits, nulls, strict=True):
        if trait.kind == "quantitative":
            warn_of_outliers(null)
    return nulls


def _order_samples(problem: Problem) -> tuple[np.ndarray, int]:
    """Return the used samples, shuffled by family, and how many of the first ones tuning trains on."""
    order = problem.order[problem.study.used[problem.order]]
    ranks = pd.factorize(problem.families[order])[0]
    last_held_out = min(np.quantile(ranks, _TUNING_PROPORTION, method="lower"), ranks.max() - 1)
    return order[np.argsort(-ranks, kind="stable")], int((ranks > last_held_out).sum())


def _tune_priors(
    panel: Panel, responses: Responses, training_count: int, ancestry: np.ndarray, is_inflated: bool
) -> tuple[LanePriors, np.ndarray, np.ndarray]:
    """Return 16 priors, their weights by likelihood in the held-out samples, and those samples' values."""
    start = LanePriors.from_moments(*panel.estimates[:3], len(panel.estimates.chi_squares))
    job = panel.parts, broadcast_value(responses), np.ones((training_count, LANES), bool), start, True
    (fit,) = run_jobs(fit_lanes, [job], label="Whole-genome fit: tuning")
    fitted = panel.multiply_effects(fit.effects)
    errors = (responses.values[0, :, None] - compute_residuals(fitted[0], responses.basis))[training_count:]
    log_likelihoods = -len(errors) / 2 * np.log(np.square(errors).sum(axis=0).clip(1e-12))
    is_polygenic = start.has_small_effects | (start.background > 0)
    log_weights = log_likelihoods / _TEMPERATURE + _UNINFLATED_LOG_ODDS * is_polygenic * (not is_inflated)
    weights = np.exp(log_weights - np.logaddexp.reduce(log_weights))
    return fit.priors, weights, compute_residuals(fitted, ancestry)[:, training_count:] @ weights


def _build_fit(
    problem: Problem, splits: Splits, selection: Selection, values: _GeneticValues,
    columns: dict[str, np.ndarray], details: dict[str, Any],
) -> Fit:  # fmt: skip
    """Express the effects as weights for a quantitative trait, and otherwise as tables of the classes."""
    used, traits = problem.study.used, problem.class_traits
    frequencies = selection.counts / selection.counts.sum(axis=1, keepdims=True).astype(float)
    count = max(1, len(traits))
    # Every variant has a loading, so a model with components retains them all.
    rows = rank_by_variance(values.effects[:count], frequencies, truncate="pc1" not in columns)
    columns = {name: column[rows] for name, column in columns.items()}
    if "pc1" in columns:
        columns["alt_freq"] = frequencies[rows] @ [0, 0.5, 1]
    if not traits:
        held_out = values.held_out[None, :1]
        columns |= dict(zip(WEIGHT_COLUMNS, values.effects[0, rows].T, strict=True))
        return Fit(Classifier(selection.variants[rows], frequencies[rows, None], columns), held_out, details)

    # As in discriminant analysis, shifting the traits' means by d tilts their log odds by S^-1 d. The class
    # behind a class probability y has the further variance y (1 - y).
    latent_variances = [np.mean(trait.values[used] * (1 - trait.values[used])) for trait in traits]
    precision = np.linalg.inv(values.residual_covariance[:count, :count] + np.diag(latent_variances))
    prior = problem.compute_prior()
    effects = np.einsum("st,tvg->svg", precision, values.effects[:count, rows])
    tables = build_tilted_tables(selection.counts[rows] + 1.0, effects, prior)
    normalisers = _fit_normalisers(compute_class_tilts(precision @ values.tuning[:count], prior), prior)
    ratios = compute_class_tilts(precision @ values.held_out[:count], prior) - normalisers[:, None]
    # Each table is normalised as if its variant were independent of the others. The offsets undo that.
    mean_ratios = np.einsum("vg,vcg->c", frequencies[rows], np.log(tables / tables[:, :1]))
    details["offsets"] = (normalisers[0] - normalisers - mean_ratios)[1:].tolist()
    held_out = compute_held_out_log_odds(problem, splits, ratios[1:] - ratios[0])
    return Fit(Classifier(selection.variants[rows], tables, columns), held_out, details)


def _fit_normalisers(tilts: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return what to subtract from `tilts`, (classes, samples), for the mean posterior to equal `prior`."""
    tilts, normalisers = tilts - tilts.mean(axis=1, keepdims=True), np.zeros(len(prior))
    for _ in range(_OFFSET_ITERATIONS):
        joint = tilts + (np.log(prior) - normalisers)[:, None]
        normalisers += np.log(np.exp(joint - np.logaddexp.reduce(joint)).mean(axis=1).clip(1e-12) / prior)
    return normalisers
