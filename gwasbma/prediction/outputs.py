"""From a cohort's matched genotypes to the columns of its predictions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from gwasbma.execution.tasks import broadcast_value, create_task
from gwasbma.kernels.scoring import compute_log_ratios
from gwasbma.prediction.covariates import CovariateRule
from gwasbma.prediction.coverage import compute_variant_weights
from gwasbma.prediction.matched_calls import create_matched_read_task, create_matched_sum_task
from gwasbma.prediction.matching import Match
from gwasbma.prediction.model import PUBLISHED, Model, Rule
from gwasbma.prediction.scoring import compute_initial_weights, compute_log_odds, compute_nested_log_odds
from gwasbma.stats.null_model import compute_risk

_PREDICTIONS: dict[str, dict[str, type]] = {
    "risk": {"log_odds": np.float64, "probability": np.float64, "predicted": np.int8},
    "value": {"predicted": np.float64},
    "score": {},
}


class Request(NamedTuple):
    """What the samples have beside their genotypes."""

    given: np.ndarray  # Db, or NaN where it is unknown
    shift: float  # of the log odds, for another prevalence
    covariate_effects: dict[str, np.ndarray]  # by odds; empty for the prediction from genotypes alone


class _Scorer(NamedTuple):
    """The constants of one kind of odds. Sums have rows for the scores, any components, and the coverage."""

    odds: str
    sample_mask: np.ndarray
    rule: Rule
    covariate_rule: CovariateRule | None
    scales: np.ndarray  # by which each row of the sums is multiplied
    has_weight: bool


def list_outputs(prediction_type: str, has_covariates: bool) -> dict[str, type]:
    """Return the type of each output, which is a variable `sample_<name>` and a column of `predictions`."""
    names = ["coverage", "score", *["covariates_only"] * has_covariates]
    return _PREDICTIONS[prediction_type] | dict.fromkeys(names, np.float64)


def create_output_task(model: Model, ds: xr.Dataset, match: Match, request: Request) -> Any:
    """Return a task for the outputs by name. Samples with a given Db get the conditional rule."""
    if model.method == PUBLISHED:
        return _create_published_task(model, ds, match)
    initial_weights, parts = compute_initial_weights(model.prior, request.given), []
    has_given = ~np.isnan(request.given)
    for odds, sample_mask in {"marginal": ~has_given, "conditional": has_given}.items():
        if not sample_mask.any():
            continue
        rule, weight = model.rules[odds], compute_variant_weights(model, odds)
        covariate_rule = model.covariate_rules[odds] if request.covariate_effects else None
        columns, scales = _build_weight_columns(model, weight, covariate_rule)
        rows, ensemble = np.flatnonzero(match.is_used[: rule.size]), None
        if rule.classifier == "ensemble" and len(rows):
            packed = create_matched_read_task(ds, match, np.arange(rule.size))
            tables = _align_genotypes(model.tables, match)[: rule.size]
            ensemble = create_task(_score_ensemble, packed, tables, initial_weights)
        sums = create_matched_sum_task(ds, match, rows, _align_genotypes(columns, match)[rows])
        scorer = _Scorer(odds, sample_mask, rule, covariate_rule, scales, bool(weight.any()))
        parts.append((broadcast_value(scorer), sums, ensemble))
    return create_task(_combine_scores, parts, initial_weights, broadcast_value(request))


def _build_weight_columns(
    model: Model, weight: np.ndarray, covariate_rule: CovariateRule | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return what to sum over variants, (variants, columns, 3), and the unit of each column."""
    if model.has_classes:
        scores, scale = compute_log_ratios(model.tables), 1.0
        if model.offsets:
            scores += np.outer(weight, model.offsets)[..., None]
    else:
        scores = model.compute_dosage_weights()[:, None]
        scale = _compute_scale(scores)
    columns = [scores / scale]
    scales = [scale] * scores.shape[1]
    if covariate_rule and covariate_rule.components:
        loadings = sum(
            effect * model.table[f"pc{index + 1}"].to_numpy()
            for index, effect in enumerate(covariate_rule.components)
        )
        terms = (loadings * (np.arange(3)[:, None] - 2 * model.table["alt_freq"].to_numpy())).T[:, None]
        scales.append(_compute_scale(terms))
        columns.append(terms / scales[-1])
    columns.append(weight[:, None, None].repeat(3, axis=2))
    return np.concatenate(columns, axis=1), np.array([*scales, 1.0])


