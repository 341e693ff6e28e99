"""Exact multipoint identity by descent among full sibs, by the forward-backward algorithm."""

import numpy as np

from gwasbma.kernels.inheritance import compute_marker_likelihood, recombine_block
from gwasbma.kernels.jit import kernel, vector_kernel


@vector_kernel
def _multiply_and_normalize(one: np.ndarray, other: np.ndarray, cells: int, out: np.ndarray) -> None:
    total = 0.0
    for cell in range(cells):
        total += one[cell] * other[cell]
    for cell in range(cells):
        out[cell] = one[cell] * other[cell] / total


@vector_kernel
def _summarise_pairs(
    posterior: np.ndarray,
    patterns: np.ndarray,
    rows: int,
    columns: int,
    same: np.ndarray,
    margin: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add each pair's expected IBD proportion to `out[0]` and, if it exists, P(IBD = 2) to `out[1]`."""
    pairs = out.shape[1]
    for column in range(columns):
        margin[column] = 0.0
    for row in range(rows):
        total, start, pattern = 0.0, np.uint64(row * columns), patterns[0, row]
        for column in range(np.uint64(columns)):
            total += posterior[start + column]
            margin[column] += posterior[start + column]
        for pair in range(pairs):
            out[0, pair] += total * same[pattern, pair] / 2
    for column in range(columns):
        total, pattern = margin[column], patterns[1, column]
        for pair in range(pairs):
            out[0, pair] += total * same[pattern, pair] / 2
    if len(out) > 1:
        for row in range(rows):
            for column in range(columns):
                probability = posterior[row * columns + column]
                paternal, maternal = patterns[0, row], patterns[1, column]
                for pair in range(pairs):
                    out[1, pair] += probability * same[paternal, pair] * same[maternal, pair]


@kernel
def accumulate_sharing(
    calls: np.ndarray,
    frequencies: np.ndarray,
    thetas: np.ndarray,
    flip_probabilities: np.ndarray,
    same: np.ndarray,
    segment: int,
    store: np.ndarray,
    scratch: np.ndarray,
    errors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add the sharing along one chromosome to `out` (sibships, markers, 1 or 2, pairs).

    `calls` is (sibships, markers, father + mother + children, 2); a marker with a Mendelian error is
    set to missing there and flagged in `errors`. `thetas[m]` and `flip_probabilities[m]` apply from
    marker m to m + 1.
    `same` is (patterns, pairs). The first two rows of `store` hold `segment` markers' blocks,
    and the others are recomputed from checkpoints in the third. `scratch` (6, 4 ** bits) starts as zeros.
    """
    markers, bits = calls.shape[1], calls.shape[2] - 3
    cells = 1 << 2 * bits
    patterns, states = np.empty((markers, 2, 1 << bits), np.int32), np.empty(cells, np.int32)
    shapes = np.empty((markers, 3), np.int64)  # a block's rows, columns and start
    genotypes, priors = np.empty((3, 25, 2), np.int32), np.empty((3, 25))
    likelihoods, forward, checkpoints = store[0], store[1], store[2]
    propagated, backward, grid = scratch[3], scratch[4], scratch[5]
    segments = (markers + segment - 1) // segment
    for sibship in range(len(calls)):
        # Visit the segments in ascending order, then in descending order with the backward pass.
        for visit in range(2 * segments - 1):
            index = min(visit, 2 * segments - 2 - visit)
            first, stop = index * segment, min((index + 1) * segment, markers)
            before, start, size = checkpoints[index * cells :], 0, 0
            for marker in range(first, stop):
                likelihood, marker_calls = likelihoods[start:], calls[sibship, marker]
                while True:
                    rows, columns = compute_marker_likelihood(
                        marker_calls,
                        frequencies[marker],
                        genotypes,
                        priors,
                        states,
                        grid,
                        patterns[marker],
                        likelihood,
                    )
                    if rows:
                        break
                    errors[sibship, marker] = True
                    for member in range(bits + 3):
                        marker_calls[member, 0] = marker_calls[member, 1] = -1
                shapes[marker, 0], shapes[marker, 1], shapes[marker, 2], size = (
                    rows,
                    columns,
                    start,
                    rows * columns,
                )
                recombine_block(
                    before,
                    patterns,
                    shapes,
                    marker - 1,
                    marker,
                    bits,
                    thetas,
                    flip_probabilities,
                    scratch,
                    propagated,
                )
                before = forward[start:]
                _multiply_and_normalize(propagated, likelihood, size, before)
                start += size
            if visit < segments - 1:
                for cell in range(size):
                    checkpoints[(index + 1) * cells + cell] = before[cell]
                continue
            for marker in range(stop - 1, first - 1, -1):
                rows, columns, start = shapes[marker, 0], shapes[marker, 1], shapes[marker, 2]
                recombine_block(
                    backward,
                    patterns,
                    shapes,
                    marker + 1,
                    marker,
                    bits,
                    thetas,
                    flip_probabilities,
                    scratch,
                    propagated,
                )
                _multiply_and_normalize(propagated, forward[start:], rows * columns, backward)
                _summarise_pairs(
                    backward, patterns[marker], rows, columns, same, scratch[0], out[sibship, marker]
                )
                _multiply_and_normalize(propagated, likelihoods[start:], rows * columns, backward)
