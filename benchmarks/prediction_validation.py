"""`train` under real linkage and ancestry, and with shuffled labels.

    python -m benchmarks.prediction_validation [--replicates 10] [linkage] [shuffled]

The linkage study needs the snpStats exercise data, at ../shared/data or $GWASBMA_REFERENCE_DATA.
"""

import logging
import os
from pathlib import Path

import click
import dask
import numpy as np
import pandas as pd
from scipy.special import expit

import gwasbma as gb
from benchmarks.harness import print_table
from benchmarks.prediction_papers import tabulate_slopes
from benchmarks.prediction_peer import compute_additive_scores
from gwasbma.genotypes.dataset import get_original_calls
from gwasbma.kernels.packed import unpack_dosages
from gwasbma.prediction.measures import compute_auc, compute_measures
from gwasbma.prediction.model import METHODS

_DATA = Path(os.environ.get("GWASBMA_REFERENCE_DATA", Path(__file__).parents[2] / "shared" / "data"))
_P_THRESHOLDS = [1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.05, 0.2, 0.5, 1]
_LOG_ODDS_SD = {5: 1.5, 20: 2.0, 100: 2.5}  # by number of causal variants
_TRAINING_SAMPLES = 750
_SLOPE_COLUMNS = ["calibration_slope", "log_odds_variance"]


def validate_linkage(replicates: int) -> pd.DataFrame:
    """Simulate additive effects, which suit the additive score, in 1,000 samples of two ancestries.

    The 250 test samples are evaluated against their true risks, which avoids the noise of drawing outcomes.
    """
    ds = gb.open_genotypes(_DATA / "for_exercise" / "for_exercise.bed")
    ancestry = pd.read_csv(_DATA / "for_exercise" / "samples.tsv", sep="\t")["stratum"]
    dosages = unpack_dosages(get_original_calls(ds).read_packed(), len(ancestry))
    frequency = dosages.clip(0).sum(axis=1) / (2 * (dosages >= 0).sum(axis=1))
    rows = []
    for confounded, (causal, log_odds_sd), replicate in (
        (a, b, c) for a in (True, False) for b in _LOG_ODDS_SD.items() for c in range(replicates)
    ):
        rng = np.random.default_rng([int(confounded), causal, replicate, 1])
        causal_rows = rng.choice(np.flatnonzero(abs(frequency - 0.5) < 0.45), causal, replace=False)
        x = np.where(dosages[causal_rows] < 0, 0, dosages[causal_rows] - 2 * frequency[causal_rows, None])
        score = pd.Series(rng.normal(size=causal) / x.std(axis=1) @ x)
        if not confounded:
            score -= score.groupby(ancestry).transform("mean")
        risk = expit(log_odds_sd * score.to_numpy() / score.std())
        cases, trained = rng.random(len(risk)) < risk, rng.permutation(len(risk)) < _TRAINING_SAMPLES
        training, testing = (
            gb.subset(ds.assign(sample_y=("samples", cases * 1)), samples=each)
            for each in (trained, ~trained)
        )
        peer = compute_additive_scores(training, testing, cases[trained], _P_THRESHOLDS)
        log_odds = gb.predictions(gb.predict(gb.train(training, "y"), testing))["log_odds"].to_numpy()
        results = compute_measures(log_odds, risk[~trained], log_odds > 0)
        rows.append(
            {
                "ancestries differ in risk": confounded,
                "causal": causal,
                "averaged": results["auc"],
                "additive, best threshold": max(
                    compute_auc(peer[p].to_numpy(), risk[~trained]) for p in peer
                ),
                "calibration_slope": results["calibration_slope"],
                "log_odds_variance": log_odds.var(),
            }
        )
    return pd.DataFrame(rows)


def validate_shuffled_labels(replicates: int) -> pd.DataFrame:
    """Return cross-validated measures on 600 samples and 20,000 variants with permuted labels."""
    rows = []
    for replicate in range(4 * replicates):
        ds = gb.simulate_pleiotropy(
            samples=600, variants=20_000, validation_samples=0, seed=replicate
        ).discovery
        ds["sample_Da"] = ("samples", np.random.default_rng(replicate).permutation(ds["sample_Da"].values))
        runs = {method: {"method": method} for method in METHODS}
        runs["nested, leave-one-out"] = {"method": "nested", "cv": "loo"}
        runs["nested, as published"] = {"method": "nested", "as_published": True, "max_size": 200}
        for name, options in runs.items():
            results = gb.train(ds, "Da", find_relatives=False, **options).summary["cv"]
            rows.append(
                {
                    "method": name,
                    "auc": results["auc"],
                    "balanced accuracy": results["balanced_accuracy"],
                    "interval above 0.5": results["auc_low"] > 0.5,
                    "interval below 0.5": results["auc_high"] < 0.5,
                }
            )
    return pd.DataFrame(rows)


@click.command()
@click.argument("studies", nargs=-1, type=click.Choice(["linkage", "shuffled"]))
@click.option("--replicates", default=10)
def main(studies: tuple[str, ...], replicates: int) -> None:
    dask.config.set(scheduler="synchronous")
    logging.disable(logging.WARNING)
    for name in studies or ("linkage", "shuffled"):
        results = (validate_linkage if name == "linkage" else validate_shuffled_labels)(replicates)
        keys = list(results.columns[: 2 if name == "linkage" else 1])
        groups = results.drop(columns=_SLOPE_COLUMNS, errors="ignore").groupby(keys, sort=False)
        table = groups.mean().map("{:.3f}".format) + groups.sem().map(" ± {:.3f}".format)
        table = (table.join(tabulate_slopes(results, keys)) if name == "linkage" else table).reset_index()
        print_table(list(table.columns), table.itertuples(index=False))
        print()


if __name__ == "__main__":
    main()
