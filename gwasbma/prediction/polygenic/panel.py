"""The variants of the whole-genome fit, as parts that stay on the workers."""

from dataclasses import dataclass
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from gwasbma.execution.tasks import broadcast_value, compute_tasks, create_task
from gwasbma.genotypes.blocks import Genotypes, get_dosage_field
from gwasbma.kernels.lanes import LANES
from gwasbma.kernels.panel import BLOCK
from gwasbma.prediction.polygenic.predictors import Codings, PredictorPart
from gwasbma.prediction.polygenic.selection import Selection
from gwasbma.prediction.polygenic.sweeps import (
    PROBE_LANES,
    Moments,
    Responses,
    compute_scores,
    multiply_effects,
    prepare_part,
)
from gwasbma.stats.panel_matrix import get_part_size, persist_tasks, split_lanes, sum_tasks

_H2_RANGE, _MAX_GENETIC_CORRELATION = (0.05, 0.9), 0.9
# If a third of the effects are dominant or recessive, about a tenth of the genetic variance is dominance.
_NON_ADDITIVE_PER_DOMINANCE, _DOMINANCE_PRIOR_SD = 3.0, 0.04
# The first parts stay in memory, up to this size. The others are read on every sweep.
_MAX_CACHED_BYTES = 1 << 30


class Estimates(NamedTuple):
    """Method-of-moments estimates (Haseman and Elston), which tuning starts from."""

    genetic_covariance: np.ndarray  # (2, 2), with zeros for an absent second trait
    non_additive_proportion: float  # of the effects
    ld_score: float  # the mean over variants of their summed squared correlations
    chi_squares: np.ndarray  # each variant's additive statistic for the first trait


@dataclass(frozen=True, eq=False)
class Panel:
    """The genotype matrix X, which has two predictors for each variant."""

    parts: list[Any]  # lazy `PreparedPart`s, of which only the last has padding
    block_slices: list[slice]
    codings: Codings
    estimates: Estimates

    @classmethod
    def from_selection(
        cls, ds: xr.Dataset, selection: Selection, samples: np.ndarray, responses: Responses
    ) -> Panel:
        """Read the selected variants. `samples` holds the index in `ds` of each row of X."""
        (variants, counts, _), genotypes = selection, Genotypes(ds, dosages=True)
        size = get_part_size(len(variants), len(samples))
        cached_count = _MAX_CACHED_BYTES / len(samples) / (2 if get_dosage_field(ds) else 1 / 4)
        columns = np.random.default_rng(0).choice([-1.0, 1.0], (len(samples), LANES))
        columns -= responses.basis @ (responses.basis.T @ columns.astype(np.float32))
        columns[:, :2] = 0
        columns[:, : len(responses.values)] = responses.values.T
        shared_samples, *shared = map(broadcast_value, (samples, responses.basis, columns))
        slices = [slice(start, start + size) for start in range(0, len(variants), size)]
        predictors = (
            create_task(
                PredictorPart.from_calls, genotypes.select_variants(variants[rows]), shared_samples,
                counts[rows], min(rows.stop, len(variants)) <= cached_count,
            )
            for rows in slices
        )  # fmt: skip
        tasks = [create_task(prepare_part, part, *shared) for part in predictors]
        results = persist_tasks(tasks, label="Whole-genome fit: set-up")
        parts, moment_tasks = ([create_task(getitem, pair, index) for pair in results] for index in (0, 1))
        moments: list[Moments] = compute_tasks(moment_tasks, label="Whole-genome fit: set-up")
        codings = Codings.concatenate_parts([each.codings for each in moments])
        block_slices = [slice(rows.start // BLOCK, rows.stop // BLOCK) for rows in slices]
        return cls(parts, block_slices, codings, _estimate_moments(moments, columns, len(variants)))

    def multiply_effects(self, effects: np.ndarray) -> np.ndarray:
        """Return X `effects`, which are (blocks, k, BLOCK, 2, 16), as (k, samples, 16)."""
        tasks = [
            create_task(multiply_effects, part, broadcast_value(effects[blocks]))
            for part, blocks in zip(self.parts, self.block_slices, strict=True)
        ]
        return compute_tasks([sum_tasks(tasks)], label="Whole-genome fit: scoring")[0].astype(float)

    def fit_loadings(self, components: np.ndarray) -> np.ndarray:
        """Return effects of the additive predictors, (variants, k), whose sums reproduce `components`."""
        lanes = broadcast_value(split_lanes(components))
        tasks = [create_task(compute_scores, part, lanes) for part in self.parts]
        scores = np.concatenate(compute_tasks(tasks, label="Whole-genome fit: loadings"))
        scores[..., 1, :] = 0
        count = components.shape[1]
        projections = np.hstack(list(self.multiply_effects(scores)))[:, :count]
        by_variant = scores[..., 0, :].swapaxes(1, 2).reshape(len(scores) * BLOCK, -1)[:, :count]
        return by_variant @ np.linalg.lstsq(projections, components)[0]


def _estimate_moments(parts: list[Moments], columns: np.ndarray, variant_count: int) -> Estimates:
    """Regress the products of the traits' residuals on each predictor's kinship, by random probes."""
    scores = np.concatenate([part.scores for part in parts], dtype=float)
    variances = np.concatenate([part.variances for part in parts], dtype=float)
    products = sum((part.products.astype(float) for part in parts), np.zeros(columns.shape)) / variant_count
    products -= columns * (np.vecdot(products.T, columns.T) / np.vecdot(columns.T, columns.T).clip(1e-12))
    information = np.array([np.square(products[:, lanes]).sum(axis=0).mean() for lanes in PROBE_LANES])
    correlations = columns[:, :2].T @ columns[:, :2] / len(columns)
    excess = np.einsum("vps,vpt->pst", scores, scores) - variances.sum(axis=0)[:, None, None] * correlations
    additive, dominance = excess / variant_count / information.clip(1e-12)[:, None, None]
    deviations = np.sqrt(additive.diagonal().clip(*_H2_RANGE)) * (correlations.diagonal() > 0)
    # A covariance has a sampling variance of about 1 / information, and a variance twice that.
    h2_product = max(deviations.prod(), 1e-12)
    correlation = additive[0, 1] * h2_product / (h2_product**2 + 2 / max(information[0], 1e-12))
    correlation = correlation.clip(-_MAX_GENETIC_CORRELATION, _MAX_GENETIC_CORRELATION)
    prior_variance = (_DOMINANCE_PRIOR_SD * deviations[0] ** 2 / 0.5) ** 2
    shrinkage = prior_variance * information[1] / (prior_variance * information[1] + 2)
    return Estimates(
        np.outer(deviations, deviations) * np.array([[1, correlation], [correlation, 1]]),
        float(_NON_ADDITIVE_PER_DOMINANCE * shrinkage * dominance[0, 0] / deviations[0] ** 2),
        float(information[0] * variant_count / len(columns) ** 2),
        (np.square(scores[:, 0, 0]) / variances[:, 0].clip(1e-6))[:variant_count],
    )
