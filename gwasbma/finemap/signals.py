"""The task that fine-maps regions: from genotypes to signals, and to the loci that those explain."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gwasbma.finemap.pairs import split_linked_causes
from gwasbma.finemap.statistics import iter_statistics
from gwasbma.finemap.susie import (
    MA,
    MAB,
    MB,
    MIN_CLEAR_LNBF,
    MODELS,
    MODES,
    Effect,
    Settings,
    Statistics,
    fit_effects,
    is_colocalised,
    select_credible_set,
)
from gwasbma.stats.regression import limit_concurrency

if TYPE_CHECKING:
    from gwasbma.association.regression_method import RegressionMethod
    from gwasbma.finemap.regions import Region
    from gwasbma.genotypes.calls import Calls

MIN_PURITY = 0.5
MAX_SIGNALS = 30

_MIN_SHARED_PROBABILITY = 0.8
_MAX_UNEXPLAINED = 0.5  # the proportion of a lead's chi-squared
_MAX_PURITY_VARIANTS = 64


@dataclass(frozen=True, eq=False)
class Signal:
    """One cause, and its credible set."""

    locus: int
    variants: np.ndarray  # indices in the Dataset, the most probable first
    pips: np.ndarray
    mode: str
    model: str
    lnbf: float
    conditional_z: RegionZ  # the first trait's z in the signal's mode, given the other signals


class RegionZ(NamedTuple):
    variants: np.ndarray  # ascending indices in the Dataset
    z: np.ndarray

    def get_values(self, variants: np.ndarray) -> np.ndarray:
        """Return the z of `variants`, or NaN for those outside the region."""
        rows = np.searchsorted(self.variants, variants).clip(max=len(self.variants) - 1)
        return np.where(self.variants[rows] == variants, self.z[rows], np.nan)


class MappedRegion(NamedTuple):
    signals: list[Signal]  # the strongest first
    parents: np.ndarray  # for each of the region's loci, the one whose signals explain it, or else itself
    is_converged: bool
    residual_z: RegionZ  # the first trait's additive z, given all signals


def map_regions(
    method: RegressionMethod, group: int, regions: Sequence[Region], calls: Calls
) -> list[MappedRegion]:
    """Fine-map `regions` under the null models of `group`. `calls` has their variants in ascending order."""
    variants = np.sort(np.concatenate([region.variants for region in regions]))
    rows = (np.searchsorted(variants, region.variants) for region in regions)
    calls = method.recoding.recode_calls(calls) if method.recoding else calls
    with limit_concurrency(method.regressions.plain.nulls):
        statistics = iter_statistics(method.regressions.get_regression(group), calls, rows)
        return list(map(map_region, regions, statistics, strict=True))


def map_region(region: Region, statistics: Statistics) -> MappedRegion:
    settings = Settings(min(MAX_SIGNALS, Settings.max_effects + len(region.loci) - 1))
    fit = fit_effects(statistics, settings)
    groups, diffuse = _group_effects(region, statistics, fit.effects)
    residual = statistics.z - sum(effect.fitted for group in (*groups, diffuse) for effect in group)
    causes: list[list[Effect]] = []
    for group in groups:
        z = residual + sum(effect.fitted for effect in group)
        if _choose_model(group) != MAB or (parts := split_linked_causes(statistics, settings, z)) is None:
            causes.append(group)
            continue
        for part in parts:
            part_groups, part_diffuse = _group_effects(region, statistics, [part])
            causes, diffuse = causes + part_groups, diffuse + part_diffuse
    causes.sort(key=lambda cause: -cause[0].lnbf)
    joined = [
        cause[0]._replace(fitted=np.sum([effect.fitted for effect in cause], axis=0)) for cause in causes
    ]
    residual = statistics.z - sum(effect.fitted for effect in joined)
    signals = [
        _describe_signal(region, cause, residual + effect.fitted)
        for cause, effect in zip(causes, joined, strict=True)
    ]
    parents = _find_parents(region, statistics, [*joined, *diffuse])
    residual_z = RegionZ(region.variants, residual[0, :, 0].astype(np.float32))
    return MappedRegion(signals, parents, fit.is_converged, residual_z)


def _group_effects(
    region: Region, statistics: Statistics, effects: Sequence[Effect]
) -> tuple[list[list[Effect]], list[Effect]]:
    """Return the effects with pure sets, grouped where they colocalise, and the clear effects without."""
    groups, diffuse = list[list[Effect]](), list[Effect]()
    for effect in sorted(effects, key=lambda effect: -effect.lnbf):
        rows = select_credible_set(effect.pips)
        is_clear = effect.lnbf > MIN_CLEAR_LNBF
        if (is_clear or np.isin(region.lead_rows, rows).any()) and _is_pure(statistics, effect, rows):
            group = next((each for each in groups if is_colocalised(each[0].pips, effect.pips)), None)
            if group is None:
                groups.append([effect])
            elif is_clear:
                group.append(effect)
        elif is_clear:
            diffuse.append(effect)
    return groups, diffuse


def _is_pure(statistics: Statistics, effect: Effect, rows: np.ndarray) -> bool:
    """Return whether all of a set's variants correlate. A large set is judged by an evenly spaced sample."""
    for count in sorted({min(len(rows), 4), min(len(rows), _MAX_PURITY_VARIANTS)} - {1}):  # 4 usually suffice
        sample = rows[np.linspace(0, len(rows) - 1, count).astype(int)]
        modes = effect.probabilities[:, sample].sum(axis=0).argmax(axis=1)
        if np.abs(statistics.correlate_codings(len(MODES) * sample + modes)).min() < MIN_PURITY:
            return False
    return True


