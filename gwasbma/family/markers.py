"""Mapping, thinning and reading of the markers of a linkage scan."""

import bisect
import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from gwasbma.errors import InputError
from gwasbma.execution.tasks import broadcast_value, create_task, run_jobs
from gwasbma.genotypes.all_alleles import MAX_CALLS
from gwasbma.genotypes.blocks import Genotypes
from gwasbma.genotypes.calls import Calls
from gwasbma.genotypes.contigs import Kind, get_contig_kinds, normalize_contig_name
from gwasbma.genotypes.dataset import (
    get_contig_names,
    get_multiallelic_mask,
    get_original_calls,
    get_variant_table,
)
from gwasbma.io.tables import format_names

log = logging.getLogger(__name__)

SPACING = 1.0  # cM
MAX_MARKERS = 20_000  # on a chromosome, after thinning
MAX_LENGTH = 5_000  # cM
_CANDIDATES = 8  # markers read from each interval of one spacing
_RANKING_SAMPLES = 1000
_MIN_CM_PER_MB = 0.05
_ALL_ALLELES_HINT = (
    "Microsatellites need a MERLIN .ped, or else a VCF or a Zarr store that gwasbma did not write, of up to "
    f"{MAX_CALLS:,} calls. In Python, open those two with all_alleles=True."
)


@dataclass(frozen=True)
class Chromosome:
    """The markers used on one chromosome, in map order."""

    name: str
    markers: np.ndarray
    cm: np.ndarray
    calls: Any  # a task that gives (markers, samples, 2), with -1 where missing
    called: np.ndarray  # (samples,): each sample's number of calls
    frequencies: np.ndarray  # (markers, alleles)


def compute_recombination_fractions(cm: np.ndarray) -> np.ndarray:
    """Apply Haldane's map function to the distances `cm`."""
    return -np.expm1(-cm / 50) / 2


def read_chromosomes(ds: xr.Dataset, sample_indices: np.ndarray, spacing: float) -> list[Chromosome]:
    """Read autosomal markers `spacing` cM apart, for the samples `sample_indices`, where -1 is untyped."""
    if "call_genotype" not in ds:
        raise InputError("The pedigree has no markers. Give a .ped whose .dat has M lines, or genotypes.")
    if ds.sizes["ploidy"] != 2:
        raise InputError(f"The calls have ploidy {ds.sizes['ploidy']}, but linkage needs diploid calls.")
    mapped, table = _build_genetic_map(ds), get_variant_table(ds)
    candidates, jobs = {}, []
    for name, (variants, cm) in mapped.items():
        indices = _select_candidates(cm, spacing)
        if len(indices) > MAX_MARKERS * (_CANDIDATES if spacing else 1):
            raise _make_density_error(name)
        candidates[name] = variants[indices], cm[indices]
        jobs.append(
            (
                _create_calls_task(ds, variants[indices], sample_indices),
                cm[indices],
                spacing,
                ds.sizes["alleles"],
            )
        )
    selections = run_jobs(_select_markers, jobs, label="Choosing markers")
    chromosomes, estimated = [], 0
    for (name, (variants, cm)), (retained, sample_frequencies, called) in zip(
        candidates.items(), selections, strict=True
    ):
        if len(retained) > MAX_MARKERS:
            raise _make_density_error(name)
        variants = variants[retained]
        given = np.full_like(sample_frequencies, np.nan)
        if "variant_population_frequency" in ds:
            given = ds["variant_population_frequency"].values[variants]
        estimated += np.isnan(given[:, 0]).sum()
        rows = table.take(variants).select(["id", "position"]).to_pylist()
        ids = [row["id"] if row["id"] not in (".", "") else f"{name}:{row['position']}" for row in rows]
        calls = _create_calls_task(ds, variants, sample_indices)
        frequencies = np.where(np.isnan(given), sample_frequencies, given)
        chromosomes.append(Chromosome(name, np.array(ids, object), cm[retained], calls, called, frequencies))
    if (
        not any(sample_frequencies[:, 2:].any() for _, sample_frequencies, _ in selections)
        and get_original_calls(ds) is None
    ):
        _warn_of_lost_alleles(ds)
    used = sum(len(chromosome.cm) for chromosome in chromosomes)
    if used < (total := sum(len(cm) for _, cm in mapped.values())):
        log.info(
            f"Thinned {total:,} markers to {used:,} informative ones at least {spacing:g} cM apart, "
            "because linkage disequilibrium inflates LOD scores."
        )
    if estimated:
        log.info(f"The allele frequencies of {estimated:,} markers are estimated from the families.")
    return chromosomes


