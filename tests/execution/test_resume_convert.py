import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from threading import Thread

import dask
import numpy as np
import pytest

import gwasbma as gb
from gwasbma.genotypes.vcz import convert
from gwasbma.genotypes.vcz.staging import UNFINISHED
from gwasbma.storage.provenance import describe_inputs, find_named_inputs
from tests.execution.conftest import read_result_files
from tests.genotypes.literal import build_vcf_records, draw_counts, format_vcf, read_counts, write_bgen
from tests.studies import write_bed

CHUNK_COUNT = 6
KILLED_IN_THE_FOURTH_CHUNK = """
import os, signal
from gwasbma.cli.main import main
from gwasbma.genotypes.vcz import convert
from gwasbma.storage.directory import Directory
convert._MAX_CHUNK_VARIANTS, put, checksum_keys = 10, Directory.write_bytes, []
def put_or_die(self, key, content):
    if key.startswith("gwasbma/seals/") and key.endswith(".0"):
        checksum_keys.append(key)
    if len(checksum_keys) == 4:
        os.kill(os.getpid(), signal.SIGKILL)
    put(self, key, content)
Directory.write_bytes = put_or_die
main()
"""


@pytest.fixture
def counts(monkeypatch, keep_at_once):
    monkeypatch.setattr("gwasbma.genotypes.vcz.convert._MAX_CHUNK_VARIANTS", 10)
    return draw_counts()


@pytest.fixture
def bed(counts, tmp_path):
    (tmp_path / "in").mkdir()
    return write_bed(tmp_path / "in/g", counts)


@contextmanager
def record_writes(monkeypatch, *, stop_after=None):
    """Yield the indices of the variant chunks written, and raise KeyboardInterrupt after `stop_after`."""
    written, write_variant_chunk = [], convert.write_variant_chunk

    def record_and_write(copy, mask, index, calls):
        if len(written) == stop_after:
            raise KeyboardInterrupt
        written.append(index)
        return write_variant_chunk(copy, mask, index, calls)

    with monkeypatch.context() as patch:
        patch.setattr(convert, "write_variant_chunk", record_and_write)
        yield written


def read_store_files(store):
    """Return the files that hold no modification times."""
    files = read_result_files(store)
    return {key: value for key, value in files.items() if {"seals", "dosage_index"}.isdisjoint(key.parts)}


def test_a_killed_conversion_resumes(cli, bed, tmp_path, monkeypatch):
    command = "convert", str(bed), "-o", str(tmp_path / "g.vcz")
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_THE_FOURTH_CHUNK, *command, "--threads", "1"])
    assert killed.returncode == -signal.SIGKILL
    assert not (tmp_path / "g.vcz").exists()
    with record_writes(monkeypatch) as written:
        assert f"reused 3 of {CHUNK_COUNT} blocks" in cli(*command, "--threads", 2)
    assert len(written) == CHUNK_COUNT - 3
    assert sorted(os.listdir(tmp_path)) == ["g.vcz", "in"]
    cli("convert", bed, "-o", tmp_path / "uninterrupted.vcz")
    assert read_store_files(tmp_path / "g.vcz") == read_store_files(tmp_path / "uninterrupted.vcz")


def test_a_conversion_of_dosages_resumes_and_rewrites_damaged_chunks(cli, counts, tmp_path, monkeypatch):
    variants = [(["C", "A"], [(0.4 * max(count, 0), 0.2) for count in row]) for row in counts[:, :5].tolist()]
    bgen = write_bgen(tmp_path / "g.bgen", variants, list("abcde"))
    command = "convert", bgen, "-o", tmp_path / "g.vcz", "--threads", 1
    with record_writes(monkeypatch, stop_after=4) as written:
        cli(*command, exit_code=1)
    for key in (f"gwasbma/dosages/{written[0]}", f"call_genotype_probability/{written[1]}.0.1"):
        (path,) = tmp_path.rglob(key)
        path.write_bytes(path.read_bytes()[:-1])
    assert f"reused 2 of {CHUNK_COUNT} blocks" in cli(*command)
    cli("convert", bgen, "-o", tmp_path / "uninterrupted.vcz")
    assert read_store_files(tmp_path / "g.vcz") == read_store_files(tmp_path / "uninterrupted.vcz")


@pytest.mark.parametrize(
    "chunk", ["call_genotype/{}.0.0", "call_genotype_mask/{}.0.0", "gwasbma/packed/{}.0"]
)
def test_a_damaged_variant_chunk_is_written_again(cli, bed, counts, tmp_path, monkeypatch, chunk):
    command = "convert", bed, "-o", tmp_path / "g.vcz", "--threads", 1
    with record_writes(monkeypatch, stop_after=3) as first:
        cli(*command, exit_code=1)
    os.truncate(tmp_path / ".g.vcz.unfinished" / chunk.format(first[0]), 20)
    with record_writes(monkeypatch) as second:
        assert "reused 2 of" in cli(*command)
    assert first[0] in second
    assert (read_counts(gb.open_genotypes(tmp_path / "g.vcz")) == counts).all()


def test_other_genotypes_are_not_resumed(cli, bed, counts, tmp_path, monkeypatch):
    command = "convert", bed, "-o", tmp_path / "g.vcz", "--threads", 1
    with record_writes(monkeypatch, stop_after=3):
        cli(*command, exit_code=1)
    write_bed(bed, counts[::-1])
    assert "reused" not in cli(*command)
    assert (read_counts(gb.open_genotypes(tmp_path / "g.vcz")) == counts[::-1]).all()


