"""Scans of three or more traits, against scans of each alone."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml
from bs4 import BeautifulSoup
from scipy import stats

import gwasbma as gb
from gwasbma.association import columns, many_traits, trait_views
from gwasbma.execution.errors import WorkerTimeoutError
from gwasbma.genotypes.formats.plink import Bed
from gwasbma.io import names
from gwasbma.stats.ancestry import Ancestry
from gwasbma.stats.shared_basis import find_shared_basis
from gwasbma.whole_genome import fit

TRAITS = ["y1", "case2", "subtype_1", "y4", "males_only"]


def simulate_traits(**options):
    """Return a cohort's Dataset with `TRAITS`, each with its own missing values, and its table."""
    defaults = {"samples": 900, "variants": 360, "chromosomes": 3, "related": 0, "populations": [1]}
    cohort = gb.simulate_cohort(
        **defaults | options, traits=5, causal=4, h2=0.3, environmental_correlation=0.5, linkage_block=5
    )
    rng, table = np.random.default_rng(0), cohort.phenotypes
    ds = cohort.dataset.drop_vars(table.columns.map("sample_{}".format), errors="ignore")
    table = table.assign(
        subtype_1=stats.norm.cdf(table["y3"]),
        y4=np.exp(table["y4"] / 2),
        males_only=table["y5"].where(ds["sample_sex"].values == 1),
    )[["FID", "IID", *TRAITS]]
    for name, rate in zip(TRAITS, [0.03, 0.1, 0.05, 0, 0], strict=True):
        table[name] = table[name].mask(rng.random(len(table)) < rate)
    table["age"] = rng.normal(50, 10, len(table)) + table["y1"].fillna(0)
    table["site"] = np.where(table["y1"].isna(), "east", rng.choice(["north", "south"], len(table)))
    return gb.add_phenotypes(ds, table), table


