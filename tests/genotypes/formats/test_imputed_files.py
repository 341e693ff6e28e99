"""Dosages from every format: against the written values, and their scans against PLINK 2."""

import gzip
import re
import sqlite3
import zlib
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import sgkit
from scipy import stats

import gwasbma as gb
from gwasbma.genotypes.blocks import get_dosage_field
from gwasbma.genotypes.dataset import get_variant_table
from gwasbma.genotypes.formats import vcf_records
from gwasbma.genotypes.formats.bgzf import BGZF_END, compress_blocks
from gwasbma.genotypes.formats.vcf_index import read_index
from gwasbma.kernels.deflate import may_contain_newline
from tests.genotypes.literal import (
    build_dataset,
    format_vcf,
    read_codings,
    read_counts,
    require_tool,
    write_bgen,
)
from tests.imputation import impute_calls

pytest.importorskip("cyvcf2")

VARIANT_COUNT, SAMPLE_COUNT = 60, 1001
SAMPLE_IDS = [f"{index:03}" for index in range(SAMPLE_COUNT)]
NAN = np.nan


def to_codings(probabilities):
    return np.stack([probabilities[..., 1:].sum(axis=2), probabilities[..., 2]], axis=1)


def write_bgzf(path, text):
    path.write_bytes(compress_blocks(text.encode(), 1) + BGZF_END)
    return path


def open_record(tmp_path, form, cells, alt="C", suffix=".vcf"):
    path = tmp_path / "a.vcf"
    text = format_vcf([("1", 5, "rs1", "A", alt, form, cells)], len(cells), ["1"])
    path.write_text(text.replace("DS,Number=1", "DS,Number=A"))
    if suffix == ".bcf":
        require_tool("bcftools", "view", "-Ob", "-o", path.with_suffix(suffix), path)
    return gb.open_genotypes(path.with_suffix(suffix))


@pytest.fixture(scope="module")
def probabilities():
    """Three-decimal values, some of them missing."""
    rng = np.random.default_rng(0)
    calls = rng.binomial(2, np.linspace(0.02, 0.9, VARIANT_COUNT)[:, None], (VARIANT_COUNT, SAMPLE_COUNT))
    cumulative = impute_calls(calls, rng.uniform(0.4, 0.99, VARIANT_COUNT)).astype(float).cumsum(axis=2)
    values = np.diff(np.rint(1000 * cumulative), prepend=0) / 1000
    values[5, ::50] = NAN
    return values


@pytest.fixture(scope="module")
def directory(tmp_path_factory, probabilities):
    """The same probabilities in each format."""
    directory, records = tmp_path_factory.mktemp("imputed"), []
    for index, row in enumerate(probabilities):
        cells = [
            f"{('0|0', '0|1', '1|1')[np.argmax(p)]}:{p[1] + 2 * p[2]:.4g}:{p[0]:g},{p[1]:g},{p[2]:g}"
            if p[0] >= 0
            else "./.:.:."
            for p in row.tolist()
        ]
        records.append(("1", 20_000 * (index + 1), f"rs{index}", "A", "C", "GT:DS:GP", cells))
    text = format_vcf(records, SAMPLE_COUNT, ["1"])
    (directory / "plain.vcf").write_text(text.replace("\n", "\r\n"), newline="")
    members = (gzip.compress(part.encode(), 1) for part in (text[:500_000], text[500_000:]))
    (directory / "gzip.vcf.gz").write_bytes(b"".join(members))
    vcf = write_bgzf(directory / "a.vcf.gz", text)
    require_tool("bcftools", "view", "-Ob", "-o", directory / "a.bcf", vcf)
    require_tool(
        "plink2", "--vcf", vcf, "dosage=DS", "--memory", 640, "--make-pgen", "--out", directory / "a"
    )
    variants = [
        (["C", "A"], [(p[2], p[1]) if p[0] >= 0 else None for p in row.tolist()]) for row in probabilities
    ]
    write_bgen(directory / "a.bgen", variants, SAMPLE_IDS, bits=16, compression=2)
    gb.convert(vcf, directory / "a.vcz")
    return directory


