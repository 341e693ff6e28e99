"""Score statistics with covariates projected out, and their corrections for binary traits.

A variant's scores are those of its dominant and recessive codings, as five numbers: U for each, then
their variances and their covariance. The additive coding is the sum of the two.
"""

import math
from collections.abc import Iterable

import numpy as np

from gwasbma.kernels.bits import find_lowest_bit
from gwasbma.kernels.borrow import borrow_array
from gwasbma.kernels.counts import count_group
from gwasbma.kernels.jit import kernel
from gwasbma.kernels.lanes import LANES, broadcast_lanes, load_vector, store_vector
from gwasbma.kernels.linear import eliminate_columns
from gwasbma.kernels.logistic import SCRATCH, refit_logistic
from gwasbma.kernels.saddlepoint import (
    NORMAL_RANGE,
    compute_ln_p_value,
    compute_moment,
    ln_normal_p,
    normal_z,
)
from gwasbma.kernels.sums import allocate_aligned, get_missing_bits, has_missing

U_DOMINANT, U_RECESSIVE, V_DOMINANT, V_RECESSIVE, V_BETWEEN = range(5)

# The weights of the dominant and recessive codings in the additive, dominant and recessive ones.
CODINGS = ((1.0, 1.0), (1.0, 0.0), (0.0, 1.0))
_MAX_LISTED_CALLS = 64  # missing calls whose rows are read together
_MIN_VARIANCE = 0.25  # of a stratum, relative to the mean: a smaller estimate may be sampling error
_COLLINEARITY_TOLERANCE = 1e-5  # a coding with less of its variance left is one of the covariates


def project_scores(
    planes: np.ndarray, sample_mask: np.ndarray, sums: np.ndarray, first_column: int, units: np.ndarray,
    rows: np.ndarray, uncertainty: np.ndarray | None = None,
) -> np.ndarray:  # fmt: skip
    """Return each variant's scores for one trait: (variants, 5).

    With weights w, residuals r and centred covariates q, orthonormal under w, the trait's columns of `sums`
    start at `first_column` and are those of w q, r and w. `rows` holds each sample's sqrt(w) q and
    r / sqrt(w). A missing call takes its fitted value, which equals projecting among the called samples.

    For dosages, `sums` are expectations, and `uncertainty` is that of `sum_dosages` under w.
    """
    uncertainty = np.empty((0, 3)) if uncertainty is None else uncertainty
    return _project_scores(planes, sample_mask, sums, first_column, units, rows, uncertainty)


@kernel
def _project_scores(
    planes: np.ndarray, sample_mask: np.ndarray, sums: np.ndarray, first_column: int, units: np.ndarray,
    rows: np.ndarray, uncertainty: np.ndarray,
) -> np.ndarray:  # fmt: skip
    planes, sample_mask, rows = borrow_array(planes), borrow_array(sample_mask), borrow_array(rows)
    p, width = len(units) - 2, rows.shape[1]
    scores = np.zeros((len(planes), 5))
    gram, missing_products = np.zeros((p + 3, p + 3)), np.zeros((width, width), np.float32)
    totals, scratch = np.empty(p + 1), np.empty(_MAX_LISTED_CALLS + 64 + len(sample_mask), np.int64)
    residual, dominant, recessive = p, p + 1, p + 2
    for variant in range(len(planes)):
        none, one = (
            sums[variant, 0, first_column + p + 1] * units[-1],
            sums[variant, 1, first_column + p + 1] * units[-1],
        )
        two = sums[variant, 2, first_column + p + 1] * units[-1]
        weight = none + two + one
        if not weight > 0:
            continue
        for k in range(p + 1):
            of_none, of_two = (
                sums[variant, 0, first_column + k] * units[k],
                sums[variant, 2, first_column + k] * units[k],
            )
            totals[k] = of_none + of_two + sums[variant, 1, first_column + k] * units[k]
            gram[dominant, k] = none / weight * totals[k] - of_none
            gram[recessive, k] = of_two - two / weight * totals[k]
        plain_dominant = gram[dominant, dominant] = none * (one + two) / weight
        plain_recessive = gram[recessive, recessive] = two * (one + none) / weight
        gram[recessive, dominant] = none * two / weight
        if len(uncertainty):  # by the law of total variance
            gram[dominant, dominant] -= uncertainty[variant, 0] * units[-1]
            gram[recessive, recessive] -= uncertainty[variant, 1] * units[-1]
            gram[recessive, dominant] -= uncertainty[variant, 2] * units[-1]
        if p and has_missing(planes, variant, sample_mask):
            _sum_missing_products(planes, variant, sample_mask, rows, p + 1, scratch, missing_products)
            for k in range(p + 1):
                mean = totals[k] / weight
                for j in range(k + 1):
                    gram[k, j] = (k == j) - missing_products[k, j] - mean * totals[j]
            eliminate_columns(gram, p, _COLLINEARITY_TOLERANCE)
        else:
            for k in range(p):
                gram[dominant, dominant] -= gram[dominant, k] ** 2
                gram[recessive, recessive] -= gram[recessive, k] ** 2
                gram[recessive, dominant] -= gram[dominant, k] * gram[recessive, k]
        if gram[dominant, dominant] > _COLLINEARITY_TOLERANCE * plain_dominant > 0:
            scores[variant, U_DOMINANT] = gram[dominant, residual]
            scores[variant, V_DOMINANT] = gram[dominant, dominant]
        if gram[recessive, recessive] > _COLLINEARITY_TOLERANCE * plain_recessive > 0:
            scores[variant, U_RECESSIVE] = gram[recessive, residual]
            scores[variant, V_RECESSIVE] = gram[recessive, recessive]
        bound = math.sqrt(scores[variant, V_DOMINANT] * scores[variant, V_RECESSIVE])
        scores[variant, V_BETWEEN] = max(-bound, min(bound, gram[recessive, dominant]))
    return scores


