"""Each training set's best variants, and their leads after clumping."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gwasbma.execution.tasks import broadcast_value, compute_tasks, create_task, run_jobs
from gwasbma.kernels.clump import assign_leads
from gwasbma.kernels.counts import pack_group_masks, pack_sample_mask, split_bit_planes
from gwasbma.kernels.packed import select_samples, unpack_dosages
from gwasbma.kernels.scoring import compute_log_ratios
from gwasbma.prediction.problem import Classifier, Problem
from gwasbma.prediction.scoring import compute_log_odds, create_read_task, create_sum_task, wrap_packed
from gwasbma.prediction.splits import LeaveOneOut, Splits
from gwasbma.stats.clump import clump_variants, get_genome_positions
from gwasbma.stats.thresholds import Clumping

_SAMPLES_PER_TASK = 256
_DEPTH_GROWTH = 4


class Ranking(NamedTuple):
    variants: np.ndarray
    strength: np.ndarray
    details: np.ndarray  # method-specific, with a row per variant

    def take_rows(self, rows: np.ndarray | slice) -> Ranking:
        return Ranking(*(array[rows] for array in self))


def concatenate_rankings(parts: Iterable[Ranking]) -> Ranking:
    return Ranking(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))


def merge_rankings(parts: Iterable[Ranking]) -> Ranking:
    """Merge the blocks' rankings by descending strength. Ties stay in variant order."""
    ranking = concatenate_rankings(parts)
    return ranking.take_rows(np.argsort(-ranking.strength, kind="stable"))


def select_leads(
    problem: Problem, splits: Splits | LeaveOneOut, rankings: Sequence[Ranking], max_leads: int | None = None
) -> list[Ranking]:
    """Return the first `max_leads` leads of each ranking, clumped in its own training set."""
    if problem.clumping is None:
        return [ranking.take_rows(slice(max_leads)) for ranking in rankings]
    training_masks = [splits.get_training_mask(split) for split in range(len(rankings))]
    depth = None if max_leads is None else 2 * max_leads
    while True:  # a variant's lead never has a lower rank, so a prefix can be clumped alone
        tops = [ranking.variants[:depth] for ranking in rankings]
        lead_of = clump_variants(problem.ds, tops, training_masks, problem.clumping)
        rows = [np.flatnonzero(lead == top)[:max_leads] for lead, top in zip(lead_of, tops, strict=True)]
        if depth is None or all(
            len(lead_rows) == max_leads or len(ranking.variants) <= depth
            for lead_rows, ranking in zip(rows, rankings, strict=True)
        ):
            return [ranking.take_rows(lead_rows) for lead_rows, ranking in zip(rows, rankings, strict=True)]
        depth *= _DEPTH_GROWTH


def compute_held_out_ratios(
    problem: Problem, splits: Splits, classifiers: Sequence[Classifier]
) -> np.ndarray:
    """Return each sample's log-likelihood ratios under the classifier that was trained without it."""
    variants = np.unique(np.concatenate([np.empty(0, int), *(each.variants for each in classifiers[1:])]))
    weights = np.zeros((len(classifiers) - 1, len(variants), classifiers[0].tables.shape[1] - 1, 3))
    for group, classifier in zip(weights, classifiers[1:], strict=True):
        group[np.searchsorted(variants, classifier.variants)] = compute_log_ratios(classifier.tables)
    return compute_tasks(
        [create_sum_task(problem.ds, variants, weights, splits.groups)], label="Scoring folds"
    )[0]


def compute_held_out_log_odds(
    problem: Problem, splits: Splits | LeaveOneOut, ratios: np.ndarray
) -> np.ndarray:
    """Convert held-out `ratios` to log odds: (odds, 1, samples)."""
    return np.array([[compute_log_odds(ratios, start)] for start in problem.compute_held_out_priors(splits)])


class _Candidates(NamedTuple):
    """The variants that any leave-one-out training set may rank, in genome order."""

    packed: np.ndarray
    planes: np.ndarray
    positions: np.ndarray
    by_position: np.ndarray  # the rows in the Dataset's order, which breaks ties
    strength: np.ndarray  # (splits, variants), with -inf where not ranked
    tables: np.ndarray  # (splits, variants, classes, 3)