def _find_complete_markers(ds: xr.Dataset) -> np.ndarray:
    """Return a mask of the usable markers. Packed calls lack third alleles, which would bias IBD."""
    partial = (
        get_multiallelic_mask(ds)
        if get_original_calls(ds) is not None
        else np.zeros(ds.sizes["variants"], bool)
    )
    if partial.all():
        raise InputError(f"Every marker has over two alleles, and only two were read. {_ALL_ALLELES_HINT}")
    if partial.any():
        log.warning(f"Markers with over two alleles are excluded ({partial.sum():,}). {_ALL_ALLELES_HINT}")
    return ~partial


def _warn_of_lost_alleles(ds: xr.Dataset) -> None:
    """Warn if third alleles seem to be absent, as in packed calls that were then loaded or saved."""
    if (listed := get_multiallelic_mask(ds)).mean() > 0.5:
        log.warning(
            f"{listed.sum():,} markers list over two alleles, but no call has a third. If such calls were "
            f"lost in a conversion, the LOD scores are biased. {_ALL_ALLELES_HINT}"
        )


def _build_genetic_map(ds: xr.Dataset) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return each autosome's variant indices and positions in cM, in map order."""
    contigs, megabases = ds["variant_contig"].values, ds["variant_position"].values / 1e6
    given = ds["variant_cm"].values if "variant_cm" in ds else np.zeros(len(contigs))
    given = given.astype(float).round(5) if given.dtype == np.float32 else given.astype(float)
    mapped, skipped, assumed, in_morgans, unmapped_count = {}, [], [], [], 0
    names, kinds = get_contig_names(ds), get_contig_kinds(ds)
    is_complete = _find_complete_markers(ds)
    has_unit = "variant_cm" in ds and ds["variant_cm"].attrs.get("units") == "cM"
    for contig in np.flatnonzero(np.bincount(contigs[is_complete])):
        name, variants = names[contig], np.flatnonzero((contigs == contig) & is_complete)
        if kinds[contig] != Kind.AUTOSOME or normalize_contig_name(name) == "0":
            skipped.append(name)
            continue
        cm, mb = given[variants], megabases[variants]
        if not cm.any() and len(cm) > 1:
            if not np.ptp(mb):
                raise InputError(f"The markers of chromosome {name} have no positions. Give them in a .map.")
            cm = np.where(mb > 0, mb, np.nan)
            assumed.append(name)
        else:
            # PLINK writes 0 for a variant that its genetic map lacks.
            cm = np.where((cm == 0) & (mb > mb[cm > 0].min(initial=np.inf)), np.nan, cm)
        known = ~np.isnan(cm)
        unmapped_count += len(cm) - known.sum()
        if not known.any():
            continue
        variants, cm, mb = variants[known], cm[known], mb[known]
        if not has_unit and np.ptp(mb) > 30 and np.ptp(cm) < _MIN_CM_PER_MB * np.ptp(mb):
            cm = cm * 100
            in_morgans.append(name)
        if np.ptp(cm) > MAX_LENGTH:
            raise InputError(
                f"Chromosome {name} is {np.ptp(cm):,.0f} cM long, and the limit is {MAX_LENGTH:,}. "
                "If the map holds base pairs, divide them by a million."
            )
        order = np.argsort(cm, kind="stable")
        mapped[name] = variants[order], cm[order]
    if skipped:
        log.info(f"Only autosomes are scanned. Excluded: {format_names(skipped)}.")
    if assumed:
        log.warning(
            f"1 cM per Mb is assumed on chromosomes with no genetic map: {format_names(assumed, 22)}."
        )
    if in_morgans:
        log.warning(
            f"The genetic positions of chromosomes {format_names(in_morgans, 22)} are read as Morgans."
        )
    if unmapped_count:
        log.warning(f"Markers with no position are excluded ({unmapped_count:,}).")
    if not mapped:
        raise InputError(
            "No marker has a position on an autosome. Check the map's chromosomes and positions. "
            "Chromosomes 23 to 26 count as X, Y, XY and MT; if they are autosomes, give the highest with "
            "`autosomes`."
        )
    short = len(mapped) > 3 and all(len(cm) > 4 and cm[-1] < 4 for _, cm in mapped.values())
    if short and not has_unit and len(assumed) < len(mapped):
        log.warning("Every chromosome ends before 4 cM. If the map is in Morgans, multiply it by 100.")
    return mapped


