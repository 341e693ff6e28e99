"""Resemblance of close relatives that additive effects do not explain: a shared environment, or dominance.

A null score's variance is r' K r, for residuals r and the expected kinship K. The observed kinship cannot
measure that, as it also holds the variants' true effects. Its elementwise square can: that is the kinship of
products of unlinked variants, which close relatives share and which have no additive effect.
"""

from collections.abc import Sequence

import numpy as np

from gwasbma.genotypes.calls import Calls
from gwasbma.kernels.lanes import LANES
from gwasbma.kernels.panel import expand_codes
from gwasbma.stats.null_model import NullModel
from gwasbma.stats.panel_matrix import PanelPart
from gwasbma.whole_genome.loco import TraitFit
from gwasbma.whole_genome.variational import Design

#: The variants whose products are scored. Without linkage, their products measure a variance to 0.3%.
PRODUCT_VARIANTS = 1024
_HALF = 500  # the variants between the two halves are skipped, as they may be linked to both
MIN_EXCESS_Z = 2
_TILE_SAMPLES = 2048
_MIN_CLOSE_KINSHIP = 0.15
_PRIOR_KINSHIPS = np.full(10, 0.5)  # first-degree relatives are assumed where few pairs are seen


def list_close_kinships(kinship: np.ndarray) -> np.ndarray:
    """Return the close pairs' correlations in `kinship`, which are 0.5 for sibs."""
    roots = np.sqrt(kinship.diagonal()).clip(1e-12)
    pairs = (kinship / roots / roots[:, None])[np.tri(len(kinship), k=-1, dtype=bool)]
    return np.append(pairs[pairs > _MIN_CLOSE_KINSHIP], _PRIOR_KINSHIPS)


def compute_product_ratio(close_kinships: np.ndarray) -> float:
    """Return the excess in an additive score's variance that goes with a unit of excess in the products'.

    Relatives with kinship k share k times as much of a product as of a variant.
    """
    return float(np.sum(close_kinships**4) / np.sum(close_kinships**5))


def estimate_family_excess(
    calls: Calls, null: NullModel, samples: np.ndarray, group_residuals: Sequence[np.ndarray], fit: TraitFit
) -> np.ndarray:
    """Return the variance that close relatives add to a score, under the tuned and the ridge prior.

    It is relative to the nominal variance. `calls` has `PRODUCT_VARIANTS` variants in the order of the
    genome. `samples` lists those of `null`, with families together. Each of `group_residuals` holds both
    priors' residuals without one group, and scores an equal part of the products.
    """
    part, design = PanelPart.from_calls(calls, samples, cache=True), Design.from_null(null, samples, 0)
    loadings = np.hstack([
        part.compute_scores(design.basis[:, start : start + LANES] * design.weights[:, None])
        for start in range(0, design.basis.shape[1], LANES)
    ])  # fmt: skip
    (_, codes), half = next(part.iter_batches()), len(part.frequencies) * _HALF // PRODUCT_VARIANTS
    scores, diagonals = np.zeros((2, half, half)), np.zeros(2)
    for start in reversed(range(0, len(samples), _TILE_SAMPLES)):  # so that the last tile is a full one
        tile = slice(start, start + _TILE_SAMPLES)
        residuals = np.stack([each[:, samples[tile]] for each in group_residuals], axis=1)
        genotypes = expand_codes(codes, part.values, start, np.ones(residuals.shape[2], np.float32))
        genotypes -= loadings @ design.basis[tile].T
        first, second = genotypes[:half], genotypes[: len(part.frequencies)][-half:]
        weighted = first * residuals[:, np.arange(half) % len(group_residuals)]
        scores += weighted @ second.T
        diagonals += np.square(weighted).sum(axis=1) @ np.square(second).sum(axis=0)
    expected = [each.product_sensitivity / each.noise_sensitivity for each in (fit.tuned, fit.ridge)]
    excesses = np.square(scores).sum(axis=(1, 2)) / diagonals - expected
    standard_error = np.sqrt(2 / _count_independent(first) / _count_independent(second))
    is_significant = excesses > MIN_EXCESS_Z * standard_error  # the conversion would amplify noise
    if not is_significant.any():
        return np.zeros(2)
    return excesses * is_significant * compute_product_ratio(list_close_kinships(genotypes.T @ genotypes))


def _count_independent(genotypes: np.ndarray) -> float:
    """Return the number of unlinked variants that are as informative as the rows of `genotypes`."""
    rows = genotypes / np.linalg.norm(genotypes, axis=1, keepdims=True).clip(1e-12)
    mean_square = np.square(rows @ rows.T).mean() - 1 / rows.shape[1]
    return 1 / max(float(mean_square), 1 / len(rows))
