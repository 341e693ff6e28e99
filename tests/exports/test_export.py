import hashlib
import os
import shutil
import subprocess
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.stats import norm

import gwasbma as gb
from gwasbma.storage.results import write_summary
from tests.genotypes.literal import build_dataset

FIRST_COLUMNS = [
    "chromosome", "base_pair_location", "effect_allele", "other_allele",
    "beta", "standard_error", "effect_allele_frequency", "neg_log_10_p_value",
]  # fmt: skip
CONTIGS = [*map(str, range(1, 23)), "25", "scaffold"]


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    counts = rng.binomial(2, 0.3, (48, 400))
    counts[1] = 0
    ds = build_dataset(counts).drop_vars("contig_id").assign(contig_id=("contigs", np.array(CONTIGS, object)))
    ds["variant_contig"] = ("variants", np.arange(48) // 2)
    ds["variant_id"][2] = "=1+1"
    ds["variant_allele"][2], ds["variant_allele"][3] = ["a", "g"], ["I", "D"]
    for name, causal in (("asthma", 4), ("hay fever", 8)):
        risk = 1 / (1 + np.exp(2 - 1.5 * counts[causal] - 1.5 * counts[10]))
        ds[f"sample_{name}"] = ("samples", (rng.random(400) < risk).astype(int))
    return ds, counts


@pytest.fixture(scope="module")
def scanned(study, cli, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    gb.convert(study[0], directory / "a.vcz")
    traits = ("--trait", "asthma", "--trait", "hay fever")
    cli("scan", directory / "a.vcz", *traits, "--threads", 1, "--no-report", "-o", directory / "scan")
    return directory / "scan"


@pytest.fixture(autouse=True)
def use_small_batches(monkeypatch):
    monkeypatch.setattr("gwasbma.exports.files._BATCH_ROWS", 7)


def test_gwas_ssf_has_a_table_and_metadata_for_each_trait(cli, scanned, tmp_path):
    output = cli(
        "export", scanned, "--format", "gwas-ssf", "--genome-build", "GRCh38", "-o", tmp_path / "x.tsv.gz"
    )
    assert "1 flagged by the scan; 2 without a position on a chromosome; 1 with alleles" in output
    scan = pd.read_parquet(scanned / "scan.parquet").drop([1, 3, 46, 47])
    for name, letter in (("asthma", "a"), ("hay_fever", "b")):
        path = tmp_path / f"x.{name}.tsv.gz"
        table = pd.read_csv(path, sep="\t", keep_default_na=False)
        assert list(table)[:8] == FIRST_COLUMNS
        assert table["chromosome"].tolist()[-3:] == [22, 23, 23]  # PLINK's 25 is on X, whereas SSF's is MT
        assert table.loc[1, ["effect_allele", "other_allele", "rsid"]].tolist() == ["G", "A", "#NA"]
        scan_columns = [
            f"beta_{letter}",
            f"se_{letter}",
            "alt_freq",
            f"mlog10p_{letter}",
            f"lnbf_{letter}_allelic",
        ]
        assert np.allclose(table[FIRST_COLUMNS[4:] + scan_columns[-1:]], scan[scan_columns], rtol=1e-6)
        metadata = yaml.safe_load(path.with_name(f"{path.name}-meta.yaml").read_text())
        assert metadata["data_file_md5sum"] == hashlib.md5(path.read_bytes()).hexdigest()
        assert (metadata["genome_assembly"], metadata["samples"][0]["sample_size"]) == ("GRCh38", 400)
        assert metadata["is_sorted"]


def test_gwas_ssf_counts_the_cases_and_controls_that_were_used(cli, study, tmp_path):
    height = np.where(np.arange(400) < 100, np.nan, np.arange(400) / 7)
    gb.convert(study[0].assign(sample_height=("samples", height)), tmp_path / "a.vcz")
    traits = ("--trait", "asthma", "--trait", "height")
    cli("scan", tmp_path / "a.vcz", *traits, "--no-report", "-o", tmp_path / "scan")
    paths = gb.export(tmp_path / "scan", tmp_path / "x.tsv", format="gwas-ssf")
    binary, other = (yaml.safe_load(path.read_text())["samples"] for path in paths if path.suffix == ".yaml")
    cases = study[0]["sample_asthma"].values[100:].sum()
    assert (binary[0]["case_count"], binary[0]["control_count"]) == (cases, 300 - cases)
    assert other == [{"sample_size": 300, "case_control_study": False}]


@pytest.mark.skipif("GWAS_SSF" not in os.environ, reason="$GWAS_SSF does not name the Catalog's validator")
def test_the_catalogs_validator_accepts_it(scanned, tmp_path):
    gb.export(scanned, tmp_path / "x.tsv", format="gwas-ssf", trait="asthma")
    subprocess.run([os.environ["GWAS_SSF"], "validate", "--min-rows", "10", tmp_path / "x.tsv"], check=True)


@pytest.mark.parametrize(
    ("contig", "code"), [("chrX", 23), ("24", 24), ("26", 25), ("chrM", 25), ("29", None)]
)
def test_chromosome_codes(scanned, tmp_path, contig, code):
    pd.read_parquet(scanned / "scan.parquet")[:1].assign(contig=contig).to_parquet(tmp_path / "scan.parquet")
    write_summary(tmp_path, "scan", {"traits": {"t": {"kind": "binary", "coding": ""}}, "covariates": []})
    if code is None:
        with pytest.raises(gb.InputError, match="human"):
            gb.export(tmp_path, tmp_path / "x.tsv", format="gwas-ssf")
    else:
        gb.export(tmp_path, tmp_path / "x.tsv", format="gwas-ssf")
        assert pd.read_csv(tmp_path / "x.tsv", sep="\t")["chromosome"].tolist() == [code]


def test_a_p_value_of_one_is_not_written_as_zero(scanned, tmp_path):
    directory = shutil.copytree(scanned, tmp_path / "scan")
    pd.read_parquet(directory / "scan.parquet").assign(mlog10p_a=0.0).to_parquet(directory / "scan.parquet")
    gb.export(directory, tmp_path / "x.tsv", format="gwas-ssf", trait="asthma")
    evidence = pd.read_csv(tmp_path / "x.tsv", sep="\t")["neg_log_10_p_value"]
    assert (evidence > 0).all()
    assert (10**-evidence == 1).all()


def test_tsv_holds_every_row_and_no_formula(scanned, tmp_path):
    (path,) = gb.export(scanned, tmp_path / "new" / "x.tsv", format="tsv")
    table, scan = pd.read_csv(path, sep="\t"), pd.read_parquet(scanned / "scan.parquet")
    assert list(table) == list(scan)
    assert table["id"][2] == "'=1+1"
    numbers = scan.select_dtypes("number")
    assert np.allclose(table[list(numbers)], numbers, rtol=1e-6, equal_nan=True)


def test_files_appear_together_or_not_at_all(cli, scanned, tmp_path):
    (tmp_path / "x.hay_fever.tsv").write_text("mine")
    command = ("export", scanned, "--format", "gwas-ssf", "-o", tmp_path / "x.tsv")
    assert "--force" in cli(*command, exit_code=2)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    cli(*command, "--force")
    assert len(list(tmp_path.iterdir())) == 4
    assert "asthma and hay fever" in cli(*command, "--trait", "other", exit_code=2)
    assert "'train'" in cli("export", scanned, "--format", "pgs-catalog", "-o", tmp_path / "y", exit_code=2)


@pytest.mark.parametrize("method", ["nb", "manb", "averaged"])
def test_a_scoring_file_gives_the_models_scores(study, tmp_path, method):
    ds, counts = study
    model = gb.train(ds, traits=["asthma"], method=method, cv=3)
    model.save(tmp_path / "model")
    (path,) = gb.export(
        tmp_path / "model", tmp_path / "score.txt", format="pgs-catalog", genome_build="GRCh37"
    )
    table = pd.read_csv(path, sep="\t", comment="#")
    assert "effect_weight" not in table
    for line in ("#format_version=2.0", "#genome_build=GRCh37", f"#variants_number={len(table)}"):
        assert line in path.read_text().splitlines()
    rows = table["chr_position"] // 100 - 1
    assert (table["effect_allele"] == np.char.upper(ds["variant_allele"].values[rows, 1].astype(str))).all()
    weights = table[[f"dosage_{count}_weight" for count in range(3)]].to_numpy()
    scores = np.take_along_axis(weights, counts[rows], axis=1).sum(axis=0)
    log_odds = gb.predict(model, ds)["sample_log_odds"].values
    assert np.ptp(log_odds) > 1
    assert np.ptp(log_odds - scores) < 1e-4


def test_a_two_trait_model_is_exported_with_a_warning(study, tmp_path, caplog):
    model = gb.train(study[0], traits=["asthma", "hay fever"], cv=3)
    model.save(tmp_path / "model")
    gb.export(tmp_path / "model", tmp_path / "score.txt.gz", format="pgs-catalog")
    assert "not a sum over variants" in caplog.text
    (path,) = gb.export(tmp_path / "model", tmp_path / "model.tsv", format="tsv")
    assert pd.read_csv(path, sep="\t").shape == model.variants.shape


def test_a_stores_species_reaches_the_export(cli, study, tmp_path):
    gb.convert(study[0].assign_attrs(autosomes=25), tmp_path / "a.vcz")
    cli("scan", tmp_path / "a.vcz", "--trait", "asthma", "--no-report", "-o", tmp_path / "scan")
    with pytest.raises(gb.InputError, match="25"):
        gb.export(tmp_path / "scan", tmp_path / "out.tsv", format="gwas-ssf")


@pytest.mark.parametrize(
    ("last", "attrs", "name"),
    [("scaffold", {}, "X"), ("29", {}, "25"), ("scaffold", {"autosomes": 25}, "25")],
)
def test_a_scoring_file_calls_25_x_only_in_humans(study, tmp_path, last, attrs, name):
    ds = study[0].assign(contig_id=("contigs", np.array([*CONTIGS[:-1], last], object))).assign_attrs(attrs)
    gb.train(ds, traits=["asthma"], method="nb", cv=0).save(tmp_path / "model")
    (path,) = gb.export(tmp_path / "model", tmp_path / "score.txt", format="pgs-catalog")
    table = pd.read_csv(path, sep="\t", comment="#", dtype={"chr_name": str}).set_index("rsID")
    assert table["chr_name"][["rs0", "rs44"]].tolist() == ["1", name]


@pytest.mark.parametrize("name", ["scan.parquet", "summary.json", "hits.tsv"])
def test_an_export_never_replaces_its_source(scanned, name):
    with pytest.raises(gb.InputError, match="results that are being exported"):
        gb.export(scanned, scanned / name, format="tsv", force=True)


@pytest.fixture
def extreme_scan(scanned, tmp_path):
    """A scan whose first trait has p-values of 1, 1e-400.5 and 1e-9000, with some unusable IDs."""
    directory = shutil.copytree(scanned, tmp_path / "scan")
    scan = pd.read_parquet(directory / "scan.parquet")
    scan.loc[[0, 4, 5], "mlog10p_a"], scan.loc[[6, 7], "id"] = [0, 400.5, 9000], [".", "two words"]
    scan.loc[[6, 7], ["ref", "alt"]] = [["T", "c"], ["C", "T"]]
    scan.to_parquet(directory / "scan.parquet")
    return directory, scan.drop(1)


def test_ldsc_gets_one_signed_column_and_p_values_above_zero(cli, extreme_scan, tmp_path):
    directory, scan = extreme_scan
    assert "1 flagged by the scan" in cli(
        "export", directory, "--format", "ldsc", "-o", tmp_path / "x.sumstats.gz"
    )
    for name, letter in (("asthma", "a"), ("hay_fever", "b")):
        table = pd.read_csv(tmp_path / f"x.{name}.sumstats.gz", sep=r"\s+", na_values=".")  # as LDSC does
        assert list(table) == ["SNP", "A1", "A2", "Z", "P", "N", "FRQ", "INFO"] and table.notna().all(
            axis=None
        )
        assert table["SNP"][[1, 5, 6]].tolist() == ["2:300:A:G", "4:700:C:T", "4:800:C:T"]
        assert table["A1"].tolist() == scan["alt"].str.upper().tolist()
        mlog10p = scan[f"mlog10p_{letter}"]
        np.testing.assert_allclose(
            -(norm.logsf(table["Z"].abs()) + np.log(2)) / np.log(10), mlog10p, atol=1e-6
        )
        np.testing.assert_allclose(-np.log10(table["P"]), mlog10p.clip(upper=300), atol=1e-9)
        assert (table["Z"] * scan[f"beta_{letter}"].to_numpy() >= 0).all()


def test_metal_gets_its_default_labels_and_p_values_beyond_a_double(extreme_scan, study, tmp_path):
    directory, scan = extreme_scan
    (path,) = gb.export(directory, tmp_path / "x.txt", format="metal", trait=["asth*"])
    table = pd.read_csv(tmp_path / "x.txt", sep=r"\s+", dtype={"PVALUE": str})
    assert path.name == "x.txt" and list(table)[:5] == [
        "MARKER",
        "CHROMOSOME",
        "POSITION",
        "ALLELE1",
        "ALLELE2",
    ]
    np.testing.assert_allclose(
        table[["FREQ", "EFFECT", "STDERR", "N"]], scan[["alt_freq", "beta_a", "se_a", "n"]]
    )
    mlog10p = [-float(Decimal(text).log10()) for text in table["PVALUE"]]
    np.testing.assert_allclose(mlog10p, scan["mlog10p_a"].clip(upper=4900), atol=1e-6)
    cases = study[0]["sample_asthma"].values.sum()
    np.testing.assert_allclose(table["N_EFFECTIVE"], 4 / (1 / cases + 1 / (400 - cases)), atol=0.05)
