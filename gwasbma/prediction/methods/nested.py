"""`nested`: classifiers of the r best variants, alone and as ensembles (Hartley et al. 2012)."""

from functools import partial
from itertools import combinations

import numpy as np

from gwasbma.execution.tasks import broadcast_value, compute_tasks, create_task
from gwasbma.genotypes.calls import Calls
from gwasbma.kernels.evidence import (
    M0,
    MODELS,
    MODES,
    choose_model,
    compute_table_factors,
    tabulate_ln_factorials,
)
from gwasbma.kernels.first_pass import screen_first_pass
from gwasbma.kernels.quality import HARDY_WEINBERG
from gwasbma.kernels.scoring import compute_nested_odds, compute_sorted_aucs
from gwasbma.prediction.methods.rankings import (
    Ranking,
    merge_rankings,
    score_leave_one_out,
    select_leads,
)
from gwasbma.prediction.problem import Classifier, Fit, Problem
from gwasbma.prediction.scoring import CLASSIFIERS, compute_nested_log_odds, create_read_task, wrap_packed
from gwasbma.prediction.splits import LeaveOneOut, Splits, iter_training_tables
from gwasbma.stats.counts import count_groups
from gwasbma.stats.variant_qc import VariantFilter, compute_qc_flags

_SIZE_STEP = 1.07
# Each class's row of the table, under M0, Ma, Mb and Mab.
_ROW_OF_CLASS = np.array([[0, 0, 0, 0], [0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 2, 3]])


def list_candidate_sizes(max_size: int, *, every: bool) -> np.ndarray:
    """Return every size up to `max_size`, or sizes about 7% apart."""
    if every:
        return np.arange(1, max_size + 1)
    return np.unique(
        np.geomspace(1, max_size, int(np.log(max_size) / np.log(_SIZE_STEP)) + 2).round().astype(np.int64)
    )


def fit_nested(problem: Problem, splits: Splits | LeaveOneOut) -> Fit:
    """Fit the candidates: each of `CLASSIFIERS` at each size.

    For splits that leave out two cells, `details["inner_aucs"][g, h]` holds the candidates' AUCs in cell h.
    """
    parts, passing = zip(
        *problem.map_variant_blocks(_screen_block, splits, problem.variant_filter), strict=True
    )
    details = {"passing": sum(passing)}
    rankings = [merge_rankings(each) for each in zip(*parts, strict=True)]
    max_size, initial_weights = int(problem.sizes[-1]), problem.compute_held_out_priors(splits)
    lead_rankings = select_leads(
        problem, splits, rankings if isinstance(splits, Splits) else rankings[:1], max_size
    )
    variants = np.unique(np.concatenate([each.variants for each in lead_rankings]))
    packed = create_read_task(problem.ds, variants)
    rows = [np.searchsorted(variants, each.variants) for each in lead_rankings]
    best = lead_rankings[0]
    columns = {
        "model": np.array(MODELS)[best.details[:, 0]],
        "mode": np.array(MODES)[best.details[:, 1]],
        "lnbf": best.strength,
    }
    trained = create_task(_train_tables, packed, rows[0], best.details, splits.classes, splits.n_classes)
    common = packed, broadcast_value(splits), problem.sizes
    tests = [
        create_task(
            _score_split,
            *common,
            split,
            rows[split],
            lead_rankings[split].details,
            _compute_test_weights(problem, splits, split),
        )
        for split in range(1, len(splits))
        if isinstance(splits, Splits)
    ]
    tables, *results = compute_tasks([trained, *tests], label="Scoring folds")
    classifier = Classifier(best.variants, tables, columns)
    if isinstance(splits, LeaveOneOut):
        score = partial(_score_left_out_sample, initial_weights=initial_weights, sizes=problem.sizes)
        return Fit(
            classifier,
            score_leave_one_out(problem, splits, rankings, max_size, _build_tables, score),
            details,
        )
    n_cells, shape = splits.cells.max() + 1, (len(initial_weights), len(CLASSIFIERS) * len(problem.sizes))
    held_out, inner = np.zeros((*shape, len(splits.cells)), np.float32), np.zeros((n_cells, n_cells, *shape))
    for split, result in enumerate(results, 1):
        first, second = splits.held_out[split]
        if second < 0:
            held_out[..., splits.get_test_mask(split)] = result
        else:
            inner[second, first], inner[first, second] = result
    return Fit(classifier, held_out, details | {"inner_aucs": inner})


def list_cell_pairs(n_cells: int) -> list[tuple[int, int]]:
    """Return the splits of every cell's inner cross-validation. Each pair serves both of its cells."""
    return list(combinations(range(n_cells), 2))


