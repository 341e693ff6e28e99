"""Variational updates of one block's effects on one or two traits, averaged over codings and sizes.

A variant has two predictors: its standardised ALT count, and the dominance deviation that is orthogonal to
it. A coding is a unit vector in that plane. The last axis of an array is the 16 lanes, which are separate
models. Scores and effects are (traits, BLOCK, 2, 16).
"""

from typing import Any

import numpy as np

from gwasbma.kernels.jit import kernel
from gwasbma.kernels.lane_math import compute_inverse_roots, exponentiate_lanes, select_max
from gwasbma.kernels.lanes import LANES, broadcast_lanes, load_vector, store_vector
from gwasbma.kernels.panel import BLOCK

_TRAIT_STRIDE = BLOCK * 2 * LANES
_TILE_SAMPLES = 32


@kernel
def update_block_effects(
    grams: np.ndarray, directions: np.ndarray, scales: np.ndarray, fractions: np.ndarray,
    whitening: np.ndarray, components: np.ndarray, labels: np.ndarray, cycle_count: int, scores: np.ndarray,
    effects: np.ndarray, counts: np.ndarray, posteriors: np.ndarray,
) -> None:  # fmt: skip
    """Run coordinate ascent on `effects`, and keep `scores`, the predictors' products with the residuals.

    - `grams`, (2, BLOCK, BLOCK), times a lane's entry of `fractions` is its Gram matrix of each predictor.
    - `directions`, (BLOCK, 3, 2), holds the codings. `scales`, (BLOCK, 16), multiplies the prior variances.
    - `whitening`, (6, 16), is the entries aa, ba and bb of the inverse of the residual covariance's
      Cholesky factor, and then those of the factor.
    - `components`, (components, 4, 16), is the log weight and the whitened prior covariance's aa, bb and ab.
    - `labels`, (components, 2), is the coding and the row of `posteriors`, (BLOCK, rows, 16).

    The last cycle adds the components' posterior probabilities to `counts` and `posteriors`.
    """
    zero, one, half = _broadcast_float(0), _broadcast_float(1), _broadcast_float(0.5)
    fraction, has_two_traits = load_vector(fractions, 0), len(scores) == 2
    coded = np.empty((3, 3, LANES), np.float32)  # by coding: the whitened scores, and the information
    terms = np.empty((len(labels), 4, LANES), np.float32)
    for cycle in range(cycle_count):
        for row in range(BLOCK):
            additive, dominance = 2 * row * LANES, (2 * row + 1) * LANES
            information = fraction * _broadcast_float(grams[0, row, row])
            dominance_information = fraction * _broadcast_float(grams[1, row, row])
            a, b = _whiten_scores(scores, effects, additive, information, whitening)
            dominance_a, dominance_b = _whiten_scores(
                scores, effects, dominance, dominance_information, whitening
            )
            scale = load_vector(scales, row * LANES)
            for coding in range(3):
                x, y = (
                    _broadcast_float(directions[row, coding, 0]),
                    _broadcast_float(directions[row, coding, 1]),
                )
                _store_row(coded, 3 * coding, x * a + y * dominance_a)
                _store_row(coded, 3 * coding + 1, x * b + y * dominance_b)
                _store_row(
                    coded, 3 * coding + 2, scale * (x * x * information + y * y * dominance_information)
                )

            max_exponent = _broadcast_float(-1e30)
            for index in range(len(labels)):
                first = 3 * labels[index, 0]
                u_a, u_b, v = (
                    _load_row(coded, first),
                    _load_row(coded, first + 1),
                    _load_row(coded, first + 2),
                )
                aa, bb = _load_row(components, 4 * index + 1), _load_row(components, 4 * index + 2)
                ab = _load_row(components, 4 * index + 3)
                cross = v * select_max(aa * bb - ab * ab, zero)
                root = compute_inverse_roots(one + v * (aa + bb + cross))
                shrinkage = scale * root * root
                mean_a = shrinkage * ((aa + cross) * u_a + ab * u_b)
                mean_b = shrinkage * ((bb + cross) * u_b + ab * u_a)
                exponent = _load_row(components, 4 * index) + half * (u_a * mean_a + u_b * mean_b)
                max_exponent = select_max(max_exponent, exponent)
                _store_row(terms, 4 * index, exponent)
                _store_row(terms, 4 * index + 1, root)
                _store_row(terms, 4 * index + 2, mean_a)
                _store_row(terms, 4 * index + 3, mean_b)

            total = a = b = dominance_a = dominance_b = zero
            for index in range(len(labels)):
                weight = exponentiate_lanes(_load_row(terms, 4 * index) - max_exponent)
                weight = weight * _load_row(terms, 4 * index + 1)
                _store_row(terms, 4 * index, weight)
                x = _broadcast_float(directions[row, labels[index, 0], 0])
                y = _broadcast_float(directions[row, labels[index, 0], 1])
                mean_a = weight * _load_row(terms, 4 * index + 2)
                mean_b = weight * _load_row(terms, 4 * index + 3)
                total, a, b = total + weight, a + x * mean_a, b + x * mean_b
                dominance_a, dominance_b = dominance_a + y * mean_a, dominance_b + y * mean_b
            root = compute_inverse_roots(total)
            inverse = root * root
            if cycle == cycle_count - 1:
                for index in range(len(labels)):
                    weight = _load_row(terms, 4 * index) * inverse
                    target = row * posteriors.shape[1] + labels[index, 1]
                    _store_row(counts, index, _load_row(counts, index) + weight)
                    _store_row(posteriors, target, _load_row(posteriors, target) + weight)

            for predictor in range(2):
                mean_a = inverse * (dominance_a if predictor else a)
                mean_b = inverse * (dominance_b if predictor else b)
                for trait in range(1 + has_two_traits):
                    mean = _load_row(whitening, 3 + trait) * mean_a
                    if trait:
                        mean = mean + _load_row(whitening, 5) * mean_b
                    start = trait * _TRAIT_STRIDE + predictor * LANES
                    step = fraction * (load_vector(effects, start + additive) - mean)
                    store_vector(effects, start + additive, mean)
                    # No score is read again after its turn in the last cycle.
                    for other in range(row + 1 if cycle == cycle_count - 1 else 0, BLOCK):
                        offset = start + 2 * other * LANES
                        change = _broadcast_float(grams[predictor, row, other]) * step
                        store_vector(scores, offset, load_vector(scores, offset) + change)


