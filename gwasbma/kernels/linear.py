"""Small dense linear algebra, for use inside other kernels."""

import math

import numpy as np

from gwasbma.kernels.jit import vector_kernel


@vector_kernel
def eliminate_columns(gram: np.ndarray, count: int, min_pivot: float) -> None:
    """Factorise the first `count` columns of a lower triangle, skipping pivots up to `min_pivot`.

    What remains below and to the right is the Gram matrix with those columns projected out.
    """
    size, eliminated_count = np.uint64(len(gram)), np.uint64(count)  # unsigned indices need no wraparound
    for column in range(size):
        scale = 1.0
        for row in range(column, size):
            value = gram[row, column]
            for pivot in range(column if column < eliminated_count else eliminated_count):
                value -= gram[row, pivot] * gram[column, pivot]
            if row == column < eliminated_count:
                scale = 1 / math.sqrt(value) if value > min_pivot else 0.0
            gram[row, column] = value * scale
