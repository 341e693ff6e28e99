"""Slow, dense versions of fine-mapping's statistics."""

import itertools

import numpy as np
from scipy.stats import multivariate_normal


def expand_codings(dosages):
    """Return three codings of each variant, (codings, samples), with means for missing calls."""
    codings = np.stack([dosages, dosages > 0, dosages > 1], axis=1).astype(float)
    codings[np.broadcast_to(dosages[:, None] < 0, codings.shape)] = np.nan
    filled = np.where(np.isnan(codings), np.nanmean(codings, axis=2, keepdims=True), codings)
    return filled.reshape(-1, dosages.shape[1])


def project_gram(codings, precision, design):
    """Return X' P X, where P is `precision` with `design` projected out."""
    solved = precision @ design
    return codings @ (precision - solved @ np.linalg.solve(design.T @ solved, solved.T)) @ codings.T


def regress_single_effect(z, information, correlation, scales, mode_probabilities):
    """Return the posterior, (models, variants, modes), and the ln BF, from the normal densities of `z`."""
    covariance = np.array([[1, correlation], [correlation, 1]])
    factors = np.zeros((3, *z.shape[1:]))
    for (model, active), variant, mode, scale in itertools.product(
        enumerate([(1, 0), (0, 1), (1, 1)]), range(z.shape[1]), range(3), scales
    ):
        scores, prior = z[:, variant, mode], np.diag(active * information[:, variant, mode] * scale**2)
        ratio = multivariate_normal.pdf(scores, cov=covariance + prior) / multivariate_normal.pdf(
            scores, cov=covariance
        )
        factors[model, variant, mode] += mode_probabilities[mode] * ratio / (3 * z.shape[1] * len(scales))
    return factors / factors.sum(), np.log(factors.sum())


def compute_shared_probability(z, information, correlations, correlation, scales, mode_probabilities):
    """Return the posterior probability that each trait's one cause is the same variant."""
    traits = np.array([[1, correlation], [correlation, 1]])
    # The two traits' z scores, multiplied by their precision, are sufficient for the effects.
    scores, precision = np.linalg.solve(traits, z.reshape(2, -1)), np.linalg.inv(traits)
    information, totals = information.reshape(2, -1), np.zeros(2)
    for first, second, scale in itertools.product(range(z[0].size), range(z[0].size), scales):
        pair, r2 = [first, second], correlations[first - first % 3, second - second % 3] ** 2
        score, null = scores[[0, 1], pair], precision * correlations[np.ix_(pair, pair)]
        prior = np.diag(information[[0, 1], pair] * scale**2)
        ratio = multivariate_normal.pdf(score, cov=null + null @ prior @ null) / multivariate_normal.pdf(
            score, cov=null
        )
        is_shared = first // 3 == second // 3
        odds = 1 if is_shared else 0.075 if 0.1 < r2 < 0.8 else 0.001
        totals[int(is_shared)] += (
            odds * mode_probabilities[first % 3] * mode_probabilities[second % 3] * ratio
        )
    return totals[1] / totals.sum()


def fit_susie(x, y, effect_count, prior_variance, iterations=200):
    """Return the inclusion probabilities of Wang et al. 2020, with a residual variance of 1."""
    x, y = x - x.mean(axis=0), y - y.mean()
    alphas, means = np.zeros((2, effect_count, x.shape[1]))
    variances = 1 / (x**2).sum(axis=0)
    for _, effect in itertools.product(range(iterations), range(effect_count)):
        means[effect] = 0
        estimates = variances * (x.T @ (y - x @ means.sum(axis=0)))
        shrinkage = prior_variance / (prior_variance + variances)
        lnbf = (np.log(1 - shrinkage) + shrinkage * estimates**2 / variances) / 2
        alphas[effect] = np.exp(lnbf - lnbf.max()) / np.exp(lnbf - lnbf.max()).sum()
        means[effect] = alphas[effect] * shrinkage * estimates
    return 1 - (1 - alphas).prod(axis=0)