@pytest.mark.parametrize(
    ("name", "field"),
    [
        *((name, "DS and GP") for name in ("plain.vcf", "gzip.vcf.gz", "a.vcf.gz", "a.bcf")),
        ("a.bgen", "BGEN probabilities"),
        ("a.pgen", "PGEN dosages"),
        ("a.vcz", "call_dosage and call_genotype_probability"),
    ],
)
def test_every_format_gives_the_written_values(directory, probabilities, name, field, monkeypatch):
    monkeypatch.setattr("gwasbma.genotypes.formats.vcf_text.get_part_bytes", lambda _: 50_001)
    monkeypatch.setattr("gwasbma.genotypes.formats.bgzf._MIN_ACCESS_BYTES", 50_000)
    ds, expected, rows = gb.open_genotypes(directory / name), to_codings(probabilities), [0, 5, 6, 31, 59]
    assert get_dosage_field(ds) == field
    assert get_variant_table(ds)["id"].to_pylist() == [f"rs{index}" for index in range(VARIANT_COUNT)]
    np.testing.assert_allclose(ds["call_dosage"], expected.sum(axis=1), atol=1e-4)
    assert ("call_genotype_probability" in ds) == (name != "a.pgen")
    if name != "a.pgen":
        np.testing.assert_allclose(read_codings(ds, rows), expected[rows], atol=1e-4)
        selected = ds.isel(variants=[7, 2], samples=slice(None, None, -2))
        np.testing.assert_allclose(read_codings(selected), expected[[7, 2], :, ::-2], atol=1e-4)
    assert "call_dosage" not in gb.open_genotypes(directory / name, hard_calls=True)


def test_scans_equal_plink2s(directory, probabilities):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"IID": SAMPLE_IDS, "age": rng.normal(size=SAMPLE_COUNT).round(3)})
    table["height"] = (
        probabilities[30] @ [0, 1, 2] / 4 + table["age"] + rng.normal(size=SAMPLE_COUNT)
    ).round(3)
    table["asthma"] = 1 + (table["height"] + rng.normal(size=SAMPLE_COUNT) > 0)
    table.to_csv(pheno := directory / "p.tsv", sep="\t", index=False)
    require_tool(
        "plink2",
        "--pfile",
        directory / "a",
        "--pheno",
        pheno,
        "--pheno-name",
        "height,asthma",
        "--covar",
        pheno,
        "--covar-name",
        "age",
        "--glm",
        "hide-covar",
        "omit-ref",
        "no-firth",
        "--memory",
        640,
        "--out",
        directory / "glm",
    )
    linear, logistic = (
        pd.read_table(directory / f"glm.{name}") for name in ("height.glm.linear", "asthma.glm.logistic")
    )
    t, degrees = linear["T_STAT"], linear["OBS_CT"] - 2
    for name in ("a.vcf.gz", "a.bgen", "a.pgen", "a.vcz"):
        ds = gb.add_phenotypes(gb.open_genotypes(directory / name), pheno)
        results = gb.results(gb.scan(ds, ["height", "asthma"], covariates="age", mixed_model="off"))
        z_a, z_b = (
            stats.norm.isf(10 ** -results[f"mlog10p_{k}"] / 2) * np.sign(results[f"beta_{k}"]) for k in "ab"
        )
        np.testing.assert_allclose(z_a, t * np.sqrt(degrees / (degrees - 1 + t**2)), atol=0.02)
        np.testing.assert_allclose(z_b, logistic["Z_STAT"], atol=0.1)


