"""However the genotypes are stored, split, edited or computed, the result is that of the data."""

import dask
import numpy as np
import pandas as pd
import pytest
import sgkit
import xarray as xr
from distributed import Client

import gwasbma as gb
from gwasbma.genotypes import blocks
from gwasbma.genotypes.dataset import get_original_calls
from gwasbma.genotypes.formats.plink import Bed
from tests.studies import build_dataset, read_dosages, write_bed

AGE = np.arange(613) % 50


@pytest.fixture
def dataset(planted, tmp_path):
    dosages, a, b = planted
    ds = gb.open_genotypes(write_bed(tmp_path / "study", dosages))
    return ds.assign(sample_a=("samples", a), sample_b=("samples", b), sample_age=("samples", AGE))


@pytest.fixture(params=[(), "age"], ids=["tables", "regression"])
def compute_tables(request):
    def scan_tables(ds):
        scanned = gb.scan(ds, ["a", "b"], covariates=request.param)
        return pd.concat([gb.results(scanned), gb.hits(scanned)]).drop(columns="id")

    return scan_tables


def assert_same(actual, expected):
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=1e-5, atol=1e-6)


def test_storage_and_chunks(dataset, compute_tables, tmp_path, monkeypatch):
    expected = compute_tables(dataset)
    assert expected["locus_qvalue"].count() >= 3
    gb.convert(dataset, tmp_path / "ours.vcz")
    sgkit.save_dataset(dataset.chunk({"variants": 70, "samples": 150}), tmp_path / "theirs.zarr")
    monkeypatch.setattr(blocks, "BLOCK_VARIANTS", 37)
    for ds in (
        dataset,
        dataset.compute(),
        dataset.chunk({"variants": 41, "samples": 101, "ploidy": 1}),
        gb.open_genotypes(tmp_path / "ours.vcz"),
        sgkit.load_dataset(tmp_path / "ours.vcz"),
        gb.open_genotypes(tmp_path / "theirs.zarr"),
    ):
        assert_same(compute_tables(ds), expected)


def test_process_cluster(dataset, compute_tables, monkeypatch):
    expected = compute_tables(dataset)
    monkeypatch.setattr(blocks, "BLOCK_VARIANTS", 64)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        assert_same(compute_tables(dataset), expected)


def test_files_per_chromosome_with_samples_in_other_orders(planted, compute_tables, tmp_path):
    dosages, a, b = planted
    order, ids = np.random.default_rng(0).permutation(613), np.array([f"p{number}" for number in range(613)])
    contigs, positions = np.repeat(["1", "2"], 150), np.tile(np.arange(150) * 10_000, 2)
    whole = write_bed(tmp_path / "whole", dosages, contigs=contigs, positions=positions)
    first = write_bed(tmp_path / "one", dosages[:150], positions=positions[:150])
    second = write_bed(
        tmp_path / "two", dosages[150:, order], contigs="2", positions=positions[:150], ids=ids[order]
    )
    samples = pd.DataFrame({"IID": ids, "a": a, "b": b, "age": AGE})
    split, joined = (
        gb.add_phenotypes(gb.open_genotypes(paths), samples) for paths in ([first, second], whole)
    )
    np.testing.assert_array_equal(read_dosages(split), dosages)
    assert_same(compute_tables(split), compute_tables(joined))


def overwrite_values(ds):
    ds["call_genotype"][0, :200] = 0
    return ds


@pytest.mark.parametrize(
    "edit",
    [
        lambda ds: ds.isel(samples=slice(50, None)),
        lambda ds: ds.isel(samples=slice(None, None, -1), variants=slice(None, None, -1)),
        lambda ds: ds.assign(call_genotype=ds["call_genotype"].roll(samples=1)),
        lambda ds: ds.assign(call_genotype=ds["call_genotype"].where(ds["sample_age"] > 0)),
        overwrite_values,
    ],
)
def test_an_edited_dataset_gives_the_edited_answer(dataset, compute_tables, edit):
    before, edited = compute_tables(dataset), edit(dataset)
    calls = edited["call_genotype"].fillna(-1)
    columns = {name: edited[f"sample_{name}"].values for name in ("a", "b", "age")}
    fresh = build_dataset(
        read_dosages({"call_genotype": calls}), positions=edited["variant_position"].values, **columns
    )
    assert_same(compute_tables(edited), compute_tables(fresh))
    assert not compute_tables(edited).equals(before)


def test_subset_stays_packed(dataset, compute_tables):
    samples, sites = np.arange(613) % 7 > 0, np.arange(300) % 5 < 4
    selection = gb.subset(dataset, samples=samples, variants=sites)
    assert get_original_calls(selection) is not None
    np.testing.assert_array_equal(selection["variant_id"], dataset["variant_id"][sites])
    assert_same(compute_tables(selection), compute_tables(dataset.isel(samples=samples, variants=sites)))


