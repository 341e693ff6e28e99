"""What the plots of a locus show: the variants around its lead, their LD, its sets, genes and trait means."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from gwasbma.association.columns import get_column
from gwasbma.association.genes import Genes
from gwasbma.association.regression_method import RegressionMethod
from gwasbma.association.results import convert_to_frame
from gwasbma.association.scan_model import get_scan_model
from gwasbma.execution.tasks import broadcast_value, compute_tasks, create_task
from gwasbma.finemap.codings import MODE_WEIGHTS, count_variant_bytes, read_codings
from gwasbma.finemap.regions import MAX_REGION_BYTES
from gwasbma.genotypes.blocks import Genotypes, get_dosage_field
from gwasbma.genotypes.calls import Calls
from gwasbma.genotypes.dataset import VariantTable

if TYPE_CHECKING:
    from gwasbma.stats.male_calls import MaleRecoding

#: The lower edges of the classes of r2, and their colours.
R2_COLOURS = {0.0: "#B4BDC7", 0.2: "#56B4E9", 0.4: "#009E73", 0.6: "#E69F00", 0.8: "#D55E00"}
Z_95 = 1.959964

_FLANK_BASES = 500_000
_MAX_POINTS, _MAX_SET_ROWS, _MAX_GENES = 800, 200, 60
_MIN_GROUP_SAMPLES = (
    10  # a smaller genotype class joins its neighbour, so that no mean describes an individual
)


class GenotypeGroup(NamedTuple):
    alt_counts: list[int]
    sample_count: int
    estimates: np.ndarray  # each trait's mean and its 95% interval: (traits, 3)


@dataclass(frozen=True, eq=False)
class LocusView:
    variants: (
        pd.DataFrame
    )  # `contig`, `position`, `id`, `ref`, `alt` and `r2`, which is NaN without genotypes
    lnbf: np.ndarray  # (variants, traits)
    lead_row: int
    limits: tuple[int, int]
    credible_sets: pd.DataFrame | None
    genes: pd.DataFrame | None  # with the `lane` in which each is drawn
    groups: list[GenotypeGroup]

    @property
    def lead(self) -> pd.Series:
        return self.variants.iloc[self.lead_row]

    def list_r2_classes(self) -> list[tuple[str, str, np.ndarray]]:
        """Return the label, colour and row mask of each class of r2."""
        classes = np.searchsorted(list(R2_COLOURS), self.variants["r2"].fillna(0), "right") - 1
        if self.variants["r2"].isna().all():
            return [("r² unknown", R2_COLOURS[0.0], classes == 0)]
        return [
            (f"r² {edge:g}–{edge + 0.2:.2g}", colour, classes == index)
            for index, (edge, colour) in enumerate(R2_COLOURS.items())
        ]

    def label_group(self, group: GenotypeGroup) -> str:
        ref, alt = self.lead["ref"][:8], self.lead["alt"][:8]
        return " or ".join(
            (f"{ref}/{ref}", f"{ref}/{alt}", f"{alt}/{alt}")[count] for count in group.alt_counts
        )


def describe_model(model: str, traits: Sequence[str]) -> str:
    """Return what a model acts on, by the traits' names."""
    return {"Ma": traits[0], "Mb": traits[-1], "Mab": "both"}.get(model, "none")


