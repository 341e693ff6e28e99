"""The default scan's error rates and effects in structured cohorts, on real linkage disequilibrium.

Each replicate scans a quantitative and a binary trait whose causal variants lie on the odd chromosomes.
Tails are measured on new null chromosomes, dropped through the same pedigree, until 200 should have p < 1e-4.
"""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import stats

import gwasbma as gb
from benchmarks.harness import print_table
from benchmarks.mosaic_cohorts import CHROMOSOMES, Design, MosaicCohort, read_haplotypes
from gwasbma.association.regression_method import RegressionMethod
from gwasbma.genotypes.calls import Calls, InMemory
from gwasbma.kernels.packed import pack_dosages
from gwasbma.stats.study import define_study
from gwasbma.whole_genome.selection import choose_model
from tests.whole_genome.literal import fit_logistic_with_offset

VARIANTS_PER_CHROMOSOME, CAUSAL, REPLICATES, NULL_CHROMOSOMES = 1000, 100, 4, 250
TRAITS = ["quantitative", "binary"]


class Scenario(NamedTuple):
    design: Design
    size: int = 5000
    prevalence: float = 0.2


SCENARIOS = {
    "sibships": Scenario(Design(related=1)),
    "two-ancestries": Scenario(Design(minority=0.5)),
    "3%-minority": Scenario(Design(minority=0.03)),
    "cross": Scenario(Design("cross"), 3000),
    "small-cross": Scenario(Design("cross"), 1000),
    "inbred-lines": Scenario(Design("inbred"), 3000),
    "1-case-to-50": Scenario(Design(related=0.5, minority=0.5), prevalence=1 / 51),
    "rare-in-families": Scenario(Design(related=1, rare=True)),
}


def measure_scenario(reference: tuple[np.ndarray, np.ndarray], name: str, directory: Path) -> list[str]:
    design, size, prevalence = SCENARIOS[name]
    cohort = MosaicCohort(reference, design, size, seed=list(SCENARIOS).index(name))
    bed = cohort.write_bed(directory / "cohort", range(1, 1 + CHROMOSOMES), VARIANTS_PER_CHROMOSOME)
    values, effects = cohort.draw_traits(VARIANTS_PER_CHROMOSOME, CAUSAL, 2 * REPLICATES)
    numbers = np.arange(NULL_CHROMOSOMES) + CHROMOSOMES + 1
    nulls = [
        pack_dosages(cohort.draw_dosages(number, VARIANTS_PER_CHROMOSOME, design.rare)[1])
        for number in numbers
    ]
    null_calls = Calls.from_source(
        InMemory(np.vstack(nulls), size), NULL_CHROMOSOMES * VARIANTS_PER_CHROMOSOME
    )
    even, tails, loci, slopes = [], [], [], []
    for pair, pair_effects in zip(
        values.reshape(REPLICATES, 2, -1), effects.reshape(REPLICATES, 2, -1), strict=True
    ):
        is_case = 1.0 * (pair[1] > np.quantile(pair[1], 1 - prevalence))
        ds = gb.open_genotypes(bed).assign(
            sample_quantitative=("samples", pair[0]), sample_binary=("samples", is_case)
        )
        scanned = gb.scan(ds, TRAITS, finemap=False)
        table = gb.results(scanned)
        is_null = (table["contig"].astype(int) % 2 == 0) & (table["qc"] == "")
        even.append(stats.chi2.isf(10 ** -table.loc[is_null, ["mlog10p_a", "mlog10p_b"]], 1))
        loci += [int(contig) % 2 == 0 for contig in gb.hits(scanned)["contig"]]
        slopes.append(list(iter_effect_products(scanned, pair_effects)))
        gb.save_scan(scanned, directory / "scan", report=False, force=True)
        tails.append(compute_null_z(ds, directory / "scan", null_calls))
    z, products = np.vstack(tails), np.sum(slopes, axis=0)
    rates = (np.abs(z) > stats.norm.isf(0.5e-4)).sum(axis=(0, 1)) / np.isfinite(z).sum(axis=(0, 1)) / 1e-4
    return [
        f"{name}, {size:,}",
        *(
            ", ".join(f"{value:.2f}" for value in each)
            for each in (np.nanmean(np.vstack(even), axis=0), np.nanmean(z[..., 0] ** 2, axis=0), rates)
        ),
        f"{2 * np.mean(loci):.1%} of {len(loci)}",
        ", ".join(f"{slope:.2f}" for slope in products[:, 0] / products[:, 1]),
    ]


def iter_effect_products(scanned: xr.Dataset, effects: np.ndarray) -> Iterator[tuple[float, float]]:
    """Yield the sums for three slopes on the true effects.

    The first is the quantitative trait's. The others are each trait's over a plain fit's with its offset.
    """
    estimates = scanned["variant_beta"].values
    yield np.nansum(estimates[:, 0] * effects[0]), effects[0] @ effects[0]
    for index, trait_effects in enumerate(effects):
        causal = np.flatnonzero(trait_effects)
        fits = fit_with_offsets(scanned, index, causal) if "sample_loco_offset" in scanned else np.nan
        truth = trait_effects[causal] * (np.abs(fits) < 3)  # larger fits separate the classes
        yield estimates[causal, index] @ truth, np.sum(fits * truth)


def fit_with_offsets(scanned: xr.Dataset, trait_index: int, variants: np.ndarray) -> np.ndarray:
    """Return the effects of `variants` in plain linear or logistic regressions with the scan's offsets."""
    used = scanned["sample_scanned"].values
    y = scanned[f"sample_{TRAITS[trait_index]}"].values[used]
    pcs = scanned["sample_pca_projection"].values.T if "sample_pca_projection" in scanned else []
    names = sorted(scanned["contig_id"].values)  # the order of the groups
    fits = []
    for variant, dosages in zip(variants, scanned["call_genotype"][variants].values.sum(axis=2), strict=True):
        group = names.index(scanned["contig_id"].values[scanned["variant_contig"].values[variant]])
        design = np.column_stack([np.ones(len(used)), *pcs, dosages])[used]
        offsets = scanned["sample_loco_offset"].values[used, trait_index, group]
        if trait_index:
            fits.append(fit_logistic_with_offset(design, y, offsets)[-1])
        else:
            fits.append(np.linalg.lstsq(design, y - offsets)[0][-1])
    return np.array(fits)


def compute_null_z(ds: xr.Dataset, scan_directory: Path, calls: Calls) -> np.ndarray:
    """Return z, (variants, traits, codings), for variants with a minor allele count of 10 or more."""
    study, model, _ = choose_model(
        ds, partial(define_study, ds, TRAITS, [], pcs=0, unrelated=False), "auto", None, scan_directory, False
    )
    (counts, _, z, *_), _ = RegressionMethod.from_study(study, None, model).regressions.score_group(calls, -1)
    alt_counts = counts.sum(axis=1) @ [0, 1, 2]
    return z[np.minimum(alt_counts, 2 * study.used.sum() - alt_counts) >= 10]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("haplotypes", type=Path, help="a phased VCF")
    parser.add_argument("scenarios", nargs="*", choices=SCENARIOS, metavar="SCENARIO")
    arguments = parser.parse_args()
    reference = read_haplotypes(arguments.haplotypes)
    header = ["Cohort", "Even chromosomes", "New chromosomes", "p < 1e-4 over 1e-4", "False loci", "Slope"]
    with tempfile.TemporaryDirectory() as directory:
        names = arguments.scenarios or SCENARIOS
        print_table(header, (measure_scenario(reference, name, Path(directory)) for name in names))


if __name__ == "__main__":
    main()
