"""Whether `averaged` needs the whole-genome fit, and which ancestry components that fit removes."""

import logging
from dataclasses import replace

import numpy as np

from gwasbma.execution.tasks import compute_tasks
from gwasbma.genotypes.blocks import get_dosage_field
from gwasbma.prediction.methods.dependence import standardise_calls
from gwasbma.prediction.problem import Problem
from gwasbma.prediction.scoring import create_read_task
from gwasbma.stats.pca import find_ancestry_components
from gwasbma.stats.study import Study
from gwasbma.whole_genome.diagnosis import ScreenTests

log = logging.getLogger(__name__)

_PAIR_COUNT, _MAX_PAIRED_SAMPLES, _MIN_MEAN_R2 = 256, 2000, 0.02


def plan_whole_genome_fit(problem: Problem) -> tuple[str, Study]:
    """Return the reason for the fit, or "" if there is none, and the study with any ancestry components."""
    study, diagnosis = problem.study, None
    if study.screen is not None and not problem.as_published:
        # A user's own components take ancestry out of the evidence, but not out of the score.
        diagnosis = ScreenTests(replace(study, covariates=None), study.screen).diagnose_study()
    if diagnosis and diagnosis.is_structured:
        if study.components is None:
            study = study.add_components(find_ancestry_components(problem.ds, study.used))
        return "the samples are related or differ in ancestry", study
    if any(trait.kind == "quantitative" for trait in study.traits):
        return "a trait is quantitative", study
    if problem.as_published:
        return "", study
    if study.components is not None:
        return "the model has principal components", study
    if get_dosage_field(problem.ds):
        return "the genotypes are dosages", study
    if diagnosis and diagnosis.inflated_traits:
        return "the scores are inflated, as if polygenic", study
    return "neighbouring variants are correlated" * bool(
        diagnosis and _are_neighbours_correlated(problem)
    ), study


def _are_neighbours_correlated(problem: Problem) -> bool:
    """Return whether some of the screen's variants are in linkage disequilibrium with the next variant."""
    assert problem.study.screen is not None
    common = problem.study.screen.variants[:-1]
    first = common[:: max(2, len(common) // _PAIR_COUNT)]
    (packed,) = compute_tasks(
        [create_read_task(problem.ds, np.column_stack([first, first + 1]).ravel())], label="Checking linkage"
    )
    samples = problem.order[problem.study.used[problem.order]][:_MAX_PAIRED_SAMPLES]
    centred = standardise_calls(packed, samples, np.empty((len(samples), 0))).T
    return bool(np.square(np.vecdot(centred[::2], centred[1::2])).mean() > _MIN_MEAN_R2 + 2 / len(samples))
