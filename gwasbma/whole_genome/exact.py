"""The mixed model of a small cohort, from kinship matrices: every variant gets its exact variance."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gwasbma.execution.tasks import compute_tasks, create_task
from gwasbma.kernels.panel import BLOCK, expand_codes
from gwasbma.kernels.scores import U_DOMINANT, U_RECESSIVE, V_BETWEEN, V_DOMINANT, V_RECESSIVE
from gwasbma.stats.null_model import NullModel
from gwasbma.stats.panel_matrix import PanelMatrix, PanelPart, sum_tasks
from gwasbma.stats.regression import take_codings
from gwasbma.whole_genome.families import MIN_EXCESS_Z, compute_product_ratio, list_close_kinships
from gwasbma.whole_genome.reml import MAX_H2, Heritability, estimate_heritability
from gwasbma.whole_genome.variational import Design

_PROBES = 63
_BATCH_VARIANTS = 2048
_STRIP_ROWS = 256


def compute_kinships(panel: PanelMatrix, excluded: np.ndarray) -> np.ndarray:
    """Return the lower triangle of the kinship matrix without each row of `excluded`, as float16."""
    total = sum_tasks(panel.map_parts(_sum_part_products))
    tasks = [create_task(_subtract_products, total, panel.parts, mask) for mask in excluded]
    return np.array(compute_tasks(tasks, label="Mixed model: kinship"))


def _sum_part_products(part: PanelPart, variant_mask: np.ndarray | None = None) -> np.ndarray:
    ones = np.ones(len(part.samples), np.float32)
    products = np.zeros((len(ones), len(ones)), np.float32)
    for rows, codes in part.iter_batches():
        for start in range(rows.start, rows.stop, _BATCH_VARIANTS):
            batch = slice(start, min(start + _BATCH_VARIANTS, rows.stop))
            if variant_mask is None or variant_mask[batch].any():
                genotypes = expand_codes(codes[(start - rows.start) // 4 :], part.values[batch], 0, ones)
                genotypes = genotypes if variant_mask is None else genotypes[variant_mask[batch]]
                products += genotypes.T @ genotypes
    return products


def _subtract_products(total: np.ndarray, parts: Sequence[PanelPart], excluded: np.ndarray) -> np.ndarray:
    edges = np.cumsum([len(part.values) for part in parts])
    products = total.copy()
    for part, mask in zip(
        parts, np.split(np.pad(excluded, (0, -len(excluded) % BLOCK)), edges[:-1]), strict=True
    ):
        if mask.any():
            products -= _sum_part_products(part, mask)
    return (products[np.tri(len(products), dtype=bool)] / products.diagonal().mean()).astype(np.float16)


def unpack_kinship(triangle: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the rows and columns `rows` of the matrix whose lower `triangle` is given."""
    size = int(np.sqrt(2 * len(triangle)))
    matrix, is_lower = np.empty((size, size), np.float32), np.tri(size, dtype=bool)
    matrix[is_lower] = matrix.T[is_lower] = triangle.astype(np.float32)
    return matrix if np.array_equal(rows, np.arange(size)) else matrix.take(rows, 0).take(rows, 1)


