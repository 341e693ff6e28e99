import json
import shutil

import numpy as np
import pandas as pd
import pytest

import gwasbma as gb
from tests.prediction.cohorts import predict_log_odds, simulate_cohorts
from tests.released.test_v1 import V1
from tests.studies import build_dataset, draw_dosages, write_bed

MODEL_FILES = {"summary.json", "variants.parquet", "landmarks.parquet"}


def read_all_text(directory):
    return "".join(
        pd.read_parquet(path).to_csv() if path.suffix == ".parquet" else path.read_text()
        for path in directory.iterdir()
    )


def test_only_the_shareable_subdirectory_is_free_of_individual_data(cli, tmp_path):
    dosages = draw_dosages(1500, 200)
    dosages[::2, 7] = -1
    ids = [f"patient{number}" for number in range(200)]
    bed = write_bed(
        tmp_path / "private_path",
        dosages,
        contigs=np.arange(1500) // 100 + 1,
        ids=ids,
        phenotype=np.arange(200) % 2 + 1,
    )
    model = tmp_path / "model"
    assert "shareable" in cli("train", bed, "--method", "nb", "--cv", 3, "-o", model)
    assert len(pd.read_csv(model / "cv_predictions.tsv", sep="\t")) == 199
    assert pd.read_csv(model / "excluded_samples.tsv", sep="\t")["IID"].tolist() == ["patient7"]
    assert "patient" not in (model / "report.html").read_text() + (model / "summary.json").read_text()

    shared = shutil.copytree(model / "shareable", tmp_path / "shared")
    assert {path.name for path in shared.iterdir()} == MODEL_FILES
    assert "patient" not in read_all_text(shared) and "private_path" not in read_all_text(shared)
    tables, summaries = [], []
    for directory in (model, shared):
        cli("predict", directory, bed, "--no-report", "--force", "-o", tmp_path / "risk")
        tables.append(pd.read_csv(tmp_path / "risk/predictions.tsv", sep="\t"))
        summaries.append(json.loads((tmp_path / "risk/summary.json").read_text()))
    assert tables[0]["log_odds"].equals(tables[1]["log_odds"])
    assert [summary["in_training"] for summary in summaries] == [199, None]


def test_save_writes_individual_data_only_on_request(tmp_path):
    ds, new, _ = simulate_cohorts()
    ds["sample_id"] = "patient" + ds["sample_id"]
    model = gb.train(ds, "Da", method="nested", cv=3)
    model.save(tmp_path / "default")
    assert {path.name for path in (tmp_path / "default").iterdir()} == MODEL_FILES | {
        "sizes.tsv",
        "ranking.tsv",
    }
    assert "patient" not in read_all_text(tmp_path / "default")
    model.save(tmp_path / "full", individual_data=True)
    assert gb.predict(tmp_path / "full", ds)["sample_in_training"].all()
    (tmp_path / "full/training_samples.parquet").unlink()
    for name in ("default", "full", "full/shareable"):
        assert np.array_equal(predict_log_odds(tmp_path / name, new), predict_log_odds(model, new))


def test_a_new_model_does_not_depend_on_the_hash_function_of_pandas(tmp_path, monkeypatch):
    ds, new, _ = simulate_cohorts()
    gb.train(ds, "Da", cv=0).save(tmp_path, individual_data=True)
    original = pd.util.hash_array
    monkeypatch.setattr(pd.util, "hash_array", lambda values, **options: original(values, hash_key="x" * 16))
    assert gb.predict(tmp_path, ds)["sample_in_training"].all()
    assert not gb.predict(tmp_path, new)["sample_in_training"].any()


@pytest.mark.parametrize("in_place", [False, True])
def test_saving_a_first_release_model_removes_its_individual_data(tmp_path, in_place):
    old = shutil.copytree(V1 / "models/averaged", tmp_path / "old")
    ds = gb.open_genotypes(V1 / "inputs/discovery.bed")
    assert gb.predict(old, ds)["sample_in_training"].all()
    expected, target = predict_log_odds(old, ds), old if in_place else tmp_path / "new"
    gb.load_model(old).save(target, force=in_place)
    assert {path.name for path in target.iterdir()} == MODEL_FILES
    assert np.array_equal(predict_log_odds(target, ds), expected)


def test_a_shareable_summary_names_no_level_of_a_covariate(tmp_path):
    birthplaces = np.array(["Oslo", "Bergen"] * 49 + ["Oslo", "Utsira"])
    ds = build_dataset(draw_dosages(50, 100), y=np.arange(100) // 50, birthplace=birthplaces)
    gb.train(ds, "y", covariates="birthplace", cv=0).save(tmp_path)
    assert gb.load_model(tmp_path).summary["covariates"] == ["birthplace"]
    assert "Utsira" not in read_all_text(tmp_path)


@pytest.mark.parametrize(
    ("method", "joint_count", "is_shareable"),
    [("nb", 0, True), ("nb", 1, False), ("nb", 4, False), ("nb", 5, True), ("averaged", 1, True)],
)
def test_the_tables_of_a_small_class_are_not_shareable(tmp_path, method, joint_count, is_shareable):
    indices = np.arange(100)
    ds = build_dataset(
        draw_dosages(50, 100), a=1 * (indices < 30), b=1 * (indices >= 30 - joint_count) * (indices < 60)
    )
    model = gb.train(ds, ["a", "b"], method=method, cv=0)
    model.save(tmp_path / "full", individual_data=True)
    assert (tmp_path / "full/shareable").exists() == is_shareable
    if not is_shareable:
        with pytest.raises(gb.InputError, match="fewer than 5 samples"):
            gb.load_model(tmp_path / "full").save(tmp_path / "shared")
        assert not (tmp_path / "shared/variants.parquet").exists()


def test_no_shared_output_has_the_extreme_values_of_a_trait(cli, tmp_path):
    height = np.append(np.random.default_rng(0).normal(170, 8, 98).round(), [141.7, 203.9])
    bed = write_bed(tmp_path / "study", draw_dosages(50, 100), phenotype=height)
    cli("train", bed, "--cv", 0, "--no-report", "-o", tmp_path / "model")
    cli("scan", bed, "-o", tmp_path / "scan")
    gb.export(tmp_path / "scan", tmp_path / "x.tsv", format="gwas-ssf")
    for name in ("model/shareable/summary.json", "scan/summary.json", "scan/report.html", "x.tsv-meta.yaml"):
        text = " ".join((tmp_path / name).read_text("utf-8").split())
        assert "quantitative, 100 values (mean 170" in text and "141.7 to 203.9" not in text
