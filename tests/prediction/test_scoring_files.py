"""Scoring with the files of the PGS Catalog."""

import gzip

import numpy as np
import pandas as pd
import pytest

import gwasbma as gb
from gwasbma.genotypes.formats.plink_writer import write_plink
from tests.prediction.cohorts import get_dosages, get_sites, replace_genotypes, simulate_cohorts

HEADER = "###PGS CATALOG SCORING FILE\n#format_version=2.0\n#trait_reported=Asthma\n#genome_build=GRCh37\n"


@pytest.fixture(scope="module")
def cohort():
    return simulate_cohorts(500, 120, (10, 0, 0), 0)[0]


@pytest.fixture(scope="module")
def rows(cohort):
    """Risk alleles, with positive weights. Every other one is REF."""
    sites, is_ref = get_sites(cohort), np.arange(120) % 2 == 1
    columns = {"rsID": sites["id"], "chr_name": sites["contig"], "chr_position": sites["position"]}
    columns["effect_allele"] = np.where(is_ref, sites["ref"], sites["alt"])
    columns["other_allele"] = np.where(is_ref, sites["alt"], sites["ref"])
    return pd.DataFrame(columns | {"effect_weight": np.random.default_rng(0).exponential(0.1, 120)})


@pytest.fixture(scope="module")
def counts(cohort):
    """The counts of the effect alleles."""
    return np.where(np.arange(120)[:, None] % 2, 2 - get_dosages(cohort), get_dosages(cohort))


@pytest.fixture
def write_file(tmp_path):
    def write_rows(table, header=HEADER):
        (tmp_path / "score.txt").write_text(header + table.to_csv(sep="\t", index=False))
        return tmp_path / "score.txt"

    return write_rows


def compute_scores(path, ds, **options):
    return gb.predictions(gb.predict(path, ds, **options))["score"].to_numpy()


def test_an_additive_file_gives_the_sums_of_plink(cli, cohort, rows, write_file, tmp_path, plink2):
    write_plink({tmp_path / "cohort": cohort})
    rows.to_csv(tmp_path / "plain.txt", sep="\t", index=False)
    plink2(
        "--bfile", tmp_path / "cohort", "--score", tmp_path / "plain.txt", 1, 4, 6, "header", "cols=scoresums"
    )
    printed = cli(
        "predict", write_file(rows), tmp_path / "cohort.bed", "--trait", "phenotype", "-o", tmp_path / "out"
    )
    actual, expected = (
        pd.read_csv(tmp_path / name, sep="\t") for name in ("out/predictions.tsv", "plink.sscore")
    )
    assert actual["score"].to_numpy() == pytest.approx(expected["SCORE1_SUM"].to_numpy(), rel=1e-5)
    assert "probability" not in actual and "AUC" in printed


def test_dominant_recessive_and_per_genotype_weights(cohort, rows, counts, write_file):
    kinds, by_genotype = np.arange(120) // 2 % 4, np.random.default_rng(1).normal(size=(120, 3))
    table = rows.assign(is_dominant=kinds == 1, is_recessive=np.where(kinds == 2, "TRUE", ""))
    table[[f"dosage_{count}_weight" for count in range(3)]] = np.where(
        kinds[:, None] == 3, by_genotype, np.nan
    )
    table["effect_weight"] = table["effect_weight"].where(kinds != 3)
    weight = rows["effect_weight"].to_numpy()[:, None]
    terms = (
        weight * counts,
        weight * (counts > 0),
        weight * (counts > 1),
        np.take_along_axis(by_genotype, counts, 1),
    )
    assert compute_scores(write_file(table), cohort) == pytest.approx(
        np.choose(kinds[:, None], terms).sum(axis=0)
    )


@pytest.mark.parametrize(
    "edit_table",
    [
        lambda table: table.drop(columns="other_allele"),
        lambda table: table.drop(columns=["chr_name", "chr_position"]),
        lambda table: table.drop(columns="rsID").assign(chr_name="chr" + table["chr_name"])[::-1],
        lambda table: table.assign(
            hm_chr=table["chr_name"].where(table.index != 3),
            hm_pos=table["chr_position"].where(table.index != 3),
            chr_position=table["chr_position"] + 9,
            hm_inferOtherAllele=table["other_allele"].where(table.index != 4, "A/T"),
            other_allele="",
        ),
    ],
)
def test_any_way_of_naming_the_variants_gives_the_same_scores(cohort, rows, counts, write_file, edit_table):
    assert compute_scores(write_file(edit_table(rows)), cohort) == pytest.approx(
        rows["effect_weight"] @ counts
    )