def _describe_signal(region: Region, effects: Sequence[Effect], conditional_z: np.ndarray) -> Signal:
    """Describe the `effects` of one cause, the strongest first, which gives the credible set."""
    modes = [int(effect.probabilities.sum(axis=(0, 1)).argmax()) for effect in effects]
    models = [_choose_model([effect]) for effect in effects]
    # Two modes on one trait fit a mean to each genotype.
    trait_modes = {mode for mode, model in zip(modes, models, strict=True) if {model, models[0]} != {MA, MB}}
    pips = effects[0].pips
    rows = select_credible_set(pips)
    signal = Signal(
        region.get_locus(rows[0]), region.variants[rows], pips[rows].clip(max=1), MODES[modes[0]],
        MODELS[_choose_model(effects)], effects[0].lnbf,
        RegionZ(region.variants, conditional_z[0, :, modes[0]].astype(np.float32)),
    )  # fmt: skip
    return replace(signal, mode="genotypic") if len(trait_modes) > 1 else signal


def _choose_model(effects: Sequence[Effect]) -> int:
    """Return the model of the `effects` of one cause."""
    models = {
        MAB if probabilities[MAB:].sum() >= _MIN_SHARED_PROBABILITY else int(probabilities[:MAB].argmax())
        for probabilities in (effect.model_probabilities for effect in effects)
    }
    return models.pop() if len(models) == 1 else MAB


def _find_parents(region: Region, statistics: Statistics, effects: Sequence[Effect]) -> np.ndarray:
    """Return each locus, or the locus of the effect that explains most of its lead, if it has none itself."""
    if not effects or len(region.loci) == 1:
        return region.loci
    owners = np.array([region.get_locus(effect.pips.argmax()) for effect in effects])
    z = statistics.z[:, region.lead_rows]
    fitted = np.array([effect.fitted[:, region.lead_rows] for effect in effects])
    unexplained = np.square(z - fitted.sum(axis=0)).sum(axis=(0, 2))
    is_explained = (unexplained < _MAX_UNEXPLAINED * np.square(z).sum(axis=(0, 2))) & ~np.isin(
        region.loci, owners
    )
    return np.where(is_explained, owners[(fitted * z).sum(axis=(1, 3)).argmax(axis=0)], region.loci)
