"""The scorer of every method: from tables of P(g | class) to the log odds of Da.

A class is Da, or 2 Da + Db. `prior` holds the class probabilities, as (classes,) or (classes, samples).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from gwasbma.execution.tasks import broadcast_value, create_task
from gwasbma.genotypes.blocks import split_blocks
from gwasbma.genotypes.calls import Calls, InMemory
from gwasbma.kernels.packed import count_row_bytes, select_samples, unpack_dosages
from gwasbma.kernels.scoring import UNIT, add_dosage_weights, add_weights, compute_nested_odds

#: The odds of Da without Db's value, and with it.
ODDS = ("marginal", "conditional")
#: The classifier of the first r variants, and the mean of the first r classifiers' posteriors.
CLASSIFIERS = ("single", "ensemble")

_SAMPLES_PER_BATCH = 1024  # their running posteriors stay in the first-level cache


def sum_weights(calls: Calls, weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Sum `weights` (groups, variants, columns, 3) over calls, in integer `UNIT`s: (columns, samples).

    Dosages take the expectation of the weights, of which there must be one group for all samples.
    """
    totals, start = np.zeros((weights.shape[2], calls.n_samples), np.int64), 0
    if calls.has_dosages:
        for tile in calls.iter_dosage_tiles():
            add_dosage_weights(tile, np.ascontiguousarray(weights[0, start : start + len(tile)]), totals)
            start += len(tile)
        return totals
    for tile in calls.iter_tiles():
        add_weights(tile, np.ascontiguousarray(weights[:, start : start + len(tile)]), groups, totals)
        start += len(tile)
    return totals


def wrap_packed(packed: np.ndarray, n_samples: int) -> Calls:
    return Calls.from_source(InMemory(packed, n_samples), len(packed))


def create_sum_task(
    ds: xr.Dataset, variants: np.ndarray, weights: np.ndarray, groups: np.ndarray,
    addends: Sequence[Any] = (), *, dosages: bool = False,
) -> Any:  # fmt: skip
    """Return a task for `sum_weights`, as floats, over the strictly increasing indices `variants`.

    `addends` are tasks for further results of `sum_weights`.
    """
    shared_groups = broadcast_value(groups)
    parts = [
        create_task(sum_weights, block.calls, broadcast_value(weights[:, block.variants]), shared_groups)
        for block in (split_blocks(ds, variants, dosages=dosages) if len(variants) else [])
    ]
    return create_task(_sum_parts, [*parts, *addends], (weights.shape[2], len(groups)))


def create_read_task(ds: xr.Dataset, variants: np.ndarray) -> Any:
    """Return a task for the packed calls at the strictly increasing `variants`, as input to other tasks."""
    parts = [create_task(Calls.read_packed, block.calls) for block in split_blocks(ds, variants)]
    return create_task(_stack_rows, parts, count_row_bytes(ds.sizes["samples"]))


def compute_initial_weights(prior: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Return the class weights before any genotype, (classes, samples). `given` is Db, or NaN if unknown."""
    weights = np.array(np.broadcast_to(prior.reshape(len(prior), -1), (len(prior), len(given))), order="C")
    if len(prior) == 4:
        by_b = weights.reshape(2, 2, -1)
        by_b *= np.where(np.isnan(given), 1, np.array([1 - given, given]) / by_b.sum(axis=0))
    return weights


def compute_log_odds(ratios: np.ndarray | float, initial_weights: np.ndarray) -> np.ndarray:
    """Return the log odds of Da from the log-likelihood `ratios` against class 0, (classes - 1, samples)."""
    with np.errstate(divide="ignore"):
        joint = np.log(initial_weights)
    joint[1:] += ratios
    controls, cases = np.logaddexp.reduce(joint.reshape(2, len(joint) // 2, -1), axis=1)
    return cases - controls


def compute_nested_log_odds(
    packed: np.ndarray,
    tables: np.ndarray,
    sample_indices: np.ndarray,
    initial_weights: np.ndarray,
    sizes: np.ndarray,
) -> np.ndarray:
    """Return the log odds from the first r rows of `packed`: (odds, classifiers, sizes, samples).

    `initial_weights` holds the class weights of `sample_indices` for each kind of odds.
    """
    odds = np.empty((len(initial_weights), len(CLASSIFIERS), len(sizes), len(sample_indices)))
    for first in range(0, len(sample_indices), _SAMPLES_PER_BATCH):
        batch = slice(first, first + _SAMPLES_PER_BATCH)
        dosages = unpack_dosages(
            select_samples(packed, sample_indices[batch]), len(sample_indices[batch])
        ).copy()
        for kind, weights in enumerate(initial_weights):
            odds[kind, ..., batch] = compute_nested_odds(dosages, tables, weights[:, batch].copy(), sizes)
    return np.log(odds, out=odds)


def _stack_rows(parts: Sequence[np.ndarray], width: int) -> np.ndarray:
    return np.concatenate([np.empty((0, width), np.uint8), *parts])


def _sum_parts(parts: Sequence[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
    return sum(parts, np.zeros(shape, np.int64)) * UNIT
