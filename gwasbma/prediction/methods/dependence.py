"""Testing whether the loci of `averaged` are independent given the class, as a sum of their effects assumes.

Clumping removes only nearby copies of a signal. Ancestry and long-range LD repeat one across the genome, and
it then dominates a sum of separately estimated effects.
"""

import numpy as np

from gwasbma.kernels.packed import select_samples, unpack_dosages
from gwasbma.prediction.scoring import UNIT, sum_weights, wrap_packed
from gwasbma.stats.study import Study

_MIN_LOG_VARIANCE_RATIO, _MIN_Z = 0.1, 4.0
_MAX_PAIRED_VARIANTS, _MAX_PAIRED_SAMPLES, _MIN_PAIR_CHI_SQUARE = 100, 20_000, 35.0


def are_loci_dependent(
    packed: np.ndarray, rows: np.ndarray, effects: np.ndarray, counts: np.ndarray, study: Study
) -> bool:
    """Test whether the loci at `rows` of `packed`, best first, are dependent within the classes.

    `effects` holds their centred effects on Da, and `counts` their genotypes': both are (variants, 3).
    """
    classes = np.column_stack([study.used, *(trait.values for trait in study.traits)])[study.used]
    return _are_pairs_correlated(
        packed[rows[:_MAX_PAIRED_VARIANTS]], study.used, classes
    ) or _is_score_variance_unexpected(packed, rows, effects, counts, study.used, classes)


def standardise_calls(packed: np.ndarray, sample_indices: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return the mean-imputed calls, (samples, variants), as unit vectors that are orthogonal to `basis`."""
    dosages = unpack_dosages(select_samples(packed, sample_indices), len(sample_indices))
    called = dosages >= 0
    means = (dosages * called).sum(axis=1, keepdims=True) / called.sum(axis=1, keepdims=True).clip(1)
    residuals = compute_residuals(((dosages - means) * called).T, basis)
    return residuals / np.linalg.norm(residuals, axis=0).clip(1e-6)


def _are_pairs_correlated(packed: np.ndarray, sample_mask: np.ndarray, classes: np.ndarray) -> bool:
    """Test for a few strongly correlated pairs, as with long-range LD, or many weakly correlated ones."""
    stride = slice(None, None, 1 + len(classes) // _MAX_PAIRED_SAMPLES)
    sample_indices = np.flatnonzero(sample_mask)[stride]
    within = standardise_calls(packed, sample_indices, _compute_basis(classes[stride]))
    chi_squares = (len(sample_indices) - classes.shape[1]) * (within.T @ within)[
        np.triu_indices(len(packed), 1)
    ] ** 2
    excess = (chi_squares - 1).sum() / np.sqrt(2 * max(1, len(chi_squares)))
    return bool(excess > _MIN_Z or chi_squares.max(initial=0) > _MIN_PAIR_CHI_SQUARE)


def _is_score_variance_unexpected(
    packed: np.ndarray, rows: np.ndarray, effects: np.ndarray, counts: np.ndarray, sample_mask: np.ndarray,
    classes: np.ndarray,
) -> bool:  # fmt: skip
    """Test the score's variance, in which correlations too weak to detect in pairs accumulate."""
    order = np.argsort(rows)
    calls = wrap_packed(packed, len(sample_mask)).select_variants(rows[order])
    score = sum_weights(calls, effects[None, order, None], sample_mask - 1)[0, sample_mask] * UNIT
    within, expected = compute_residuals(score, _compute_basis(classes)), (effects**2 * counts).sum()
    if not (expected > 0 and within.any()):
        return False
    excess = abs(np.log(within @ within / expected))
    return bool(excess > max(_MIN_LOG_VARIANCE_RATIO, _MIN_Z * np.sqrt(2 / len(score))))


def _compute_basis(design: np.ndarray) -> np.ndarray:
    vectors, values, _ = np.linalg.svd(design / np.abs(design).max(axis=0).clip(1e-300), full_matrices=False)
    return vectors[:, values > 1e-9 * values[0]]


def compute_residuals(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return values - basis @ (basis.T @ values)