@pytest.mark.parametrize("suffix", [".vcf", ".bcf"])
@pytest.mark.parametrize(
    ("form", "cells", "dominant", "recessive"),
    [
        (
            "HDS",
            ["0,0.01", "0.5,0.5", "0.99,1", "0.3", "."],
            [0.01, 0.75, 1, 0.3, NAN],
            [0, 0.25, 0.99, 0.3, NAN],
        ),
        (
            "DS:GP",
            ["0.3:0.7,0.3", "0.7:0.5,0.3,0.2", "1.2", ".:0,0,0"],
            [0.3, 0.5, 1, NAN],
            [0.3, 0.2, 0.2, NAN],
        ),
        (
            "GT:DS",
            ["0:0.2", "1:0.9", "0/1:0.8", "1/1", ".:0.4"],
            [0.2, 0.9, 0.8, 1, 0.4],
            [0.2, 0.9, 0, 1, 0.4],
        ),
        ("GT:DS", ["0:0.2", "1:1.8", "0/0:1e-2", "0/0:.5"], [0.1, 0.9, 0.01, 0.5], [0.1, 0.9, 0, 0]),
        (
            "GT:GP:FT",
            ["0/1:0.2,0.8,0:PASS", "0/1:0.2,0.8,0:low", "0/0:0.45,0.45,0"],
            [0.8, NAN, 0.5],
            [0, NAN, 0],
        ),
        ("GT:GP:DS", ["0/0:0.2,13,40:0.1", "0/1:25,0,31:1"], [0.1, 1], [0, 0]),
    ],
)
def test_vcf_fields_and_ploidy(tmp_path, suffix, form, cells, dominant, recessive):
    ds = open_record(tmp_path, form, cells, suffix=suffix)
    np.testing.assert_allclose(read_codings(ds)[0], [dominant, recessive], atol=1e-6)


@pytest.mark.parametrize("suffix", [".vcf", ".bcf"])
def test_dosages_of_a_multiallelic_site_are_split(tmp_path, suffix):
    cells = ["1/2:0.9,0.8:0.1,0.1,0.1,0,0.6,0.1", "2:0.1,0.7:0.2,0.1,0.7", "./.:.:."]
    ds = open_record(tmp_path, "GT:DS:GP", cells, "C,G", suffix)
    expected = [[[0.8, 0.1, NAN], [0.1, 0.1, NAN]], [[0.7, 0.7, NAN], [0.1, 0.7, NAN]]]
    np.testing.assert_allclose(read_codings(ds), expected, atol=1e-6)
    assert read_counts(ds).tolist() == [[1, 0, -1], [1, 2, -1]]


@pytest.mark.parametrize(
    ("form", "cells"),
    [
        ("GT:GP", ["0/0:0.2,13,40", "0/1:25,0,31"]),
        ("GT:DS:GP", ["0/0:0:1,0,0", "0/1:1.0:0,1,0"]),
        ("DS", ["0", "1"]),
    ],
)
def test_phred_scaled_and_certain_values_are_hard_calls(tmp_path, form, cells):
    ds = open_record(tmp_path, form, cells)
    assert (get_dosage_field(ds), read_counts(ds).tolist()) == ("", [[0, 1]])


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("0/1:1:-0.1,1,0", "a probability outside 0-1"),
        ("0/1:1:0.5,0.9,0", "a probability outside 0-1"),
        ("0/1:2.1:0,1,0", "a probability outside 0-1, or a dosage"),
        ("0/1:one:0,1,0", "'0/1:one:0,1,0' in column 12"),
        ("0/1/1:1:0,1,0", "'0/1/1:1:0,1,0' in column 12"),
        ("0/1:1:0,1,0\t0/1", "columns for 4 samples"),
    ],
)
def test_an_invalid_vcf_value_names_the_file_and_variant(tmp_path, cell, message):
    cells = ["0/0:0.1:0.9,0.1,0"] * 2
    records = [
        ("1", 5 + index, f"rs{index}", "A", "C", "GT:DS:GP", [*cells, last])
        for index, last in enumerate([cells[0], cell])
    ]
    (tmp_path / "a.vcf").write_text(format_vcf(records, 3))
    with pytest.raises(gb.InputError, match=rf"a\.vcf: variant rs1 at 1:6 has {message}"):
        read_codings(gb.open_genotypes(tmp_path / "a.vcf"))


def test_one_invalid_probability_does_not_make_a_file_phred_scaled(tmp_path):
    with pytest.raises(gb.InputError, match=r"a\.vcf: variant rs1 at 1:5 has a probability outside 0-1"):
        open_record(tmp_path, "GT:GP", [*["0/0:0.9,0.1,0"] * 9, "0/1:0,10,0"])