@kernel
def project_lane_covariates(
    residuals: np.ndarray, basis: np.ndarray, masks: np.ndarray, inverses: np.ndarray
) -> None:
    """Remove each lane's fit of `basis` from `residuals`, and zero them outside its column of `masks`.

    `residuals` is (traits, samples, 16). `inverses`, (k, k, 16), inverts the lanes' Grams of `basis`.
    """
    sample_count, width = len(masks), basis.shape[1]
    for columns in residuals:
        sums, coefficients = np.zeros((width, LANES), np.float32), np.empty((width, LANES), np.float32)
        for start in range(0, sample_count, _TILE_SAMPLES):
            for index in range(width):
                total = _load_row(sums, index)
                for sample in range(np.uint64(start), np.uint64(min(start + _TILE_SAMPLES, sample_count))):
                    row = _load_row(columns, np.int64(sample)) * _load_row(masks, np.int64(sample))
                    total = total + broadcast_lanes(basis[sample, index]) * row
                _store_row(sums, index, total)
        for index in range(width):
            total = _broadcast_float(0)
            for other in range(width):
                total = total + _load_row(inverses, index * width + other) * _load_row(sums, other)
            _store_row(coefficients, index, total)
        # Backwards, because the last samples are still in cache.
        for sample in range(sample_count - 1, -1, -1):
            row = _load_row(columns, sample)
            for index in range(width):
                row = row - broadcast_lanes(basis[np.uint64(sample), index]) * _load_row(coefficients, index)
            _store_row(columns, sample, row * _load_row(masks, sample))


@kernel
def _whiten_scores(
    scores: np.ndarray, effects: np.ndarray, offset: int, information: Any, whitening: np.ndarray
) -> tuple[Any, Any]:
    """Return a predictor's whitened scores without its own effect. That of an absent second trait is 0."""
    a = load_vector(scores, offset) + information * load_vector(effects, offset)
    b = _broadcast_float(0)
    if len(scores) == 2:
        second = offset + _TRAIT_STRIDE
        b = load_vector(scores, second) + information * load_vector(effects, second)
    return _load_row(whitening, 0) * a, _load_row(whitening, 1) * a + _load_row(whitening, 2) * b


@kernel
def _broadcast_float(value: float) -> Any:
    return broadcast_lanes(np.float32(value))


@kernel
def _load_row(array: np.ndarray, row: int) -> Any:
    return load_vector(array, row * LANES)


@kernel
def _store_row(array: np.ndarray, row: int, vector: Any) -> None:
    store_vector(array, row * LANES, vector)
