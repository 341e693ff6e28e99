"""A region's sufficient statistics, under the null models that scored it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from gwasbma.finemap.codings import MODE_WEIGHTS, Codings, correlate_codings, read_codings
from gwasbma.finemap.susie import Statistics
from gwasbma.genotypes.calls import Calls
from gwasbma.kernels.scores import U_DOMINANT, U_RECESSIVE, V_DOMINANT, V_RECESSIVE
from gwasbma.stats.null_model import NullModel
from gwasbma.stats.regression import Correction, Regression, get_additive_scores
from gwasbma.whole_genome.calibration import Calibration
from gwasbma.whole_genome.exact import ExactCorrection

# The scan corrects a z only past a threshold. Ignoring this much of any correction removes the step there.
_TAIL_ALLOWANCE = 1.05
_NEGLIGIBLE_WEIGHT = 1e-6  # of a variant in an effect, relative to the largest

#: Multiplies a value per sample by the samples' precision matrix, with the covariates projected out.
Projection = Callable[[np.ndarray], np.ndarray]


def iter_statistics(
    regression: Regression, calls: Calls, region_rows: Iterable[np.ndarray]
) -> Iterator[Statistics]:
    """Yield the scan's own scores of each region's rows of `calls`, with their LD in the scan's samples."""
    nulls, trait_correlation = regression.nulls, regression.correlation
    corrections: list[Correction | None] = [*regression.corrections] or [None] * len(nulls)
    projections = list(map(_build_projection, nulls, corrections, strict=True))
    sample_mask = np.any([null.weights > 0 for null in nulls], axis=0)
    codings = read_codings(calls, sample_mask)
    scored = regression.score_variants(codings.calls, refit=False)
    scores, corrected_z = scored.scores.swapaxes(0, 1), scored.z.swapaxes(0, 1)
    is_eligible = ~np.isnan(corrected_z)
    variances = _get_variances(scores) * is_eligible
    z = scores[..., [U_DOMINANT, U_RECESSIVE]] @ MODE_WEIGHTS.T * _invert_roots(variances)
    tail_factors = (_TAIL_ALLOWANCE * np.divide(corrected_z, z, out=np.ones_like(z), where=z != 0)).clip(0, 1)
    information = variances * np.square([null.prior_scale for null in nulls])[:, None, None]
    plain_scores = np.array(list(map(_undo_calibration, scores, corrections, strict=True)))
    scales = _invert_roots(_get_variances(plain_scores) * is_eligible)
    for rows in region_rows:
        yield Statistics(
            z.take(rows, 1), information.take(rows, 1), tail_factors.take(rows, 1), trait_correlation,
            partial(_correlate_effects, codings, rows, projections, scales.take(rows, 1)),
            partial(correlate_codings, codings, rows, sample_mask),
        )  # fmt: skip


def _correlate_effects(
    codings: Codings, rows: np.ndarray, projections: Sequence[Projection], scales: np.ndarray,
    effects: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Return R `effects`. `scales` holds the reciprocals of the projected codings' norms."""
    weights = (effects * scales) @ MODE_WEIGHTS
    sizes = np.abs(weights).sum(axis=0).sum(axis=1)
    is_used = sizes > _NEGLIGIBLE_WEIGHT * sizes.max()
    products = [
        codings.multiply_vector(rows, project(codings.combine_rows(rows[is_used], trait_weights)))
        for project, trait_weights in zip(projections, weights[:, is_used], strict=True)
    ]
    return np.array(products) @ MODE_WEIGHTS.T * scales


def _get_variances(scores: np.ndarray) -> np.ndarray:
    """Return V of the additive, dominant and recessive codings."""
    return np.stack([get_additive_scores(scores)[1], scores[..., V_DOMINANT], scores[..., V_RECESSIVE]], -1)


def _invert_roots(variances: np.ndarray) -> np.ndarray:
    return np.where(variances > 0, variances, np.inf) ** -0.5


def _undo_calibration(scores: np.ndarray, correction: Correction | None) -> np.ndarray:
    """Return the scores whose variances the projection gives. A calibration leaves R as it is."""
    if not isinstance(correction, Calibration):
        return scores
    return Calibration(*(1 / factor for factor in correction)).correct_scores(
        scores, np.empty(0), np.empty(0)
    )


def _build_projection(null: NullModel, correction: Correction | None) -> Projection:
    if isinstance(correction, ExactCorrection):
        return partial(_project_exactly, correction)
    samples = np.flatnonzero(null.weights)
    basis = np.zeros((1 + null.basis.rank, len(null.weights)), np.float32)
    basis[0] = null.weights.sum() ** -0.5
    for rows, values in null.basis.iter_rows(samples):
        basis[1:, samples[rows]] = values.T
    return partial(_project_covariates, null.weights.astype(np.float32), basis)


def _project_covariates(weights: np.ndarray, basis: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return weights * (vector - np.dot(basis @ (weights * vector), basis))


def _project_exactly(correction: ExactCorrection, vector: np.ndarray) -> np.ndarray:
    whitened, basis = correction.whitening @ vector[correction.samples], correction.columns[:, :-1]
    projected = np.zeros_like(vector)
    projected[correction.samples] = (whitened - basis @ (whitened @ basis)) @ correction.whitening
    return projected