def _select_candidates(cm: np.ndarray, spacing: float) -> np.ndarray:
    """Select a few evenly spaced markers from each interval, so that dense genotypes are not all read."""
    if not spacing:
        return np.arange(len(cm))
    _, firsts, interval, sizes = np.unique(
        cm // spacing, return_index=True, return_inverse=True, return_counts=True
    )
    return np.flatnonzero((np.arange(len(cm)) - firsts[interval]) % -(-sizes[interval] // _CANDIDATES) == 0)


def _thin_markers(cm: np.ndarray, information: np.ndarray, spacing: float) -> np.ndarray:
    """Select markers by descending `information`, skipping any within `spacing` of a selected one."""
    selected, positions = [], [-np.inf, np.inf]
    for marker in np.argsort(-information, kind="stable").tolist():
        index = bisect.bisect(positions, cm[marker])
        if min(cm[marker] - positions[index - 1], positions[index] - cm[marker]) >= spacing - 1e-4 * bool(
            spacing
        ):
            positions.insert(index, cm[marker])
            selected.append(marker)
    return np.sort(selected)


def _select_markers(
    calls: np.ndarray, cm: np.ndarray, spacing: float, alleles: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the selected markers, their allele frequencies, and each sample's number of calls among them."""
    retained = _thin_markers(cm, _compute_informativeness(calls, alleles), spacing)
    calls = calls[retained]
    return retained, _compute_allele_frequencies(calls, alleles), (calls[..., 0] >= 0).sum(axis=0)


def _create_calls_task(ds: xr.Dataset, variants: np.ndarray, sample_indices: np.ndarray) -> Any:
    """Return a task that gives calls (variants, samples, 2), with half calls missing."""
    if get_original_calls(ds) is None:
        alleles = ds["call_genotype"].variable.transpose("variants", "samples", "ploidy")[variants]
        return create_task(_select_allele_calls, broadcast_value(alleles.data), sample_indices)
    sorted_variants = np.sort(variants)
    return create_task(
        _read_packed_calls,
        Genotypes(ds).select_variants(sorted_variants),
        np.searchsorted(sorted_variants, variants),
        sample_indices,
    )


def _select_allele_calls(alleles: np.ndarray, sample_indices: np.ndarray) -> np.ndarray:
    calls = alleles.take(sample_indices, axis=1)
    calls = np.nan_to_num(calls, nan=-1).astype(np.int16) if calls.dtype.kind == "f" else calls
    calls[(calls[..., 0] < 0) | (calls[..., 1] < 0) | (sample_indices < 0)] = -1
    return calls


def _read_packed_calls(stored: Calls, order: np.ndarray, sample_indices: np.ndarray) -> np.ndarray:
    from gwasbma.kernels.packed import select_samples, unpack_alleles

    calls = unpack_alleles(
        select_samples(stored.read_packed()[order], np.maximum(sample_indices, 0)), len(sample_indices)
    )
    calls[:, sample_indices < 0] = -1
    return calls


def _compute_allele_frequencies(calls: np.ndarray, alleles: int) -> np.ndarray:
    counts = np.array([np.bincount(marker.ravel() + 1, minlength=alleles + 1)[1:] for marker in calls])
    return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)


def _compute_informativeness(calls: np.ndarray, alleles: int) -> np.ndarray:
    """Return expected heterozygosity times call rate, less excess heterozygosity (a sign of a bad assay)."""
    if calls.shape[1] > _RANKING_SAMPLES:
        calls = calls[:, np.random.default_rng(0).choice(calls.shape[1], _RANKING_SAMPLES, replace=False)]
    expected = (calls[..., 0] >= 0).mean(axis=1) * (
        1 - (_compute_allele_frequencies(calls, alleles) ** 2).sum(axis=1)
    )
    return expected - np.maximum((calls[..., 0] != calls[..., 1]).mean(axis=1) - expected, 0)


def _make_density_error(name: str) -> InputError:
    return InputError(
        f"Chromosome {name} has over the limit of {MAX_MARKERS:,} markers. Raise `spacing` to thin them."
    )
