"""The likelihood common to LCA, GoM and IRT: a finite mixture of independent answers.

A component is a latent class or a quadrature node. `components` is (1 + cells, components): row 0 holds the
mixture weights, and each other row the probability of one cell, which is one level of one item. Components
of zero weight pad each row to a multiple of LANES.

Items are split into small groups. Each distinct combination of answers within a group is a subpattern, whose
product is computed once: `subpatterns` holds row indices of `components`, padded with -1, and `patterns` is
(patterns, groups) row indices of `subpatterns`. The first group's subpatterns include row 0.

Markov chains amplify rounding errors, so every sum has a fixed order, and a seed gives one result.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gwasbma.kernels.jit import kernel
from gwasbma.kernels.lanes import LANES, Lanes, broadcast_lanes, load_vector, store_vector

# Products are scaled, so that those of hundreds of items do not underflow.
SCALE = 1e250
LOG_SCALE = math.log(SCALE)
TINY = 1e-280


def pad_components(rows: np.ndarray) -> np.ndarray:
    """Pad (..., rows, components) with copies of the last component that have zero weight in row 0."""
    count = rows.shape[-1]
    padded = rows.take(np.arange(count + -count % LANES), axis=-1, mode="clip")
    padded[..., 0, count:] = 0
    return padded


@intrinsic
def sum_pairwise(typing_context: Any, lanes: Any) -> Any:
    """Return the sum of the lanes, added in a fixed order."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while half := vector.type.count // 2:
            mask_type = ir.VectorType(ir.IntType(32), half)
            masks = (mask_type(list(range(first, first + half))) for first in (0, half))
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, mask) for mask in masks))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return lanes.dtype(lanes), generate_code


@intrinsic
def multiply_groups(
    typing_context: Any, patterns: Any, pattern: Any, products: Any, width: Any, q: Any
) -> Any:
    """Return SCALE times the joint probability of `pattern` and each of the LANES components from `q`.

    As a kernel, its array arguments would be reference counted in the innermost loops.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = context.get_value_type(signature.return_type)
        rows = context.make_array(patterns)(context, builder, arguments[0])
        values = context.make_array(products)(context, builder, arguments[2]).data
        group_count = builder.extract_value(rows.shape, 1)
        first = builder.gep(rows.data, [builder.mul(arguments[1], group_count)])
        result = cgutils.alloca_once_value(builder, vector_type([SCALE] * LANES))
        with cgutils.for_range(builder, group_count) as loop:
            row = builder.sext(builder.load(builder.gep(first, [loop.index])), group_count.type)
            address = builder.gep(values, [builder.add(builder.mul(row, arguments[3]), arguments[4])])
            factor = builder.load(builder.bitcast(address, vector_type.as_pointer()), align=8)
            builder.store(builder.fmul(builder.load(result), factor), result)
        return builder.load(result)

    return Lanes(products.dtype)(patterns, types.intp, products, types.intp, types.intp), generate_code


@kernel
def allocate_aligned(size: int) -> np.ndarray:
    """Return at least `size` zeros that start on a cache line, which doubles the speed of wide vectors."""
    buffer = np.zeros(size + 8)
    return buffer[8 - np.intp(buffer.ctypes.data) // 8 % 8 :]


@kernel
def multiply_subpatterns(subpatterns: np.ndarray, components: np.ndarray) -> np.ndarray:
    """Return the probability of each subpattern in each component, flattened."""
    width = components.shape[1]
    products = allocate_aligned(len(subpatterns) * width)
    for subpattern in range(len(subpatterns)):
        for q in range(0, width, LANES):
            product = broadcast_lanes(1.0)
            for slot in range(subpatterns.shape[1]):
                if subpatterns[subpattern, slot] >= 0:
                    product = product * load_vector(components, subpatterns[subpattern, slot] * width + q)
            store_vector(products, subpattern * width + q, product)
    return products


@kernel
def sum_by_cell(subpatterns: np.ndarray, by_subpattern: np.ndarray, row_count: int, width: int) -> np.ndarray:
    """Convert flat counts by subpattern and component to counts by cell and component."""
    totals = np.zeros((row_count, width))
    for subpattern in range(len(subpatterns)):
        for q in range(0, width, LANES):
            counts = load_vector(by_subpattern, subpattern * width + q)
            for slot in range(subpatterns.shape[1]):
                if subpatterns[subpattern, slot] >= 0:
                    offset = subpatterns[subpattern, slot] * width + q
                    store_vector(totals, offset, load_vector(totals, offset) + counts)
    return totals


@kernel
def compute_expected_counts(
    patterns: np.ndarray, subpatterns: np.ndarray, counts: np.ndarray, rates: np.ndarray,
    components: np.ndarray,
) -> tuple[float, np.ndarray]:  # fmt: skip
    """Return the log-likelihood, and the expected sample count in each cell and component.

    A pattern of probability p adds count (ln p - rate SCALE p). `rates` is zero except in a surrogate.
    """
    products, width = multiply_subpatterns(subpatterns, components), components.shape[1]
    expected, weights, loglik = allocate_aligned(len(products)), np.empty(len(patterns)), 0.0
    # In separate passes, consecutive patterns do not wait for each other's divisions and logarithms.
    for pattern in range(len(patterns)):
        sums = broadcast_lanes(0.0)
        for q in range(0, width, LANES):
            sums = sums + multiply_groups(patterns, pattern, products, width, q)
        weights[pattern] = sum_pairwise(sums) + TINY
    for pattern in range(len(patterns)):
        total = weights[pattern]
        loglik += counts[pattern] * (math.log(total) - LOG_SCALE - rates[pattern] * total)
        weights[pattern] = counts[pattern] / total - counts[pattern] * rates[pattern]
    for pattern in range(len(patterns)):
        weight = broadcast_lanes(weights[pattern])
        for q in range(0, width, LANES):
            allocated = weight * multiply_groups(patterns, pattern, products, width, q)
            for group in range(patterns.shape[1]):
                offset = patterns[pattern, group] * width + q
                store_vector(expected, offset, load_vector(expected, offset) + allocated)
    return loglik, sum_by_cell(subpatterns, expected, len(components), width)


@kernel
def score_draws(
    patterns: np.ndarray, subpatterns: np.ndarray, components: np.ndarray, traits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return SCALE times the likelihoods, (draws, patterns), and the expected traits summed over draws.

    `components` has a leading axis of draws, and `traits` is (draws, traits, components).
    """
    draw_count, trait_count, width = traits.shape
    likelihoods, totals = np.empty((draw_count, len(patterns))), np.zeros((len(patterns), trait_count))
    joint = allocate_aligned(width)
    for draw in range(draw_count):
        products = multiply_subpatterns(subpatterns, components[draw])
        for pattern in range(len(patterns)):
            sums = broadcast_lanes(0.0)
            for q in range(0, width, LANES):
                store_vector(joint, q, multiply_groups(patterns, pattern, products, width, q))
                sums = sums + load_vector(joint, q)
            likelihoods[draw, pattern] = likelihood = sum_pairwise(sums) + TINY
            for trait in range(trait_count):
                sums, offset = broadcast_lanes(0.0), (draw * trait_count + trait) * width
                for q in range(0, width, LANES):
                    sums = sums + load_vector(joint, q) * load_vector(traits, offset + q)
                totals[pattern, trait] += sum_pairwise(sums) / likelihood
    return likelihoods, totals
