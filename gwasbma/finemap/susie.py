"""The sum of single effects (Wang et al. 2020), in which each effect also averages over modes and models.

Everything is in units of z. Arrays of the shape (traits, variants, modes) hold z scores or effects. Given the
effects b, a trait's z is normal with mean R b and covariance R, where R is the correlation of the codings.
Two traits' z scores have the covariance `trait_correlation` times R. Only products with R are ever needed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gwasbma.kernels import single_effect
from gwasbma.kernels.normal_evidence import PRIOR_SCALES

MODES = ("additive", "dominant", "recessive")
MODELS = ("Ma", "Mb", "Mab")
MA, MB, MAB = range(3)
MODEL_MASKS = np.eye(len(MODELS), dtype=bool)[..., None, None]
COVERAGE = 0.95
#: An effect with a larger ln BF exists with the probability `COVERAGE`, at even prior odds.
MIN_CLEAR_LNBF = float(np.log(COVERAGE / (1 - COVERAGE)))

_MAX_TRAIT_CORRELATION = 0.95  # nearer 1, small differences between the traits' R would become signals
_TIE_TOLERANCE = 1e-3
_MIN_OVERLAP = 0.3
_TRIAL_ITERATIONS, _MIN_GAIN = 4, 0.01
_MIN_SUBSTITUTE_PROPORTION = 0.2  # of an effect's ln BF, which two causes that it tags would each exceed
_MIN_CHANGE = 1e-3  # a smaller total change in an effect's mean does not repay a product with R


@dataclass(frozen=True, eq=False)
class Statistics:
    """A region's sufficient statistics."""

    z: np.ndarray  # U / sqrt(V), or 0 for a coding that is not eligible
    information: np.ndarray  # V times the square of the trait's prior scale, or 0 likewise
    tail_factors: np.ndarray | float  # multiply z in the Bayes factors, where its tails are not normal
    trait_correlation: float
    correlate: Callable[[np.ndarray], np.ndarray]  # returns R b for every trait
    #: Returns the plain correlation matrix of a few codings, given as flat indices into (variants, modes).
    correlate_codings: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Settings:
    """The prior, and the limits of the iteration."""

    max_effects: int = 10
    #: The scan's, and two wider ones, so that one effect can absorb a major locus whole.
    scales: Sequence[float] = (*PRIOR_SCALES, 1.6, 3.2)
    mode_probabilities: Sequence[float] = (0.6, 0.2, 0.2)
    min_lnbf: float = 0.0  # an effect with no more evidence than this is dropped
    tolerance: float = 1e-3  # of the change in the evidence lower bound
    max_iterations: int = 100
    max_restarts: int = 10


class Effect(NamedTuple):
    """The posterior of a single effect, given the others' means."""

    probabilities: np.ndarray  # (models, variants, modes), which sum to 1
    pips: np.ndarray
    model_probabilities: np.ndarray
    lnbf: float
    mean: np.ndarray
    fitted: np.ndarray  # R times `mean`
    bound: float  # its part of the evidence lower bound, were it the only effect


class Fit(NamedTuple):
    effects: list[Effect]
    bound: float  # the evidence lower bound, relative to no effect
    is_converged: bool


def fit_effects(statistics: Statistics, settings: Settings) -> Fit:
    """Fit single effects by iterative Bayesian stepwise selection, with restarts against two local optima.

    A variant that tags two causes can pass for one, so each effect is refitted without its credible set. A
    false shared effect can persist beside one that compensates for it, so the traits also start separately.
    """
    solver = Solver(statistics, settings)
    best, is_tried = solver.update_effects([], settings.max_iterations), np.zeros(statistics.z.shape[1], bool)
    for _ in range(settings.max_restarts):
        if not (effect := next((each for each in best.effects if not is_tried[each.pips.argmax()]), None)):
            break
        is_tried[select_credible_set(effect.pips)] = True
        best = solver.improve_fit(best, solver.exclude_set(best.effects, effect))
    if len(best.effects) > 1 and any(each.model_probabilities.argmax() == MAB for each in best.effects):
        mask = ~MODEL_MASKS[MAB]
        start = Solver(replace(statistics, trait_correlation=0), settings).update_effects([], 1, mask).effects
        best = solver.improve_fit(best, start, -MIN_CLEAR_LNBF, mask)
    return best


def select_credible_set(pips: np.ndarray) -> np.ndarray:
    """Return the fewest indices whose `pips` reach `COVERAGE`, with any ties, the most probable first."""
    order = np.argsort(-pips, kind="stable")
    last = order[min(int(np.searchsorted(pips[order].cumsum(), COVERAGE)), len(order) - 1)]
    return order[: np.count_nonzero(pips >= pips[last] * (1 - _TIE_TOLERANCE))]


