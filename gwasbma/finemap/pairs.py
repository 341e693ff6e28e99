"""One cause of two traits against a cause for each, by an exact sum over pairs of codings.

The variational fit cannot settle this: it has one optimum for each answer, and its prior makes a second cause
no more probable in LD with the first than anywhere else.
"""

from dataclasses import replace

import numpy as np

from gwasbma.finemap.susie import MA, MB, MODEL_MASKS, MODES, Effect, Settings, Solver, Statistics

#: The prior odds of a pair of variants against a shared one: if their r2 is in `LINKED_R2`, and otherwise.
LINKED_PAIR_ODDS, OTHER_PAIR_ODDS = 0.075, 0.001
LINKED_R2 = (0.1, 0.8)

_MAX_CANDIDATES = 32  # codings of each trait
_MIN_CANDIDATE_RATIO = 1e-4  # to the probability of the trait's best coding


def split_linked_causes(statistics: Statistics, settings: Settings, z: np.ndarray) -> list[Effect] | None:
    """Return the effects that explain each trait's `z` alone, or None if a shared cause is more probable."""
    separate, candidates = Solver(replace(statistics, trait_correlation=0), settings), []
    for model in (MA, MB):
        probabilities = separate.compute_posterior(z, MODEL_MASKS[model])[0][model].ravel()
        best = np.argsort(-probabilities, kind="stable")[:_MAX_CANDIDATES]
        candidates += best[probabilities[best] > _MIN_CANDIDATE_RATIO * probabilities[best[0]]].tolist()
    variants = np.array(candidates) // len(MODES)
    indices = np.union1d(candidates, len(MODES) * variants)  # with the additive codings, which give r2
    if len(set(variants)) < 2 or compute_shared_probability(Solver(statistics, settings), z, indices) > 0.5:
        return None
    effects = (separate.regress_effect(z, MODEL_MASKS[model], settings.min_lnbf) for model in (MA, MB))
    return [effect for effect in effects if effect]


def compute_shared_probability(solver: Solver, z: np.ndarray, indices: np.ndarray) -> float:
    """Return the probability that the traits' causes, among the sorted codings `indices`, are one variant."""
    statistics, precision = solver.statistics, solver.precision
    correlations = statistics.correlate_codings(indices).astype(float)
    a, b = precision @ (z * statistics.tail_factors).reshape(2, -1)[:, indices]
    # Arrays are (scales, the first trait's coding, the second's).
    prior_a, prior_b = solver.variances[:, None] * statistics.information.reshape(2, 1, -1)[..., indices]
    a, prior_a, prior_b = a[:, None], prior_a[..., None], prior_b[:, None]
    factor_a, factor_b = 1 + prior_a * precision[0, 0], 1 + prior_b * precision[1, 1]
    cross = prior_a * prior_b * (between := precision[0, 1] * correlations)
    determinants = factor_a * factor_b - cross * between
    exponents = (prior_a * factor_b * a**2 / 2 + prior_b * factor_a * b**2 / 2 - cross * a * b) / determinants
    factors = (np.exp(exponents - exponents.max()) / np.sqrt(determinants)).sum(axis=0)
    variants, priors = indices // len(MODES), solver.priors[0].ravel()[indices]
    additive = np.searchsorted(indices, len(MODES) * variants)
    r2, is_shared = correlations[np.ix_(additive, additive)] ** 2, variants[:, None] == variants
    odds = np.where((r2 > LINKED_R2[0]) & (r2 < LINKED_R2[1]), LINKED_PAIR_ODDS, OTHER_PAIR_ODDS)
    weights = factors * np.outer(priors, priors) * np.where(is_shared, 1, odds)
    return weights[is_shared].sum() / weights.sum()
