"""Scans of a cohort that Minimac4 imputed: calibration, agreement with PLINK 2, and dosages against GT."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

import gwasbma as gb
from benchmarks.harness import print_table, select_benchmarks, time_commands
from benchmarks.imputed_cohort import SAMPLE_COUNT, ImputedCohort, prepare_imputed_cohort
from gwasbma.genotypes.blocks import Genotypes
from gwasbma.genotypes.calls import Calls, InMemoryDosages, RoundedCalls
from gwasbma.io.traits import Trait
from gwasbma.kernels.normal_evidence import compute_score_factors
from gwasbma.stats.null_model import fit_null
from gwasbma.stats.regression import Regression

_NULL_TRAITS, _NULL_STEP, _PLANTED_TRAITS = 100, 4, 200


def _open_cohort() -> tuple[ImputedCohort, xr.Dataset, pd.DataFrame]:
    """Return the cohort, its Dataset, and the results of a scan of a null trait, for their flags."""
    cohort = prepare_imputed_cohort()
    ds = gb.open_genotypes(cohort.path)
    ds["sample_y"] = "samples", np.random.default_rng(0).normal(size=SAMPLE_COUNT)
    return cohort, ds, gb.results(gb.scan(ds, "y", mixed_model="off", sample_qc=False))


def _score_traits(calls: Calls, kind: str, traits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return z, (variants, traits, codings), and ln BF, (variants, traits, modes)."""
    nulls = [fit_null(Trait("y", kind, row, ""), None, np.ones(SAMPLE_COUNT, bool)) for row in traits]
    scored = Regression(nulls, np.zeros(SAMPLE_COUNT, int), 1).score_variants(calls, refit=False)
    scale = np.array([nulls[0].prior_scale])
    lnbf = compute_score_factors(scored.scores.reshape(-1, 1, 5), scored.z.reshape(-1, 1, 3), scale, 0.0)
    return scored.z, lnbf.reshape(*scored.z.shape[:2], 4)


def _load_dosages(ds: xr.Dataset, variants: np.ndarray) -> Calls:
    codings = Genotypes(ds, dosages=True).select_variants(variants).compute().read_dosages()
    source = InMemoryDosages(codings, np.zeros(len(codings), bool), "GP")
    return Calls.from_source(RoundedCalls(source, SAMPLE_COUNT), len(codings), source)


def measure_calibration() -> None:
    """Null traits, at the passing variants: mean chi-squared, tail rates, and Bayes factors over 100."""
    _, ds, table = _open_cohort()
    passing, rng = np.flatnonzero(table["qc"] == ""), np.random.default_rng(1)
    print(
        f"{len(passing):,} of {len(table):,} pass; quartiles of their info:",
        table["info"][passing].quantile([0.25, 0.5, 0.75]).round(2).tolist(),
    )
    calls, shape = _load_dosages(ds, passing[::_NULL_STEP]), (_NULL_TRAITS, SAMPLE_COUNT)

    def iter_rows() -> Iterator[list[object]]:
        for name, kind, traits in (
            ("normal", "quantitative", rng.normal(size=shape)),
            ("50% cases", "binary", (rng.random(shape) < 0.5) * 1.0),
            ("5% cases", "binary", (rng.random(shape) < 0.05) * 1.0),
        ):
            z, lnbf = _score_traits(calls, kind, traits)
            for mode, label in enumerate(("genotypic", "additive", "dominant", "recessive")):
                values = z[..., mode - 1][np.isfinite(z[..., mode - 1])]
                tails = [np.mean(np.abs(values) > stats.norm.isf(p / 2)) / p for p in (1e-2, 1e-3, 1e-4)]
                moments = [float(np.mean(values**2)), *map(float, tails)] if mode else [""] * 4
                yield [name, label, *moments, float(100 * np.mean(lnbf[..., mode] > np.log(100)))]

    print_table(
        ["Trait", "Mode", "Mean chi2", "p < 0.01", "p < 0.001", "p < 0.0001", "100 P(BF > 100)"], iter_rows()
    )


def measure_ranking() -> None:
    """One planted variant per trait, with 2% of its variance: its rank among the passing variants."""
    cohort, ds, table = _open_cohort()
    passing, rng = (
        np.flatnonzero((table["qc"] == "") & (cohort.true_counts.std(axis=1) > 0)),
        np.random.default_rng(2),
    )
    candidates = np.flatnonzero(table["info"][passing] < 0.9)
    planted = rng.choice(candidates, _PLANTED_TRAITS, replace=False)
    truth = stats.zscore(cohort.true_counts[passing[planted]], axis=1)
    traits = 0.02**0.5 * truth + 0.98**0.5 * rng.normal(size=truth.shape)
    ranks, rows = {}, []
    for name, calls in {
        "Dosages": _load_dosages(ds, passing),
        "GT": Genotypes(ds).select_variants(passing).compute(),
    }.items():
        chi_squared = np.nan_to_num(_score_traits(calls, "quantitative", traits)[0][..., 0] ** 2)
        own = chi_squared[planted, np.arange(_PLANTED_TRAITS)]
        ranks[name] = 1 + (chi_squared > own).sum(axis=0)
        rows.append([name, float(own.mean()), float(np.median(ranks[name])), float(stats.gmean(ranks[name]))])
    print_table(["Tested", "Mean chi2", "Median rank", "Geometric mean rank"], rows)
    gains = ranks["GT"] - ranks["Dosages"]
    print(f"Dosages rank it higher for {(gains > 0).sum()} traits, and lower for {(gains < 0).sum()}.")


def compare_plink() -> None:
    """The largest difference from PLINK 2's t, as a score z."""
    cohort, ds, table = _open_cohort()
    prefix = cohort.path.with_name("glm")
    pd.DataFrame({"IID": ds["sample_id"], "y": ds["sample_y"]}).to_csv(f"{prefix}.tsv", sep="\t", index=False)
    time_commands(
        [
            "plink2",
            "--vcf",
            cohort.path,
            "dosage=DS",
            "--pheno",
            f"{prefix}.tsv",
            "--glm",
            "allow-no-covars",
            "omit-ref",
            "--memory",
            2000,
            "--out",
            prefix,
        ]
    )
    t, is_passing = pd.read_table(f"{prefix}.y.glm.linear")["T_STAT"], table["qc"] == ""
    z = stats.norm.isf(10 ** -table["mlog10p_a"] / 2) * np.sign(table["beta_a"])
    expected = t * np.sqrt((SAMPLE_COUNT - 1) / (SAMPLE_COUNT - 2 + t**2))
    print(f"Largest difference in z, if passing: {(z - expected)[is_passing].abs().max():.4f}")


if __name__ == "__main__":
    for part in select_benchmarks(measure_calibration, measure_ranking, compare_plink):
        part()