def compute_candidate_aucs(log_odds: np.ndarray, cases: np.ndarray) -> np.ndarray:
    """Return the AUCs (odds, candidates) of `log_odds` (odds, candidates, samples)."""
    flat = log_odds.reshape(-1, len(cases))
    sides = (np.sort(flat.compress(side, axis=1), axis=1) for side in (cases, ~cases))
    return compute_sorted_aucs(*sides).reshape(log_odds.shape[:2])


def _screen_block(
    calls: Calls,
    first: int,
    usable: np.ndarray,
    splits: Splits | LeaveOneOut,
    variant_filter: VariantFilter | None,
) -> tuple[list[Ranking], int]:
    """Return each training set's non-M0 variants with model and mode, and the count that pass QC."""
    tile_results, passing = [], 0
    for rows, tables in iter_training_tables(splits, calls):
        batch = calls.select_variants(range(rows.start, rows.stop))
        flags = compute_qc_flags(tables[0], splits.class_sizes[0], variant_filter, calls=batch).flags
        eligible = usable[rows] & (flags & HARDY_WEINBERG == 0)  # as in `compute_passing_masks`
        passing += int(np.count_nonzero((flags == 0) & usable[rows]))
        candidates = screen_first_pass(
            tables.reshape(-1, 3 * splits.n_classes), tabulate_ln_factorials(calls.n_samples)
        )
        split, row = np.divmod(
            np.flatnonzero(candidates.reshape(len(splits), -1) & eligible), tables.shape[1]
        )
        tile_results.append((split, first + rows.start + row, tables[split, row]))
    split_of, variants, counts = (np.concatenate(arrays) for arrays in zip(*tile_results, strict=True))
    rankings = []
    for index, class_sizes in enumerate(splits.class_sizes):
        split_rows = np.flatnonzero(split_of == index)
        quality = compute_qc_flags(counts[split_rows], class_sizes, variant_filter)
        model, mode, lnbf = choose_model(
            compute_table_factors(counts[split_rows], calls.n_samples), quality.allelic_ok, 0.0
        )
        ranking = Ranking(variants[split_rows], lnbf, np.column_stack([model, mode]))
        rankings.append(ranking.take_rows((model != M0) & (quality.flags == 0)))
    return rankings, passing


def _build_tables(counts: np.ndarray, details: np.ndarray) -> np.ndarray:
    """Return the genotypic table of each variant's model, with a pseudo-count of 1."""
    row_of = _ROW_OF_CLASS[:, :: 4 // counts.shape[1]]
    pooling = (row_of[:, :, None] == row_of[:, None, :]).astype(float)
    pooled = pooling[details[:, 0]] @ counts + 1
    return pooled / pooled.sum(axis=2, keepdims=True)


def _train_tables(
    packed: np.ndarray, rows: np.ndarray, details: np.ndarray, classes: np.ndarray, n_classes: int
) -> np.ndarray:
    return _build_tables(count_groups(wrap_packed(packed[rows], len(classes)), classes, n_classes), details)


def _compute_test_weights(problem: Problem, splits: Splits, split: int) -> np.ndarray:
    return problem.compute_sample_priors(problem.compute_prior(splits.get_training_mask(split)))[
        ..., splits.get_test_mask(split)
    ]


def _score_split(
    packed: np.ndarray, splits: Splits, sizes: np.ndarray, split: int, rows: np.ndarray, details: np.ndarray,
    initial_weights: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Return the log odds of the held-out cell or, if two are held out, the AUCs in each."""
    sample_indices, training = np.flatnonzero(splits.get_test_mask(split)), splits.get_training_mask(split)
    tables = _train_tables(packed, rows, details, np.where(training, splits.classes, -1), splits.n_classes)
    log_odds = compute_nested_log_odds(packed[rows], tables, sample_indices, initial_weights, sizes).astype(
        np.float32
    )
    log_odds = log_odds.reshape(len(initial_weights), -1, len(sample_indices))
    if splits.held_out[split, 1] < 0:
        return log_odds
    cases = 2 * splits.classes[sample_indices] >= splits.n_classes
    cells = (splits.cells[sample_indices] == cell for cell in splits.held_out[split])
    return np.array([compute_candidate_aucs(log_odds.compress(cell, axis=2), cases[cell]) for cell in cells])


def _score_left_out_sample(
    dosages: np.ndarray, tables: np.ndarray, sample: int, initial_weights: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    odds = [
        compute_nested_odds(dosages[:, None], tables, weights[:, sample, None].copy(), sizes)
        for weights in initial_weights
    ]
    return np.log(odds).reshape(len(initial_weights), -1).astype(np.float32)
