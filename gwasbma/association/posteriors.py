"""The statistics that depend on all variants: priors, posteriors and q-values, computed batch by batch."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gwasbma.association.columns import Column, split_rows
from gwasbma.execution.checkpoints import BlockSink
from gwasbma.execution.tasks import get_thread_count
from gwasbma.stats.posterior import (
    compute_model_likelihoods,
    compute_posteriors,
    convert_to_q_values,
    estimate_model_priors,
)

_MAX_CACHED_BYTES = 1 << 25


def create_scratch_sink(sink_count: int = 1) -> BlockSink:
    """Return one of `sink_count` sinks for intermediate results, which move to files as they grow."""
    return BlockSink(max_cached_bytes=_MAX_CACHED_BYTES // sink_count)


def _map_batches(function: Callable[[int, slice], None], batches: Sequence[slice]) -> None:
    """Call `function` with each batch's index and rows, on the client. More threads gain little."""
    with ThreadPoolExecutor(min(2, get_thread_count())) as pool:
        list(pool.map(function, range(len(batches)), batches))


def estimate_group_priors(
    averaged: Column | np.ndarray, is_included: np.ndarray, groups: np.ndarray, group_count: int,
    fixed_prior: np.ndarray | None, create_sink: Callable[[], BlockSink] = create_scratch_sink,
) -> np.ndarray:  # fmt: skip
    """Return the priors, (groups, 1 + models): `fixed_prior`, or estimates from the included variants.

    `averaged` holds the mode-averaged ln Bayes factors, and `groups` each variant's prior group.
    """
    if fixed_prior is not None:
        return np.tile(fixed_prior, (group_count, 1))
    sinks = [create_sink() for _ in range(group_count)]

    def write_likelihoods(index: int, rows: slice) -> None:
        likelihoods = compute_model_likelihoods(averaged[rows])
        for group, sink in enumerate(sinks):
            sink.write_block(index, likelihoods.compress(is_included[rows] & (groups[rows] == group), axis=1))

    _map_batches(write_likelihoods, split_rows(len(groups)))
    return np.array([estimate_model_priors(sink) for sink in sinks])


def compute_group_posteriors(averaged: np.ndarray, groups: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Return the posteriors, (1 + models, variants), each variant under its group's `priors`."""
    return compute_posteriors(compute_model_likelihoods(averaged), priors.T.take(groups, axis=1))


def compute_overall_variables(
    averaged: Column | np.ndarray, is_passing: np.ndarray, groups: np.ndarray, group_count: int,
    fixed_prior: np.ndarray | None, create_sink: Callable[[], BlockSink] = create_scratch_sink,
) -> dict[str, Column | np.ndarray]:  # fmt: skip
    """Return the `OVERALL` variables. Beyond the sinks, this takes 8 bytes of memory per passing variant."""
    priors = estimate_group_priors(averaged, is_passing, groups, group_count, fixed_prior, create_sink)
    batches = split_rows(len(groups))
    posteriors, ranks, q_values = create_sink(), create_sink(), create_sink()
    offsets = np.cumsum([0, *(np.count_nonzero(is_passing[rows]) for rows in batches)])
    sorted_values = np.empty(offsets[-1])

    def write_posteriors(index: int, rows: slice) -> None:
        posterior = compute_group_posteriors(averaged[rows], groups[rows], priors)
        posterior[:, ~is_passing[rows]] = np.nan
        sorted_values[offsets[index] : offsets[index + 1]] = null = posterior[0][is_passing[rows]]
        posteriors.write_block(index, {"models": posterior[1:].T, "null": null})

    def write_ranks(index: int, _rows: slice) -> None:
        null = posteriors[index]["null"]
        order = np.argsort(null)  # a search for ascending keys stays in the CPU cache
        order[order.copy()] = np.searchsorted(sorted_values, null[order])
        ranks.write_block(index, order)

    _map_batches(write_posteriors, batches)
    sorted_values.sort()
    _map_batches(write_ranks, batches)
    convert_to_q_values(sorted_values)
    for index, rows in enumerate(batches):
        q = np.full(rows.stop - rows.start, np.nan)
        q[is_passing[rows]] = sorted_values[ranks[index]]
        q_values.write_block(index, {"q": q})
    edges = np.array([0, *(rows.stop for rows in batches)])
    return {
        "variant_posterior": Column.from_blocks(posteriors, "models", edges),
        "variant_qvalue": Column.from_blocks(q_values, "q", edges),
        "route_prior": priors[:, 1:],
    }