@dataclass(frozen=True, eq=False)
class ExactCorrection:
    """Generalised least squares. `whitening` maps the `samples` to uncorrelated variables."""

    heritability: Heritability
    samples: np.ndarray
    whitening: np.ndarray  # lower triangular
    columns: np.ndarray  # the whitened, orthonormal covariates, and last the whitened residuals

    @classmethod
    def from_null(cls, null: NullModel, kinship: np.ndarray) -> ExactCorrection:
        """Fit the covariance of the Pearson residuals. `kinship` is that of `null`'s samples."""
        from scipy.linalg import lapack

        rows = np.flatnonzero(null.weights[null.basis.samples])
        samples, kinship = null.basis.samples[rows], kinship.take(rows, 0).take(rows, 1)
        design = Design.from_null(null, samples, len(samples))
        response, basis = design.standardise_response()
        degrees_of_freedom = len(samples) - basis.shape[1]
        kinship = kinship * (degrees_of_freedom / (kinship.trace() - np.vdot(basis, kinship @ basis)))
        heritability = estimate_heritability(
            lambda vectors: kinship @ vectors.astype(np.float32), response, basis, _PROBES
        )
        covariance = heritability.estimate * kinship
        covariance[np.diag_indices(len(samples))] += 1 - heritability.estimate
        factor, status = lapack.spotrf(covariance.T, overwrite_a=True)
        if status:
            raise np.linalg.LinAlgError(f"The covariance of {null.trait.name} is not positive definite.")
        whitening = lapack.strtri(factor, overwrite_c=True)[0].T
        columns, triangle = np.linalg.qr(whitening @ np.column_stack([basis, response]))
        columns[:, -1] *= triangle[-1, -1]
        # Relative to the plain sum of squares, so that h2 = 0 gives a binary trait's plain scores.
        dispersion = triangle[-1, -1] ** 2 / (response @ response)
        solved = whitening.T @ columns
        if heritability.estimate >= MAX_H2:
            # Duplicates leave directions with neither residuals nor genotypes. Weight by kinship instead.
            products = (solved * (kinship @ solved)).sum(axis=0)
            dispersion = max(
                dispersion, products[-1] / (np.vdot(whitening @ kinship, whitening) - products[:-1].sum())
            )
        dispersion *= 1 + _estimate_family_excess(kinship, whitening, solved)
        columns[:, -1] /= np.sqrt(dispersion)
        whitening *= np.sqrt(null.weights[samples] / dispersion)
        return cls(heritability, samples, whitening, columns)

    def correct_scores(self, scores: np.ndarray, genotypes: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Compute the scores afresh, for the codings that the covariates do not explain."""
        codings = np.ascontiguousarray(take_codings(genotypes, indices[self.samples]).swapaxes(0, 1))
        is_called = ~np.isnan(codings[0])
        codings[:, ~is_called] = 0
        means = codings.sum(axis=2, keepdims=True) / is_called.sum(axis=1, keepdims=True, dtype="f4").clip(1)
        codings -= means * is_called
        codings *= scores.T[[V_DOMINANT, V_RECESSIVE], :, None] > 0
        codings = codings.reshape(-1, len(self.samples))
        whitened = np.empty_like(codings)
        for start in range(0, len(self.samples), _STRIP_ROWS):  # skips the zeros above the diagonal
            stop = start + _STRIP_ROWS
            whitened[:, start:stop] = codings[:, :stop] @ self.whitening[start:stop, :stop].T
        products = whitened @ self.columns
        whitened -= products[:, :-1] @ self.columns[:, :-1].T
        dominant, recessive = whitened.reshape(2, len(scores), -1)
        corrected = np.empty_like(scores)
        corrected[:, U_DOMINANT], corrected[:, U_RECESSIVE] = products[:, -1].reshape(2, -1)
        corrected[:, V_DOMINANT], corrected[:, V_RECESSIVE] = np.vecdot(whitened, whitened).reshape(2, -1)
        corrected[:, V_BETWEEN] = np.vecdot(dominant, recessive)
        return corrected


def _estimate_family_excess(kinship: np.ndarray, whitening: np.ndarray, solved: np.ndarray) -> float:
    """Return the proportion by which close relatives inflate the exact variances: see `families`.

    `solved` is the inverse covariance times the orthonormal covariates, and last times the response.
    """
    from scipy.linalg import lapack

    covariates, residuals = solved[:, :-1], solved[:, -1]
    inverse = lapack.slauum(whitening.T)[0].T  # the lower triangle of the inverse covariance
    observed, expected = np.transpose([
        (
            residuals @ matrix @ residuals,
            2 * np.vdot(inverse, matrix) - inverse.diagonal() @ matrix.diagonal()
            - np.vdot(covariates, matrix @ covariates),
        )
        for matrix in (kinship, np.square(kinship) / kinship.diagonal().mean())
    ])  # fmt: skip
    excess = observed[1] / observed[0] - expected[1] / expected[0]
    close = list_close_kinships(kinship)
    standard_error = 2 * np.sqrt(np.sum(close**4)) / len(kinship)
    return excess * compute_product_ratio(close) if excess > MIN_EXCESS_Z * standard_error else 0.0