def _compute_scale(weights: np.ndarray) -> float:
    """Return a power of two that brings `weights` to the range for which the integer sums are precise."""
    return float(np.ldexp(1.0, np.frexp(np.abs(weights).max(initial=0))[1]))


def _align_genotypes(values: np.ndarray, match: Match) -> np.ndarray:
    """Reverse in place the last axis of `values` for the variants whose alleles the cohort swaps."""
    values[match.swapped] = values[match.swapped, :, ::-1]
    return values


def _score_ensemble(packed: np.ndarray, tables: np.ndarray, initial_weights: np.ndarray) -> np.ndarray:
    """Return the ensemble's log odds. An absent variant keeps its rank, with missing calls."""
    sample_indices, sizes = np.arange(initial_weights.shape[1]), np.array([len(tables)])
    log_odds = compute_nested_log_odds(packed, tables, sample_indices, initial_weights[None], sizes)
    return log_odds[0, 1, 0]


def _combine_scores(
    parts: Sequence[tuple[_Scorer, np.ndarray, np.ndarray | None]], initial_weights: np.ndarray,
    request: Request,
) -> dict[str, np.ndarray]:  # fmt: skip
    class_count, sample_count = initial_weights.shape
    outputs = np.empty((5, sample_count))
    for scorer, sums, ensemble in parts:
        rule, sums = scorer.rule, sums * scorer.scales[:, None]
        coverage = sums[-1].round(6) if scorer.has_weight else np.ones(sample_count)
        if class_count == 1:  # the weights include the slope
            base, score = np.full(sample_count, rule.intercept), sums[0]
        else:
            base = compute_log_odds(0.0, initial_weights)
            raw = compute_log_odds(sums[: class_count - 1], initial_weights) if ensemble is None else ensemble
            score = rule.recalibrate_log_odds(raw, base, coverage) - base
        values = base + score
        if scorer.covariate_rule is not None:
            effects = request.covariate_effects[scorer.odds]
            effects = effects + (sums[-2] if scorer.covariate_rule.components else 0)
            base, values = (
                np.where(np.isnan(effects), each, effects + scorer.covariate_rule.slope * each)
                for each in (base, values)
            )
        rows = np.array([values, values > rule.threshold, coverage, score, base])
        outputs[:, scorer.sample_mask] = rows[:, scorer.sample_mask]
    values, is_case, coverage, score, base = outputs
    common = {"coverage": coverage, "score": score, "covariates_only": base + request.shift}
    if class_count == 1:
        return {"predicted": values} | common
    log_odds = values + request.shift
    return {
        "log_odds": log_odds,
        "probability": compute_risk(log_odds),
        "predicted": is_case.astype(np.int8),
    } | common


def _create_published_task(model: Model, ds: xr.Dataset, match: Match) -> Any:
    """Sum a scoring file's weights. Nothing that replaces a missing call depends on the other samples.

    With allele frequencies, it takes the variant's mean weight. Otherwise it takes the same proportion of the
    variant's range as the sample has of the summed ranges of its called variants.
    """
    weights, rows = model.compute_dosage_weights(), np.flatnonzero(match.is_used)
    has_frequencies, ranges = model.summary["has_frequencies"], np.ptp(weights, axis=1)
    baselines = np.vecdot(model.tables[:, 0], weights) if has_frequencies else weights.min(axis=1)
    scale = _compute_scale(ranges)
    columns = np.stack(np.broadcast_arrays(weights - baselines[:, None], ranges[:, None]), axis=1) / scale
    sums = create_matched_sum_task(ds, match, rows, _align_genotypes(columns, match)[rows])
    totals = baselines[rows].sum(), ranges[rows].sum(), ranges.sum()
    return create_task(_complete_published_scores, sums, scale, *totals, has_frequencies)


def _complete_published_scores(
    sums: np.ndarray, scale: float, baseline: float, matched_range: float, total_range: float,
    has_frequencies: bool,
) -> dict[str, np.ndarray]:  # fmt: skip
    excess, called_range = sums * scale
    if not has_frequencies:
        halves = np.full(len(excess), 0.5)  # for a sample with no calls
        excess = matched_range * np.divide(excess, called_range, out=halves, where=called_range > 0)
    coverage = (called_range / total_range).round(6) if total_range else np.ones(len(excess))
    return {"coverage": coverage, "score": baseline + excess}
