"""The studies of Hartley et al. 2012 and Wei et al. 2011, simulated at full size.

    python -m benchmarks.prediction_papers [--replicates 5] [--scenario NAME]... [--keep DIR]

`replicate_hartley` and `replicate_wei` return tidy tables by name. With `keep`, each replicate's tables are
saved there as CSV and are not computed again.
"""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import click
import dask
import numpy as np
import pandas as pd
import xarray as xr

import gwasbma as gb
from benchmarks.harness import print_table
from benchmarks.prediction_peer import compute_additive_scores
from gwasbma.genotypes.calls import Calls, InMemory
from gwasbma.genotypes.dataset import build_variant_variables, get_original_calls, get_variant_table
from gwasbma.genotypes.variants import collect_variants
from gwasbma.kernels.packed import count_row_bytes, pack_dosages, unpack_dosages
from gwasbma.kernels.shrinkage import CODINGS, compute_table_scores
from gwasbma.prediction import measures
from gwasbma.prediction.composition import compute_composition
from gwasbma.prediction.model import Model
from gwasbma.simulate.scenarios import SCENARIOS, Scenario
from gwasbma.stats.counts import count_groups

Tables = dict[str, pd.DataFrame]

#: The accuracies that Hartley's text gives: the ends of set 1's range, and the best of set 4.
PAPER_ACCURACY = {
    "set1-1500-weak": {"conditional": 0.534, "marginal": 0.533, "naive": 0.528},
    "set1-4000-strong": {"conditional": 0.903, "marginal": 0.883, "naive": 0.857},
    "set4-4000": {"conditional": 0.841, "marginal": 0.825, "naive": 0.817},
}
PAPER_AUC = {"manb": 0.72, "fsnb": 0.71, "nb": 0.59}

_RANKS = 300
_MEASURES = ["auc", "accuracy", "balanced_accuracy", "brier", "calibration_slope", "hosmer_lemeshow_p"]
_P_THRESHOLDS = [5e-8, 1e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3]
_WEI_SAMPLES, _WEI_CASES, _WEI_VARIANTS = 1411, 861, 312_318
# Like APOE: an odds ratio of 4.4 for each allele, and 46% carriers. A neighbour copies 80% of its calls.
_WEI_FREQUENCIES, _WEI_LINKAGE = np.array([0.12, 0.375]), 0.8


def replicate_hartley(
    replicates: int = 5, scenarios: Iterable[str] = SCENARIOS, *, keep: Path | None = None
) -> Tables:
    """Run Hartley's scenarios. Every table has `scenario` and `replicate`.

    - "accuracy": a row per `method`, `odds` and `classifier`, measured on 4,000 new samples. `chosen` marks
      the one that cross-validation preferred. The additive score's size and threshold have hindsight.
      Scenarios without pleiotropy also have the method "true prior".
    - "composition": by `search` and `rank`, the shares of causal variants with the right and a wrong model.
    - "sizes": the nested classifiers' cross-validated AUC and accuracy at each `size`.
    """
    runs = [(scenario, replicate) for replicate in range(replicates) for scenario in scenarios]
    return _collect_tables(_run_hartley_replicate, runs, ("accuracy", "composition", "sizes"), keep)


def replicate_wei(replicates: int = 5, *, keep: Path | None = None) -> Tables:
    """Run five folds, by `scenario` ("wei-as-published" or "wei-default"), `replicate` and `method`.

    The tables are "measures", "calibration" (by tenth of risk) and "roc".
    """
    runs = [
        (scenario, replicate)
        for replicate in range(replicates)
        for scenario in ("wei-as-published", "wei-default")
    ]
    return _collect_tables(_run_wei_replicate, runs, ("measures", "calibration", "roc"), keep)