@pytest.mark.parametrize(
    "encode_text",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\t", ",").removeprefix(HEADER).encode(),
    ],
)
def test_a_file_may_be_compressed_or_saved_by_a_spreadsheet(cohort, rows, counts, write_file, encode_text):
    path = write_file(rows)
    path.write_bytes(encode_text(path.read_text()))
    assert compute_scores(path, cohort) == pytest.approx(rows["effect_weight"] @ counts)


@pytest.mark.parametrize("has_frequencies", [False, True])
def test_missing_calls_shift_no_score_and_depend_on_no_batch(
    cohort, rows, counts, write_file, has_frequencies
):
    path = write_file(
        rows.assign(allelefrequency_effect=counts.mean(axis=1) / 2) if has_frequencies else rows
    )
    is_missing = np.random.default_rng(0).random(counts.shape) < 0.2
    ds = replace_genotypes(cohort, np.where(is_missing, -1, get_dosages(cohort)))
    scores, complete = compute_scores(path, ds), rows["effect_weight"] @ counts
    assert abs((scores - complete).mean()) < 0.1 * complete.std()
    assert compute_scores(path, ds.isel(samples=[5]))[0] == scores[5]


@pytest.mark.parametrize(
    ("edit_table", "message"),
    [
        (
            lambda table: table.assign(chr_position=table["chr_position"] + 9),
            "so the genome builds differ.*GRCh37",
        ),
        (
            lambda table: table.assign(chr_position=table["chr_position"] + 9, rsID="."),
            "builds differ.*GRCh37",
        ),
        (
            lambda table: table.assign(effect_weight="0,5"),
            "line 6, column 'effect_weight': '0,5' is not a number",
        ),
        (lambda table: table.assign(effect_weight=""), "'effect_weight': '' is missing"),
        (lambda table: table.assign(is_dominant=True, is_recessive=True), "contradicts is_dominant"),
        (lambda table: table.drop(columns="effect_allele"), "needs the columns effect_allele"),
        (lambda table: table[:0], "no variants"),
    ],
)
def test_a_wrong_file_is_an_error_that_names_the_cause(cohort, rows, write_file, edit_table, message):
    with pytest.raises(gb.InputError, match=message):
        gb.predict(write_file(edit_table(rows)), cohort)


def test_an_exported_model_scores_as_the_model_does(cohort, tmp_path):
    model = gb.train(cohort, "Da", cv=3)
    model.save(tmp_path / "model")
    expected = compute_scores(model, cohort)
    (path,) = gb.export(tmp_path / "model", tmp_path / "exact.txt.gz", format="pgs-catalog")
    assert np.ptp(compute_scores(path, cohort) - expected) < 1e-6 < expected.std()

    (path,) = gb.export(tmp_path / "model", tmp_path / "additive.txt", format="pgs-catalog", additive=True)
    table = pd.read_csv(path, sep="\t", comment="#")
    assert list(table)[-3:] == ["effect_allele", "other_allele", "effect_weight"]
    dosages = get_dosages(cohort)[list(cohort["variant_id"].values).index(model.variants["id"][0])]
    slope = np.polyfit(dosages, model.compute_dosage_weights()[0, dosages], 1)[0]
    assert table["effect_weight"][0] == pytest.approx(slope, rel=0.02)


@pytest.mark.parametrize(("cohort_alleles", "first_row"), [(["A", "G"], 0), (["T", "C"], 5)])
def test_without_other_alleles_palindromic_variants_need_a_known_strand(
    cohort, rows, write_file, cohort_alleles, first_row
):
    (ref, alt), is_palindromic, dosages = cohort_alleles, np.arange(120) < 5, get_dosages(cohort)
    sites = get_sites(cohort).assign(ref=ref, alt=np.where(is_palindromic, "T" if ref == "A" else "A", alt))
    table = rows.drop(columns="other_allele").assign(effect_allele=np.where(is_palindromic, "T", "G"))
    assert compute_scores(write_file(table), replace_genotypes(cohort, dosages, sites)) == pytest.approx(
        rows["effect_weight"].to_numpy()[first_row:] @ dosages[first_row:]
    )