@kernel
def _sum_missing_products(
    planes: np.ndarray, variant: int, sample_mask: np.ndarray, rows: np.ndarray, column_count: int,
    scratch: np.ndarray, products: np.ndarray,
) -> None:  # fmt: skip
    """Sum the lower triangle of the outer products of `rows` over the samples whose call is missing.

    Their words, and then their rows' offsets, are listed in `scratch`, so that the cache misses overlap.
    """
    width, values, count, zero = rows.shape[1], rows.ravel(), 0, broadcast_lanes(np.float32(0))
    for offset in range(0, products.size, LANES):
        store_vector(products, offset, zero)
    words, offsets, word_count = scratch[: len(sample_mask)], scratch[len(sample_mask) :], np.uint64(0)
    for word in range(len(sample_mask)):  # without a branch, which would be mispredicted
        words[word_count] = word
        word_count += np.uint64(get_missing_bits(planes, variant, word) & sample_mask[word] != 0)
    for word in words[:word_count]:
        bits = get_missing_bits(planes, variant, word) & sample_mask[word]
        while bits:
            offsets[count], count = (64 * word + find_lowest_bit(bits)) * width, count + 1
            bits &= bits - np.uint64(1)
        if count < _MAX_LISTED_CALLS and word < words[word_count - np.uint64(1)]:
            continue
        for lane in range(0, column_count, LANES):
            for k in range(lane, column_count, 4):
                a = b = c = d = zero
                for index in range(count):
                    row, start = load_vector(values, offsets[index] + lane), np.uint64(offsets[index] + k)
                    a = a + broadcast_lanes(values[start]) * row
                    b = b + broadcast_lanes(values[start + np.uint64(1)]) * row
                    c = c + broadcast_lanes(values[start + np.uint64(2)]) * row
                    d = d + broadcast_lanes(values[start + np.uint64(3)]) * row
                for step, total in enumerate((a, b, c, d)):
                    offset = (k + step) * width + lane
                    store_vector(products, offset, load_vector(products, offset) + total)
        count = 0