def _collect_tables(
    run: Callable[[str, int], Tables], runs: list[tuple[str, int]], names: Iterable[str], keep: Path | None
) -> Tables:
    parts: dict[str, list[pd.DataFrame]] = {name: [] for name in names}
    for scenario, replicate in runs:
        paths = {name: keep / f"{scenario}.{replicate}.{name}.csv" for name in parts} if keep else {}
        if paths and all(path.exists() for path in paths.values()):
            tables = {name: pd.read_csv(path) for name, path in paths.items()}
        else:
            tables = run(scenario, replicate)
            for name, path in paths.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                tables[name].to_csv(path, index=False, float_format="%.6g")
        for name, table in tables.items():
            parts[name].append(table.assign(scenario=scenario, replicate=replicate))
    return {name: pd.concat(tables, ignore_index=True) for name, tables in parts.items()}


def _run_hartley_replicate(scenario: str, replicate: int) -> Tables:
    study = gb.simulate_pleiotropy(scenario, seed=1000 * list(SCENARIOS).index(scenario) + replicate)
    ds, _ = _load_calls(study.discovery)
    counts = count_groups(get_original_calls(ds), ds["sample_Da"].values, 2)
    scores = compute_table_scores(counts)
    # The samples are unrelated, and new samples judge the models, so the folds need only tune them.
    options = {"find_relatives": False, "evaluate": False}
    searches = {
        "two traits": gb.train(ds, ["Da", "Db"], method="nested", **options),
        "naive": gb.train(ds, "Da", method="nested", **options),
    }
    rows = [
        *_evaluate_model(gb.train(ds, ["Da", "Db"], **options), None, study.validation),
        _evaluate_additive_score(ds, study.validation, scores),
    ]
    if not SCENARIOS[scenario].causal[2]:
        rows.append(_evaluate_true_prior(SCENARIOS[scenario], study.validation, scores, counts.sum(axis=1)))
    for model in searches.values():
        for alternative in model.validation.alternatives.values():
            rows += _evaluate_model(alternative, model, study.validation)
    proportions = {
        search: compute_composition(model, study.truth).head(_RANKS) for search, model in searches.items()
    }
    sizes = searches["two traits"].validation.sizes, searches["naive"].validation.sizes.assign(odds="naive")
    return {
        "accuracy": pd.DataFrame(rows),
        "composition": pd.concat(table.assign(search=search) for search, table in proportions.items()),
        "sizes": pd.concat(sizes),
    }


def _evaluate_model(model: Model, preferred: Model | None, new: xr.Dataset) -> list[dict]:
    rows = []
    for odds, rule in model.rules.items():
        risk = gb.predict(model, new, given="Db" if odds == "conditional" else None)
        results = gb.evaluate(risk, "Da")
        rows.append(
            {
                "method": model.method,
                "odds": odds if len(model.traits) == 2 else "naive",
                "classifier": rule.classifier,
                "chosen": (preferred or model).rules[odds].classifier == rule.classifier,
                "size": rule.size,
                **{name: results[name] for name in _MEASURES},
                "log_odds_variance": gb.predictions(risk)["log_odds"].var(),
                "balanced_accuracy_at_even_odds": results["at_even_odds"]["balanced_accuracy"],
                "fitted_jointly": model.summary.get("fitted_jointly", False),
            }
        )
    return rows


def _evaluate_additive_score(ds: xr.Dataset, new: xr.Dataset, tests: np.ndarray) -> dict:
    """Evaluate PLINK's score, writing only the variants that can pass its largest p threshold."""
    cases, outcome = ds["sample_Da"].values, new["sample_Da"].values.astype(float)
    score, _, variance, _, _ = tests[0]
    candidates = score**2 > 2.7**2 * variance
    scores = compute_additive_scores(
        *(gb.subset(each, variants=candidates) for each in (ds, new)), cases == 1, _P_THRESHOLDS
    )
    curves = [measures.compute_roc(scores[p].to_numpy(), outcome) for p in scores]
    return _build_peer_row(
        "additive",
        max(measures.compute_auc(scores[p].to_numpy(), outcome) for p in scores),
        max((curve.sensitivity + curve.specificity).max() / 2 for curve in curves),
    )