def is_colocalised(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two signals, given as probabilities of the same variants, plausibly have one cause.

    The probability that they pick the same variant is compared with that of the more diffuse with itself.
    """
    return bool(first @ second >= _MIN_OVERLAP * min(first @ first, second @ second))


class Solver:
    """The updates of a fit. A `mask` is false for the models or variants that an effect must not take."""

    def __init__(self, statistics: Statistics, settings: Settings) -> None:
        self.statistics, self.settings = statistics, settings
        r = max(-_MAX_TRAIT_CORRELATION, min(_MAX_TRAIT_CORRELATION, statistics.trait_correlation))
        self.precision = np.array([[1, -r], [-r, 1]]) / (1 - r**2) if len(statistics.z) > 1 else np.eye(1)
        self.variances = np.square(sorted(settings.scales, reverse=True))
        priors = settings.mode_probabilities * statistics.information.any(axis=0)
        priors = np.array([priors / (priors @ np.ones((3, 1)) + 1e-300)] * (2 * len(statistics.z) - 1))
        self.priors = priors / max(1, priors.sum())  # (models, variants, modes), in C order

    def update_effects(
        self, effects: Sequence[Effect], max_iterations: int, mask: np.ndarray | bool = True
    ) -> Fit:
        """Update each of `effects` in turn and then try further ones, until the bound stops changing."""
        effects, bound, settings = list(effects), -np.inf, self.settings
        residual = self._compute_residual(effects)
        for _ in range(max_iterations):
            previous_effects, effects = effects, []
            for previous in previous_effects:
                residual = residual + previous.fitted
                if effect := self.regress_effect(residual, mask, settings.min_lnbf, previous):
                    effects.append(effect)
                    residual = residual - effect.fitted
            while len(effects) < settings.max_effects and (
                effect := self.regress_effect(residual, mask, settings.min_lnbf)
            ):
                effects.append(effect)
                residual = residual - effect.fitted
            previous_bound, bound = bound, self._compute_bound(effects)
            is_exact = max(len(previous_effects), len(effects)) < 2
            if is_exact or abs(bound - previous_bound) < settings.tolerance:
                return Fit(effects, bound, True)
        return Fit(effects, bound, False)

    def improve_fit(
        self, best: Fit, start: Sequence[Effect], min_gain: float = _MIN_GAIN, mask: np.ndarray | bool = True
    ) -> Fit:
        """Return the fit from any `start` if it soon raises the bound by `min_gain`, or else `best`."""
        if (
            start
            and (trial := self.update_effects(start, _TRIAL_ITERATIONS, mask)).bound > best.bound + min_gain
        ):
            return self.update_effects(trial.effects, self.settings.max_iterations, mask)
        return best

    def exclude_set(self, effects: Sequence[Effect], effect: Effect) -> list[Effect]:
        """Return `effects` refitted without the set of `effect`, or none if it has no substitute."""
        others, mask = [each for each in effects if each is not effect], np.ones((len(effect.pips), 1), bool)
        mask[select_credible_set(effect.pips)] = False
        min_lnbf = max(MIN_CLEAR_LNBF, _MIN_SUBSTITUTE_PROPORTION * effect.lnbf)
        substitute = self.regress_effect(self._compute_residual(others), mask, min_lnbf)
        return self.update_effects([*others, substitute], 2, mask).effects[::-1] if substitute else []

    def compute_posterior(
        self, z: np.ndarray, mask: np.ndarray | bool
    ) -> tuple[np.ndarray, float, np.ndarray]:
        """Return the `probabilities`, `lnbf` and `mean` of the single effect that explains `z`."""
        probabilities, mean, shape = self.priors * mask, np.zeros(z.shape), (-1, z[0].size)
        lnbf = single_effect.compute_posterior(
            z.reshape(shape), (z * self.statistics.tail_factors).reshape(shape),
            self.statistics.information.reshape(shape), self.precision, self.variances,
            probabilities.reshape(shape), np.zeros((4, len(probabilities), z[0].size)), mean.reshape(shape),
        )  # fmt: skip
        return probabilities, lnbf, mean

    def regress_effect(
        self, residual: np.ndarray, mask: np.ndarray | bool, min_lnbf: float, previous: Effect | None = None
    ) -> Effect | None:
        """Return the single effect that explains `residual`, or None unless its ln BF exceeds `min_lnbf`."""
        probabilities, lnbf, mean = self.compute_posterior(residual, mask)
        if lnbf <= min_lnbf:
            return None
        if previous is not None and np.abs(mean - previous.mean).sum() < _MIN_CHANGE:
            mean, fitted = previous.mean, previous.fitted
        else:
            fitted = self.statistics.correlate(mean)
        bound = lnbf + self._multiply_effects(mean, self.statistics.z - residual)
        pips, model_probabilities = probabilities.sum(axis=0) @ np.ones(3), probabilities.sum(axis=(1, 2))
        return Effect(probabilities, pips, model_probabilities, lnbf, mean, fitted, bound)

    def _compute_residual(self, effects: Sequence[Effect]) -> np.ndarray:
        return self.statistics.z - sum(effect.fitted for effect in effects)

    def _compute_bound(self, effects: Sequence[Effect]) -> float:
        overlaps = (
            self._multiply_effects(first.mean, second.fitted) for first, second in combinations(effects, 2)
        )
        return sum(effect.bound for effect in effects) - sum(overlaps)

    def _multiply_effects(self, left: np.ndarray, right: np.ndarray) -> float:
        """Return the inner product under the traits' precision."""
        return float(np.vdot(self.precision, left.reshape(len(left), -1) @ right.reshape(len(right), -1).T))
