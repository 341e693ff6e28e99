"""A fitted mixed model, and the null models that it gives each group of variants."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from gwasbma.execution.cache import WorkerCache
from gwasbma.genotypes.calls import Calls
from gwasbma.stats.null_model import NullModel
from gwasbma.stats.regression import (
    Correction,
    Regression,
    Scores,
    estimate_layout_bytes,
    is_wide_design,
    limit_concurrency,
)
from gwasbma.whole_genome.calibration import Calibration, measure_dispersion
from gwasbma.whole_genome.exact import ExactCorrection, unpack_kinship
from gwasbma.whole_genome.groups import Groups

_CACHED_BYTES = 1 << 27


@dataclass(frozen=True, eq=False)
class MixedModel:
    """The whole-genome regression has `offsets` and `calibrations`, and the exact model has `kinships`."""

    groups: Groups
    offsets: np.ndarray | None = None  # (samples, traits, groups + 1)
    calibrations: np.ndarray | None = None  # (traits, 3): see `Calibration`
    kinships: np.ndarray | None = None  # (groups + 1, pairs): lower triangles
    kinship_rows: np.ndarray | None = None  # (samples,)

    def select_samples(self, indices: np.ndarray) -> MixedModel:
        if self.offsets is not None:
            return replace(self, offsets=self.offsets[indices])
        assert self.kinship_rows is not None
        return replace(self, kinship_rows=self.kinship_rows[indices])

    def select_traits(self, indices: Sequence[int]) -> MixedModel:
        """Return the model of the traits at `indices`. The offsets of consecutive ones are not copied."""
        if self.offsets is None or self.calibrations is None:
            return self
        is_consecutive = (np.diff(indices) == 1).all()
        key = slice(indices[0], indices[-1] + 1) if is_consecutive else list(indices)
        return replace(self, offsets=self.offsets[:, key], calibrations=self.calibrations[key])

    def build_regression(self, plain: Regression, group: int) -> Regression:
        """Return `plain`, which ignores the genome, as it is given all but the variants of `group`."""
        if self.offsets is not None and self.calibrations is not None:
            nulls = [
                null.refit_with_offsets(self.offsets[:, index, group])
                for index, null in enumerate(plain.nulls)
            ]
            corrections: Sequence[Correction] = [
                Calibration(*row).scale_variances(measure_dispersion(null, plain_null))
                for row, null, plain_null in zip(self.calibrations, nulls, plain.nulls, strict=True)
            ]
            return replace(plain, nulls=nulls, corrections=corrections)
        assert self.kinships is not None and self.kinship_rows is not None
        corrections = [
            fit_exact_correction(null, self.kinships[group], self.kinship_rows) for null in plain.nulls
        ]
        return replace(plain, corrections=corrections)


def fit_exact_correction(null: NullModel, triangle: np.ndarray, rows: np.ndarray) -> ExactCorrection:
    """Fit `null` with the kinship matrix whose lower `triangle` is given. `rows` has each sample's row."""
    return ExactCorrection.from_null(null, unpack_kinship(triangle, rows[null.basis.samples]))


@dataclass(frozen=True, eq=False)
class GroupRegressions:
    """Each group's regression, which workers build when a block needs it: all of them would not fit."""

    plain: Regression
    model: MixedModel | None
    _cache: WorkerCache[Regression] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        size = estimate_layout_bytes(self.plain.nulls)
        if self.model is not None and self.model.kinships is not None:
            size += 4 * len(self.plain.nulls) * len(self.plain.nulls[0].basis.samples) ** 2
        cache_size = 1 if is_wide_design(self.plain.nulls) else max(2, _CACHED_BYTES // size)
        object.__setattr__(self, "_cache", WorkerCache(cache_size))

    def get_regression(self, group: int) -> Regression:
        """Return the regression that tests the variants of `group`."""
        if self.model is None:
            return self.plain
        return self._cache.get_or_build(group, partial(self.model.build_regression, self.plain, group))

    def score_group(self, calls: Calls, group: int) -> tuple[Scores, float]:
        """Return the scores of `calls` under the null models of `group`, and the traits' correlation."""
        if self.model is None:
            return self.plain.score_variants(calls), self.plain.correlation
        with limit_concurrency(self.plain.nulls):
            regression = self.get_regression(group)
            return regression.score_variants(calls), regression.correlation
