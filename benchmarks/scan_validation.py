"""The scan's error rates on simulated studies: python -m benchmarks.scan_validation"""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import expit

import gwasbma as gb
from benchmarks.harness import print_table
from gwasbma.genotypes.dataset import get_original_calls
from gwasbma.kernels.packed import unpack_dosages

_RARE = {"case_share": 0.1, "frequency_range": (0.005, 0.1), "samples": 8000}
DESIGNS: dict[str, dict[str, Any]] = {
    "balanced": {"scenario": "set1-4000-moderate"},
    "weak effects": {"scenario": "set1-4000-weak"},
    "10% cases": {"scenario": "set2-strong-strong"},
    "10% cases, rare variants": {"scenario": "set2-strong-strong", **_RARE},
    "linkage": {"scenario": "set1-4000-moderate", "linkage_block": 20},
    "linkage, 10% cases, rare variants": {"scenario": "set2-strong-strong", "linkage_block": 20, **_RARE},
}

# With few variants these studies would count as polygenic. mixed_model_validation.py covers that model.
scan_without_model = partial(gb.scan, mixed_model="off")


def add_columns(ds: xr.Dataset, **columns: np.ndarray) -> xr.Dataset:
    return ds.assign({f"sample_{name}": ("samples", values) for name, values in columns.items()})


