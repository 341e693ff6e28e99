"""The whole-genome regression by blocked variational Bayes, as in BOLT-LMM and LDAK-KVIK.

A task fits 16 models at once, one in each vector lane. Rows are the panel's samples: first those that tuning
trains on, and then those that it holds out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gwasbma.errors import TraitError
from gwasbma.kernels.lanes import LANES
from gwasbma.kernels.panel import BLOCK, expand_codes, sweep_blocks
from gwasbma.kernels.sums import pad_to_lanes
from gwasbma.stats.null_model import NullModel
from gwasbma.stats.panel_matrix import PanelPart, allocate_tables

_TILE_SAMPLES = 2048
_MAX_SWEEPS = 300


class Prior(NamedTuple):
    """A mixture of two normals. A variant's total variance is proportional to (2 p (1 - p)) ** `power`."""

    wide_probability: float
    narrow_proportion: float  # of the heritability
    power: float = 0.0


#: One normal for all standardised effects, which makes the fit a linear mixed model.
RIDGE = Prior(0.5, 0.5)


@dataclass(frozen=True, eq=False)
class Design:
    """A trait's working linear model, scaled so that each of `response` has its weight as its variance."""

    name: str
    response: np.ndarray
    weights: np.ndarray  # with mean 1
    basis: np.ndarray  # Q: the intercept and covariates, orthonormal under the weights
    n_training: int

    @classmethod
    def from_null(cls, null: NullModel, samples: np.ndarray, n_training: int) -> Design:
        scale = np.sqrt(null.weights[samples].mean())
        basis = np.full((len(samples), 1 + null.basis.rank), len(samples) ** -0.5, np.float32)
        for rows, values in null.basis.iter_rows(samples):
            basis[rows, 1:] = scale * values
        response, weights = null.residuals[samples] / scale, null.weights[samples] / scale**2
        return cls(
            null.trait.name, response.astype(np.float32), weights.astype(np.float32), basis, n_training
        )

    def standardise_response(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the Pearson residuals, whose variance is 1, and the covariates' orthonormal basis."""
        roots = np.sqrt(self.weights)
        return self.response / np.where(roots > 0, roots, 1), self.basis * roots[:, None]

    def compute_whitening(self, n_samples: int) -> np.ndarray:
        """Return M such that Q M is orthonormal in the first `n_samples`."""
        rest = self.basis[n_samples:].astype(float)
        values, vectors = np.linalg.eigh(np.eye(rest.shape[1]) - (rest.T * self.weights[n_samples:]) @ rest)
        return (vectors[:, values > 1e-4] / np.sqrt(values[values > 1e-4])).astype(np.float32)

    def project_covariates(self, residuals: np.ndarray, n_samples: int) -> None:
        """Remove from `residuals` the covariates' fit to the first `n_samples`."""
        whitening = self.compute_whitening(n_samples)
        coefficients = whitening @ (whitening.T @ (self.basis[:n_samples].T @ residuals[:n_samples]))
        residuals -= self.weights[:, None] * (self.basis @ coefficients)


class Products(NamedTuple):
    """The `grams` and `loadings` of `kernels.panel.sweep_blocks`, for one part of the panel."""

    grams: np.ndarray
    loadings: np.ndarray


class Lanes(NamedTuple):
    """Sixteen models. Arrays have a column for each."""

    priors: Sequence[Prior]
    h2: float
    variances: np.ndarray  # (variants, 16): each effect's prior variance, or 0 if it is left out
    effects: np.ndarray  # (variants, 16): the starting values
    responses: np.ndarray  # (samples, 16)


def compute_products(part: PanelPart, design: Design) -> tuple[Products, Products]:
    """Return the products in the training samples, and in all samples."""
    n_blocks, (n_samples, n_columns) = len(part.values) // BLOCK, design.basis.shape
    grams = np.zeros((2, n_blocks, BLOCK, BLOCK), np.float32)
    loadings = np.zeros((2, n_blocks, BLOCK, n_columns), np.float32)
    roots = np.sqrt(design.weights)
    for block, codes, values in iter_blocks(part):
        for side, (first, last) in enumerate([(0, design.n_training), (design.n_training, n_samples)]):
            for start in range(first, last, _TILE_SAMPLES):
                tile = slice(start, min(start + _TILE_SAMPLES, last))
                genotypes = expand_codes(codes, values, start, roots[tile])
                grams[side, block] += genotypes @ genotypes.T
                loadings[side, block] += genotypes @ (design.basis[tile] * roots[tile, None])
    training = _project_products(grams[0], loadings[0] @ design.compute_whitening(design.n_training))
    return training, _project_products(grams.sum(axis=0), loadings.sum(axis=0))


def _project_products(grams: np.ndarray, loadings: np.ndarray) -> Products:
    return Products(grams - loadings @ loadings.swapaxes(1, 2), loadings.reshape(-1, loadings.shape[2]))


def iter_blocks(part: PanelPart) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield each block's index in `part`, its codes and its values."""
    for rows, codes in part.iter_batches():
        for start in range(rows.start, rows.stop, BLOCK):
            first_group = (start - rows.start) // 4
            block_codes = codes[first_group : first_group + BLOCK // 4]
            yield start // BLOCK, block_codes, part.values[start : start + BLOCK]


def add_genetic_values(
    parts: Sequence[PanelPart], effects: np.ndarray, scales: np.ndarray, columns: np.ndarray
) -> None:
    """Add X `effects`, with each row times its scale, to `columns`."""
    for part, rows in zip(parts, _slice_parts(parts), strict=True):
        if effects[rows].any():
            part.add_product(effects[rows], scales, columns)


def iter_sweeps(
    parts: Sequence[PanelPart], products: Sequence[Products], design: Design, lanes: Lanes, n_samples: int
) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
    """Fit the first `n_samples`. After each sweep, yield the effects, the residuals and their change.

    The change is the largest lane's sum of squares, relative to that of its residuals.
    """
    probability, narrow = np.array([prior[:2] for prior in lanes.priors]).T
    priors = [probability / (1 - probability), (1 - narrow) / probability, narrow / (1 - probability)]
    prior_rows = np.array([*priors, np.full(LANES, 1 / (1 - lanes.h2))], np.float32)
    variances = np.ascontiguousarray(lanes.variances / (1 - lanes.h2), np.float32)
    effects, residuals = pad_to_lanes(lanes.effects, np.float32), pad_to_lanes(lanes.responses, np.float32)
    add_genetic_values(parts, effects, -design.weights, residuals)
    design.project_covariates(residuals, n_samples)
    tables = allocate_tables()
    for _ in range(_MAX_SWEEPS):
        previous, projections = residuals.copy(), np.zeros((products[0].loadings.shape[1], LANES), np.float32)
        for part, (grams, loadings), variants in zip(parts, products, _slice_parts(parts), strict=True):
            for rows, codes in part.iter_batches():
                sweep_blocks(
                    codes, part.values[rows], grams[rows.start // BLOCK : rows.stop // BLOCK], loadings[rows],
                    variances[variants][rows], prior_rows, design.weights, n_samples, tables,
                    effects[variants][rows], residuals, projections,
                )  # fmt: skip
        design.project_covariates(residuals, n_samples)
        squares = np.square(residuals - previous).sum(axis=0), np.square(residuals).sum(axis=0)
        yield effects, residuals, float((squares[0] / squares[1]).max())
    raise TraitError(
        f"The mixed model of {design.name} did not converge in {_MAX_SWEEPS} sweeps: its heritability is "
        f"{lanes.h2:.2f} and the samples are nearly collinear. Remove duplicated samples, or set "
        "`mixed_model='off'`."
    )


def _slice_parts(parts: Sequence[PanelPart]) -> list[slice]:
    edges = np.cumsum([0, *(len(part.values) for part in parts)]).tolist()
    return [slice(first, last) for first, last in pairwise(edges)]
