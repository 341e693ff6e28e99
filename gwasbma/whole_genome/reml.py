"""SNP heritability by restricted maximum likelihood, with stochastic Lanczos quadrature (Ubaru et al. 2017).

The covariance is proportional to h2 K + (1 - h2) I. Every h2 shares one Krylov space, so a few products with
K give the whole likelihood curve.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gwasbma.errors import TraitError

MAX_H2 = 0.99
_GRID = np.linspace(0, MAX_H2, 991)
_TOLERANCE, _MAX_ITERATIONS = 2e-3, 300
_INTERVAL_DROP = 1.92  # half the 95% quantile of chi-squared with one degree of freedom


class Heritability(NamedTuple):
    """The estimate and its 95% profile-likelihood interval."""

    estimate: float
    low: float
    high: float


def estimate_heritability(
    multiply: Callable[[np.ndarray], np.ndarray], response: np.ndarray, basis: np.ndarray, n_probes: int
) -> Heritability:
    """Fit `response` with the orthonormal covariates `basis`. `multiply` returns K times its argument."""

    def project_covariates(vectors: np.ndarray) -> np.ndarray:
        return vectors - basis @ (basis.T @ vectors.astype(basis.dtype))

    degrees_of_freedom = len(basis) - basis.shape[1]
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (len(response), n_probes))
    current = project_covariates(np.column_stack([response, probes]))
    current /= np.linalg.norm(current, axis=0)
    previous, norms = np.zeros_like(current), np.zeros(1 + n_probes)
    tridiagonals = np.zeros((1 + n_probes, _MAX_ITERATIONS + 1, _MAX_ITERATIONS + 1))
    for step in range(_MAX_ITERATIONS):
        product = project_covariates(multiply(current)) - norms * previous
        tridiagonals[:, step, step] = diagonal = np.einsum("ij,ij->j", product, current)
        product -= diagonal * current
        tridiagonals[:, step + 1, step] = norms = np.linalg.norm(product, axis=0)
        previous, current = current, product / np.maximum(norms, 1e-12)
        nodes, vectors = np.linalg.eigh(tridiagonals[:, : step + 1, : step + 1])
        fit = _maximise_likelihood(nodes.clip(0), vectors[:, 0] ** 2, degrees_of_freedom)
        # The residuals that conjugate gradients would have at this step bound the quadrature's error.
        last_entries = (vectors[:, 0] * vectors[:, -1] / (1 + fit.high * (nodes.clip(0) - 1))).sum(axis=1)
        if np.square(max(fit.high, 0.1) * norms * last_entries).max() < _TOLERANCE:
            return fit
    raise TraitError(
        f"The heritability did not converge in {_MAX_ITERATIONS} iterations: the kinship matrix is nearly "
        "singular. Remove duplicated samples, or set `mixed_model='off'`."
    )


def _maximise_likelihood(nodes: np.ndarray, weights: np.ndarray, degrees_of_freedom: int) -> Heritability:
    """Maximise over a grid. The first quadrature gives the quadratic form, and the rest the determinant."""
    variances = 1 + _GRID[:, None, None] * (nodes - 1)
    log_quadratic = np.log((weights[0] / variances[:, 0]).sum(axis=1))
    log_determinant = (weights[1:] * np.log(variances[:, 1:])).sum(axis=2).mean(axis=1)
    loglik = -degrees_of_freedom / 2 * (log_quadratic + log_determinant)
    supported = _GRID[loglik >= loglik.max() - _INTERVAL_DROP]
    return Heritability(*(round(float(h2), 3) for h2 in (_GRID[loglik.argmax()], *supported[[0, -1]])))
