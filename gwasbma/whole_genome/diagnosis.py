"""Whether a cohort needs the mixed model, from a few thousand evenly spaced variants."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from gwasbma.genotypes.calls import Calls, InMemory
from gwasbma.kernels.lanes import LANES
from gwasbma.kernels.sums import allocate_aligned
from gwasbma.stats.basis import Basis
from gwasbma.stats.panel import Screen
from gwasbma.stats.panel_matrix import PanelPart
from gwasbma.stats.study import Study

#: The median of a chi-square with one degree of freedom.
NULL_MEDIAN = NormalDist().inv_cdf(0.25) ** 2

_SIGNIFICANT_Z, _MIN_PREDICTION_Z = 4, 5
_MIN_CORRELATION, _MIN_INFLATION = 0.02, 0.05
_BATCHES = 64
_MAX_FULL_SCREEN_CALLS = 1 << 26  # many samples make up for fewer variants
_CLIP = 6.0  # so that a few strong loci do not count as inflation
_CLIPPED_MEAN = (
    math.erf(math.sqrt(_CLIP / 2)) * (1 - _CLIP)
    + _CLIP
    - math.sqrt(2 * _CLIP / math.pi) * math.exp(-_CLIP / 2)
)
_GAP = 0.05  # the proportion of the variants that is skipped where a chromosome is cut in two


class Excess(NamedTuple):
    """A mean chi-squared less 1."""

    value: float
    standard_error: float

    def is_above(self, minimum: float) -> bool:
        return self.value > max(minimum, _SIGNIFICANT_Z * self.standard_error)


@dataclass(frozen=True)
class Diagnosis:
    """Every measure is taken after adjusting for the covariates."""

    #: Between variants in the two halves of the genome. It is the sum of a sample's squared relationships
    #: to the others, and bounds the inflation that relatives can cause.
    correlation: Excess
    #: The largest z of the correlation between a trait's predictions from the two halves. It shows a small
    #: minority that differs in the trait, which the mean over all variants misses.
    prediction_z: float
    inflation: dict[str, Excess]

    @property
    def is_structured(self) -> bool:
        return self.correlation.is_above(_MIN_CORRELATION) or self.prediction_z > _MIN_PREDICTION_Z

    @property
    def needs_model(self) -> bool:
        return self.is_structured or bool(self.inflated_traits)

    @property
    def inflated_traits(self) -> list[str]:
        return [name for name, excess in self.inflation.items() if excess.is_above(_MIN_INFLATION)]


class ScreenTests:
    """Tests of the `screen`'s variants against the traits, and against random sums of unlinked variants."""

    def __init__(self, study: Study, screen: Screen) -> None:
        samples = np.flatnonzero(study.used)
        rows = slice(None, None, 2 if len(samples) * len(screen.packed) > _MAX_FULL_SCREEN_CALLS else 1)
        packed = np.ascontiguousarray(screen.packed[rows])
        self._n_variants = len(packed)
        calls = Calls.from_source(InMemory(packed, len(study.used)), self._n_variants)
        self._part = PanelPart.from_calls(calls, samples, cache=True)
        self._basis = basis = Basis.from_covariates(study.covariates, samples)
        self._variances = self._part.squares.copy()
        for start in range(0, basis.rank, LANES):
            columns = basis.combine_columns(np.eye(basis.rank)[:, start : start + LANES])
            self._variances -= np.square(self._part.compute_scores(columns)[: self._n_variants]).sum(axis=1)
        self._halves = _split_genome(screen.contigs[rows])
        signs = np.zeros((len(self._part.values), LANES), np.float32)
        signs[self._halves[0]] = np.random.default_rng(0).choice([-1, 1], (len(self._halves[0]), LANES))
        self._names = [trait.name for trait in study.traits]
        traits = np.column_stack([trait.values[samples] for trait in study.traits])
        traits = np.where(np.isnan(traits), np.nanmean(traits, axis=0), traits)
        sums = self._sum_genotypes(signs)[:, : LANES - min(2, len(self._names))]
        self._vectors = self._standardise_vectors(np.hstack([traits, sums]))

    def diagnose_study(self) -> Diagnosis:
        scores, n_traits = self._part.compute_scores(self._vectors), len(self._names)
        traits, sums = np.hsplit(self._convert_scores(scores), [n_traits])
        clipped = traits.clip(max=_CLIP).T / _CLIPPED_MEAN
        return Diagnosis(
            _estimate_excess(sums[self._halves[1]].mean(axis=1)),
            max(
                self._compare_predictions(scores, np.arange(n_traits)[start : start + LANES // 2])
                for start in range(0, n_traits, LANES // 2)
            ),
            {name: _estimate_excess(values) for name, values in zip(self._names, clipped, strict=True)},
        )

    def estimate_family_inflation(self, trait_index: int) -> Excess:
        """Estimate the inflation of a trait's scores that is due to close relatives, and not to its loci.

        The product of two unlinked variants has no additive effect, and sibs share half as much of it.
        """
        products = self._vectors[:, len(self._names) :] * self._vectors[:, [trait_index]]
        chi_squares = self._convert_scores(self._part.compute_scores(self._standardise_vectors(products)))
        value, standard_error = _estimate_excess(chi_squares[self._halves[1]].mean(axis=1))
        return Excess(2 * value, 2 * standard_error)

    def _compare_predictions(self, scores: np.ndarray, indices: np.ndarray) -> float:
        """Return the largest z of the partial correlation of each half's predictions, given these traits."""
        effects, n_traits, scores = (
            np.zeros((len(scores), LANES), np.float32),
            len(indices),
            scores[:, indices],
        )
        effects[self._halves[0], :n_traits] = scores[self._halves[0]]
        effects[self._halves[1], n_traits : 2 * n_traits] = scores[self._halves[1]]
        predictions, traits = self._sum_genotypes(effects)[:, : 2 * n_traits], self._vectors[:, indices]
        predictions = predictions - traits @ np.linalg.lstsq(traits, predictions)[0]
        first, second = np.hsplit(self._standardise_vectors(predictions), 2)
        return float((first * second).sum(axis=0).max() / math.sqrt(len(first)))

    def _sum_genotypes(self, effects: np.ndarray) -> np.ndarray:
        sums = allocate_aligned((len(self._part.samples), LANES), np.float32)
        self._part.add_product(effects, np.ones(len(sums), np.float32), sums)
        return sums

    def _standardise_vectors(self, vectors: np.ndarray) -> np.ndarray:
        vectors = vectors - vectors.mean(axis=0)
        if self._basis.rank:
            vectors -= self._basis.combine_columns(self._basis.compute_products(vectors))
        degrees_of_freedom = max(0, len(vectors) - self._basis.rank - 1)
        return vectors * (math.sqrt(degrees_of_freedom) / np.linalg.norm(vectors, axis=0).clip(1e-30))

    def _convert_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return the chi-squared of the `scores` of standardised vectors."""
        return np.square(scores[: self._n_variants]) / self._variances.clip(1e-3)[:, None]


def _split_genome(contigs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two sets of variants that are not linked: on different contigs if the halves allow it."""
    order, count = np.argsort(contigs, kind="stable"), len(contigs)
    boundaries = np.flatnonzero(np.diff(contigs[order])) + 1
    if len(central := boundaries[np.abs(boundaries / count - 0.5) < 0.3]):
        middle = central[np.abs(central - count / 2).argmin()]
        return order[:middle], order[middle:]
    return order[: int(count * (0.5 - _GAP))], order[int(count * (0.5 + _GAP)) :]


def _estimate_excess(chi_squares: np.ndarray) -> Excess:
    """Take the standard error from batches of neighbouring variants, which allows for their linkage."""
    means = np.array([batch.mean() for batch in np.array_split(chi_squares, _BATCHES)])
    return Excess(float(chi_squares.mean() - 1), float(means.std(ddof=1) / math.sqrt(_BATCHES)))
