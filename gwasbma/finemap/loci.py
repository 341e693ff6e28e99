"""The loci of a scan of one or two traits: clumped, fine-mapped, and merged where one explains another."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pandas as pd
import xarray as xr

from gwasbma.association.columns import get_column
from gwasbma.association.methods import TableMethod
from gwasbma.association.regression_method import RegressionMethod
from gwasbma.association.results import convert_to_frame, read_frame
from gwasbma.association.scan_model import ScanModel, get_scan_model
from gwasbma.execution.tasks import broadcast_value, compute_tasks, create_task
from gwasbma.finemap.clumps import Clumps
from gwasbma.finemap.codings import count_variant_bytes
from gwasbma.finemap.regions import Region, define_regions
from gwasbma.finemap.signals import MappedRegion, RegionZ, Signal, map_regions
from gwasbma.finemap.susie import select_credible_set
from gwasbma.genotypes.blocks import Genotypes, get_dosage_field
from gwasbma.genotypes.dataset import VariantTable
from gwasbma.stats.thresholds import FALSE_DISCOVERY_RATE, Clumping

log = logging.getLogger(__name__)

#: The values of the column `finemap` other than "ok", and what they mean.
STATUS_DESCRIPTIONS = {
    "no_credible_set": "the evidence is spread over variants that are not linked",
    "truncated": "the region is past the size limit, so only its best variants were considered",
    "not_converged": "the fit reached its iteration limit, so its sets are provisional",
    "weak": f"the locus is not significant at q < {FALSE_DISCOVERY_RATE:g}, so it was not fine-mapped",
}

# Of genotypes. Regions with few samples spend their time in Python, where threads only delay each other.
_TASK_BYTES = 1 << 23


@dataclass(frozen=True, eq=False)
class Loci:
    """The listed loci of a scan, best first."""

    table: pd.DataFrame  # `hits.tsv`
    lead_variants: np.ndarray
    signals: list[Signal]  # by locus; without fine-mapping, each locus is one
    residual_z: list[RegionZ]  # of each fine-mapped region
    is_finemapped: bool


def find_loci(ds: xr.Dataset, *, fdr: float | None = None, clumping: Clumping | None = None) -> Loci:
    """Find the loci of a computed scan. `fdr` only selects among them: it changes no locus's values."""
    settings, model = ds.attrs["scan"], get_scan_model(ds)
    is_finemapped = bool(settings["options"].get("finemap"))
    if model is None and (is_finemapped or settings["options"].get("genes")):
        is_finemapped = False
        log.warning(
            "The loci have no credible sets or genes, because this Dataset has lost the `encoding` that "
            "`scan` gave it, or its samples were reordered. Use `save_scan` to store a scan."
        )
    if settings["as_published"]:
        clumps = Clumps.from_scan(ds, None)
        q_values, is_listed = get_column(ds, "variant_qvalue")[clumps.variants], clumps.is_lead
    else:
        clumps = Clumps.from_scan(ds, clumping or Clumping())
        q_values = clumps.compute_q_values(ds)
        is_listed = q_values < (FALSE_DISCOVERY_RATE if fdr is None else fdr)
    signals, residual_z, statuses = list[Signal](), list[RegionZ](), np.full(len(q_values), "weak", object)
    if model and is_finemapped and len(lead_ranks := np.flatnonzero(q_values < FALSE_DISCOVERY_RATE)):
        regions, mapped = _map_loci(ds, model, clumps, lead_ranks)
        new_ranks = np.arange(len(q_values))
        for region, result in zip(regions, mapped, strict=True):
            # A merged locus is led by the best of its leads, which need not be that of the signal's clump.
            _, first_rows, rows = np.unique(result.parents, return_index=True, return_inverse=True)
            ranks = lead_ranks[region.loci]
            new_ranks[ranks] = ranks[first_rows][rows]
            statuses[ranks] = (
                "truncated" if region.is_truncated else "ok" if result.is_converged else "not_converged"
            )
            signals += [replace(each, locus=new_ranks[lead_ranks[each.locus]]) for each in result.signals]
            residual_z.append(result.residual_z)
        if (new_ranks[lead_ranks] != lead_ranks).any():
            clumps = Clumps(clumps.variants, new_ranks[clumps.lead_ranks])
            q_values = clumps.compute_q_values(ds)
            is_listed = q_values < (FALSE_DISCOVERY_RATE if fdr is None else fdr)
    ranks = np.flatnonzero(is_listed)
    table = read_frame(ds, clumps.variants[ranks]).assign(
        locus_qvalue=q_values[ranks],
        n_linked=np.bincount(clumps.lead_ranks, minlength=len(q_values))[ranks] - 1,
        locus=np.arange(len(ranks)) + 1,
    )
    if is_finemapped:
        signals = [
            replace(signal, locus=int(np.searchsorted(ranks, signal.locus)) + 1)
            for signal in sorted(signals, key=lambda signal: signal.locus)
            if is_listed[signal.locus]
        ]
        table = _add_signal_columns(table, signals, statuses[ranks])
    elif not settings["as_published"]:
        signals = _convert_clumps(ds, clumps, ranks, table)
    if model and model.genes:
        names, distances = model.genes.find_nearest(table["contig"].tolist(), table["position"].to_numpy())
        table = table.assign(nearest_gene=pd.array(names, "str"), gene_distance=distances)
    return Loci(table, clumps.variants[ranks], signals, residual_z, is_finemapped)


