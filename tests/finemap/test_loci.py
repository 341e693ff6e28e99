"""Fine-mapped loci, from the public calls and the command."""

import logging

import numpy as np
import pandas as pd
import pytest

import gwasbma as gb
from gwasbma.finemap import regions, susie
from gwasbma.finemap.colocalise import merge_signals
from gwasbma.finemap.loci import find_loci
from gwasbma.report.locus_view import build_locus_views
from tests.finemap.cohorts import draw_linked_dosages
from tests.studies import build_dataset, write_bed

SAMPLES = 3000
LINKED_A, LINKED_B, SHARED, RECESSIVE, SECOND, OVERDOMINANT, DISTANT = 22, 25, 104, 184, 195, 264, 340


@pytest.fixture(scope="module")
def cohort():
    """Variants are 10 kb apart. `DISTANT` has no effect, but r2 of about 0.5 with `SHARED`, 2.4 Mb away."""
    rng = np.random.default_rng(0)
    dosages = draw_linked_dosages(350, SAMPLES, rng)
    dosages[DISTANT] = np.where(rng.random(SAMPLES) < 0.7, dosages[SHARED], dosages[DISTANT])
    a = (
        0.3 * dosages[LINKED_A]
        + 0.4 * dosages[SHARED]
        + 0.7 * (dosages[RECESSIVE] == 2)
        + 0.25 * dosages[SECOND]
    )
    b = -0.3 * dosages[LINKED_B] + 0.3 * dosages[SHARED] + 0.5 * (dosages[OVERDOMINANT] == 1)
    noise = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], SAMPLES).T
    traits = {"a": a + noise[0], "b": b + noise[1]}
    traits |= {f"has_{name}": (values > np.median(values)) * 1 for name, values in traits.items()}
    ds = build_dataset(dosages, **traits)
    return ds.assign(
        variant_id=("variants", np.array([f"v{index}" for index in range(350)], object))
    ), dosages


def describe_signals(sets, causes):
    rows = sets[sets["id"].isin([f"v{cause}" for cause in causes])]
    assert sorted(rows["signal"]) == sorted(set(sets["signal"])), "each set holds one cause"
    return {int(row.id[1:]): (row.model, row.mode) for row in rows.itertuples()}


@pytest.mark.parametrize("traits", [["a", "b"], ["has_a", "has_b"]])
def test_signals_have_their_causes_models_and_modes(cohort, traits):
    scanned = gb.scan(cohort[0], traits)
    loci, sets = gb.hits(scanned), gb.credible_sets(scanned)
    expected = {
        LINKED_A: ("Ma", "additive"),
        LINKED_B: ("Mb", "additive"),
        SHARED: ("Mab", "additive"),
        RECESSIVE: ("Ma", "recessive"),
        SECOND: ("Ma", "additive"),
        OVERDOMINANT: ("Mb", "genotypic"),
    }
    assert describe_signals(sets, expected) == expected
    assert list(sets) == ["locus", "signal", "contig", "position", "id", "ref", "alt", "pip", "mode", "model"]
    assert sets.groupby("signal")["pip"].sum().between(0.95, 1 + 1e-9).all()
    assert (
        loci.set_index("locus")["n_signals"].to_dict() == sets.groupby("locus")["signal"].nunique().to_dict()
    )
    assert loci["id"][loci["pleiotropic"]].tolist() == [f"v{SHARED}"] and set(loci["finemap"]) == {"ok"}

    clumped = gb.hits(gb.scan(cohort[0], traits, finemap=False))
    assert clumped["pleiotropic"][clumped["position"] < 300_000].tolist() == [True]
    assert set(clumped["id"]) - set(loci["id"]) == {f"v{DISTANT}"}
    assert (loci["n_linked"] + 1).sum() == (clumped["n_linked"] + 1).sum()


