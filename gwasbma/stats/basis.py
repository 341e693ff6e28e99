"""An orthonormal basis of the covariates that is never stored, so that a wide design is held only once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gwasbma.io.covariates import Covariates

_CHUNK_VALUES = 1 << 16
_COLLINEARITY_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class Basis:
    """The columns Q = (covariates - `centre`) @ `transform`. Vectors have a row for each of `samples`."""

    covariates: Covariates | None
    samples: np.ndarray
    centre: np.ndarray
    transform: np.ndarray

    @classmethod
    def from_covariates(cls, covariates: Covariates | None, samples: np.ndarray) -> Basis:
        """Return the centred basis that is orthonormal in `samples`, whatever the covariates' units."""
        centre = _read_rows(covariates, samples[:1])[0]
        raw = cls(covariates, samples, centre, np.eye(len(centre)))
        ranges = np.max([np.abs(chunk).max(axis=0) for _, chunk in raw._iter_chunks()], axis=0)
        scaled = replace(raw, transform=np.diag(1 / np.where(ranges > 0, ranges, 1)))
        return scaled.orthonormalise_columns(np.ones(len(samples)))

    @property
    def rank(self) -> int:
        return self.transform.shape[1]

    def orthonormalise_columns(self, weights: np.ndarray) -> Basis:
        """Return a basis that is centred and orthonormal under `weights`, without collinear directions."""
        shift = sum(weights[rows] @ chunk for rows, chunk in self._iter_chunks()) / weights.sum()
        centred = replace(self, centre=self.centre + shift)
        gram = centred.compute_gram(weights)
        values, vectors = np.linalg.eigh(gram)
        max_square = (gram.diagonal() + weights.sum() * (shift @ self.transform) ** 2).max(initial=0)
        retained = values > _COLLINEARITY_TOLERANCE * max_square
        return replace(centred, transform=self.transform @ (vectors[:, retained] / np.sqrt(values[retained])))

    def compute_gram(self, weights: np.ndarray) -> np.ndarray:
        """Return Q' diag(`weights`) Q."""
        scaled = (chunk * np.sqrt(weights[rows, None]) for rows, chunk in self._iter_chunks())
        return self.transform.T @ sum(chunk.T @ chunk for chunk in scaled) @ self.transform

    def compute_products(self, vectors: np.ndarray) -> np.ndarray:
        """Return Q' `vectors`."""
        return self.transform.T @ sum(chunk.T @ vectors[rows] for rows, chunk in self._iter_chunks())

    def combine_columns(self, coefficients: np.ndarray) -> np.ndarray:
        """Return Q `coefficients`."""
        raw_coefficients = self.transform @ coefficients
        return np.concatenate([chunk @ raw_coefficients for _, chunk in self._iter_chunks()])

    def iter_rows(self, samples: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield slices of `samples`, which are any indices into the Dataset, each with its rows of Q."""
        for rows, chunk in replace(self, samples=samples)._iter_chunks():
            yield rows, chunk @ self.transform

    def _iter_chunks(self) -> Iterator[tuple[slice, np.ndarray]]:
        step = _CHUNK_VALUES // (1 + len(self.centre))
        for start in range(0, len(self.samples), step):
            rows = slice(start, start + step)
            yield rows, _read_rows(self.covariates, self.samples[rows]) - self.centre


def _read_rows(covariates: Covariates | None, samples: np.ndarray) -> np.ndarray:
    return np.empty((len(samples), 0)) if covariates is None else covariates.build_matrix(samples)