def build_credible_sets(
    ds: xr.Dataset, signals: Sequence[Signal], numbers: Sequence[int] | None = None
) -> pd.DataFrame:
    """Return the table of `credible_sets.tsv`. By default the `signals` have the `numbers` 1, 2 and so on."""
    sizes = np.array([len(signal.variants) for signal in signals], int)
    variants = np.concatenate([np.empty(0, int), *(signal.variants for signal in signals)])
    table = convert_to_frame(VariantTable(ds)[variants])
    table.insert(0, "locus", np.array([signal.locus for signal in signals], int).repeat(sizes))
    table.insert(1, "signal", np.array(numbers or range(1, len(signals) + 1), int).repeat(sizes))
    return table.assign(
        pip=np.concatenate([np.empty(0), *(signal.pips for signal in signals)]),
        mode=pd.array([signal.mode for signal in signals], "str").repeat(sizes),
        model=pd.array([signal.model for signal in signals], "str").repeat(sizes),
    )


def _map_loci(
    ds: xr.Dataset, model: ScanModel, clumps: Clumps, lead_ranks: np.ndarray
) -> tuple[list[Region], list[MappedRegion]]:
    """Fine-map the clumps `lead_ranks`. A region takes the null models of its best lead."""
    leads, genotypes = clumps.variants[lead_ranks], Genotypes(ds, dosages=True)
    variant_bytes = count_variant_bytes(ds.sizes["samples"], bool(get_dosage_field(ds)))
    regions = define_regions(ds, leads, *clumps.find_members(lead_ranks), variant_bytes)
    method_indices = ds["variant_route"].values[leads]
    groups = (
        model.mixed_model.groups.assign_variants(ds, leads)
        if model.mixed_model
        else np.zeros_like(method_indices)
    )
    batches, offsets = defaultdict[tuple[int, int, int], list[Region]](list), Counter[tuple[int, int]]()
    for region in regions:
        null = int(method_indices[region.loci[0]]), int(groups[region.loci[0]])
        batches[*null, offsets[null] // _TASK_BYTES].append(region)
        offsets[null] += len(region.variants) * variant_bytes
    methods = {
        index: broadcast_value(_get_regression_method(model, index)) for index in set(method_indices.tolist())
    }
    tasks = []
    for (method_index, group, _), batch in batches.items():
        calls = genotypes.select_variants(np.sort(np.concatenate([region.variants for region in batch])))
        tasks.append(create_task(map_regions, methods[method_index], group, batch, calls))
    return [*chain(*batches.values())], [*chain(*compute_tasks(tasks, label="Fine-mapping"))]


def _get_regression_method(model: ScanModel, method_index: int) -> RegressionMethod:
    """Return the scan's method. Count tables are fine-mapped by a logistic model without covariates."""
    method = model.methods[method_index]
    if isinstance(method, TableMethod):
        return RegressionMethod.from_study(model.study, None, None)
    assert isinstance(method, RegressionMethod)
    return method


def _add_signal_columns(table: pd.DataFrame, signals: Sequence[Signal], statuses: np.ndarray) -> pd.DataFrame:
    counts = np.bincount([signal.locus - 1 for signal in signals], minlength=len(table))
    return table.assign(
        pleiotropic=table["locus"].isin([signal.locus for signal in signals if signal.model == "Mab"]),
        n_signals=counts,
        finemap=pd.array(np.where((statuses == "ok") & (counts == 0), "no_credible_set", statuses), "str"),
    )


def _convert_clumps(
    ds: xr.Dataset, clumps: Clumps, lead_ranks: np.ndarray, table: pd.DataFrame
) -> list[Signal]:
    """Return each locus as one signal, whose variants' probabilities follow their Bayes factors."""
    members, member_loci = clumps.find_members(lead_ranks)
    lnbf, signals = get_column(ds, "variant_lnbf_chosen")[members], []
    for index, (lead_lnbf, mode, model) in enumerate(
        zip(table["lnbf"], table["mode"], table["model"], strict=True)
    ):
        variants, weights = members[member_loci == index], np.exp(lnbf[member_loci == index] - lead_lnbf)
        rows = select_credible_set(pips := weights / weights.sum())
        unknown_z = RegionZ(variants[:1], np.full(1, np.nan))
        signals.append(Signal(index + 1, variants[rows], pips[rows], mode, model, lead_lnbf, unknown_z))
    return signals