@pytest.mark.parametrize("name", ["a.vcf.gz", "a.bcf", "gzip.vcf.gz"])
def test_a_corrupt_bgzip_block_names_the_file_and_variant(directory, tmp_path, monkeypatch, name):
    monkeypatch.setattr("gwasbma.io.parsing.text._BLOCK_BYTES", 1 << 14)  # so the header's check ends early
    content = bytearray((directory / name).read_bytes())
    content[len(content) // 2] ^= 0xFF
    (tmp_path / name).write_bytes(content)
    with pytest.raises(gb.InputError, match=rf"{name}: a record after 1:\d+ is malformed, corrupt"):
        gb.open_genotypes(tmp_path / name)


def test_opening_skips_the_blocks_inside_long_lines(tmp_path, probabilities, monkeypatch):
    monkeypatch.setattr("gwasbma.io.parsing.text._BLOCK_BYTES", 1 << 14)
    dosages = np.tile(probabilities[10:16] @ [0, 1, 2], 20).round(3)
    records = [
        ("1", 5 + index, f"rs{index}", "A", "C", "DS", [*map("{:.12f}".format, row)])
        for index, row in enumerate(dosages.tolist())
    ]
    path = write_bgzf(tmp_path / "a.vcf.gz", format_vcf(records, dosages.shape[1]))
    np.testing.assert_allclose(gb.open_genotypes(path)["call_dosage"], dosages, atol=1e-6)
    content = bytearray(path.read_bytes())
    block_starts = [match.start() for match in re.finditer(re.escape(BGZF_END[:16]), content)]
    content[block_starts[-3] - 100] ^= 0xFF
    path.write_bytes(content)
    ds = gb.open_genotypes(path, sites={"id": ["rs0"]})
    np.testing.assert_allclose(ds["call_dosage"], dosages[:1], atol=1e-6)
    with pytest.raises(gb.InputError, match=r"a\.vcf\.gz: variant rs5 at 1:10 has a corrupt block"):
        read_codings(gb.open_genotypes(path))


def test_a_deflate_header_shows_whether_there_is_a_newline():
    rng = np.random.default_rng(0)
    for _ in range(200):
        alphabet = np.flatnonzero(rng.random(32) < rng.uniform(0.1, 0.9))
        plain = rng.choice([*alphabet, 65, 66], 3000).astype(np.uint8).tobytes()
        stream = np.frombuffer(zlib.compress(plain, wbits=-15), np.uint8)
        assert may_contain_newline(stream) == (b"\n" in plain)


@pytest.mark.parametrize("ref_first", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"bits": 8},
        {"bits": 16},
        {"bits": 11},
        {"layout": 1},
        {"bits": 8, "phased": True},
        {"bits": 20, "phased": True},
    ],
)
def test_bgen_probabilities(tmp_path, options, ref_first):
    stored = [(0.2, 0.6), (0.0, 1.0), None, (0.8, 0.2)]
    ds = gb.open_genotypes(
        write_bgen(tmp_path / "a.bgen", [(["C", "A"], stored)], SAMPLE_IDS[:4], **options),
        ref_first=ref_first,
    )
    first, second = np.array([pair or (NAN, NAN) for pair in stored]).T
    none, two = (
        ((1 - first) * (1 - second), first * second) if options.get("phased") else (1 - first - second, first)
    )
    expected = [1 - two, none] if ref_first else [1 - none, two]
    np.testing.assert_allclose(read_codings(ds)[0], expected, atol=1e-3)
    assert ds["variant_allele"].values.tolist() == [["C", "A"] if ref_first else ["A", "C"]]


