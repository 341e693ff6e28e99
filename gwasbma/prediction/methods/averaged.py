"""`averaged`: effects averaged over models, codings and sizes, with estimated mixture weights.

A few loci that are independent given the class are estimated separately, here. Anything else is fitted
jointly, by `prediction.polygenic`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gwasbma.execution.tasks import broadcast_value, compute_tasks, create_task, run_jobs
from gwasbma.genotypes.calls import Calls
from gwasbma.kernels.shrinkage import (
    CODINGS,
    FACTOR_UNIT,
    compute_mean_effects,
    compute_table_scores,
    screen_variants,
)
from gwasbma.prediction.methods.dependence import are_loci_dependent
from gwasbma.prediction.methods.inflation import (
    compute_additive_chi_squares,
    draw_variant_sample,
    summarize_inflation,
)
from gwasbma.prediction.methods.mixture_prior import MixturePrior, WeakVariants
from gwasbma.prediction.methods.naive import compute_passing_masks
from gwasbma.prediction.methods.rankings import (
    Ranking,
    compute_held_out_log_odds,
    compute_held_out_ratios,
    merge_rankings,
    select_leads,
)
from gwasbma.prediction.methods.tilts import build_tilted_tables, rank_by_variance
from gwasbma.prediction.polygenic.fit import fit_whole_genome
from gwasbma.prediction.polygenic.structure import plan_whole_genome_fit
from gwasbma.prediction.problem import Classifier, Fit, Problem
from gwasbma.prediction.scoring import create_read_task
from gwasbma.prediction.splits import Splits, iter_training_tables
from gwasbma.stats.posterior import compute_posteriors
from gwasbma.stats.variant_qc import VariantFilter

_MIN_MEAN_FACTOR = 2.0  # variants with a smaller mean Bayes factor only inform the mixture weights
_MAX_TESTED_LOCI, _MAX_TESTED_CALLS = 5000, 1 << 30
_SCORE_COUNT = 15


class _BlockResult(NamedTuple):
    """One block's result in one training set."""

    retained: Ranking  # its details are the scores, then the three genotypes' counts
    weak: WeakVariants  # its sums are in `FACTOR_UNIT`s
    chi_squares: np.ndarray  # of the sampled passing variants, for Da under the additive coding


def fit_averaged(problem: Problem, splits: Splits) -> Fit:
    reason, study = plan_whole_genome_fit(problem)
    fit = None if reason else _fit_separate_loci(problem, splits)
    return fit or fit_whole_genome(problem, splits, study, reason or "the loci are correlated")


def _fit_separate_loci(problem: Problem, splits: Splits) -> Fit | None:
    """Return None if the loci turn out to be dependent."""
    study, sampled = problem.study, draw_variant_sample(problem)
    prior, adjusted = MixturePrior.from_trait_count(len(study.traits)), None
    if study.covariates or len(study.binary) < len(study.traits):
        from gwasbma.prediction.methods.adjusted import AdjustedScores

        adjusted = AdjustedScores.from_study(study, splits)
    parts = problem.map_variant_blocks(
        _screen_block, splits, problem.variant_filter, adjusted, prior, extra=sampled
    )
    by_split = list(zip(*parts, strict=True))
    loci = select_leads(
        problem, splits, [merge_rankings(part.retained for part in each) for each in by_split]
    )
    shared_prior = broadcast_value(prior)
    jobs = [
        (
            shared_prior, broadcast_value(split_loci), broadcast_value(_pool_weak_variants(blocks)),
            problem.compute_class_proportions(splits.get_training_mask(split)),
        )
        for split, (split_loci, blocks) in enumerate(zip(loci, by_split, strict=True))
    ]  # fmt: skip
    classifiers, details, effects = zip(*run_jobs(_fit_training_set, jobs, label="Averaging"), strict=True)
    if not problem.as_published and _test_dependence(problem, loci[0], effects[0]):
        return None
    ratios = compute_held_out_ratios(problem, splits, classifiers)
    return Fit(
        classifiers[0],
        compute_held_out_log_odds(problem, splits, ratios),
        details[0] | _summarize_qc(by_split[0]),
    )


