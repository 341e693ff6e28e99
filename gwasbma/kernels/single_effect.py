"""The posterior of one effect among a region's codings, on one or two traits."""

import math

import numpy as np

from gwasbma.kernels.jit import kernel

_MIN_EXPONENT = -50.0  # relative to the largest: a smaller term adds nothing to a sum


@kernel
def compute_posterior(
    z: np.ndarray, tempered: np.ndarray, information: np.ndarray, precision: np.ndarray,
    variances: np.ndarray, priors: np.ndarray, sums: np.ndarray, mean: np.ndarray,
) -> float:  # fmt: skip
    """Return the ln BF. Turn `priors`, (models, codings), into posteriors, and fill the zeroed `mean`.

    The models are Ma, Mb and Mab, or only Ma. `tempered` replaces `z`, (traits, codings), in the Bayes
    factors. An effect's prior variance is `information` times one of `variances`, which must descend.
    `sums`, (4, models, codings), is zeroed scratch space.
    """
    _sum_over_scales(z, tempered, information, precision, variances, sums)
    offset, total = 0.0, 1e-300
    for model in range(len(priors)):
        for coding in range(priors.shape[1]):
            offset = max(offset, sums[0, model, coding] * (priors[model, coding] > 0))
    for model in range(len(priors)):
        for coding in range(priors.shape[1]):
            priors[model, coding] *= _exponentiate_number(min(0.0, sums[0, model, coding] - offset))
        for coding in range(priors.shape[1]):
            total += priors[model, coding] * sums[1, model, coding]
    for model in range(len(priors)):
        for coding in range(priors.shape[1]):
            weight = priors[model, coding] * (1 / total)
            priors[model, coding] = weight * sums[1, model, coding]
            mean[0, coding] += weight * sums[2, model, coding]
            mean[-1, coding] += weight * sums[3, model, coding]
    return offset + math.log(total)


@kernel
def _sum_over_scales(
    z: np.ndarray, tempered: np.ndarray, information: np.ndarray, precision: np.ndarray,
    variances: np.ndarray, sums: np.ndarray,
) -> None:  # fmt: skip
    """Fill `sums` with an offset, the Bayes factor over exp(offset), and that times each trait's mean."""
    last, prior = len(z) - 1, 1 / len(variances)
    diagonal, between = precision[0, 0], precision[0, last] * last
    for model in range(sums.shape[1]):
        for variance in variances:
            variance_a, variance_b = variance * (model != 1), variance * (model != 0)
            for coding in range(sums.shape[2]):
                prior_a, prior_b = variance_a * information[0, coding], variance_b * information[last, coding]
                factor_a, factor_b = 1 + prior_a * diagonal, 1 + prior_b * diagonal
                inverse = 1 / (factor_a * factor_b - prior_a * prior_b * between * between)
                posterior_a, posterior_b = prior_a * factor_b * inverse, prior_b * factor_a * inverse
                covariance = -prior_a * prior_b * between * inverse
                a = diagonal * tempered[0, coding] + between * tempered[last, coding]
                b = diagonal * tempered[last, coding] + between * tempered[0, coding]
                exponent = (posterior_a * a * a + posterior_b * b * b) / 2 + covariance * a * b
                offset = max(sums[0, model, coding], exponent)  # the widest prior has the largest exponent
                weight = prior * _exponentiate_number(exponent - offset) * math.sqrt(inverse)
                a = diagonal * z[0, coding] + between * z[last, coding]
                b = diagonal * z[last, coding] + between * z[0, coding]
                sums[0, model, coding] = offset
                sums[1, model, coding] += weight
                sums[2, model, coding] += weight * (posterior_a * a + covariance * b)
                sums[3, model, coding] += weight * (posterior_b * b + covariance * a)


@kernel
def _exponentiate_number(exponent: float) -> float:
    """Return exp of `exponent`, at most 0, to 1e-10. Unlike `math.exp`, it lets a loop vectorise."""
    small, value = max(exponent, _MIN_EXPONENT) / 256, 1.0
    for order in range(6, 0, -1):
        value = 1 + value * small * (1 / order)
    for _ in range(8):
        value *= value
    return value