def measure_false_discoveries(
    design: Mapping[str, Any], *, variants: int, replicates: int, covariate: bool = False
) -> dict[str, float]:
    """A discovery is false if its linkage block holds no causal variant."""
    tally, block = Counter[str](), design.get("linkage_block", 1)
    for seed in range(replicates):
        study = gb.simulate_pleiotropy(**design, variants=variants, validation_samples=0, seed=seed)
        age = np.random.default_rng(seed).normal(study.discovery["sample_Da"].values / 2)
        ds = scan_without_model(
            add_columns(study.discovery, age=age), ["Da", "Db"], covariates=["age"] * covariate
        )
        loci = gb.hits(ds)
        causal = (study.truth["id"].str[3:].astype(int) - 1) // block
        rows = {
            "variants": np.flatnonzero(ds["variant_qvalue"] < 0.05),
            "loci": loci["id"].str[3:].astype(int) - 1,
        }
        for kind, discoveries in rows.items():
            tally.update(
                {kind: len(discoveries), f"false {kind}": int((~np.isin(discoveries // block, causal)).sum())}
            )
    rates: dict[str, float] = {}
    for kind in ("variants", "loci"):
        rates |= {kind: tally[kind], f"false {kind}": tally[f"false {kind}"] / max(1, tally[kind])}
    return rates


def measure_false_pleiotropy(correlation: float, *, replicates: int) -> dict[str, float]:
    """Return how variants that act on one of two environmentally correlated traits are called."""
    calls = []
    for seed in range(replicates):
        study = gb.simulate_pleiotropy("set3-strong", variants=2000, correlation=correlation, seed=seed)
        table = gb.results(scan_without_model(study.discovery, ["Da", "Db"])).merge(study.truth["id"])
        calls.append([(table["model"] == "Mab").mean(), table["pleiotropic"].mean()])
    return dict(zip(("Mab", "pleiotropic"), np.mean(calls, axis=0), strict=True))


def _simulate_null_cohort(
    sample_count: int, variants: int, n_causal: int, seed: int
) -> tuple[xr.Dataset, np.ndarray]:
    """Return genotypes with no traits yet, and the standardised dosages of the first `n_causal` variants."""
    ds = gb.simulate_pleiotropy(
        samples=sample_count, variants=variants, causal=(0, 0, 0), seed=seed
    ).discovery
    dosages = unpack_dosages(
        get_original_calls(ds).select_variants(range(n_causal)).read_packed(), sample_count
    )
    return ds, (dosages - dosages.mean(axis=1, keepdims=True)) / dosages.std(axis=1, keepdims=True)


def measure_mediated_mab(kinds: tuple[str, str], *, replicates: int) -> float:
    """Return the proportion called Mab among variants that act on Db (correlation 0.6) only through Da."""
    proportions = []
    for seed in range(replicates):
        rng, (ds, dosages) = np.random.default_rng(seed), _simulate_null_cohort(4000, 200, 50, seed)
        a = 0.1 * dosages.sum(axis=0) + np.sqrt(0.5) * rng.normal(size=4000)
        a = np.sign(a) if kinds[0] == "binary" else a
        if kinds[1] == "quantitative":
            b = 0.6 * a + 0.8 * rng.normal(size=4000)
        else:  # each slope gives a correlation of 0.6
            b = rng.random(4000) < expit(a * (np.log(4) if kinds[0] == "binary" else 1.95))
        ds = add_columns(ds, a=a > 0 if kinds[0] == "binary" else a, b=b, age=rng.normal(size=4000))
        proportions.append(
            (gb.results(scan_without_model(ds, ["a", "b"], covariates="age"))["model"][:50] == "Mab").mean()
        )
    return float(np.mean(proportions))


def measure_probability_ranks(*, replicates: int) -> dict[str, float]:
    """Return planted variants' mean rank among 10,000, for a class's probability and for its rounding."""
    ranks: dict[str, list[float]] = {"probability": [], "rounded": []}
    for seed in range(replicates):
        rng, (ds, dosages) = np.random.default_rng(seed), _simulate_null_cohort(3000, 10_000, 50, seed)
        latent = rng.random(3000) < expit(0.25 * dosages.sum(axis=0) - 1)
        signal = rng.normal(1.5 * latent)
        phi = expit(np.log(latent.mean() / (1 - latent.mean())) + 1.5 * (signal - 0.75))
        for name, values in (("probability", phi), ("rounded", phi.round())):
            table = gb.results(scan_without_model(add_columns(ds, subtype_1=values), "subtype_1"))
            ranks[name].append(table["lnbf"].rank(ascending=False)[:50].mean())
    return {name: float(np.mean(values)) for name, values in ranks.items()}


def measure_null_tail(sample_count: int, covariate: bool, *, variants: int) -> float:
    """Return how many times too often p < 1e-4, with 1 case to 20 controls and 1% variants."""
    design = {"causal": (0, 0, 0), "case_share": 1 / 21, "frequency_range": (0.009, 0.011)}
    ds = gb.simulate_pleiotropy(samples=sample_count, variants=variants, **design).discovery
    age = np.random.default_rng(0).normal(ds["sample_Da"].values)
    scanned = scan_without_model(add_columns(ds, age=age), "Da", covariates=["age"] * covariate)
    return float((scanned["variant_mlog10p"] > 4).mean() / 1e-4)


def measure_non_normal_nulls(*, variants: int, seed: int = 0) -> Iterator[list[Any]]:
    """Yield the loci, all false, and the rate of p < 1e-3, for traits that are not normal."""
    design = {"samples": 3000, "causal": (0, 0, 0), "fst": 0.1, "frequency_range": (0.01, 0.5)}
    ds, rng = (
        gb.simulate_pleiotropy(**design, variants=variants, seed=seed).discovery,
        np.random.default_rng(seed),
    )
    ds = gb.subset(ds, samples=(ds["sample_population"] == "first") | (rng.random(3000) < 0.2))
    minority, z = ds["sample_population"].values == "second", rng.normal(size=ds.sizes["samples"])
    indices = np.arange(len(z))
    traits = {
        "log-normal": ("y", np.exp(z), []),
        "95% zeros": ("y", np.exp(z) * (rng.random(len(z)) < 0.05), []),
        "one gross outlier": ("y", np.where(indices == 0, 60, z), []),
        "twice the SD in a minority": ("y", z * (1 + minority), []),
        "a class of 40% there and 2% elsewhere": (
            "affected",
            expit(6 * (z + np.where(minority, -0.25, -2.05))),
            [],
        ),
        "matched sets of four": ("y", indices % 4 == 0, ["set"]),
    }
    for label, (name, values, extra) in traits.items():
        study = add_columns(ds, **{name: values}, set=np.char.add("s", (indices // 4).astype(str)))
        study = gb.subset(study, samples=indices[:400]) if extra else study
        scanned = scan_without_model(study, name, covariates=extra or ["population"])
        yield [label, len(gb.hits(scanned)), float((scanned["variant_mlog10p"] > 3).mean() / 1e-3)]


def _iter_discovery_rows() -> Iterator[list[object]]:
    for name, design in DESIGNS.items():
        for method in ("tables", "regression"):
            discoveries = measure_false_discoveries(
                design, variants=200_000, replicates=10, covariate=method == "regression"
            )
            yield [
                name,
                method,
                *(f"{v:.1%}" if "false" in key else f"{v:,.0f}" for key, v in discoveries.items()),
            ]


def main() -> None:
    print_table(["Design", "Method", "Variants, q < 0.05", "False", "Loci", "False"], _iter_discovery_rows())
    print_table(
        ["Environmental correlation", "Called Mab", "Called pleiotropic"],
        (
            [r, *(f"{v:.1%}" for v in measure_false_pleiotropy(r, replicates=20).values())]
            for r in (0.0, 0.3, 0.6)
        ),
    )
    pairs = [(a, b) for a in ("quantitative", "binary") for b in ("quantitative", "binary")]
    print_table(
        ["Da", "Db", "Mediated, called Mab"],
        ([*k, f"{measure_mediated_mab(k, replicates=100):.1%}"] for k in pairs),
    )
    print_table(
        ["Null trait", "Loci", "p < 1e-3, times the nominal rate"], measure_non_normal_nulls(variants=200_000)
    )
    print_table(
        ["Scanned", "Mean rank of planted variants"], measure_probability_ranks(replicates=20).items()
    )
    print_table(
        ["Samples", "Covariate", "p < 1e-4, times the nominal rate"],
        ([n, c, measure_null_tail(n, c, variants=2_000_000)] for n in (2100, 8400) for c in (False, True)),
    )


if __name__ == "__main__":
    main()