def test_a_selection_from_a_pipe_is_not_resumed(cli, bed, counts, tmp_path, monkeypatch):
    os.mkfifo(pipe := tmp_path / "keep")

    def convert_samples(samples, **options):
        lines = "".join(f"p{sample} p{sample}\n" for sample in samples)
        Thread(target=pipe.write_text, args=[lines], daemon=True).start()
        return cli("convert", bed, "--keep", pipe, "-o", tmp_path / "g.vcz", "--threads", 1, **options)

    with record_writes(monkeypatch, stop_after=3):
        convert_samples([1, 2, 3], exit_code=1)
    convert_samples([4, 5, 6])
    assert (read_counts(gb.open_genotypes(tmp_path / "g.vcz")) == counts[:, 4:7]).all()
    assert describe_inputs([pipe]) == [{"path": str(pipe), "bytes": None, "fingerprint": None}]


def test_any_file_of_a_fileset_names_them_all(tmp_path):
    names = sorted(str(tmp_path / f"g.{suffix}") for suffix in ("pgen", "psam", "pvar.zst"))
    for name in names:
        Path(name).touch()
    assert all(find_named_inputs([name]) == names for name in names)


def test_a_run_yields_to_one_on_another_machine(bed, tmp_path, monkeypatch):
    marker = tmp_path / ".g.vcz.unfinished" / UNFINISHED
    written = []
    monkeypatch.setattr(
        convert, "write_variant_chunk", lambda *_: written.append(marker.write_text("another")) or np.zeros(1)
    )
    with dask.config.set(scheduler="synchronous"), pytest.raises(gb.InputError, match="Another run began"):
        gb.convert(bed, tmp_path / "g.vcz")
    assert len(written) == 1
    assert marker.exists()


def test_a_store_on_s3_is_replaced_only_when_complete_and_without_touching_its_bucket(
    cli, s3, bed, counts, monkeypatch
):
    monkeypatch.setattr(convert, "_MAX_CHUNK_VARIANTS", 14)  # four chunks, as each costs many requests
    s3.pipe_file("bucket/g1.vcz/notes", b"the user's")
    url = "s3://bucket/g[1].vcz"  # as a pattern, it would match the user's directory
    command = "convert", bed, "-o", url, "--threads", 1, "--force"
    with record_writes(monkeypatch, stop_after=3):
        cli(*command, exit_code=1)
    with pytest.raises(gb.InputError):
        gb.open_genotypes(url)
    assert "reused 3 of" in cli(*command)
    write_bed(bed, counts[::-1])
    with record_writes(monkeypatch, stop_after=2):
        cli(*command, exit_code=1)
    assert (read_counts(gb.open_genotypes(url)) == counts).all()
    assert "reused 2 of" in cli(*command)
    assert (read_counts(gb.open_genotypes(url)) == counts[::-1]).all()
    with pytest.raises(gb.InputError, match="inside its bucket"):
        gb.convert(bed, "s3://bucket")
    assert s3.ls("bucket") == ["bucket/g1.vcz", "bucket/g[1].vcz"]


@pytest.fixture
def vcf(counts, tmp_path, monkeypatch):
    """Return a VCF that is decoded in four parts."""
    path = tmp_path / "g.vcf"
    path.write_text(format_vcf(build_vcf_records(counts), counts.shape[1]))
    edges = [path.stat().st_size * part // 4 for part in range(5)]
    monkeypatch.setattr("gwasbma.genotypes.formats.vcf.split_byte_ranges", lambda _: list(pairwise(edges)))
    return path


def test_decoding_resumes_but_not_from_a_damaged_part(cli, vcf, counts, tmp_path, monkeypatch):
    command = "convert", vcf, "-o", tmp_path / "g.vcz", "--threads", 1
    with record_writes(monkeypatch, stop_after=0):
        cli(*command, exit_code=1)
    parts = list(tmp_path.glob(".gwasbma-*/checkpoints/*/files/*.bed"))
    assert len(parts) == 4
    parts[0].write_bytes(bytes(parts[0].stat().st_size))
    assert "reused 3 of 4 blocks" in cli(*command)
    assert (read_counts(gb.open_genotypes(tmp_path / "g.vcz")) == counts).all()
    assert sorted(os.listdir(tmp_path)) == ["g.vcf", "g.vcz"]


def test_a_scan_of_a_vcf_resumes_and_a_dry_run_decodes_nothing(cli, vcf, tmp_path, interrupted, monkeypatch):
    samples = gb.open_genotypes(vcf)["sample_id"].values
    (tmp_path / "p.tsv").write_text("IID y\n" + "".join(f"{id_} {i % 2}\n" for i, id_ in enumerate(samples)))
    inputs = vcf, "--pheno", tmp_path / "p.tsv", "--no-report"
    cli("scan", *inputs, "-o", tmp_path / "uninterrupted")
    interrupted("scan", *inputs, "-o", tmp_path / "out", after=4)
    output = cli("scan", *inputs, "-o", tmp_path / "out")
    assert "reused 4 of 4 blocks" in output
    assert read_result_files(tmp_path / "out") == read_result_files(tmp_path / "uninterrupted")

    cli("train", *inputs, "--method", "manb", "--cv", 0, "-o", tmp_path / "model")
    monkeypatch.setattr(
        "gwasbma.genotypes.formats.vcf._parse_all", lambda *_: pytest.fail("the calls were decoded")
    )
    for command in (["scan"], ["train", "--cv", 3], ["predict", tmp_path / "model"]):
        assert "53 variants" in cli(*command, *inputs, "--dry-run")
