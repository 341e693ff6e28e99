"""The default scan of related, structured and polygenic cohorts."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import gwasbma as gb
from gwasbma.association.summary import summarise_scan
from gwasbma.whole_genome import fit
from tests.studies import read_dosages
from tests.whole_genome import literal


def simulate_cohort(**options):
    """Return a cohort whose causal variants are on the odd chromosomes."""
    defaults = {"variants": 4000, "chromosomes": 8, "linkage_block": 1, "causal": 60, "odd_chromosomes": True}
    return gb.simulate_cohort(**defaults | options)


def write_cohort(directory, **options):
    """Return the Dataset and truth of `simulate_cohort`, read from its files."""
    cohort = simulate_cohort(**options)
    cohort.write(directory / "cohort")
    ds = gb.open_genotypes(directory / "cohort" / "cohort.bed")
    return gb.add_phenotypes(ds, directory / "cohort" / "phenotypes.tsv"), cohort.truth


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    options = {"variants": 8000, "x_chromosome": True, "missing_rate": 0.005}
    return write_cohort(tmp_path_factory.mktemp("large"), samples=2400, related=1, **options)


@pytest.fixture(scope="module")
def large_scan(large):
    return gb.scan(large[0], ["y1", "case1"])


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("small"), samples=600, related=1, missing_rate=0.002)


@pytest.fixture(params=["exact", "whole-genome regression"])
def method(request, monkeypatch):
    """Fit the small cohort by either method."""
    if request.param != "exact":
        monkeypatch.setattr(fit, "MAX_EXACT_SAMPLES", 0)
    return request.param


def compute_null_means(table, contigs=("2", "4", "6", "8")):
    rows = table[table["contig"].isin(contigs) & (table["qc"] == "")]
    return stats.chi2.isf(10 ** -rows.filter(like="mlog10p"), 1).mean(axis=0)


def select_contigs(ds, *contigs):
    return gb.subset(ds, variants=np.isin(ds["contig_id"].values, contigs)[ds["variant_contig"].values])


def test_relatives_and_ancestry_make_no_false_loci(large, large_scan):
    assert compute_null_means(gb.results(gb.scan(large[0], "y1", mixed_model="off"))) > 2
    np.testing.assert_allclose(compute_null_means(gb.results(large_scan)), 1, atol=0.06)
    np.testing.assert_allclose(compute_null_means(gb.results(large_scan), ["X", "23"]), 1, atol=0.2)
    loci = gb.hits(large_scan)
    assert len(loci) > 15
    assert loci["id"].isin(large[1]["id"]).mean() > 0.85


def test_null_bayes_factors_do_not_average_above_one_in_every_mode(large_scan):
    is_null = np.isin(gb.results(large_scan)["contig"], ["2", "4", "6", "8"])
    assert np.exp(large_scan["variant_lnbf"].values[is_null]).mean(axis=0).max() < 1.2


def test_the_summary_has_the_heritability(large_scan):
    summary = summarise_scan(large_scan)["mixed_model"]
    assert summary["used"] and "related" in summary["reason"]
    low, high = summary["h2_interval"]["y1"]
    assert low < summary["h2"]["y1"] < high < low + 0.2
    assert summary["h2"]["y1"] == pytest.approx(0.5, abs=0.08)
    assert 0.7 < summary["calibration"]["y1"] < 1


def test_effects_are_unbiased_and_more_precise_than_without_the_model(large, large_scan):
    ds, truth = large
    causal = gb.results(large_scan).iloc[truth["variant_index"]]
    effects = truth["beta_y1"].to_numpy()
    slope_error = np.linalg.norm(causal["se_a"] * effects) / (effects @ effects)
    assert causal["beta_a"] @ effects / (effects @ effects) == pytest.approx(1, abs=3 * slope_error)
    plain = gb.results(gb.scan(ds, "y1", pcs=2, mixed_model="off")).iloc[truth["variant_index"]]
    assert np.square(causal["beta_a"] - effects).mean() < 0.8 * np.square(plain["beta_a"] - effects).mean()


def test_binary_effects_follow_a_logistic_fit_with_the_same_offset(large, large_scan):
    ds, truth = large
    rows = truth["variant_index"][truth["contig"].astype(str) == "1"].to_numpy()
    offsets, pcs = (
        large_scan["sample_loco_offset"].values[:, 1, 0],
        large_scan["sample_pca_projection"].values,
    )
    expected = []
    for dosage in read_dosages(gb.subset(ds, variants=rows)):
        design, called = np.column_stack([np.ones(len(pcs)), pcs, dosage]), dosage >= 0
        y = ds["sample_case1"].values[called]
        expected.append(literal.fit_logistic_with_offset(design[called], y, offsets[called])[-1])
    effects, expected = large_scan["variant_beta"].values[rows, 1], np.array(expected)
    is_refitted = large_scan["variant_mlog10p"].values[rows, 1] > 4
    assert is_refitted.any()
    effect_factor = large_scan["loco_calibration"].values[1, 2]
    # Relatives' offsets absorb part of an effect, which that factor restores.
    assert effect_factor * effects @ expected / (expected @ expected) == pytest.approx(1, abs=0.05)
    np.testing.assert_allclose(effect_factor * effects[is_refitted], expected[is_refitted], rtol=1e-3)


@pytest.mark.parametrize("kind", ["binary", "probability"])
def test_other_kinds_of_trait_are_calibrated(small, method, kind):
    ds = small[0].assign(sample_p=special.expit(2 * small[0]["sample_y1"]))
    name = "case1" if kind == "binary" else "p"
    scanned = gb.scan(ds, name, trait_types={name: kind})
    assert summarise_scan(scanned)["mixed_model"]["method"] == method
    np.testing.assert_allclose(compute_null_means(gb.results(scanned)), 1, atol=0.1)


def test_z_agrees_with_gemma(small, tmp_path):
    if not shutil.which("gemma"):
        pytest.skip("gemma is not installed")
    ds = small[0]
    prefix, table = (
        ds.attrs["input_files"][0].removesuffix(".bed"),
        gb.results(gb.scan(ds, "y1")).set_index("id"),
    )
    np.savetxt(tmp_path / "y", ds["sample_y1"].values)
    is_tested = table["contig"] == "3"
    for name, rows in (("kinship", ~is_tested), ("tested", is_tested)):
        (tmp_path / name).write_text("\n".join(table.index[rows]) + "\n")
    for options in (
        ["-gk", "2", "-snps", "kinship"],
        ["-lmm", "3", "-maf", "0", "-snps", "tested", "-k", "output/result.sXX.txt"],
    ):
        subprocess.run(
            ["gemma", "-bfile", prefix, "-p", "y", *options],
            cwd=tmp_path,
            check=True,
            capture_output=True,
        )
    expected = pd.read_csv(tmp_path / "output" / "result.assoc.txt", sep="\t", index_col="rs")
    assert len(expected) >= (is_tested & (table["qc"] == "")).sum()
    rows = table.loc[expected.index]
    # GEMMA's score test has one heritability, as ours does. Its Wald test estimates one for each variant.
    z = np.sign(expected["beta"]) * stats.norm.isf(expected["p_score"] / 2)
    np.testing.assert_allclose(rows["beta_a"] / rows["se_a"], z, atol=0.1, rtol=0.02)
    assert np.corrcoef(rows["beta_a"] / rows["se_a"], z)[0, 1] > 0.999


def test_one_chromosome_of_two_ancestries(reference_data):
    scanned = gb.scan(gb.open_genotypes(reference_data / "for_exercise" / "for_exercise"))
    summary = summarise_scan(scanned)
    assert summary["mixed_model"]["left_out"] == "segments"
    assert summary["lambda_gc"]["phenotype"] < 1.05
    assert gb.hits(scanned).at[0, "id"] == "rs870041"


def test_clean_data_keep_their_results(tmp_path):
    ds, _ = write_cohort(tmp_path, samples=1000, related=0, populations=(1,), h2=0.1, causal=2)
    scanned = gb.scan(ds, "case1")
    assert summarise_scan(scanned)["route"] == "count tables"
    assert not summarise_scan(scanned)["mixed_model"]["used"]
    pd.testing.assert_frame_equal(gb.results(scanned), gb.results(gb.scan(ds, "case1", mixed_model="off")))


def test_a_small_minority_needs_the_model(tmp_path):
    ds, _ = write_cohort(
        tmp_path, samples=1500, related=0, populations=(0.97, 0.03), population_shift=1, h2=0
    )
    assert gb.scan(ds, "y1", mixed_model="off").attrs["scan"]["mixed_model"]["structured"]


def test_polygenic_inflation_is_not_blamed_on_confounding(tmp_path):
    ds, _ = write_cohort(
        tmp_path, samples=1500, variants=2000, related=0, populations=(1,), h2=0.8, causal=900
    )
    for mode in ("auto", "off"):
        gb.save_scan(gb.scan(ds, "y1", mixed_model=mode), tmp_path / mode, report=False)
        summary = json.loads((tmp_path / mode / "summary.json").read_text())
        assert summary["lambda_gc"]["y1"] > 1.2
        assert summary["warnings"] == []
        assert summary["mixed_model"]["used"] == (mode == "auto")


def test_confounding_is_named_when_the_model_is_off(small, tmp_path, cli):
    directory = small[0].attrs["input_files"][0].removesuffix("cohort.bed")
    inputs = f"{directory}cohort.bed", "--pheno", f"{directory}phenotypes.tsv", "--trait", "y1"
    output = cli("scan", *inputs, "--mixed-model", "off", "--pcs", 2, "--no-report", "-o", tmp_path / "scan")
    assert "many loci may be false" in output and "--mixed-model auto" in output
    assert "--pcs" not in output


def test_a_region_is_scanned_without_the_model(small):
    region = gb.subset(small[0], variants=np.arange(100))
    assert "too little of the genome" in gb.scan(region, "y1").attrs["scan"]["mixed_model"]["reason"]
    with pytest.raises(gb.InputError, match="`model_genotypes`"):
        gb.scan(region, "y1", mixed_model="on")


def test_one_chromosome_stops_only_on_confounding_that_is_left():
    families = {"related": 1, "sibship_size": 8, "populations": (1,)}
    cohort = simulate_cohort(samples=2000, variants=24_000, h2=0.8, causal=300, **families)
    ds = select_contigs(cohort.dataset, "2").load()
    with pytest.raises(gb.InputError, match=r"Relatives would inflate.*`model_genotypes`"):
        gb.scan(ds, "y1")
    noise = ds.assign(sample_y1=("samples", np.random.default_rng(0).normal(size=2000)))
    assert gb.scan(gb.subset(noise, samples=np.arange(800)), "y1").attrs["scan"]["mixed_model"]["used"]


def test_zero_heritability_and_units_change_nothing(small, method):
    rng = np.random.default_rng(0)
    noise, age = rng.normal(size=(2, 600))
    ds = small[0].assign(sample_noise=("samples", noise), sample_age=("samples", age))
    scanned = gb.scan(ds, "noise", covariates="age")
    assert scanned.attrs["scan"]["mixed_model"]["h2_interval"]["noise"][0] == 0
    rescaled = gb.scan(ds.assign(sample_age=1e6 * ds["sample_age"] + 1e9), "noise", covariates="age")
    np.testing.assert_allclose(rescaled["variant_mlog10p"], scanned["variant_mlog10p"], atol=1e-3)


def test_monomorphic_variants_change_nothing(small):
    ds = gb.subset(small[0], variants=np.arange(0, 4000, 2)).load()
    calls = ds["call_genotype"].values.copy()
    calls[::10] = 0
    is_polymorphic = np.arange(2000) % 10 > 0
    expected = gb.scan(gb.subset(ds, variants=is_polymorphic), "y1")["variant_mlog10p"].values
    scanned = gb.scan(ds.assign(call_genotype=ds["call_genotype"].copy(data=calls)), "y1")
    np.testing.assert_allclose(scanned["variant_mlog10p"].values[is_polymorphic], expected, atol=1e-3)


def test_a_chromosome_job_gives_the_results_of_the_whole_scan(small, method, tmp_path):
    ds = small[0]
    scanned = gb.scan(ds, ["y1", "case1"])
    gb.save_scan(scanned, tmp_path / "null", report=False)
    expected = gb.results(scanned).query("contig == '3'").filter(regex="lnbf_|beta|mlog").to_numpy()
    reordered = select_contigs(ds, "3").isel(samples=slice(None, None, -1))
    for options in ({"null_model": tmp_path / "null"}, {"model_genotypes": ds}):
        job = select_contigs(ds, "3") if method == "exact" else reordered
        table = gb.results(gb.scan(job, ["y1", "case1"], **options))
        np.testing.assert_allclose(table.filter(regex="lnbf_|beta|mlog"), expected, atol=0.02, rtol=0.01)


def test_a_saved_null_model_serves_only_its_samples_and_traits(small, method, tmp_path):
    ds = small[0]
    gb.save_scan(gb.scan(gb.subset(ds, samples=np.arange(560)), "y1"), tmp_path / "null", report=False)
    subset = gb.subset(ds, samples=np.arange(520))
    np.testing.assert_allclose(
        compute_null_means(gb.results(gb.scan(subset, "y1", null_model=tmp_path / "null"))), 1, atol=0.1
    )
    refused = {
        "without 40 of these samples": (ds, "y1"),
        "fitted to y1, not to case1": (subset, "case1"),
        "other values of y1": (subset.assign(sample_y1=-subset["sample_y1"]), "y1"),
    }
    for message, arguments in refused.items():
        with pytest.raises(gb.InputError, match=message):
            gb.scan(*arguments, null_model=tmp_path / "null")


def test_a_job_with_fewer_samples_takes_the_saved_normal_quantiles(small, tmp_path):
    ds, options = gb.subset(small[0], variants=np.arange(1500)), {"inverse_normal": True, "finemap": False}
    scanned = gb.scan(ds, "y1", mixed_model="on", **options)
    gb.save_scan(scanned, tmp_path / "null", report=False)
    rows = np.arange(599, 99, -1)
    subset, options = ds.isel(samples=rows), options | {"null_model": tmp_path / "null"}
    job = gb.scan(subset, "y1", **options)
    np.testing.assert_array_equal(job["sample_scan_trait"], scanned["sample_scan_trait"][rows])
    with pytest.raises(gb.InputError, match="other values of y1"):
        gb.scan(subset.assign(sample_y1=-subset["sample_y1"]), "y1", **options)


def test_samples_without_model_genotypes_are_left_out(small):
    ds = small[0]
    scanned = gb.scan(
        select_contigs(ds, "3"), "y1", model_genotypes=gb.subset(ds, samples=np.arange(40, 600))
    )
    assert scanned["sample_scanned"].values.tolist() == [False] * 40 + [True] * 560


def test_a_strong_covariate_does_not_inflate_a_binary_trait(small, method):
    rng = np.random.default_rng(0)
    age, site = rng.normal(size=600), np.where(np.arange(600) % 4, "clinic", "registry")
    y = (rng.random(600) < special.expit(3.5 * age - 2)) & (site == "clinic")
    ds = small[0].assign(
        sample_y=("samples", 1.0 * y), sample_age=("samples", age), sample_site=("samples", site)
    )
    means = [
        compute_null_means(gb.results(gb.scan(ds, "y", covariates=["age", "site"], mixed_model=mode)))
        for mode in ("on", "off")
    ]
    assert means[0] < means[1] + 0.05


@pytest.mark.parametrize("kind", ["quantitative", "binary"])
def test_a_major_locus_does_not_inflate_other_chromosomes(small, method, kind):
    ds = small[0]
    dosages = read_dosages(gb.subset(ds, variants=np.arange(300))).clip(0)
    dosage = dosages[dosages.std(axis=1).argmax()]
    y = 8 * dosage + ds["sample_y1"].values if kind == "quantitative" else 1.0 * (dosage > 0)
    assert compute_null_means(gb.results(gb.scan(ds.assign(sample_y=("samples", y)), "y"))) < 1.15


@pytest.mark.parametrize("cohort", ["small", "large"])
def test_a_family_environment_does_not_inflate_scores(cohort, request):
    ds, rng = request.getfixturevalue(cohort)[0], np.random.default_rng(0)
    shared, own = rng.normal(size=(2, ds.sizes["samples"]))
    ds = ds.assign(sample_y=("samples", 1.5 * shared[np.arange(len(own)) // 4] + own))
    means = compute_null_means(gb.results(gb.scan(ds, "y")), contigs=list("12345678"))
    np.testing.assert_allclose(means, 1, atol=0.08)


def test_duplicates_with_one_value_are_not_independent_evidence(small, method):
    ds = gb.subset(small[0], samples=np.arange(0, 600, 4)).isel(samples=np.repeat(np.arange(150), 3))
    ds = ds.assign(sample_id=("samples", np.arange(450).astype(str).astype(object)))
    if method == "exact":
        np.testing.assert_allclose(compute_null_means(gb.results(gb.scan(ds, "y1"))), 1, atol=0.15)
    else:
        with pytest.raises(gb.InputError, match="nearly identical samples"):
            gb.scan(ds, "y1")


@pytest.mark.parametrize(
    ("variants", "mode", "message"),
    [(100, "auto", "holds no null model"), (4000, "off", "another `mixed_model`")],
)
def test_a_scan_that_ignored_relatives_is_not_a_null_model(small, tmp_path, variants, mode, message):
    scanned = gb.scan(gb.subset(small[0], variants=np.arange(variants)), "y1", mixed_model=mode)
    gb.save_scan(scanned, tmp_path / "null", report=False)
    with pytest.raises(gb.InputError, match=message):
        gb.scan(small[0], "y1", null_model=tmp_path / "null")


def test_the_model_needs_no_ids_and_keeps_the_callers_variables(small, tmp_path):
    with_pcs = gb.pca(small[0], 5)
    scanned = gb.scan(with_pcs, "case1")
    assert scanned["sample_pca_projection"].equals(with_pcs["sample_pca_projection"])
    gb.convert(scanned, tmp_path / "store.vcz")
    assert "loco_kinship" in scanned and "loco_kinship" not in gb.open_genotypes(tmp_path / "store.vcz")
    gb.save_scan(gb.scan(small[0].drop_vars("sample_id"), "case1"), tmp_path / "scan", report=False)
    assert gb.load_scan(tmp_path / "scan").sizes["variants"] == 4000