def assert_equal_results(actual, expected):
    pd.testing.assert_frame_equal(actual.reset_index(drop=True), expected, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize(
    ("options", "covariates"),
    [
        ({"missing_rate": 0.01, "x_chromosome": True}, []),
        ({"missing_rate": 0.01, "x_chromosome": True}, ["age", "site"]),
        ({"imputation_r2": (0.4, 1)}, ["age", "site"]),
    ],
    ids=["count tables and regression", "covariates", "dosages"],
)
def test_each_trait_equals_its_own_scan(options, covariates, monkeypatch):
    monkeypatch.setattr(many_traits, "_BLOCK_TESTS", 500)
    ds, _ = simulate_traits(**options)
    scanned = gb.scan(ds, TRAITS, covariates=covariates, mixed_model="off", finemap=False)
    results, loci = gb.results(scanned), gb.hits(scanned)
    assert list(results["trait"].unique()) == TRAITS and len(loci) > 5
    for name in TRAITS:
        alone = gb.scan(ds, name, covariates=covariates, mixed_model="off", finemap=False)
        assert_equal_results(results[results["trait"] == name].drop(columns="trait"), gb.results(alone))
        assert list(loci.loc[loci["trait"] == name, "id"]) == list(gb.hits(alone)["id"])
        view = gb.select_trait(scanned, name)
        assert view.attrs["scan"]["people"] == alone.attrs["scan"]["people"]
        assert list(view["routes"].values) == list(alone["routes"].values)
        np.testing.assert_array_equal(view["sample_scanned"], alone["sample_scanned"])


@pytest.mark.parametrize("max_exact_samples", [2000, 0], ids=["exact", "whole-genome regression"])
def test_the_mixed_model_matches_each_traits_own(max_exact_samples, monkeypatch, tmp_path):
    monkeypatch.setattr(fit, "MAX_EXACT_SAMPLES", max_exact_samples)
    ds, _ = simulate_traits(samples=600, variants=1500, related=1)
    traits, options = ["y1", "case2", "copy", "sparse", "males_only"], {"covariates": "age", "finemap": False}
    ds = ds.assign(sample_copy=2 * ds["sample_age"], sample_sparse=ds["sample_y4"].where(np.arange(600) < 6))
    scanned = gb.scan(ds, traits, mixed_model="on", **options)
    assert list(scanned.attrs["scan"]["skipped_traits"]) == ["copy", "sparse"]
    for name in ("y1", "case2", "males_only"):
        alone = gb.scan(ds, name, mixed_model="on", **options)
        z, expected = (
            table["beta_a"] / table["se_a"]
            for table in map(gb.results, [gb.select_trait(scanned, name), alone])
        )
        assert np.corrcoef(z, expected)[0, 1] > 0.99
        assert (z**2).mean() == pytest.approx((expected**2).mean(), rel=0.05)
    gb.save_scan(scanned, tmp_path / "first", report=False)
    reused = gb.scan(ds, traits, null_model=tmp_path / "first", **options)
    pd.testing.assert_frame_equal(gb.results(reused), gb.results(scanned))


def test_a_failure_of_the_cluster_stops_the_scan_and_skips_no_trait(monkeypatch):
    def lose_workers(*_):
        raise WorkerTimeoutError("The cluster has had no workers.")

    monkeypatch.setattr(fit, "MAX_EXACT_SAMPLES", 0)
    monkeypatch.setattr(fit, "fit_trait", lose_workers)
    with pytest.raises(WorkerTimeoutError):
        gb.scan(simulate_traits(samples=300, variants=1200)[0], TRAITS, mixed_model="on")


@pytest.mark.parametrize(
    "options", [{"missing_rate": 0.02}, {"imputation_r2": (0.4, 1)}], ids=["calls", "dosages"]
)
def test_a_common_covariate_basis_is_used_only_where_it_is_accurate(options):
    ds, table = simulate_traits(variants=90, **options)
    is_outlier = np.arange(len(table)) < 3
    ds = ds.assign(
        sample_income=("samples", np.where(is_outlier, 1e5, np.sin(np.arange(len(table))))),
        sample_inlier=("samples", table["y4"].mask(is_outlier)),
    )
    traits, covariates = [*TRAITS, "inlier"], ["age", "site", "income:quantitative"]
    scanned = gb.scan(ds, traits, covariates=covariates)
    nulls = [
        model.methods[0].regressions.plain.nulls[0] for model in scanned.encoding["trait_models"].values()
    ]
    assert [traits[index] for index in find_shared_basis(nulls).transforms] == ["y1", "subtype_1", "y4"]
    for name in ("y1", "subtype_1", "y4", "inlier"):
        expected = gb.results(gb.scan(ds, name, covariates=covariates))
        assert_equal_results(gb.results(gb.select_trait(scanned, name)), expected)


def test_lazy_variables_equal_the_computed_ones():
    ds, _ = simulate_traits(variants=60)
    lazy, computed = (gb.scan(ds, TRAITS[:3]) for _ in range(2))
    gb.results(computed)
    assert lazy["variant_lnbf"].dims == ("variants", "scan_traits", "models", "modes")
    for name in ("variant_lnbf", "variant_qvalue", "variant_posterior", "route_prior"):
        assert lazy[name].chunks is not None
        np.testing.assert_array_equal(lazy[name].values, computed[name].values)
    assert len(gb.results(gb.scan(ds, TRAITS[:3]).isel(variants=slice(10)))) == 30
    assert len(gb.results(gb.scan(computed, "y1"))) == 60
    with pytest.raises(gb.InputError, match="select_trait"):
        gb.plot.qq(computed)
    with pytest.raises(gb.InputError, match="y1, case2, subtype_1"):
        gb.select_trait(computed, "y4")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"samples": 900, "variants": 360, "chromosomes": 3, "related": 0, "populations": [1]}
    gb.simulate_cohort(**options, traits=5, causal=4, linkage_block=5).write("study")
    table = simulate_traits()[1].rename(columns={"y4": "<b>=4"})
    table.to_csv("traits.csv", index=False)
    return table


def test_the_command_writes_and_reloads_every_trait(files, cli, monkeypatch):
    monkeypatch.setattr(columns, "BATCH_ROWS", 128)
    monkeypatch.setattr(trait_views, "_MAX_LOADED_VARIANTS", 0)
    table = files.assign(constant=7.5, name=[f"Secret {index}" for index in range(len(files))], sex=np.nan)
    table.to_csv("traits.csv", index=False)
    inputs = "study/cohort.bed", "--pheno", "traits.csv", "--all-traits", "--covar-name", "age,site"
    output = cli("scan", *inputs, "-o", "out")
    traits = [name.replace("y4", "<b>=4") for name in TRAITS]
    with open("out/summary.json") as file:
        summary = json.load(file)
    assert list(summary["traits"]) == traits and list(summary["skipped_traits"]) == ["constant", "name"]
    assert [trait["samples"] for trait in summary["traits"].values()] == table[traits].count().tolist()
    assert "Skipped traits: constant, name." in output and "7.5 for every sample" in output

    ds = gb.add_phenotypes(gb.open_genotypes("study/cohort.bed"), "traits.csv")
    scanned, loaded = gb.scan(ds, all_traits=True, covariates=["age", "site"]), gb.load_scan("out")
    pd.testing.assert_frame_equal(pd.read_parquet("out/scan.parquet"), gb.results(scanned))
    for function in (gb.results, gb.hits, gb.credible_sets, gb.pleiotropy):
        pd.testing.assert_frame_equal(function(loaded), function(scanned))
    pd.testing.assert_frame_equal(*(gb.hits(gb.select_trait(each, "case2")) for each in (loaded, scanned)))
    signals = pd.read_csv("out/pleiotropy.tsv", sep="\t")
    assert list(signals) == ["signal", "id", "contig", "position", *(f"post_{name}" for name in traits)]
    assert set(signals["signal"]) == set(gb.credible_sets(loaded)["signal"])
    assert summary["loci"] == sum(trait["loci"] for trait in summary["traits"].values()) > len(signals) >= 3

    with open("out/report.html") as file:
        text = file.read()
    cells = [cell.text for cell in BeautifulSoup(text, "html.parser").find_all("td")]
    assert set(traits) <= set(cells) and "The trait constant" in cells
    assert "Secret" not in text + json.dumps(summary)


