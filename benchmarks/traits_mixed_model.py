"""Calibration and power of a scan of many traits under the mixed model, beside a scan of each trait alone.

Half of the samples are in sibships, and they have two ancestries. The variants are unlinked, and only the odd
chromosomes have causes. Each trait is observed in its own random samples.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr
from scipy import stats

import gwasbma as gb
from benchmarks.harness import print_table

_SAMPLES, _VARIANTS = 4000, 8000
_OPTIONS = {"mixed_model": "on", "finemap": False}


def compute_chi_squares(ds: xr.Dataset) -> np.ndarray:
    """Return the additive test's statistics of a one-trait scan, with NaN for flagged variants."""
    table = gb.results(ds)
    return stats.chi2.isf(10 ** -table["mlog10p_a"].where(table["qc"] == ""), 1)


def iter_rows(sample_counts: list[int], replicates: int) -> Iterator[list[object]]:
    cohort = gb.simulate_cohort(
        samples=_SAMPLES, variants=_VARIANTS, linkage_block=1, causal=50, odd_chromosomes=True,
        traits=2 * len(sample_counts) * replicates, environmental_correlation=0.5, prevalence=0.3,
    )  # fmt: skip
    rng, table, designs = np.random.default_rng(0), cohort.phenotypes[["FID", "IID"]], {}
    for count in sample_counts:
        for kind, prefix in (("quantitative", "y"), ("binary", "case")):
            designs[kind, count] = [f"{prefix}{table.shape[1] - 1 + index}" for index in range(replicates)]
            for name in designs[kind, count]:
                table[name] = cohort.phenotypes[name].where(rng.permutation(_SAMPLES) < count)
    with tempfile.TemporaryDirectory() as directory:
        cohort.write(directory)
        ds = gb.add_phenotypes(gb.open_genotypes(Path(directory, "cohort.bed")), table)
        is_null = ds["contig_id"].values[ds["variant_contig"].values].astype(int) % 2 == 0
        scanned = gb.scan(ds, list(table.columns[2:]), **_OPTIONS)
        for design, names in designs.items():
            chi_squares = np.array([
                [compute_chi_squares(gb.select_trait(scanned, name)) for name in names],
                [compute_chi_squares(gb.scan(ds, name, **_OPTIONS)) for name in names],
            ])  # fmt: skip
            null = np.nanmean(chi_squares[..., is_null], axis=(1, 2))
            power = np.nanmean(chi_squares[..., cohort.truth["variant_index"]], axis=(1, 2)) / null
            yield [*design, *(f"{together:.3f}, {alone:.3f}" for together, alone in (null, power))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, nargs="+", default=[3880, 1000, 200], help="per trait")
    parser.add_argument("--replicates", type=int, default=2)
    arguments = parser.parse_args()
    header = ["Trait", "Samples", "Null chi-squared: together, alone", "Power: together, alone"]
    print_table(header, iter_rows(arguments.samples, arguments.replicates))


if __name__ == "__main__":
    main()