def _test_dependence(problem: Problem, loci: Ranking, effects: np.ndarray) -> bool:
    best = loci.take_rows(slice(min(_MAX_TESTED_LOCI, _MAX_TESTED_CALLS // len(problem.order))))
    variants, rows = np.unique(best.variants, return_inverse=True)
    arguments = rows, effects[: len(rows)], best.details[:, _SCORE_COUNT:], broadcast_value(problem.study)
    task = create_task(are_loci_dependent, create_read_task(problem.ds, variants), *arguments)
    return compute_tasks([task], label="Checking linkage")[0]


def _summarize_qc(blocks: Sequence[_BlockResult]) -> dict[str, Any]:
    chi_squares = np.concatenate([block.chi_squares for block in blocks])
    passing = sum(len(block.retained.variants) + block.weak.variant_count for block in blocks)
    return {"passing": int(passing), **summarize_inflation(chi_squares)}


def _screen_block(
    calls: Calls, first: int, usable: np.ndarray, splits: Splits, variant_filter: VariantFilter | None,
    adjusted: Callable[[Calls], Iterator[np.ndarray]] | None, prior: MixturePrior, sampled: np.ndarray,
) -> list[_BlockResult]:  # fmt: skip
    tile_results: list[list[tuple[np.ndarray, ...]]] = [[] for _ in range(len(splits))]
    weak_sums, n_weak = np.zeros((len(splits), len(prior.components)), np.int64), [0] * len(splits)
    for rows, tables in iter_training_tables(splits, calls):
        passing = compute_passing_masks(tables, splits, variant_filter, calls, rows) & usable[rows]
        part = calls.select_variants(range(rows.start, rows.stop))
        for split, scores in enumerate(adjusted(part) if adjusted else map(compute_table_scores, tables)):
            retained = screen_variants(
                scores, prior.components, passing[split], _MIN_MEAN_FACTOR, weak_sums[split]
            )
            weak = passing[split] & ~retained
            n_weak[split] += int(np.count_nonzero(weak))
            retained_rows, sampled_rows = np.flatnonzero(retained), np.flatnonzero(weak & sampled[rows])
            chi_squares = compute_additive_chi_squares(scores, passing[split] & sampled[rows])
            tile_results[split].append(
                (
                    retained_rows + rows.start,
                    scores.T[retained_rows],
                    tables[split, retained_rows],
                    scores.T[sampled_rows],
                    chi_squares,
                )
            )
    results = []
    for split, tiles in enumerate(tile_results):
        retained_rows, scores, counts, sampled_scores, chi_squares = map(
            np.concatenate, zip(*tiles, strict=True)
        )
        likelihoods, ln_scale = prior.compute_likelihoods(scores.T)
        details = np.hstack([scores.reshape(-1, _SCORE_COUNT), counts.sum(axis=1)])
        ranking = Ranking(first + retained_rows, ln_scale + np.log(sum(likelihoods[1:])), details)
        results.append(
            _BlockResult(
                ranking, WeakVariants(sampled_scores.T, weak_sums[split], n_weak[split]), chi_squares
            )
        )
    return results


def _pool_weak_variants(blocks: Sequence[_BlockResult]) -> WeakVariants:
    samples, sums, counts = zip(*(block.weak for block in blocks), strict=True)
    return WeakVariants(np.concatenate(samples, axis=2), np.sum(sums, axis=0) * FACTOR_UNIT, sum(counts))


def _fit_training_set(
    prior: MixturePrior, loci: Ranking, weak: WeakVariants, class_prior: np.ndarray
) -> tuple[Classifier, dict[str, Any], np.ndarray]:
    """Return one training set's classifier, its summary, and each locus's centred effects on Da."""
    scores = loci.details[:, :_SCORE_COUNT].reshape(-1, 5, 3).T.copy()
    counts = loci.details[:, _SCORE_COUNT:].copy()
    mixture_weights = prior.fit_weights(prior.compute_likelihoods(scores)[0], weak)
    posterior, effects, order = _compute_effects(prior, scores, counts, mixture_weights)
    models = {name: prior.models == name for name in dict.fromkeys(prior.models.tolist())}
    columns = {
        f"post_{name[1:]}": posterior[component_mask].sum(axis=0)[order]
        for name, component_mask in models.items()
    }
    model_weights = {
        "M0": mixture_weights[0],
        **{name: mixture_weights[1:][component_mask].sum() for name, component_mask in models.items()},
    }
    tables = build_tilted_tables(counts[order] + 1, effects[:, order], class_prior)
    details = {"shares": model_weights, "fitted_jointly": False}
    return Classifier(loci.variants[order], tables, columns), details, effects[0]


def _compute_effects(
    prior: MixturePrior, scores: np.ndarray, counts: np.ndarray, mixture_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the posteriors, the centred mean effects (2, variants, 3) and the rows to retain."""
    posterior = compute_posteriors(prior.compute_likelihoods(scores)[0], mixture_weights)[1:]
    effects = compute_mean_effects(scores, prior.components, posterior).transpose(0, 2, 1) @ CODINGS
    frequencies = counts / counts.sum(axis=1, keepdims=True).clip(1)
    effects -= (effects * frequencies).sum(axis=2, keepdims=True)
    return posterior, effects, rank_by_variance(effects, frequencies)