def test_any_or_all_traits_are_exported(files, tmp_path):
    ds = gb.add_phenotypes(gb.open_genotypes("study/cohort.bed"), files)
    scanned = gb.scan(ds, TRAITS[:3], finemap=False)
    gb.save_scan(scanned, "out", report=False)
    assert len(gb.export("out", "all.tsv", format="ldsc")) == 3
    for name in TRAITS[:3]:
        (path,) = gb.export(gb.scan(ds, name), "alone.tsv", format="ldsc", force=True)
        pd.testing.assert_frame_equal(
            *(pd.read_csv(each, sep="\t") for each in (f"all.{name}.tsv", path)), atol=1e-3
        )
    gb.export(scanned, "one.tsv", format="gwas-ssf", trait="case2", genome_build="GRCh38")
    (samples,) = yaml.safe_load((tmp_path / "one.tsv-meta.yaml").read_text())["samples"]
    assert (samples["sample_size"], samples["case_count"]) == (files["case2"].count(), files["case2"].sum())


def test_the_genotypes_are_read_once(files, monkeypatch):
    ds = gb.scan(
        gb.add_phenotypes(gb.open_genotypes("study/cohort.bed"), files), ["y1", "case2", "subtype_1"]
    )
    rows, iter_tiles = [], Bed.iter_tiles
    monkeypatch.setattr(Bed, "iter_tiles", lambda self, each: rows.extend(each) or iter_tiles(self, each))
    gb.results(ds)
    assert sorted(rows) == list(range(360))


def test_traits_reuse_the_frequencies_of_variants_that_lack_heterozygotes(monkeypatch):
    ds, _ = simulate_traits(populations=[1, 1], fst=0.3)
    scanned, rows, fit_frequencies = gb.scan(ds, TRAITS), [], Ancestry.fit_frequencies
    monkeypatch.setattr(
        Ancestry,
        "fit_frequencies",
        lambda self, tile: rows.extend(map(bytes, tile)) or fit_frequencies(self, tile),
    )
    results = gb.results(scanned)
    assert len(rows) == len(set(rows)) > 20
    assert not results["qc"].str.contains("hardy_weinberg").any()


@pytest.mark.parametrize("traits", [["y4"], ["y4", "case2", "subtype_1"]])
def test_inverse_normal_transforms_only_quantitative_traits(traits):
    ds, table = simulate_traits(variants=30)
    values = table["y4"].round(1).mask(table.index < 7)
    scanned = gb.scan(ds.assign(sample_y4=("samples", values)), traits, inverse_normal=True)
    expected = table[traits].assign(y4=stats.norm.ppf((values.rank() - 3 / 8) / (values.count() + 1 / 4)))
    np.testing.assert_allclose(scanned["sample_scan_trait"], expected)


def test_too_many_traits_are_refused_at_once(files, cli, monkeypatch):
    wide = pd.DataFrame(np.ones((3, 501))).add_prefix("t").assign(IID=["s1", "s2", "s3"])
    wide.to_csv("wide.csv", index=False)
    assert "at most 500" in cli(
        "scan", "absent.bed", "--pheno", "wide.csv", "--all-traits", "-o", "out", exit_code=2
    )
    monkeypatch.setattr(names, "MAX_TRAIT_VALUES", 3600)
    with pytest.raises(gb.InputError, match="of 900 samples takes at most 4"):
        gb.scan(simulate_traits()[0], TRAITS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--all-traits", "--trait", "y1"], "no --trait"),
        (["--trait", "y1-subtype_1", "--trait", "y9"], "no column 'y9'"),
        (["--trait", "y1", "--trait", "case2", "--trait", "y1"], "given twice"),
        (["--trait", "y*"], "'y/z' and 'y_z' would both be sample_y_z"),
        (["--trait", "empty*"], "None of the --trait can be analysed"),
    ],
)
def test_mistakes_are_explained(files, cli, options, message):
    files.assign(empty1=np.nan, empty2=np.nan, empty3=np.nan, **{"y/z": 1, "y_z": 2}).to_csv(
        "traits.csv", index=False
    )
    assert message in cli(
        "scan", "study/cohort.bed", "--pheno", "traits.csv", *options, "-o", "out", exit_code=2
    )