def _evaluate_true_prior(design: Scenario, new: xr.Dataset, tests: np.ndarray, counts: np.ndarray) -> dict:
    """Evaluate the Bayes classifier that knows the causal count and the distribution of odds ratios.

    No method can expect to do better, unless it knows that the simulator's risk allele is always ALT.
    """
    candidates = (tests[:, 0] ** 2 > 6 * tests[:, 2]).any(axis=0)
    score, variance = tests[:, None, 0][..., candidates], tests[:, None, 2][..., candidates]
    sizes = np.log(np.linspace(*design.odds_ratios_a, 25))
    effects = (np.append(sizes, -sizes) / CODINGS[:, 2:])[..., None]  # (codings, sizes, 1)
    odds = (
        np.exp(effects * score - effects**2 * variance / 2)
        * design.causal[0]
        / len(candidates)
        / effects.size
    )
    tilts = (odds * effects).sum(axis=1).T @ CODINGS / (1 + odds.sum(axis=(0, 1)))[:, None]
    tilts -= np.average(tilts, axis=1, weights=counts[candidates], keepdims=True)
    dosages = unpack_dosages(
        get_original_calls(gb.subset(new, variants=candidates)).read_packed(), new.sizes["samples"]
    )
    log_odds = sum(tilt[calls] for tilt, calls in zip(tilts, dosages, strict=True))
    results = measures.compute_measures(log_odds, new["sample_Da"].values.astype(float), log_odds > 0)
    return _build_peer_row("true prior", results["auc"], results["balanced_accuracy"])


def _build_peer_row(method: str, auc: float, balanced_accuracy: float) -> dict:
    kind = {
        "method": method,
        "odds": "naive",
        "classifier": "single",
        "chosen": True,
        "fitted_jointly": False,
    }
    return kind | {"auc": auc, "balanced_accuracy": balanced_accuracy}


def _run_wei_replicate(scenario: str, replicate: int) -> Tables:
    ds, tables = simulate_wei_study(replicate), {"measures": [], "calibration": [], "roc": []}
    options = {"cv": 5, "as_published": scenario == "wei-as-published", "find_relatives": False}
    models = {method: gb.train(ds, "Da", method=method, **options) for method in (*PAPER_AUC, "averaged")}
    for method, model in models.items():
        scores, outcome = model.validation.predictions["log_odds"].to_numpy(), model.validation.outcome
        against = measures.compare_aucs(
            scores, models["manb"].validation.predictions["log_odds"].to_numpy(), outcome
        )
        row = {name: model.summary["cv"][name] for name in _MEASURES}
        row |= {"size": model.summary["model_variants"], "p_against_manb": against["p"]}
        curve, false_positives = measures.compute_roc(scores, outcome), np.linspace(0, 1, 101)
        sensitivity = np.interp(false_positives, 1 - curve.specificity[::-1], curve.sensitivity[::-1])
        roc = pd.DataFrame({"false_positive_rate": false_positives, "sensitivity": sensitivity})
        for name, table in zip(
            tables,
            (pd.DataFrame([row]), measures.compute_calibration_curve(scores, outcome), roc),
            strict=True,
        ):
            tables[name].append(table.assign(method=method))
    return {name: pd.concat(parts) for name, parts in tables.items()}


def simulate_wei_study(seed: int) -> xr.Dataset:
    """Simulate a study of the size of Wei's, with one strong locus and no other effect."""
    study = gb.simulate_pleiotropy(
        samples=_WEI_SAMPLES, variants=_WEI_VARIANTS, validation_samples=0, causal=(0, 0, 0),
        case_share=_WEI_CASES / _WEI_SAMPLES, seed=seed,
    )  # fmt: skip
    (ds, packed), rng = _load_calls(study.discovery), np.random.default_rng(seed)
    causal = rng.binomial(2, _WEI_FREQUENCIES[ds["sample_Da"].values])
    neighbour = np.where(rng.random(_WEI_SAMPLES) < _WEI_LINKAGE, causal, rng.permutation(causal))
    packed[1000:1002] = pack_dosages(np.array([causal, neighbour]))
    return ds


