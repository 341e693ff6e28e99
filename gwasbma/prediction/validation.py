"""Calibration rules from out-of-fold log odds, and measures that are independent of their tuning."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from gwasbma.errors import InputError
from gwasbma.prediction.folds import Folds
from gwasbma.prediction.measures import (
    compare_aucs,
    compute_auc,
    compute_measures,
    compute_quantitative_measures,
    find_youden_threshold,
    fit_logistic,
    logit,
)
from gwasbma.prediction.model import Model, Rule
from gwasbma.prediction.scoring import ODDS
from gwasbma.stats.null_model import compute_risk

#: The suffix of column names and summary keys for each kind of odds.
SUFFIXES = dict(zip(ODDS, ("", "_conditional"), strict=True))
#: The further suffix of those that include the covariates.
WITH_COVARIATES = "_with_covariates"

# The prior's standard deviation of a slope about 1. The averaged log odds are already a posterior's.
_SLOPE_PRIOR_SD = {"averaged": 0.25}
_DEFAULT_SLOPE_PRIOR_SD = 0.5
_CLASS_MEASURES = ("auc", "auc_low", "auc_high", "balanced_accuracy", "brier", "calibration_slope")
_QUANTITATIVE_MEASURES = ("r2", "r2_low", "r2_high", "rmse", "calibration_slope")
# Each fold's samples also train the other folds' classifiers, so a cross-validated AUC varies up to this many
# times as much as DeLong's standard error implies.
_K_FOLD_ERROR_SCALE, _LEAVE_ONE_OUT_ERROR_SCALE = 2.0, 3.0

# For the same reason, the log Bayes factor of having any signal is divided by this.
_EVIDENCE_SCALE, _MIN_SIGNAL_PROBABILITY = 2.0, 0.01


def fit_linear_rule(rule: Rule, scores: np.ndarray, outcome: np.ndarray) -> Rule:
    """Return `rule` with a slope fitted to the out-of-fold `scores` of a quantitative trait."""
    centred, prior_sd = scores - scores.mean(), _SLOPE_PRIOR_SD["averaged"]
    explained = (centred @ outcome) ** 2 / max(centred @ centred, 1e-300)
    variance = max(outcome.var() - explained / len(outcome), 1e-6 * outcome.var(), 1e-300)
    precision = centred @ centred / variance + prior_sd**-2
    mode = (centred @ outcome / variance + prior_sd**-2) / precision
    return replace(rule, slope=_estimate_slope(mode, precision**-0.5, "averaged"))


def fit_rule(
    rule: Rule, method: str, log_odds: np.ndarray, prior_log_odds: np.ndarray, outcome: np.ndarray, *,
    recalibrate: bool, youden: bool,
) -> Rule:  # fmt: skip
    """Return `rule` with a calibration and a threshold fitted to the out-of-fold `log_odds`."""
    if recalibrate:
        intercept, slope = _fit_calibration(log_odds - prior_log_odds, prior_log_odds, outcome, method)
        rule = replace(rule, intercept=intercept, slope=slope, scales_intercept=True)
    if youden:
        return replace(
            rule,
            threshold=find_youden_threshold(rule.recalibrate_log_odds(log_odds, prior_log_odds), outcome),
        )
    # For calibrated risks, Youden's J is largest here, and this is free of the empirical curve's noise.
    return replace(rule, threshold=float(logit(outcome.mean())))


def _fit_calibration(
    genotype_log_odds: np.ndarray, offset: np.ndarray, outcome: np.ndarray, method: str
) -> tuple[float, float]:
    """Return the intercept and the slope."""
    prior_sd = _SLOPE_PRIOR_SD.get(method, _DEFAULT_SLOPE_PRIOR_SD)
    design = np.column_stack([np.ones(len(genotype_log_odds)), genotype_log_odds])
    priors = {"centre": np.array([0, 1]), "precision": np.array([1e-8, prior_sd**-2])}
    effects = fit_logistic(design, outcome, offset=offset, **priors)
    risk = compute_risk(offset + design @ effects)
    error = math.sqrt(
        np.linalg.inv(design.T * (risk * (1 - risk)) @ design + np.diag(priors["precision"]))[1, 1]
    )
    slope = _estimate_slope(effects[1], error, method)
    return float(fit_logistic(design[:, :1], outcome, offset=offset + slope * genotype_log_odds)[0]), slope


def _estimate_slope(mode: float, error: float, method: str) -> float:
    """Return the mean above zero of a normal posterior, as its `mode` can be negative.

    `averaged` also gives even prior odds to having no signal, which the Savage-Dickey ratio updates.
    """
    z = max(mode / error, -25.0)
    slope = error * (z + math.sqrt(2 / math.pi) * math.exp(-z * z / 2) / math.erfc(-z / math.sqrt(2)))
    if method != "averaged":
        return float(slope)
    prior_sd = _SLOPE_PRIOR_SD[method]
    log_factor = (z * abs(z) - prior_sd**-2) / 2 + math.log(error / prior_sd)
    return float(slope * compute_risk(np.array(log_factor / _EVIDENCE_SCALE)).clip(_MIN_SIGNAL_PROBABILITY))


def apply_group_rules(
    rules: Mapping[int, tuple[Rule, np.ndarray]], groups: np.ndarray, prior_log_odds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each sample's raw and recalibrated scores and its threshold, by its group's rule."""
    raw, recalibrated, thresholds = np.empty((3, len(groups)))
    for group, (rule, scores) in rules.items():
        rows = groups == group
        raw[rows], thresholds[rows] = scores[rows], rule.threshold
        recalibrated[rows] = rule.recalibrate_log_odds(scores[rows], prior_log_odds[rows])
    return raw, recalibrated, thresholds