def build_locus_views(
    ds: xr.Dataset, leads: np.ndarray, credible_sets: Sequence[pd.DataFrame | None], genes: Genes | None
) -> list[LocusView]:
    """Describe the surroundings of each of the variants `leads`, with its `credible_sets`."""
    if not len(leads):
        return []
    has_genotypes = "sample_scan_trait" in ds
    max_count = _MAX_POINTS
    if has_genotypes:
        variant_bytes = count_variant_bytes(ds.sizes["samples"], bool(get_dosage_field(ds)))
        max_count = min(max_count, MAX_REGION_BYTES // variant_bytes)
    shown_sets = [
        None if sets is None else sets.nlargest(_MAX_SET_ROWS, "pip").sort_index() for sets in credible_sets
    ]
    windows = [
        _select_window(ds, lead, sets, max_count) for lead, sets in zip(leads, shown_sets, strict=True)
    ]
    lead_rows = [int(np.searchsorted(rows, lead)) for (rows, _), lead in zip(windows, leads, strict=True)]
    measurements: list[tuple[Any, list[Any]]] = [(np.nan, [])] * len(leads)
    if has_genotypes:
        genotypes, kinds = Genotypes(ds, dosages=True), ds.attrs["scan"]["traits"].values()
        traits = broadcast_value(
            np.where(ds["sample_scanned"].values, ds["sample_scan_trait"].values.T, np.nan)
        )
        is_binary = np.array([trait["kind"] == "binary" for trait in kinds])
        recodings = _get_male_recodings(ds, leads)
        tasks = [
            create_task(
                _measure_locus, genotypes.select_variants(rows), recoding, lead_row, traits, is_binary
            )
            for (rows, _), recoding, lead_row in zip(windows, recodings, lead_rows, strict=True)
        ]
        measurements = compute_tasks(tasks, label="Plotting loci")
    variants = np.concatenate([rows for rows, _ in windows])
    sites, edges = (
        convert_to_frame(VariantTable(ds)[variants]),
        np.cumsum([0, *(len(rows) for rows, _ in windows)]),
    )
    name = "variant_lnbf_averaged" if ds.sizes["scan_traits"] == 2 else "variant_lnbf_chosen"
    lnbf, views = get_column(ds, name)[variants].reshape(len(variants), -1)[:, :2], []
    for index, ((_, limits), (r2, groups)) in enumerate(zip(windows, measurements, strict=True)):
        rows = slice(*edges[index : index + 2])
        table = sites[rows].reset_index(drop=True).assign(r2=r2)
        track = genes and _assign_lanes(genes.select_interval(table["contig"][0], *limits), limits)
        views.append(LocusView(table, lnbf[rows], lead_rows[index], limits, shown_sets[index], track, groups))
    return views


def _get_male_recodings(ds: xr.Dataset, leads: np.ndarray) -> list[MaleRecoding | None]:
    """Return the recoding under which the scan tested each of `leads`. Only X can have one."""
    model = get_scan_model(ds)
    methods = (model and model.methods[index] for index in ds["variant_route"].values[leads])
    return [method.recoding if isinstance(method, RegressionMethod) else None for method in methods]


def _select_window(
    ds: xr.Dataset, lead: int, sets: pd.DataFrame | None, max_count: int
) -> tuple[np.ndarray, tuple[int, int]]:
    """Return the passing variants around `lead` and its `sets`, and the window's limits.

    Of more than `max_count`, half are the best, and the others are spread evenly.
    """
    contigs, positions = ds["variant_contig"].values, ds["variant_position"].values
    anchors = [int(positions[lead]), *([] if sets is None else sets["position"])]
    start, end = max(0, min(anchors) - _FLANK_BASES), max(anchors) + _FLANK_BASES
    rows = np.flatnonzero(contigs == contigs[lead])
    rows = rows[(positions[rows] >= start) & (positions[rows] <= end)]
    lnbf = get_column(ds, "variant_lnbf_chosen")[rows]
    rows = rows[np.argsort(-lnbf, kind="stable")[: np.count_nonzero(~np.isnan(lnbf))]]
    best, others = np.split(rows, [max_count // 2])
    spread = np.sort(others)[:: max(1, -(-len(others) // max(1, max_count // 2)))]
    rows = np.unique([lead, *best, *spread])
    margin = max(1000, int(np.ptp(positions[rows])) // 40)
    return rows, (max(0, int(positions[rows].min()) - margin), int(positions[rows].max()) + margin)


def _assign_lanes(genes: pd.DataFrame, limits: tuple[int, int]) -> pd.DataFrame:
    """Clip `genes` to `limits`, and give each the first lane in which it and its label overlap no other."""
    genes = genes.assign(start=genes["start"].clip(*limits), end=genes["end"].clip(*limits))
    middles = ((genes["start"] + genes["end"]) / 2).to_numpy(float)
    genes = genes.iloc[np.sort(np.argsort(np.abs(middles - np.mean(limits)), kind="stable")[:_MAX_GENES])]
    lane_ends, lanes = list[float](), []
    for gene in genes.itertuples():
        middle, half_width = (gene.start + gene.end) / 2, (len(gene.name[:24]) + 3) * np.ptp(limits) / 220
        start = min(gene.start, middle - half_width)
        lanes.append(lane := next((i for i, end in enumerate(lane_ends) if end < start), len(lane_ends)))
        lane_ends[lane : lane + 1] = [max(gene.end, middle + half_width)]
    arrows = genes["strand"].map({"+": " →", "-": " ←"}).fillna("")
    return genes.assign(
        lane=lanes, label=[name[:24] + arrow for name, arrow in zip(genes["name"], arrows, strict=True)]
    )


def _measure_locus(
    calls: Calls, recoding: MaleRecoding | None, lead_row: int, traits: np.ndarray, is_binary: np.ndarray
) -> tuple[np.ndarray, list[GenotypeGroup]]:
    """Return each variant's r2 with the lead, and the `traits`, which are NaN if unused, by its genotype."""
    sample_mask = ~np.isnan(traits[0])
    codings = read_codings(recoding.recode_calls(calls) if recoding else calls, sample_mask)
    lead = codings.combine_rows(np.array([lead_row]), MODE_WEIGHTS[:1])
    centred = (lead - lead[sample_mask].mean()) * sample_mask
    products = codings.multiply_vector(np.arange(calls.n_variants), centred).sum(axis=1)
    squares = codings.sum_squares()
    r2 = (products**2 / (squares * squares[lead_row]).clip(1e-12)).clip(0, 1)
    dosages = codings.calls.take_variants(np.array([lead_row])).read_dosages()[0].sum(axis=0)
    alt_counts = np.where(sample_mask, np.rint(dosages), np.nan)
    classes = [[count] for count in range(3) if (alt_counts == count).any()]
    while (
        classes and min(sizes := [np.isin(alt_counts, each).sum() for each in classes]) < _MIN_GROUP_SAMPLES
    ):
        first = max(0, int(np.argmin(sizes)) - 1)
        classes[first : first + 2] = [classes[first] + classes[first + 1]] if classes[1:] else []
    members = (traits[:, np.isin(alt_counts, each)] for each in classes)
    return r2, [
        GenotypeGroup(each, values.shape[1], _estimate_means(values, is_binary))
        for each, values in zip(classes, members, strict=True)
    ]


def _estimate_means(values: np.ndarray, is_binary: np.ndarray) -> np.ndarray:
    """Return each row's mean with a 95% interval, which is Wilson's for a proportion."""
    count, means = values.shape[1], values.mean(axis=1)
    weight = is_binary * Z_95**2 / count
    variances = np.where(is_binary, means * (1 - means) + weight / 4, values.var(axis=1, ddof=1))
    centres, half_widths = means + weight / 2, Z_95 * np.sqrt(variances / count)
    return np.column_stack(
        [means, (centres - half_widths) / (1 + weight), (centres + half_widths) / (1 + weight)]
    )
