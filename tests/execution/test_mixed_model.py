"""The mixed model on a scheduler, and after an interruption."""

import pytest

from gwasbma.whole_genome import fit
from tests.execution.conftest import read_result_files


@pytest.fixture(scope="module")
def cohort_directory(cli, tmp_path_factory):
    directory = tmp_path_factory.mktemp("mixed_model") / "cohort"
    size = "--samples", 400, "--variants", 1400, "--chromosomes", 4, "--traits", 2
    cli("simulate", "cohort", *size, "-o", directory)
    return directory


@pytest.mark.parametrize(
    ("max_exact_samples", "traits"),
    [(0, ["y*", "case1"]), (2000, ["y1", "case1"])],
    ids=["regression", "exact"],
)
def test_workers_and_a_resumed_scan_give_the_results_of_threads(
    cli, cluster, interrupted, cohort_directory, max_exact_samples, traits, tmp_path, monkeypatch
):
    monkeypatch.setattr(fit, "MAX_EXACT_SAMPLES", max_exact_samples)
    inputs = cohort_directory / "cohort.bed", "--pheno", cohort_directory / "phenotypes.tsv"
    arguments = "scan", *inputs, *(f"--trait={name}" for name in traits), "--no-report"
    assert "Mixed model: used" in cli(*arguments, "-o", tmp_path / "threads")
    expected = read_result_files(tmp_path / "threads")

    cli(*arguments, "--scheduler", cluster.address, "-o", tmp_path / "workers")
    assert read_result_files(tmp_path / "workers") == expected

    interrupted(*arguments, "-o", tmp_path / "resumed", after=1)
    monkeypatch.setattr(fit, "fit_mixed_model", lambda *_: pytest.fail("the model was fitted again"))
    cli(*arguments, "-o", tmp_path / "resumed")
    assert read_result_files(tmp_path / "resumed") == expected