def test_dosages_give_the_same_signals(cohort):
    ds, dosages = cohort
    probabilities = (0.94 * np.eye(3) + 0.02)[dosages].astype(np.float32)
    imputed = ds.assign(call_genotype_probability=(("variants", "samples", "genotypes"), probabilities))
    expected = gb.credible_sets(gb.scan(ds, "a"))
    pd.testing.assert_frame_equal(gb.credible_sets(gb.scan(imputed, "a")), expected, atol=0.01)
    additive = ds.assign(
        call_dosage=(("variants", "samples"), probabilities @ np.arange(3, dtype=np.float32))
    )
    sets = gb.credible_sets(gb.scan(additive, "a"))
    assert set(sets["mode"]) == {"additive"} and {f"v{LINKED_A}", f"v{SHARED}"} <= set(sets["id"])


def test_x_is_fine_mapped_with_males_coded_either_way(cohort, tmp_path):
    ds, dosages = cohort
    is_male = np.arange(SAMPLES) % 2 == 0
    haploid = np.where(
        is_male, draw_linked_dosages(100, SAMPLES, np.random.default_rng(1), ploidy=1), dosages[:100]
    )
    diploid = haploid * (1 + is_male)
    y = ds["sample_b"].values + 0.3 * diploid[55] + 0.3 * dosages[LINKED_B] + 2 * is_male
    sets = []
    for name, calls in (("haploid", haploid), ("diploid", diploid)):
        opened = gb.open_genotypes(write_bed(tmp_path / name, calls, contigs="X", sex=2 - is_male))
        scanned = gb.scan(opened.assign(sample_y=("samples", y)), "y")
        sets.append(gb.credible_sets(scanned))
        (view,) = build_locus_views(scanned, np.array([55]), [None], None)
        assert [group.sample_count for group in view.groups] == np.bincount(diploid[55]).tolist()
        expected_r2 = np.corrcoef(diploid)[55, view.variants["position"] // 10_000 - 1] ** 2
        np.testing.assert_allclose(view.variants["r2"], expected_r2, atol=1e-4)
    pd.testing.assert_frame_equal(*sets)
    assert set(sets[0]["signal"]) == {1} and sets[0].at[0, "position"] == 560_000


def test_limits_are_marked_and_the_scan_finishes(cohort, monkeypatch):
    scanned = gb.scan(cohort[0], "a")
    expected = gb.credible_sets(scanned)
    with monkeypatch.context() as patch:
        patch.setattr(regions, "MAX_REGION_VARIANTS", 40)
        assert set(gb.hits(scanned)["finemap"]) == {"truncated"}
        assert gb.credible_sets(scanned)["id"].tolist() == expected["id"].tolist()
    update_effects = susie.Solver.update_effects
    monkeypatch.setattr(
        susie.Solver,
        "update_effects",
        lambda self, effects, _, *mask: update_effects(self, effects, 1, *mask),
    )
    loci = gb.hits(scanned)  # a region with one effect is exact after one iteration
    assert set(loci["id"][loci["finemap"] == "not_converged"]) == {f"v{RECESSIVE}", f"v{SECOND}"}


def test_overlapping_flanks_join_up_to_ten_loci():
    starts = 10**6 + 100_000 * np.arange(12)
    runs, edges = regions._join_overlapping_loci(np.append(starts, 10**7), np.append(starts + 1000, 10**7))
    assert runs.tolist() == [0] * 10 + [1, 1, 2]
    assert edges.tolist() == [750_000, 1_950_500, 1_950_500, 2_351_001, 9_750_000, 10_250_001]


def test_saved_sets_load_and_follow_the_fdr(cohort, tmp_path):
    scanned = gb.scan(cohort[0], ["a", "b"])
    loci = gb.save_scan(scanned, tmp_path / "out", report=False).hits
    loaded = gb.load_scan(tmp_path / "out")
    for fdr in (None, loci["locus_qvalue"].median()):
        pd.testing.assert_frame_equal(gb.credible_sets(loaded, fdr=fdr), gb.credible_sets(scanned, fdr=fdr))
    for each, class_count in ((scanned, 5), (loaded, 1)):
        figure = gb.plot.locus(each, f"v{LINKED_A}")
        assert len(figure.axes[0].lines) == class_count + 1
        assert {text.get_text().split(": ")[1] for text in figure.axes[2].get_legend().texts} == {
            "a, additive",
            "b, additive",
        }
    large = [
        line.get_xdata()
        for line in gb.plot.manhattan(loaded, loci).axes[0].lines
        if line.get_markersize() == 5
    ]
    assert sorted(np.concatenate(large)) == sorted(loci["position"])


def test_the_table_of_loci_distinguishes_traits_with_a_long_common_prefix(cohort, tmp_path):
    names = {name: f"systolic_blood_pressure_at_visit_{name}" for name in "ab"}
    ds = cohort[0].rename({f"sample_{name}": f"sample_{long_name}" for name, long_name in names.items()})
    gb.save_scan(gb.scan(ds, list(names.values())), tmp_path / "out")
    locus_table = (tmp_path / "out/report.html").read_text("utf-8").partition("</table>")[0]
    assert all(f"<td>{long_name}</td>" in locus_table for long_name in names.values())


def test_a_report_without_fine_mapping_claims_no_shared_signal(cohort, tmp_path):
    gb.save_scan(gb.scan(cohort[0], ["a", "b"], finemap=False), tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "may be two linked causes" in page and "one signal acts on both" not in page


def test_a_scan_without_its_models_says_so(cohort, caplog):
    scanned = gb.scan(cohort[0], "a")
    gb.results(scanned)
    for changed in (scanned.drop_encoding(), scanned.isel(samples=slice(None, None, -1))):
        with caplog.at_level(logging.WARNING), pytest.raises(gb.InputError, match="`finemap=True`"):
            gb.credible_sets(changed)
    assert caplog.text.count("have no credible sets") == 2


@pytest.mark.parametrize("finemap", [True, False])
def test_traits_merge_only_the_signals_that_colocalise(cohort, finemap):
    scans = {name: gb.scan(cohort[0], name, finemap=finemap) for name in ("a", "b")}
    for scanned in scans.values():
        gb.results(scanned)
    merged = merge_signals(scans["a"], {name: find_loci(scanned) for name, scanned in scans.items()})
    assert set(merged.variants[merged.is_member.all(axis=1)]) == ({SHARED} if finemap else {SHARED, DISTANT})
    if finemap:  # b's z at a's cause is large only through b's own
        marginal = gb.results(scans["b"]).loc[LINKED_A]
        assert -marginal["beta_a"] / marginal["se_a"] > 6 > 3 > abs(merged.z[merged.variants == LINKED_A, 1])


def test_conditioning_removes_a_cause_under_any_mode(cli, cohort, tmp_path):
    ds, dosages = cohort
    bed = write_bed(tmp_path / "study", dosages, phenotype=ds["sample_a"].values)
    conditions = (
        "--condition",
        f"rs1_{10_000 * (SHARED + 1)}",
        "--condition",
        f"chr1:{10_000 * (RECESSIVE + 1)}",
    )
    cli("scan", bed, *conditions, "--no-finemap", "--no-report", "-o", tmp_path / "out")
    loci = pd.read_csv(tmp_path / "out/hits.tsv", sep="\t")
    assert set(loci["position"] // 10_000 - 1) == {LINKED_A, SECOND}
    assert not (tmp_path / "out/credible_sets.tsv").exists()
    columns = [np.ones(SAMPLES), *(dosages[row] == count for row in (SHARED, RECESSIVE) for count in (1, 2))]
    expected = np.linalg.lstsq(np.column_stack([*columns, dosages[SECOND]]), ds["sample_a"].values)[0][-1]
    assert pd.read_parquet(tmp_path / "out/scan.parquet").at[SECOND, "beta_a"] == pytest.approx(
        expected, 1e-4
    )
    assert "--condition names rs0" in cli(
        "scan", bed, "--condition", "rs0", "-o", tmp_path / "x", exit_code=2
    )


def test_a_condition_must_be_one_varying_variant(cohort):
    ds = cohort[0].copy(deep=True)
    ds["variant_id"][:2], ds["call_genotype"][2] = "twice", 0
    messages = {
        "twice": "matches 2 variants",
        "1:30000:G:A": "does not vary",
        "Chr01:30000:g:a": "does not vary",
    }
    for condition, message in (
        messages | dict.fromkeys(["1:30000:G:T", "2:30000"], "do not include")
    ).items():
        with pytest.raises(gb.InputError, match=message):
            gb.scan(ds, "a", condition=condition)