@pytest.mark.parametrize("suffix", [".vcf", ".bcf"])
def test_dosages_after_records_of_calls_are_found(tmp_path, suffix):
    records = [
        ("1", 5, ".", "A", "C", "GT", ["0/1", "1/1"]),
        ("1", 6, ".", "A", "C", "GT:DS", ["0/1:0.6"] * 2),
    ]
    (tmp_path / "b.vcf").write_text(format_vcf(records, 2, ["1"]))
    require_tool(
        "bcftools",
        "view",
        "-Ov" if suffix == ".vcf" else "-Ou",
        "-o",
        tmp_path / f"a{suffix}",
        tmp_path / "b.vcf",
    )
    np.testing.assert_allclose(
        gb.open_genotypes(tmp_path / f"a{suffix}")["call_dosage"], [[1, 2], [0.6, 0.6]]
    )


def test_bgen_haploid_and_multiallelic_probabilities(tmp_path):
    variants = [
        (["C", "A"], [(0.2,), (0.2, 0.4)]),
        (["C", "G", "A"], [(0.2, 0.2, 0, 0.4, 0), (0, 0, 0.6, 0, 0.2)]),
    ]
    ds = gb.open_genotypes(write_bgen(tmp_path / "a.bgen", variants, SAMPLE_IDS[:2]))
    expected = [[[0.2, 0.6], [0.2, 0.2]], [[0.8, 0], [0.2, 0]], [[0.2, 0.8], [0, 0.6]]]
    np.testing.assert_allclose(read_codings(ds), expected, atol=1e-6)
    with pytest.raises(gb.InputError, match=r"b\.bgen: variant rs0 at 01:1 has a probability outside 0-1"):
        gb.open_genotypes(write_bgen(tmp_path / "b.bgen", [(["C", "A"], [(0.6, 0.6)])], SAMPLE_IDS[:1]))


@pytest.mark.parametrize(
    ("name", "index"), [("a.vcf.gz", "--tbi"), ("a.vcf.gz", "--csi"), ("a.bcf", "--csi")]
)
def test_an_index_skips_the_records_that_are_not_requested(
    directory, probabilities, tmp_path, monkeypatch, name, index
):
    (path := tmp_path / name).write_bytes((directory / name).read_bytes())
    require_tool("bcftools", "index", index, path)
    codec, offsets = vcf_records.BinaryCodec if name == "a.bcf" else vcf_records.TextCodec, set()
    read_record = codec.read_record
    monkeypatch.setattr(
        codec, "read_record", lambda self, reader: offsets.add(reader.tell()) or read_record(self, reader)
    )
    sites = pd.DataFrame({"contig": "chr1", "position": [20_000, 620_000, 620_001, 1_200_000]})
    ds = gb.open_genotypes(path, sites=sites)
    np.testing.assert_allclose(read_codings(ds), to_codings(probabilities)[[0, 30, 59]], atol=1e-4)
    assert len(offsets) < VARIANT_COUNT // 2
    assert gb.open_genotypes(path, sites={"id": ["rs7", "1:160000"]})["variant_id"].values.tolist() == ["rs7"]


def test_a_corrupt_block_that_an_index_points_to_names_the_file_and_position(
    directory, tmp_path, monkeypatch
):
    monkeypatch.setattr("gwasbma.io.parsing.text._BLOCK_BYTES", 1 << 14)
    (path := tmp_path / "a.vcf.gz").write_bytes(content := bytearray((directory / "a.vcf.gz").read_bytes()))
    require_tool("bcftools", "index", "--tbi", path)
    position, offset = read_index(str(path), [])[0][0].anchors[40]
    content[(offset >> 16) + 200] ^= 0xFF
    path.write_bytes(content)
    with pytest.raises(gb.InputError, match=rf"a\.vcf\.gz has a corrupt block near 1:{position}\."):
        gb.open_genotypes(path, sites={"contig": ["1"], "position": [position]})


