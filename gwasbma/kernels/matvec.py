"""Products of genotypes with one vector, which fine-mapping uses in place of a matrix of correlations.

Packed calls are read a word at a time, so 8 readable bytes must follow the last row. Their vectors are
float32, padded with zeros to a multiple of `LANES`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from gwasbma.kernels.bits import load_word
from gwasbma.kernels.jit import kernel, vector_kernel
from gwasbma.kernels.lanes import LANES, broadcast_lanes, load_vector, store_vector

_ZERO = np.float32(0)
# The bits that are clear in the code of a carrier, of an ALT homozygote, and of that or a missing call.
_LOW_BIT, _BOTH_BITS, _HIGH_BIT = 1, 3, 2


@intrinsic
def _add_where_clear(typing_context: Any, totals: Any, values: Any, codes: Any, bits: Any) -> Any:
    """Add `values` to `totals` in the lanes whose 2-bit code, in the uint32 `codes`, has none of `bits`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(32), LANES)
        words, patterns = (
            builder.shuffle_vector(
                builder.insert_element(vector(None), word, word.type(0)), vector(None), vector(None)
            )
            for word in (arguments[2], builder.trunc(arguments[3], vector.element))
        )
        masked = builder.and_(words, builder.shl(patterns, vector(list(range(0, 2 * LANES, 2)))))
        is_clear = builder.icmp_unsigned("==", masked, vector(None))
        return builder.select(is_clear, builder.fadd(*arguments[:2]), arguments[0])

    return totals(totals, totals, codes, bits), generate_code


@kernel
def multiply_calls(packed: np.ndarray, rows: np.ndarray, vector: np.ndarray, sums: np.ndarray) -> None:
    """Sum `vector` over each row's carriers, its ALT homozygotes, and the latter with its missing calls.

    The lanes of `sums`, float32 (rows, 3, LANES), are left for the caller to add.
    """
    for index in range(len(rows)):
        low = both = high = broadcast_lanes(_ZERO)
        offset = rows[index] * packed.shape[1]
        for start in range(0, len(vector), LANES):
            codes = np.uint32(load_word(packed, offset + (start >> 2)))
            values = load_vector(vector, start)
            low = _add_where_clear(low, values, codes, _LOW_BIT)
            both = _add_where_clear(both, values, codes, _BOTH_BITS)
            high = _add_where_clear(high, values, codes, _HIGH_BIT)
        store_vector(sums, 3 * index * LANES, low)
        store_vector(sums, (3 * index + 1) * LANES, both)
        store_vector(sums, (3 * index + 2) * LANES, high)


@kernel
def combine_calls(packed: np.ndarray, rows: np.ndarray, weights: np.ndarray, vector: np.ndarray) -> None:
    """Add to `vector` the transposed product of `multiply_calls` for the variants `rows`, with `weights`."""
    for index in range(len(rows)):
        low, both = broadcast_lanes(weights[index, 0]), broadcast_lanes(weights[index, 1])
        high, offset = broadcast_lanes(weights[index, 2]), rows[index] * packed.shape[1]
        for start in range(0, len(vector), LANES):
            codes = np.uint32(load_word(packed, offset + (start >> 2)))
            values = _add_where_clear(load_vector(vector, start), low, codes, _LOW_BIT)
            values = _add_where_clear(values, both, codes, _BOTH_BITS)
            store_vector(vector, start, _add_where_clear(values, high, codes, _HIGH_BIT))


@vector_kernel
def multiply_bytes(matrix: np.ndarray, rows: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Return the product of the `rows` of a uint8 `matrix` and a float32 `vector`."""
    sums = np.empty(len(rows))
    for index, row in enumerate(rows):
        total = _ZERO
        for column in range(len(vector)):
            total += np.float32(matrix[row, column]) * vector[column]
        sums[index] = total
    return sums


@vector_kernel
def combine_bytes(matrix: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the sum of the `rows` of a uint8 `matrix`, with float32 `weights`."""
    vector = np.zeros(matrix.shape[1], np.float32)
    for index, row in enumerate(rows):
        weight = weights[index]
        for column in range(len(vector)):
            vector[column] += np.float32(matrix[row, column]) * weight
    return vector