def score_leave_one_out(
    problem: Problem,
    splits: LeaveOneOut,
    rankings: Sequence[Ranking],
    max_leads: int | None,
    tabulate: Callable[[np.ndarray, np.ndarray], np.ndarray],
    score: Callable[..., np.ndarray],
) -> np.ndarray:
    """Rank, clump and score without each sample in turn. The result's last axis is samples.

    `tabulate(counts, details)` builds the tables of ranked variants. `score(dosages, tables, sample)`
    returns a sample's result from its calls at the first `max_leads` leads.
    """
    pending, depth, results = np.flatnonzero(splits.classes >= 0), max_leads and 3 * max_leads // 2, {}
    scorer = broadcast_value(score)
    while len(pending):
        cutoffs = [
            each.strength[depth] for each in rankings if depth is not None and len(each.strength) > depth
        ]
        min_strength = min(cutoffs, default=-np.inf)
        tops = [each.take_rows(each.strength >= min_strength) for each in rankings]
        common = (
            _create_candidates_task(problem, splits, tops, tabulate),
            broadcast_value(splits.classes),
            problem.clumping,
        )
        required_leads = max_leads if cutoffs else 0
        batches = np.split(pending, range(_SAMPLES_PER_TASK, len(pending), _SAMPLES_PER_TASK))
        jobs = [(batch, *common, max_leads, required_leads, scorer) for batch in batches]
        for batch in run_jobs(_score_left_out_samples, jobs, label="Leaving one out"):
            results.update(batch)
        pending = pending[[sample not in results for sample in pending]]
        depth = depth and depth * _DEPTH_GROWTH
    first = next(iter(results.values()))
    stacked = np.zeros((len(splits.classes), *first.shape), first.dtype)
    for sample, result in results.items():
        stacked[sample] = result
    return np.moveaxis(stacked, 0, -1)


def _create_candidates_task(
    problem: Problem, splits: LeaveOneOut, rankings: Sequence[Ranking], tabulate: Callable[..., np.ndarray]
) -> Any:
    variants = np.unique(np.concatenate([ranking.variants for ranking in rankings]))
    packed, positions = create_read_task(problem.ds, variants), get_genome_positions(problem.ds, variants)
    return create_task(
        _build_candidates,
        packed,
        variants,
        positions,
        broadcast_value(splits),
        broadcast_value(rankings),
        tabulate,
    )


def _build_candidates(
    packed: np.ndarray,
    variants: np.ndarray,
    positions: np.ndarray,
    splits: LeaveOneOut,
    rankings: Sequence[Ranking],
    tabulate: Callable[..., np.ndarray],
) -> _Candidates:
    position_order = np.argsort(positions, kind="stable")
    packed, row_of = packed[position_order], np.argsort(position_order)
    counts = splits.compute_training_counts(splits.count_calls(wrap_packed(packed, len(splits.classes))))
    strength, tables = np.full(counts.shape[:2], -np.inf), np.ones(counts.shape)
    for split, ranking in enumerate(rankings):
        rows = row_of[np.searchsorted(variants, ranking.variants)]
        strength[split, rows] = ranking.strength
        tables[split, rows] = tabulate(counts[split, rows], ranking.details)
    return _Candidates(packed, split_bit_planes(packed), positions[position_order], row_of, strength, tables)


def _score_left_out_samples(
    sample_indices: np.ndarray,
    candidates: _Candidates,
    classes: np.ndarray,
    clumping: Clumping | None,
    max_leads: int | None,
    required_leads: int,
    score: Callable[..., np.ndarray],
) -> dict[int, np.ndarray]:
    """Return the results of the samples whose truncated ranking has at least `required_leads` leads."""
    packed, planes, positions, by_position, strength, tables = candidates
    dosages = unpack_dosages(select_samples(packed, sample_indices), len(sample_indices)).T.copy()
    own_group = np.full(len(classes), -1)
    own_group[sample_indices] = np.arange(len(sample_indices))
    masks = pack_sample_mask(classes >= 0) & ~pack_group_masks(own_group, len(sample_indices))
    results = {}
    for sample, calls, training_mask in zip(sample_indices.tolist(), dosages, masks, strict=True):
        split = LeaveOneOut.get_split_indices(classes[sample], calls)
        sample_strength = strength[split[by_position], by_position]
        ranked = np.flatnonzero(sample_strength > -np.inf)
        ranked = by_position[ranked[np.argsort(-sample_strength[ranked], kind="stable")]]
        if clumping is not None:
            lead_of = assign_leads(
                planes, training_mask, positions, ranked, clumping.window, float(clumping.r2)
            )
            ranked = ranked[lead_of == ranked]
        if len(ranked) >= required_leads:
            ranked = ranked[:max_leads]
            results[sample] = score(calls[ranked], tables[split[ranked], ranked], sample)
    return results
