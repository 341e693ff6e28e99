"""Scores for `averaged` by regression: with covariates, principal components or class probabilities."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gwasbma.genotypes.calls import Calls
from gwasbma.kernels.scores import V_DOMINANT, V_RECESSIVE
from gwasbma.prediction.splits import Splits
from gwasbma.stats.null_model import fit_null
from gwasbma.stats.regression import Regression, get_additive_scores
from gwasbma.stats.study import Study


@dataclass(frozen=True)
class AdjustedScores:
    """One regression per training set, each with its own null models."""

    regressions: Sequence[Regression]

    @classmethod
    def from_study(cls, study: Study, splits: Splits) -> AdjustedScores:
        no_groups = np.full(len(study.used), -1)
        training = [splits.get_training_mask(split) for split in range(len(splits))]
        nulls = [
            [fit_null(trait, study.covariates, sample_mask) for trait in study.traits]
            for sample_mask in training
        ]
        return cls([Regression(null_models, no_groups, 1) for null_models in nulls])

    def __call__(self, calls: Calls) -> Iterator[np.ndarray]:
        """Yield each training set's scores, in the layout of `kernels.shrinkage`."""
        for regression in self.regressions:
            raw, z = regression.score_variants(calls, refit=False)[1:3]
            variances = np.array([get_additive_scores(raw)[1], raw[..., V_DOMINANT], raw[..., V_RECESSIVE]])
            roots = np.sqrt(variances.clip(0).transpose(0, 2, 1)) * ~np.isnan(z.T)
            scores, n_traits = np.zeros((3, 5, len(raw))), raw.shape[1]
            scores[:, :n_traits] = np.nan_to_num(z.T) * roots  # z carries the saddlepoint correction
            scores[:, 2 : 2 + n_traits] = roots**2
            if n_traits == 2:
                scores[:, 4] = regression.correlation * roots[:, 0] * roots[:, 1]
            yield scores
