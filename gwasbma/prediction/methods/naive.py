"""`nb` and `manb`: naive Bayes on every variant, plain and averaged over its arcs (Wei et al. 2011)."""

from typing import NamedTuple

import numpy as np

from gwasbma.genotypes.calls import Calls
from gwasbma.kernels.arcs import average_tables, compute_arc_log_odds
from gwasbma.kernels.quality import HARDY_WEINBERG
from gwasbma.kernels.scoring import UNIT, compute_log_ratios
from gwasbma.prediction.measures import logit
from gwasbma.prediction.methods.rankings import (
    Ranking,
    compute_held_out_log_odds,
    compute_held_out_ratios,
    concatenate_rankings,
    merge_rankings,
    score_leave_one_out,
    select_leads,
)
from gwasbma.prediction.problem import Classifier, Fit, Problem
from gwasbma.prediction.scoring import sum_weights
from gwasbma.prediction.splits import LeaveOneOut, Splits, iter_training_tables
from gwasbma.stats.null_model import compute_risk
from gwasbma.stats.variant_qc import VariantFilter, compute_qc_flags

#: Variants with a larger arc posterior are clumped. Copies of the others have a negligible effect.
_MIN_CLUMPED_POSTERIOR = 1e-3


class _BlockResult(NamedTuple):
    """One block's result. The first three fields are for the training set of all samples."""

    counts: np.ndarray
    arcs: np.ndarray
    passing: np.ndarray
    ratios: np.ndarray  # of the held-out samples, from the variants that are not ranked
    rankings: list[Ranking]


def fit_nb(problem: Problem, splits: Splits | LeaveOneOut) -> Fit:
    parts = problem.map_variant_blocks(_screen_block, splits, problem.variant_filter, np.inf)
    counts, arcs, passing = (np.concatenate([part[field] for part in parts]) for field in range(3))
    classifier = Classifier(np.flatnonzero(passing), average_tables(counts[passing], arcs[passing]), {})
    return Fit(
        classifier,
        compute_held_out_log_odds(problem, splits, np.sum([part.ratios for part in parts], axis=0) * UNIT),
        {"passing": int(passing.sum())},
    )


def fit_manb(problem: Problem, splits: Splits | LeaveOneOut) -> Fit:
    """Fit a model of every variant. One that is flagged, or in LD with a stronger one, has no arc."""
    min_log_odds = logit(_MIN_CLUMPED_POSTERIOR) if problem.clumping else np.inf
    parts = problem.map_variant_blocks(
        _screen_block, splits, problem.variant_filter, min_log_odds, extra=problem.arc_prior
    )
    counts, arcs, used = (np.concatenate([part[field] for part in parts]) for field in range(3))
    rankings = [merge_rankings(each) for each in zip(*(part.rankings for part in parts), strict=True)]
    ratios = np.sum([part.ratios for part in parts], axis=0) * UNIT
    if isinstance(splits, LeaveOneOut):
        lead_rankings = select_leads(problem, splits, rankings[:1])
        rankings_with_arcs = [each._replace(details=compute_risk(each.strength)) for each in rankings]
        ratios += score_leave_one_out(
            problem, splits, rankings_with_arcs, None, average_tables, _score_left_out_sample
        )
    else:
        lead_rankings = select_leads(problem, splits, rankings)
        tables = [average_tables(each.details, compute_risk(each.strength)) for each in lead_rankings]
        classifiers = [
            Classifier(each.variants, table, {}) for each, table in zip(lead_rankings, tables, strict=True)
        ]
        ratios += compute_held_out_ratios(problem, splits, classifiers)
    n_passing = int(used.sum())
    used[np.setdiff1d(rankings[0].variants, lead_rankings[0].variants)] = False
    columns = {"arc_posterior": arcs, "used": used}
    classifier = Classifier(np.arange(len(arcs)), average_tables(counts, arcs * used), columns)
    details = {"passing": n_passing, "expected_arcs": arcs[used].sum()}
    return Fit(classifier, compute_held_out_log_odds(problem, splits, ratios), details)


def compute_passing_masks(
    tables: np.ndarray,
    splits: Splits | LeaveOneOut,
    variant_filter: VariantFilter | None,
    calls: Calls,
    rows: slice,
) -> np.ndarray:
    """Return which of the variants at `rows` of `calls` pass QC in each training set: (splits, variants).

    The Hardy-Weinberg test may read calls again, so its result in all samples applies to every set.
    """
    batch = calls.select_variants(range(rows.start, rows.stop))
    flags = np.array(
        [
            compute_qc_flags(counts, sizes, variant_filter, calls=None if split else batch).flags
            for split, (counts, sizes) in enumerate(zip(tables, splits.class_sizes, strict=True))
        ]
    )
    return (flags | flags[0] & HARDY_WEINBERG) == 0


def _screen_block(
    calls: Calls, first: int, usable: np.ndarray, splits: Splits | LeaveOneOut,
    variant_filter: VariantFilter | None, min_log_odds: float, prior: np.ndarray | None = None,
) -> _BlockResult:  # fmt: skip
    """Score a block, but only rank variants above `min_log_odds`. Without `prior`, every arc is certain."""
    full_results, ranked = [], []
    ratios = np.zeros((splits.n_classes - 1, calls.n_samples), np.int64)
    for rows, tables in iter_training_tables(splits, calls):
        passing = compute_passing_masks(tables, splits, variant_filter, calls, rows) & usable[rows]
        strength = np.full(passing.shape, np.inf)
        if prior is not None:
            strength = compute_arc_log_odds(tables, prior[rows], calls.n_samples)
        arcs = compute_risk(strength)
        strong = passing & (strength > min_log_odds)
        full_results.append((tables[0].copy(), arcs[0], passing[0]))
        ranked.append(
            [
                Ranking(first + rows.start + selected, strength[split, selected], tables[split, selected])
                for split, selected in enumerate(map(np.flatnonzero, strong))
            ]
        )
        if len(splits) > 1:
            flat = average_tables(tables.reshape(-1, *tables.shape[2:]), (arcs * (passing & ~strong)).ravel())
            weights = splits.select_held_out_weights(compute_log_ratios(flat).reshape(*arcs.shape, -1, 3))
            ratios += sum_weights(calls.select_variants(range(rows.start, rows.stop)), weights, splits.groups)
    counts, arcs, passing = (np.concatenate(arrays) for arrays in zip(*full_results, strict=True))
    return _BlockResult(
        counts, arcs, passing, ratios, [concatenate_rankings(each) for each in zip(*ranked, strict=True)]
    )


def _score_left_out_sample(dosages: np.ndarray, tables: np.ndarray, _sample: int) -> np.ndarray:
    called = np.flatnonzero(dosages >= 0)
    return compute_log_ratios(tables)[called, :, dosages[called]].sum(axis=0)