def _load_calls(ds: xr.Dataset) -> tuple[xr.Dataset, np.ndarray]:
    """Draw the calls once, into a buffer that the next cohort of the same size reuses."""
    packed, start = _get_buffer(ds.sizes["variants"], count_row_bytes(ds.sizes["samples"])), 0
    for tile in get_original_calls(ds).iter_tiles():
        packed[start : start + len(tile)] = tile
        start += len(tile)
    calls = Calls.from_source(InMemory(packed, ds.sizes["samples"]), len(packed))
    return ds.assign(build_variant_variables(collect_variants([get_variant_table(ds)]).text, calls)), packed


@cache
def _get_buffer(*shape: int) -> np.ndarray:
    return np.empty(shape, np.uint8)


def tabulate_accuracy(accuracy: pd.DataFrame) -> pd.DataFrame:
    """Return the mean balanced accuracy by scenario, with a column for each method and kind of odds."""
    selected = accuracy[accuracy["chosen"]].assign(column=lambda rows: rows["method"] + " " + rows["odds"])
    table = selected.pivot_table("balanced_accuracy", "scenario", "column", sort=False)
    return table.assign(replicates=accuracy.groupby("scenario")["replicate"].nunique())


def tabulate_slopes(results: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Return the calibration slope pooled over replicates, and the mean slope, with standard errors.

    The pooled slope weights each replicate by the variance of its predictions.
    """

    def summarize_slopes(rows: pd.DataFrame) -> pd.Series:
        slopes = rows["calibration_slope"]
        weights = rows["log_odds_variance"] / rows["log_odds_variance"].sum()
        pooled = weights @ slopes
        error = np.linalg.norm(weights * (slopes - pooled) / np.sqrt(1 - weights))
        return pd.Series(
            {"pooled": f"{pooled:.2f} ± {error:.2f}", "mean": f"{slopes.mean():.2f} ± {slopes.sem():.2f}"}
        )

    return results.groupby(by, sort=False).apply(summarize_slopes, include_groups=False)


@click.command()
@click.option("--replicates", default=5)
@click.option("--scenario", "scenarios", multiple=True, type=click.Choice([*SCENARIOS, "wei"]))
@click.option(
    "--keep", type=click.Path(path_type=Path), help="Keep each replicate's tables here, and reuse them."
)
@click.option("--threads", default=1)
def main(replicates: int, scenarios: tuple[str, ...], keep: Path | None, threads: int) -> None:
    scenarios = scenarios or (*SCENARIOS, "wei")
    dask.config.set(scheduler="synchronous" if threads == 1 else "threads", num_workers=threads)
    if names := [name for name in scenarios if name != "wei"]:
        accuracy = replicate_hartley(replicates, names, keep=keep)["accuracy"]
        _print_frame(tabulate_accuracy(accuracy))
        nested = accuracy[accuracy["method"] == "nested"]
        _print_frame(nested.pivot_table("balanced_accuracy", "scenario", ["odds", "classifier"], sort=False))
        _print_frame(tabulate_slopes(accuracy.query("method == 'averaged'"), ["scenario", "odds"]))
    if "wei" in scenarios:
        results = replicate_wei(replicates, keep=keep)["measures"].drop(columns="replicate")
        _print_frame(results.groupby(["scenario", "method"], sort=False).median())


def _print_frame(table: pd.DataFrame) -> None:
    table = table.set_axis([" ".join(np.atleast_1d(name)) for name in table.columns], axis=1).reset_index()
    print_table(list(table.columns), table.itertuples(index=False))
    print()


if __name__ == "__main__":
    main()
