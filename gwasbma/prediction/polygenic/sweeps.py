"""Blocked variational Bayes for 16 training sets at once, on the mixed model's scheme.

A lane's residuals are zero outside its training set, which makes its scores exact. Its Gram matrices
are taken as its proportion of those of all samples, so that the lanes share them. Covariates get no such
approximation: ancestry repeats in every block, so the errors would accumulate and diverge.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gwasbma.kernels.lanes import LANES
from gwasbma.kernels.panel import BLOCK
from gwasbma.kernels.polygenic import project_lane_covariates, update_block_effects
from gwasbma.kernels.sums import allocate_aligned, pad_to_lanes
from gwasbma.prediction.polygenic.predictors import CallBlock, Codings, DosageBlock, PredictorPart
from gwasbma.prediction.polygenic.prior import MODELS, LanePriors

#: Of the columns that `prepare_part` multiplies, the first two are the traits and the others are probes.
PROBE_LANES = (slice(2, 9), slice(9, 16))

_TILE_SAMPLES = 2048
_CYCLE_COUNT = 2
# The first sweeps update every block. Later ones skip the blocks that have converged.
_FULL_SWEEPS, _FULL_TUNING_SWEEPS, _MAX_SWEEPS = 2, 6, 20
_TOLERANCE = 1e-3  # the variance of a sweep's change in the fitted values, as a proportion of the trait's
_MIN_RESIDUAL_VARIANCE, _MAX_RESIDUAL_CORRELATION = 0.05, 0.95


class Responses(NamedTuple):
    values: np.ndarray  # (traits, samples): residuals given the covariates, with variance 1
    basis: np.ndarray  # (samples, columns): the intercept and covariates, orthonormal


class PreparedPart(NamedTuple):
    predictors: PredictorPart
    grams: np.ndarray  # (blocks, 2, BLOCK, BLOCK), with the covariates projected out


class Moments(NamedTuple):
    """One part's terms of the method-of-moments estimates."""

    codings: Codings
    scores: np.ndarray  # (variants, 2, 2): each predictor's products with the traits
    variances: np.ndarray  # (variants, 2): its sum of squares
    products: np.ndarray  # (samples, 16): X X' times the probes, each set with one of the predictors


class LaneFit(NamedTuple):
    priors: LanePriors
    effects: np.ndarray  # (blocks, traits, BLOCK, 2, 16)
    posteriors: np.ndarray  # (variants, models), in the first lane


def prepare_part(part: PredictorPart, basis: np.ndarray, columns: np.ndarray) -> tuple[PreparedPart, Moments]:
    """Compute the Gram matrices, and the moments of `columns`, which are orthogonal to `basis`."""
    grams = np.zeros((len(part.block_indices), 2, BLOCK, BLOCK), np.float32)
    scores, probe_mask = np.empty((len(grams), BLOCK, 2, 2), np.float32), np.zeros((2, LANES), np.float32)
    probe_mask[0, PROBE_LANES[0]] = probe_mask[1, PROBE_LANES[1]] = 1
    columns, products = pad_to_lanes(columns, np.float32), allocate_aligned(columns.shape, np.float32)
    for index, block in enumerate(part.iter_blocks(part.block_indices)):
        for predictor, gram in enumerate(grams[index]):
            loading = np.zeros((BLOCK, basis.shape[1]), np.float32)
            for start in range(0, len(basis), _TILE_SAMPLES):
                tile = slice(start, start + _TILE_SAMPLES)
                values = block.expand_predictor(predictor, tile)
                gram += values @ values.T
                loading += values @ basis[tile]
            gram -= loading @ loading.T
        block_scores = block.compute_scores(columns)
        block.add_product(block_scores * probe_mask, products)
        scores[index] = block_scores[..., :2]
    variances = grams.diagonal(axis1=2, axis2=3).mT.reshape(-1, 2)
    return PreparedPart(part, grams), Moments(part.codings, scores.reshape(-1, 2, 2), variances, products)