def test_a_bgi_index_skips_the_variants_that_are_not_requested(directory, probabilities, tmp_path, caplog):
    content = bytearray((directory / "a.bgen").read_bytes())
    starts = [
        content.index(len(name).to_bytes(2, "little") + name + bytes([len(name) + 1, 0]) + b"rs")
        for name in (b"v%d" % index for index in range(VARIANT_COUNT))
    ]
    content[starts[20] : starts[21]] = b"\xff" * (starts[21] - starts[20])  # unreadable without the index
    (path := tmp_path / "a.bgen").write_bytes(content)
    with closing(sqlite3.connect(f"{path}.bgi")) as database, database:
        database.execute("CREATE TABLE Variant (position, rsid, file_start_position)")
        database.executemany(
            "INSERT INTO Variant VALUES (?, ?, ?)",
            [(index + 1, f"rs{index}", start) for index, start in enumerate(starts)],
        )
        database.execute("CREATE TABLE Metadata (file_size, first_1000_bytes)")
        database.execute("INSERT INTO Metadata VALUES (?, ?)", (len(content), content[:1000]))
    ds = gb.open_genotypes(path, sites={"id": ["rs40", "rs3"]})
    np.testing.assert_allclose(read_codings(ds), to_codings(probabilities)[[3, 40]], atol=1e-4)
    path.write_bytes(content + b"\0")
    with pytest.raises(gb.InputError, match="corrupt after variant rs19"):
        gb.open_genotypes(path, sites={"id": ["rs40"]})
    assert "made for another file" in caplog.text


