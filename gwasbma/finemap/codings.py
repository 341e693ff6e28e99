"""Regions' genotypes in memory, as a matrix with a dominant and a recessive row for each variant.

A missing genotype takes the mean of the analysed samples.
"""

from typing import Protocol

import numpy as np

from gwasbma.genotypes.calls import Calls, InMemory
from gwasbma.kernels import matvec
from gwasbma.kernels.counts import count_calls, pack_sample_mask
from gwasbma.kernels.lanes import LANES

#: The weights of the dominant and recessive codings in the additive, dominant and recessive ones.
MODE_WEIGHTS = np.array([[1.0, 1.0], [1.0, 0.0], [0.0, 1.0]])

_CODING_VALUES = np.array([[0, 0], [1, 0], [1, 1]])  # dominant and recessive, by ALT count
_BYTE_SCALE = 255


class Codings(Protocol):
    @property
    def calls(self) -> Calls:
        """The same genotypes, from memory if they are hard calls."""

    def multiply_vector(self, rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
        """Return the products of the codings of the variants `rows` with a value per sample: (rows, 2)."""

    def combine_rows(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the sum of the codings of the variants `rows` with `weights`, (rows, 2), for each sample."""

    def sum_squares(self) -> np.ndarray:
        """Return the sum of squares of each variant's centred ALT dosage, over the analysed samples."""


def read_codings(calls: Calls, sample_mask: np.ndarray) -> Codings:
    return (_DosageCodings if calls.has_dosages else _CallCodings)(calls, sample_mask)


def count_variant_bytes(sample_count: int, has_dosages: bool) -> int:
    """Return the memory that `read_codings` takes for each variant."""
    return 2 * sample_count if has_dosages else (sample_count + 3) // 4


def correlate_codings(
    codings: Codings, rows: np.ndarray, sample_mask: np.ndarray, indices: np.ndarray
) -> np.ndarray:
    """Return the correlations among the masked samples of the flat `indices` into (`rows`, modes)."""
    values = np.empty((len(indices), len(sample_mask)), np.float32)
    for coding, index in zip(values, indices.tolist(), strict=True):
        coding[:] = codings.combine_rows(rows[index // 3, None], MODE_WEIGHTS[index % 3, None])
    mask = sample_mask.astype(np.float32)
    values -= (values @ mask / mask.sum())[:, None]
    values *= mask
    products = values @ values.T
    norms = np.sqrt(products.diagonal()).clip(1e-15)
    return products / np.outer(norms, norms)


class _CallCodings:
    def __init__(self, calls: Calls, sample_mask: np.ndarray) -> None:
        packed = calls.read_packed()
        self._packed = np.append(packed, np.zeros(8, np.uint8))[: packed.size].reshape(packed.shape)
        self.calls = Calls.from_source(InMemory(self._packed, calls.n_samples), len(packed))
        self._counts = count_calls(packed, pack_sample_mask(sample_mask)[None])[:, 0]
        self._means = self._counts @ _CODING_VALUES / self._counts.sum(axis=1, keepdims=True).clip(1)
        # Each coding as a combination of the kernels' three indicators: (variants, 2, 3).
        self._transforms = np.eye(2, 3) + self._means[..., None] * [0, -1, 1]

    def multiply_vector(self, rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
        padded, sums = self._allocate_vector(), np.empty((len(rows), 3, LANES), np.float32)
        padded[: len(vector)] = vector
        matvec.multiply_calls(self._packed, rows, padded, sums)
        return np.matvec(self._transforms[rows], sums @ np.ones(LANES))

    def combine_rows(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        by_indicator = np.vecmat(weights, self._transforms[rows]).astype(np.float32)
        matvec.combine_calls(self._packed, rows, by_indicator, vector := self._allocate_vector())
        return vector[: self.calls.n_samples]

    def sum_squares(self) -> np.ndarray:
        return self._counts @ [0, 1, 4] - self._counts @ [0, 1, 2] * self._means.sum(axis=1)

    def _allocate_vector(self) -> np.ndarray:
        return np.zeros(-(-self.calls.n_samples // LANES) * LANES, np.float32)


class _DosageCodings:
    """Probabilities are rounded to a byte. That is precise enough for correlations, and no score uses it."""

    def __init__(self, calls: Calls, sample_mask: np.ndarray) -> None:
        self.calls, self._sample_mask, start = calls, sample_mask, 0
        self._matrix = np.empty((2 * calls.n_variants, calls.n_samples), np.uint8)
        for tile in calls.iter_dosage_tiles():
            values = tile.reshape(-1, calls.n_samples) * np.float32(_BYTE_SCALE) + np.float32(0.5)
            for row in np.flatnonzero(np.isnan(values.sum(axis=1))):
                is_missing = np.isnan(values[row])
                called = values[row, sample_mask & ~is_missing]
                values[row, is_missing] = called.sum() / max(1, len(called))
            self._matrix[start : start + len(values)], start = values, start + len(values)

    def multiply_vector(self, rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
        matrix_rows = (2 * rows[:, None] + np.arange(2)).ravel()
        products = matvec.multiply_bytes(self._matrix, matrix_rows, vector.astype(np.float32))
        return products.reshape(-1, 2) / _BYTE_SCALE

    def combine_rows(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        matrix_rows = (2 * rows[:, None] + np.arange(2)).ravel()
        return matvec.combine_bytes(
            self._matrix, matrix_rows, (weights.ravel() / _BYTE_SCALE).astype(np.float32)
        )

    def sum_squares(self) -> np.ndarray:
        pairs = self._matrix.reshape(-1, 2, self.calls.n_samples)
        variances = [pair.sum(axis=0, dtype=np.float32)[self._sample_mask].var() for pair in pairs]
        return np.array(variances) * self._sample_mask.sum() / _BYTE_SCALE**2