def test_scan_is_lazy_and_tables_and_plots_read_once(dataset, monkeypatch):
    reads, iter_tiles = [], Bed.iter_tiles
    monkeypatch.setattr(
        Bed, "iter_tiles", lambda self, rows: reads.append(len(rows)) or iter_tiles(self, rows)
    )
    scanned = gb.scan(dataset, ["a", "b"])
    assert dask.is_dask_collection(scanned["variant_lnbf"]) and sum(reads) <= 300  # the QC screen
    reads.clear()
    gb.results(scanned)
    for plot in (gb.plot.manhattan, gb.plot.qq, gb.plot.evidence):
        assert plot(scanned)._repr_png_().startswith(b"\x89PNG")
    assert sum(reads) == 300


def test_a_computed_scan_is_indexed_edited_and_saved_like_any_dataset(dataset, monkeypatch, tmp_path):
    monkeypatch.setattr(blocks, "BLOCK_VARIANTS", 37)
    scanned = gb.scan(dataset, ["a", "b"])
    expected = scanned["variant_lnbf"].compute()
    gb.hits(scanned)
    pointwise = {name: xr.DataArray([2, 0, 1], dims="point") for name in ("variants", "modes")}
    rows = [5, -1, [], [299, 0, 37, 36, 37], slice(30, 80), slice(None, None, -50), slice(9, 9)]
    for choice in [pointwise, *({"variants": row, "models": 1, "modes": [3, 0]} for row in rows)]:
        xr.testing.assert_identical(scanned["variant_lnbf"].isel(choice), expected.isel(choice))
    scanned["variant_lnbf"][40] = expected[40] = 0
    sgkit.save_dataset(scanned, tmp_path / "scan.zarr")
    np.testing.assert_array_equal(sgkit.load_dataset(tmp_path / "scan.zarr")["variant_lnbf"], expected)


def test_sgkit_accepts_what_we_open_and_scan(dataset, planted, tmp_path):
    dosages = planted[0]
    frequencies = sgkit.variant_stats(dataset)["variant_allele_frequency"].values[:, 1]
    np.testing.assert_allclose(frequencies, [row[row >= 0].mean() / 2 for row in dosages])
    scanned = gb.scan(gb.scan(dataset, ["a", "b"]), "b")
    sgkit.save_dataset(scanned, tmp_path / "scan.zarr")
    for reopen in (sgkit.load_dataset, gb.open_genotypes):
        pd.testing.assert_frame_equal(gb.results(reopen(tmp_path / "scan.zarr")), gb.results(scanned))


def test_variants_keep_their_ids_as_an_index(dataset):
    loci, indexed = gb.hits(gb.scan(dataset, "a")), dataset.set_index(variants="variant_id")
    assert list(gb.hits(gb.scan(indexed, "a"))["id"]) == list(loci["id"])
    assert list(gb.subset(indexed, extract=loci)["variants"].values) == list(
        loci.sort_values("position")["id"]
    )


@pytest.mark.parametrize("axis", ["variants", "samples"])
def test_a_lost_dimension_is_named(dataset, axis):
    for call in (gb.scan, gb.train, gb.subset):
        with pytest.raises(gb.InputError, match=f"no dimension '{axis}'"):
            call(dataset.isel({axis: 0}))


def test_a_scan_is_not_reused_for_other_samples_or_selected_variants(dataset):
    scanned = gb.scan(dataset, ["a", "b"])
    for selection in (gb.subset(scanned, samples=np.arange(300)), scanned.sel(scan_traits=["b"])):
        with pytest.raises(gb.InputError, match="Scan again"):
            gb.results(selection)
    selected = gb.subset(scanned, extract=dataset["variant_id"][:5])
    pd.testing.assert_frame_equal(gb.results(selected), gb.results(scanned).head(5))
    with pytest.raises(gb.InputError, match="all the variants"):
        gb.hits(selected)
    with pytest.raises(gb.InputError, match="distinct indices"):
        gb.subset(dataset, samples=np.arange(613) % 2)


def test_scans_mix_with_sgkits_regression(dataset):
    ds = dataset.assign(call_dosage=dataset["call_genotype"].sum("ploidy"), sample_y=("samples", np.sin(AGE)))
    options = {"dosage": "call_dosage", "covariates": [], "traits": ["sample_y"]}
    ds = gb.scan(sgkit.gwas_linear_regression(ds, **options), np.array(["a", "b"]))
    assert ds["variant_linreg_beta"].shape == (300, 1) and ds["variant_beta"].shape == (300, 2)


def test_half_haploid_and_third_allele_calls():
    calls = np.array([[[0, 0], [1, 0], [1, 1], [1, -1], [1, -2], [0, -2], [2, 0], [-1, -1]]], np.int8)
    ds = build_dataset(np.zeros((1, 8), int), y=np.arange(8) % 2)
    ds = ds.drop_vars("variant_allele").assign(variant_allele=(("variants", "alleles"), [["G", "A", "T"]]))
    ds["call_genotype"].values = calls
    scanned = gb.scan(ds, "y")
    assert scanned["variant_class_counts"].values.sum(axis=1).tolist() == [[2, 1, 2]]
    assert "multiallelic" in gb.results(scanned).at[0, "qc"] and gb.results(scanned).at[0, "alt"] == "A,T"