def test_a_sample_that_a_file_lacks_counts_in_no_call_rate(directory, probabilities, tmp_path):
    whole = gb.open_genotypes(directory / "a.vcz")
    for name, variants, samples in (
        ("a", slice(30), slice(None, 150, -1)),
        ("b", slice(30, None), slice(900)),
    ):
        gb.convert(whole.isel(variants=variants, samples=samples), tmp_path / f"{name}.vcz")
    gb.convert([tmp_path / "a.vcz", tmp_path / "b.vcz"], tmp_path / "joined.vcz")
    expected = to_codings(probabilities)
    expected[:30, :, :151] = expected[30:, :, 900:] = NAN
    for names in (["a", "b"], ["joined"]):
        ds = gb.open_genotypes(tmp_path / f"{name}.vcz" for name in names)
        order = ds["sample_id"].values.astype(int)
        np.testing.assert_allclose(read_codings(ds), expected[:, :, order], atol=1e-4)
        for hard_calls in (False, True):
            table = gb.results(
                gb.scan(ds.assign(sample_y=("samples", order // 600)), "y", hard_calls=hard_calls)
            )
            assert table["n"].tolist() == np.isfinite(expected[:, 0]).sum(axis=1).tolist()
            assert not table["qc"].str.contains("call_rate|missingness").any()


def test_sgkit_opens_a_store_of_dosages(directory, probabilities, tmp_path):
    ds = sgkit.load_dataset(directory / "a.vcz")
    np.testing.assert_allclose(ds["call_genotype_probability"], probabilities, atol=2e-5)
    np.testing.assert_allclose(ds["call_dosage"], probabilities @ [0, 1, 2], atol=2e-5)
    np.testing.assert_allclose(read_codings(ds), to_codings(probabilities), atol=2e-5)
    selected = ds.isel(variants=slice(9)).drop_vars("call_genotype").drop_encoding().compute()
    selected.to_zarr(
        tmp_path / "saved.vcz",
        zarr_format=2,
        encoding={"call_dosage": ds["call_dosage"].encoding | {"chunks": None}},
    )
    np.testing.assert_allclose(
        read_codings(gb.open_genotypes(tmp_path / "saved.vcz")), to_codings(probabilities)[:9], atol=2e-5
    )


def test_a_store_mixes_formats_and_reads_any_rows(directory, probabilities, tmp_path, monkeypatch):
    monkeypatch.setattr("gwasbma.genotypes.vcz.convert._MAX_DOSAGE_CHUNK_CALLS", 150 * SAMPLE_COUNT)
    rows = np.arange(290) % VARIANT_COUNT
    values = np.where(rows[:, None, None] == 3, NAN, probabilities[rows])
    ds = build_dataset(np.zeros(values.shape[:2], int)).assign(
        call_dosage=(("variants", "samples"), probabilities[rows] @ [0, 1, 2]),
        call_genotype_probability=(("variants", "samples", "genotypes"), values),
    )
    gb.convert(ds, store := tmp_path / "a.vcz")
    opened = gb.open_genotypes(store)
    np.testing.assert_allclose(opened["call_genotype_probability"], values, atol=2e-5)
    for selected in ([144], [0, 3, 65, 66, 131, 145, 289]):
        np.testing.assert_allclose(
            read_codings(opened, selected).sum(axis=1), ds["call_dosage"][selected], atol=2e-5
        )
    for key, problem in (
        ("gwasbma/dosages/1", "is corrupt or truncated at variant 290"),
        ("call_dosage/1.0", "is missing, corrupt or edited, from variant 146"),
    ):
        content = bytearray((store / key).read_bytes())
        content[-100] ^= 1
        (store / key).write_bytes(content)
        with pytest.raises(gb.InputError, match=rf"a\.vcz: the chunk {key} {problem}"):
            read_codings(opened)


def test_a_bio2zarr_store_with_dosages_and_a_multiallelic_site(tmp_path):
    ds = build_dataset(np.array([[0, 1, 2], [1, 1, 0], [2, 0, 1]])).drop_vars("variant_allele")
    ds["variant_allele"] = (
        ("variants", "alleles"),
        np.array([["A", "C", ""], ["A", "C", "G"], ["T", "C", ""]], object),
    )
    ds["call_genotype"][1] = [[1, 2], [2, -2], [0, 0]]
    dosages = [
        [[0.1, NAN], [0.9, NAN], [1.8, NAN]],
        [[0.9, 0.8], [0.1, 0.7], [0, 0]],
        [[2, NAN], [0, NAN], [NAN, NAN]],
    ]
    ds["call_DS"] = ("variants", "samples", "alt_alleles"), np.array(dosages, np.float32)
    ds.to_zarr(
        store := tmp_path / "a.vcz",
        zarr_format=2,
        encoding={"call_DS": {"chunks": (2, 2, 2)}},
        write_empty_chunks=True,
    )
    opened = gb.open_genotypes(store)
    assert (get_dosage_field(opened), get_variant_table(opened)["alt"].to_pylist()) == ("call_DS", [*"CCGC"])
    assert read_counts(opened).tolist() == [[0, 1, 2], [1, 0, 0], [1, 2, 0], [2, 0, 1]]
    expected = [[0.1, 0.9, 1.8], [0.9, 0.2, 0], [0.8, 1.4, 0], [2, 0, 1]]
    np.testing.assert_allclose(opened["call_dosage"], expected, atol=1e-6)
    loaded = sgkit.load_dataset(store).isel(variants=[0, 2])
    assert get_dosage_field(loaded) == "call_DS"
    np.testing.assert_allclose(read_codings(loaded).sum(axis=1), expected[::3], atol=1e-6)
    assert get_dosage_field(gb.open_genotypes(store, hard_calls=True)) == ""
    (store / "call_DS/0.0.0").unlink()
    with pytest.raises(gb.InputError, match=r"call_DS/0\.0\.0 is missing"):
        gb.open_genotypes(store)


@pytest.mark.parametrize(("name", "width"), [("call_GP", 3), ("call_HDS", 2)])
@pytest.mark.parametrize("has_values", [False, True])
def test_a_field_that_only_the_vcf_header_declares_is_ignored(tmp_path, name, width, has_values):
    values = np.full((4, 3, width), NAN, np.float32)
    values[3] = 0.3 if has_values else NAN
    ds = build_dataset(np.ones((4, 3), int))
    ds["call_DS"] = ("variants", "samples"), np.full((4, 3), 0.9, np.float32)
    ds[name] = ("variants", "samples", "values"), values
    encoding = {name: {"chunks": (2, 3, width)}}
    ds.to_zarr(tmp_path / "a.vcz", zarr_format=2, encoding=encoding, write_empty_chunks=True)
    opened = gb.open_genotypes(tmp_path / "a.vcz")
    assert get_dosage_field(opened) == (f"call_DS and {name}" if has_values else "call_DS")
    assert ("call_genotype_probability" in opened) == has_values