@kernel
def standardise_scores(
    planes: np.ndarray, scores: np.ndarray, strata: np.ndarray, values: np.ndarray, probabilities: np.ndarray,
    pooled: bool,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """Return the z of the additive, dominant and recessive codings, (variants, 3), NaN where there is none.

    `strata` are planes of samples whose residuals take `values` with `probabilities`. If there are any, z
    is the normal deviate with the saddlepoint's p-value. If V `pooled` their variances, their own correct it;
    the second result is the factor by which that widens the additive standard error.
    """
    z, se_factors = np.empty((len(planes), 3)), np.ones(len(planes))
    x, size = np.empty(3), np.empty((len(strata), 3))
    variances = compute_stratum_variances(values, probabilities)
    for variant in range(len(planes)):
        counted = False
        for coding in range(3):
            z[variant, coding] = compute_normal_z(scores, variant, coding)
            if not (len(strata) and abs(z[variant, coding]) >= (0 if pooled else NORMAL_RANGE)):
                continue
            for stratum in range(0 if counted else len(strata)):
                size[stratum, 0], size[stratum, 1], size[stratum, 2] = count_group(
                    planes, variant, strata, stratum
                )
            counted = True
            dominant, recessive = CODINGS[coding]
            x[0], x[1], x[2] = 0.0, dominant, dominant + recessive
            z[variant, coding], factor = correct_z(
                z[variant, coding], x, size, variances, values, probabilities, pooled
            )
            se_factors[variant] = se_factors[variant] if coding else factor
    return z, se_factors


@kernel
def compute_stratum_variances(values: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    variances = np.empty(len(values))
    for stratum in range(len(values)):
        variances[stratum] = compute_moment(values, probabilities, stratum, 2)
    return variances


@kernel
def compute_normal_z(scores: np.ndarray, variant: int, coding: int) -> float:
    """Return U / sqrt(V) of one of the `CODINGS`, or NaN if the covariates explain it."""
    dominant, recessive = CODINGS[coding]
    variance_sum = dominant * scores[variant, V_DOMINANT] + recessive * scores[variant, V_RECESSIVE]
    variance = variance_sum + 2 * dominant * recessive * scores[variant, V_BETWEEN]
    score = dominant * scores[variant, U_DOMINANT] + recessive * scores[variant, U_RECESSIVE]
    return score / math.sqrt(variance) if variance > _COLLINEARITY_TOLERANCE * variance_sum else np.nan


@kernel
def correct_z(
    z: float, x: np.ndarray, size: np.ndarray, variances: np.ndarray, values: np.ndarray,
    probabilities: np.ndarray, pooled: bool,
) -> tuple[float, float]:  # fmt: skip
    """Return one z and factor of `standardise_scores`, for cells of `size` samples with the coding `x`."""
    factor = _centre_coding(x, size, variances)
    factor = factor if pooled else 1.0
    z /= factor
    ln_p = compute_ln_p_value(z, x, size, values, probabilities) if abs(z) > NORMAL_RANGE else 0.0
    return math.copysign(normal_z(ln_p), z) if ln_p and ln_p != ln_normal_p(z) else z, factor


@kernel
def _centre_coding(x: np.ndarray, size: np.ndarray, variances: np.ndarray) -> float:
    """Centre the coding `x`, and return its score's standard deviation over that under the mean variance."""
    sample_count = weight = mean = spread = weighted_spread = 0.0
    for stratum in range(len(size)):
        n = total = squares = 0.0
        for cell in range(len(x)):
            n += size[stratum, cell]
            total += size[stratum, cell] * x[cell]
            squares += size[stratum, cell] * x[cell] ** 2
        squares -= total**2 / max(n, 1.0)
        sample_count, weight, mean = (
            sample_count + n,
            weight + n * variances[stratum],
            mean + total * variances[stratum],
        )
        spread, weighted_spread = spread + squares, weighted_spread + squares * variances[stratum]
    for cell in range(len(x)):
        x[cell] -= mean / weight
    return (
        math.sqrt(max(_MIN_VARIANCE, weighted_spread * sample_count / (spread * weight)))
        if spread > 0
        else 1.0
    )


def refit_variants(
    dosages: Iterable[np.ndarray], starts: np.ndarray, model: np.ndarray, basis: np.ndarray
) -> np.ndarray:
    """Fit the additive effects and standard errors, (variants, 2), of `dosages` that are NaN if missing.

    `model` and `basis` have a column per sample. The rows of `model` are the null log odds, 1 for a case and
    1 for an informative sample; `basis` is that of `refit_logistic`. Both are best `allocate_aligned`.
    """
    cells, scratch = allocate_aligned((2, model.shape[1]), np.float64), allocate_aligned(SCRATCH, np.float64)
    rows = zip(dosages, starts, strict=True)
    return np.array([_refit_variant(row, start, basis, *model, *cells, scratch) for row, start in rows])


@kernel
def _refit_variant(
    values: np.ndarray, start: float, basis: np.ndarray, offset: np.ndarray, cases: np.ndarray,
    informative: np.ndarray, dosage: np.ndarray, size: np.ndarray, scratch: np.ndarray,
) -> tuple[float, float]:  # fmt: skip
    for sample in range(len(values)):
        is_called = values[sample] == values[sample]
        dosage[sample], size[sample] = values[sample] if is_called else 0, informative[sample] * is_called
    return refit_logistic(dosage, basis, offset, cases, size, start, scratch)


@kernel
def unpack_plane_dosages(planes: np.ndarray) -> np.ndarray:
    """Return one variant's ALT counts in the order of its `planes`, as float32 with NaN for missing."""
    dosages = np.empty(64 * planes.shape[1], np.float32)
    for word in range(planes.shape[1]):
        low, high, first_column = planes[0, word], planes[1, word], np.uint64(64 * word)
        for bit in range(np.uint64(64)):
            is_low, is_high = np.int64(low >> bit) & 1, np.int64(high >> bit) & 1
            dosages[first_column + bit] = np.nan if is_low > is_high else 2 - is_high - is_low
    return dosages


@kernel
def minus_log10_p(z: np.ndarray) -> np.ndarray:
    values = np.empty(len(z))
    for index in range(len(z)):
        values[index] = 0.0 - ln_normal_p(z[index]) / math.log(10)
    return values
