"""The priors of 16 lanes: a normal background, and components by effect size, coding and affected traits.

Variances are those of standardised effects on standardised traits. The last axis of an array is the lanes.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

# The proportions of the heritability that tuning starts from: the background's, then each size's, ascending.
_ALLOCATIONS = np.array(
    [
        [0.94, 0.02, 0.01, 0.01, 0.01, 0.01],
        [0.50, 0.43, 0.04, 0.01, 0.01, 0.01],
        [0.05, 0.80, 0.12, 0.01, 0.01, 0.01],
        [0.30, 0.30, 0.30, 0.08, 0.01, 0.01],
        [0.00, 0.35, 0.50, 0.13, 0.01, 0.01],
        [0.00, 0.02, 0.45, 0.47, 0.05, 0.01],
        [0.25, 0.00, 0.10, 0.30, 0.30, 0.05],
        [0.00, 0.00, 0.01, 0.30, 0.60, 0.09],
    ]
)
#: A variant's prior variance is proportional to its heterozygosity to one of these powers, as in the scan.
_POWERS = (0.0, 0.75)
# An effect of each size explains the heritability divided by a count between these.
_MAX_CAUSAL_PROPORTION, _MIN_CAUSAL_COUNT = 0.2, 2
# Under linkage disequilibrium, the mean field gives a moderate effect to one variant, which has only its own
# prior odds, and not those of its proxies. So the priors that rely on these sizes expect more of them.
_MODERATE_ROWS, _MAX_PROXY_FACTOR = slice(2, 4), 2.5
_NON_ADDITIVE_RANGE = (0.04, 0.4)
# The standard deviations and the correlation of the effects on two traits, and the row of their model.
_PATTERNS = np.array([[1, 0, 0, 0], [0, 1, 0, 1], [1, 1, 0, 2], [1, 1, 0.9, 2], [1, 1, -0.9, 2]])
#: The rows of the kernel's posteriors. The last is the background, which is no model's effect.
MODELS = ("Ma", "Mb", "Mab", "M0")
_PSEUDO_COUNT, _MIN_RESTORED_PROPORTION = 3.0, 0.01
_MIN_WEIGHT, _MAX_TOTAL_WEIGHT = 1e-12, 0.9


@dataclass(frozen=True, eq=False)
class LanePriors:
    """A component's weight is the product of its size's, its coding's and its pattern's."""

    genetic_covariance: np.ndarray  # (2, 2), with zeros for an absent second trait
    causal_counts: np.ndarray  # by size
    variant_count: int
    powers: np.ndarray
    background: np.ndarray  # its proportion of the heritability
    size_weights: np.ndarray
    coding_weights: np.ndarray
    pattern_weights: np.ndarray

    @classmethod
    def from_moments(
        cls, genetic_covariance: np.ndarray, dominance_proportion: float, ld_score: float, variant_count: int
    ) -> LanePriors:
        """Return the priors that tuning compares."""
        allocations, powers = np.tile(_ALLOCATIONS.T, len(_POWERS)), np.repeat(_POWERS, len(_ALLOCATIONS))
        max_count = max(_MIN_CAUSAL_COUNT, _MAX_CAUSAL_PROPORTION * variant_count)
        counts = np.geomspace(max_count, _MIN_CAUSAL_COUNT, len(allocations) - 1)
        non_additive = np.clip(dominance_proportion, *_NON_ADDITIVE_RANGE)
        codings, patterns = np.array([1 - non_additive, non_additive / 2, non_additive / 2]), np.ones(1)
        if genetic_covariance[1, 1]:
            shared = (
                genetic_covariance[0, 1] / np.sqrt(genetic_covariance.diagonal().prod()) / _PATTERNS[3, 2]
            )
            shared = np.clip(shared, -0.85, 0.85)
            patterns = np.array([0.25, 0.25, 0.3, 0.1, 0.1]) * (1 - abs(shared))
            patterns[3 if shared > 0 else 4] += abs(shared)
        moderate = allocations[_MODERATE_ROWS]
        moderate *= np.clip(ld_score**0.5, 1, _MAX_PROXY_FACTOR) ** moderate.sum(axis=0)
        size_weights = _limit_weights(allocations[1:] * counts[:, None] / variant_count)
        by_lane = (np.repeat(weights[:, None], len(powers), axis=1) for weights in (codings, patterns))
        return cls(genetic_covariance, counts, variant_count, powers, allocations[0], size_weights, *by_lane)

    @property
    def labels(self) -> np.ndarray:
        """Each component's coding and index into `MODELS`. The background is first."""
        grid = product(self.size_weights, range(3), _PATTERNS[: len(self.pattern_weights), 3])
        return np.array([(0, len(MODELS) - 1), *(labels[1:] for labels in grid)], np.int64)

    @property
    def weights(self) -> np.ndarray:
        """Each component's prior probability."""
        weights = np.einsum("sl,cl,pl->scpl", self.size_weights, self.coding_weights, self.pattern_weights)
        return np.vstack([1 - self.size_weights.sum(axis=0), weights.reshape(-1, len(self.powers))])

    @property
    def covariances(self) -> np.ndarray:
        """Each component's prior covariance: (components, lanes, 2, 2)."""
        a, b, correlation, _ = _PATTERNS[: len(self.pattern_weights)].T
        deviations = np.sqrt(self.genetic_covariance.diagonal())
        shapes = np.array([[a, a * b * correlation], [a * b * correlation, b]]).T * np.outer(
            *[deviations] * 2
        )
        wide = np.tile(shapes, (3, 1, 1)) / self.causal_counts[:, None, None, None]
        wide = np.repeat(wide.reshape(-1, 1, 2, 2), len(self.powers), axis=1)
        background = self.background / self.variant_count / self.weights[0]
        return np.concatenate([[background[:, None, None] * self.genetic_covariance], wide])

    @property
    def has_small_effects(self) -> np.ndarray:
        """Which lanes expect effects of the smallest size."""
        return self.size_weights[0] > _MIN_WEIGHT

    def mix_lanes(self, matrix: np.ndarray) -> LanePriors:
        """Return the priors whose parameters are the means of these under each column of `matrix`."""
        names = ("powers", "background", "size_weights", "coding_weights", "pattern_weights")
        return replace(self, **{name: getattr(self, name) @ matrix for name in names})

    def update_weights(self, counts: np.ndarray, start: LanePriors, sample_count: int) -> LanePriors:
        """Take an EM step from each component's summed posteriors. `start` is the hyperprior."""
        wide = counts[1:].reshape(len(self.size_weights), 3, len(self.pattern_weights), -1).astype(float)
        signal = sample_count * self.genetic_covariance[0, 0] / self.causal_counts
        # The proportion of a size's complete-data information that is observed.
        information = np.square(signal / (1 + signal))
        size_weights = wide.sum(axis=(1, 2)) / counts.sum(axis=0)
        # Under linkage disequilibrium, the mean-field approximation loses the variance of small effects.
        # It is restored, except in the lanes that have none, where the heritability may be overestimated.
        totals = [(1 / self.causal_counts) @ each for each in (size_weights, start.size_weights)]
        deficits = (1 - totals[0] / totals[1]) * start.has_small_effects
        size_weights += start.size_weights * deficits.clip(_MIN_RESTORED_PROPORTION)
        updated: dict[str, Any] = {"size_weights": _limit_weights(size_weights)}
        for name, subscripts in (("coding_weights", "s,scpl->cl"), ("pattern_weights", "s,scpl->pl")):
            sums = np.einsum(subscripts, information, wide) + _PSEUDO_COUNT * getattr(start, name)
            weights = getattr(self, name)
            weights = weights * (sums / sums.sum(axis=0) / weights) ** 2  # twice EM's step
            updated[name] = weights / weights.sum(axis=0)
        return replace(self, **updated)


def _limit_weights(size_weights: np.ndarray) -> np.ndarray:
    """Keep every weight positive, and leave some to the background."""
    return size_weights.clip(_MIN_WEIGHT) / np.maximum(1, size_weights.sum(axis=0) / _MAX_TOTAL_WEIGHT)