def build_prediction_columns(
    model: Model, values: np.ndarray, thresholds: np.ndarray | float
) -> dict[str, np.ndarray]:
    """Return the columns for `values`, which are log odds or predictions of a quantitative trait."""
    if not model.has_classes:
        return {"predicted": values}
    return {
        "log_odds": values,
        "probability": compute_risk(values),
        "predicted": (values > thresholds).astype(np.int8),
    }


def compute_cv_measures(
    model: Model, columns: Mapping[str, np.ndarray], outcome: np.ndarray, folds: Folds
) -> dict[str, Any]:
    """Return the measures. `auc` is the mean over folds, or pooled for leave-one-out. `r2` is pooled."""
    scheme = {"folds": folds.n_folds, "leave_one_out": folds.leave_one_out}
    if not model.has_classes:
        error_scale = _get_error_scale(model, folds.leave_one_out)
        return compute_quantitative_measures(columns["predicted"], outcome, error_scale) | scheme
    log_odds, fold = columns["log_odds"], folds.fold[folds.fold >= 0]
    measures = compute_measures(
        log_odds, outcome, columns["predicted"] == 1, _get_error_scale(model, folds.leave_one_out)
    )
    measures |= {"auc_pooled": measures["auc"], **scheme}
    if folds.leave_one_out:
        return measures
    by_fold = [compute_auc(log_odds[fold == each], outcome[fold == each]) for each in range(folds.n_folds)]
    shift = np.mean(by_fold) - measures["auc"]
    shifted = {key: float(np.clip(measures[key] + shift, 0, 1)) for key in ("auc", "auc_low", "auc_high")}
    return measures | shifted | {"auc_by_fold": by_fold}


def _get_error_scale(model: Model, leave_one_out: bool) -> float:
    if model.summary["as_published"]:
        return 1
    return _LEAVE_ONE_OUT_ERROR_SCALE if leave_one_out else _K_FOLD_ERROR_SCALE


def compare_models(models: Mapping[str, Model]) -> pd.DataFrame:
    """Test each pair of models for a difference in cross-validated AUC.

    Parameters
    ----------
    models
        Results of `train` by name, with the same samples and `seed`. Loaded models cannot be compared.

    Returns
    -------
    pandas.DataFrame
        A row per pair and kind of odds. `p_delong` is DeLong's; the interval and `p` also allow for the
        overlap of the training sets.

    References
    ----------
    DeLong, DeLong and Clarke-Pearson 1988, Biometrics 44:837.
    """
    tables = {name: each.validation.predictions if each.validation else None for name, each in models.items()}
    rows = []
    for first, second in combinations(models, 2):
        left, right, validation = tables[first], tables[second], models[first].validation
        if left is None or right is None or validation is None:
            raise InputError("Only models that were just trained, with cross-validation, can be compared.")
        if not (models[first].has_classes and models[second].has_classes):
            raise InputError(
                f"{first} or {second} predicts a quantitative trait, which has no AUC to compare."
            )
        if not left[["IID", "fold"]].equals(right[["IID", "fold"]]):
            raise InputError(
                f"{first} and {second} have different samples or folds. Train them with one seed."
            )
        error_scale = _get_error_scale(models[first], models[first].summary["cv"]["leave_one_out"])
        for odds, suffix in SUFFIXES.items():
            if (column := f"log_odds{suffix}") in left and column in right:
                paired = left[column].to_numpy(), right[column].to_numpy(), validation.outcome
                test = compare_aucs(*paired, error_scale) | {"p_delong": compare_aucs(*paired)["p"]}
                rows.append({"first": first, "second": second, "odds": odds, **test})
    return pd.DataFrame(rows)


def iter_prediction_kinds(model: Model) -> Iterator[tuple[str, str, str]]:
    """Yield each kind of prediction's odds, its inputs, and the suffix of its columns and summary key."""
    for odds in model.rules:
        yield odds, "genotypes", SUFFIXES[odds]
        if model.covariate_rules:
            yield odds, "with covariates", SUFFIXES[odds] + WITH_COVARIATES


def tabulate_performance(models: Mapping[str, Model]) -> pd.DataFrame:
    """Return a row for each model and kind of prediction, with the main measures if there are any."""
    rows = []
    for method, model in models.items():
        names = _CLASS_MEASURES if model.has_classes else _QUANTITATIVE_MEASURES
        for odds, inputs, suffix in iter_prediction_kinds(model):
            measures, rule = model.summary.get(f"cv{suffix}", {}), model.rules[odds]
            row: dict[str, Any] = {
                "method": f"{method} {rule.classifier}" if model.method == "nested" else method
            }
            row |= {"odds": odds} if model.has_classes else {}
            row |= {"inputs": inputs} if model.covariate_rules else {}
            rows.append(row | {"variants": rule.size} | {name: measures[name] for name in names if measures})
    return pd.DataFrame(rows)