def fit_lanes(
    parts: Sequence[PreparedPart], responses: Responses, masks: np.ndarray, priors: LanePriors, learn: bool
) -> LaneFit:
    """Fit each lane to the samples in its column of `masks`, which may omit the last samples.

    With `learn`, the full sweeps also update each lane's prior weights.
    """
    start, labels, (trait_count, sample_count) = priors, priors.labels, responses.values.shape
    values, basis = responses.values[:, : len(masks)], responses.basis[: len(masks)]
    masks, sizes = pad_to_lanes(masks, np.float32), masks.sum(axis=0)
    fractions, inverses = (sizes / sample_count).astype(np.float32), _invert_lane_grams(basis, masks)
    residuals = allocate_aligned((trait_count, len(masks), LANES), np.float32)
    residuals[:] = values[..., None]
    project_lane_covariates(residuals, basis, masks, inverses)
    codings = Codings.concatenate_parts([part.predictors.codings for part in parts])
    directions, heterozygosities = (
        codings.directions.reshape(-1, BLOCK, 3, 2),
        codings.heterozygosities[:, None],
    )
    effects = np.zeros((len(directions), trait_count, BLOCK, 2, LANES), np.float32)
    posteriors, changes = np.empty((len(effects), BLOCK, len(MODELS)), np.float32), np.ones(len(effects))
    scales = heterozygosities ** priors.powers.astype(np.float32) * (heterozygosities > 0)
    scales *= priors.variant_count / scales.sum(axis=0, dtype=float)
    full_sweep_count = _FULL_TUNING_SWEEPS if learn else _FULL_SWEEPS
    for sweep in range(_MAX_SWEEPS):
        is_active = (changes > _TOLERANCE / len(changes)) | (sweep < full_sweep_count)
        if sweep >= full_sweep_count and changes[is_active].sum() < _TOLERANCE / 2:
            break
        covariances = (values @ residuals).T / sizes[:, None, None]
        whitening, components = _whiten_components(covariances, priors)
        counts = np.zeros((len(labels), LANES), np.float32)
        for index, grams, block in _iter_selected_blocks(parts, is_active):
            scores = np.array([block.compute_scores(columns) for columns in residuals])
            decreases = effects[index].copy()
            block_posteriors = np.zeros((BLOCK, len(MODELS), LANES), np.float32)
            update_block_effects(
                grams, directions[index], scales[BLOCK * index :], fractions, whitening, components, labels,
                _CYCLE_COUNT, scores, effects[index], counts, block_posteriors,
            )  # fmt: skip
            decreases -= effects[index]
            for trait_decreases, columns in zip(decreases, residuals, strict=True):
                block.add_product(trait_decreases, columns)
            project_lane_covariates(residuals, basis, masks, inverses)
            posteriors[index], steps = block_posteriors[..., 0], decreases[0].swapaxes(0, 1)
            changes[index] = (grams @ steps * steps).sum(axis=(0, 1)).max() / sample_count
        if learn and 0 < sweep < full_sweep_count:
            priors = priors.update_weights(counts, start, int(sizes[0]))
    return LaneFit(priors, effects, posteriors.reshape(-1, len(MODELS)))


def compute_scores(part: PreparedPart, lanes: Sequence[np.ndarray]) -> np.ndarray:
    """Return X' times each of `lanes`, which are (samples, 16), as (blocks, lanes, BLOCK, 2, 16)."""
    blocks = part.predictors.iter_blocks(part.predictors.block_indices)
    return np.array([[block.compute_scores(columns) for columns in lanes] for block in blocks])


def multiply_effects(part: PreparedPart, effects: np.ndarray) -> np.ndarray:
    """Return X `effects`, which are (blocks, k, BLOCK, 2, 16), as (k, samples, 16)."""
    products = allocate_aligned((effects.shape[1], len(part.predictors.samples), LANES), np.float32)
    for index, block in enumerate(part.predictors.iter_blocks(part.predictors.block_indices)):
        for lane_effects, columns in zip(effects[index], products, strict=True):
            block.add_product(lane_effects, columns)
    return products


def _iter_selected_blocks(
    parts: Sequence[PreparedPart], block_mask: np.ndarray
) -> Iterator[tuple[int, np.ndarray, CallBlock | DosageBlock]]:
    """Yield the index, the Gram matrices and the predictors of each block in `block_mask`."""
    start = 0
    for predictors, grams in parts:
        indices = np.flatnonzero(block_mask[start : start + len(grams)])
        for index, block in zip(indices.tolist(), predictors.iter_blocks(indices), strict=True):
            yield start + index, grams[index], block
        start += len(grams)


def _invert_lane_grams(basis: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Return the pseudo-inverse of the basis's Gram matrix in each lane's training set."""
    grams = np.array([rows.T @ rows for rows in (basis[mask > 0].astype(float) for mask in masks.T)])
    return np.linalg.pinv(grams, rtol=1e-4, hermitian=True).transpose(1, 2, 0).astype(np.float32, "C")


def _whiten_components(covariances: np.ndarray, priors: LanePriors) -> tuple[np.ndarray, np.ndarray]:
    """Return the kernel's `whitening` and `components`, for the lanes' residual `covariances`."""
    factors, trait_count = np.tile(np.eye(2), (LANES, 1, 1)), covariances.shape[1]
    deviations = np.sqrt(covariances.diagonal(axis1=1, axis2=2).clip(_MIN_RESIDUAL_VARIANCE))
    if trait_count == 2:
        correlations = (covariances[:, 0, 1] + covariances[:, 1, 0]) / 2 / deviations.prod(axis=1)
        correlations = correlations.clip(-_MAX_RESIDUAL_CORRELATION, _MAX_RESIDUAL_CORRELATION)
        factors[:, 1, 0], factors[:, 1, 1] = correlations, np.sqrt(1 - correlations**2)
    factors[:, :trait_count] *= deviations[..., None]
    inverses = np.linalg.inv(factors)
    whitened = inverses @ priors.covariances @ inverses.mT
    components = [np.log(priors.weights), whitened[..., 0, 0], whitened[..., 1, 1], whitened[..., 0, 1]]
    whitening = np.vstack([each[:, [0, 1, 1], [0, 0, 1]].T for each in (inverses, factors)])
    return np.array(whitening, np.float32, order="C"), np.stack(components, axis=1).astype(np.float32, "C")
