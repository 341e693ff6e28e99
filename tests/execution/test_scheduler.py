"""Commands on `dask scheduler` and `dask worker`, as separate processes."""

import json
import os
import shutil
import socket
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from distributed import Client

import gwasbma as gb
from benchmarks.cluster_processes import LOOPBACK, Processes, wait_until
from gwasbma.execution.blocks import map_blocks
from gwasbma.execution.checkpoints import BlockSink
from gwasbma.execution.tasks import broadcast_value, create_task
from gwasbma.genotypes.formats.plink import Bed
from gwasbma.prediction.fitting import FAST_LEAVE_ONE_OUT_METHODS
from gwasbma.prediction.model import METHODS
from gwasbma.stats.screening import Screening
from tests.execution.conftest import (
    BLOCKS,
    SAMPLES,
    VARIANTS,
    Cluster,
    list_checkpoints,
    read_result_files,
    start_command,
)
from tests.family import literal
from tests.family.test_genotypes import write_bed
from tests.studies import read_variants

# Each process sees its own working directory here, which simulates machines with private disks.
PRIVATE_DISK = Path("/proc/self/cwd")
needs_private_disks = pytest.mark.skipif(not PRIVATE_DISK.exists(), reason="needs Linux's /proc")


def assert_one_error(output, *phrases):
    assert output.count("Error: ") == 1
    assert "Traceback" not in output
    assert all(phrase in output for phrase in phrases), output


def test_a_scan_equals_that_on_threads_and_hides_the_address(cluster, study, expected, tmp_path):
    run = start_command(*study.build_command()[:-1], f"--scheduler={cluster.address}", "-o", tmp_path / "out")
    stdout, stderr = run.communicate()
    assert (run.returncode, stderr) == (0, b"")
    found = read_result_files(tmp_path / "out")
    saved = found.pop(Path("report.html")) + (tmp_path / "out/summary.json").read_bytes()
    assert found == expected
    assert cluster.address.removeprefix("tcp://").encode() not in stdout + saved


def test_a_killed_worker_changes_nothing(cli, cluster, study, expected, tmp_path):
    def kill_and_release():
        worker = cluster.wait_for_stalled_worker()
        worker.kill()
        worker.wait()
        cluster.gate.unlink()

    cluster.close_gate()
    threading.Thread(target=kill_and_release, daemon=True).start()
    cli(*study.build_command(), "--scheduler", cluster.file, "-o", tmp_path / "out")
    assert sum(worker.poll() is None for worker in cluster.workers) == 1
    assert read_result_files(tmp_path / "out") == expected


def test_a_killed_client_resumes(cli, cluster, study, expected, tmp_path, keep_at_once):
    command = *study.build_command(), "--scheduler", cluster.address, "-o", tmp_path / "out"
    cluster.close_gate()
    client = start_command(*command)
    try:
        cluster.wait_for_stalled_worker()
        wait_until(lambda: len(list_checkpoints(tmp_path)) >= 2)
        assert "Another run is writing" in cli(*command, exit_code=2)
    finally:
        client.kill()
        client.communicate()
    cluster.gate.unlink()
    assert f"of {BLOCKS} blocks from an unfinished run" in cli(*command)
    assert 0 < json.loads((tmp_path / "out/summary.json").read_text())["provenance"]["reused_blocks"] < BLOCKS
    assert read_result_files(tmp_path / "out") == expected
    assert os.listdir(tmp_path) == ["out"]


def test_a_corrupt_or_missing_chunk_is_named(cli, cluster, small_study, tmp_path):
    store, chunk = tmp_path / "g.vcz", "gwasbma/packed/0.0"
    cli("convert", small_study.bed, "-o", store, "--scheduler", cluster.address)
    options = "--scheduler", cluster.address, "-o", tmp_path / "out"
    with (store / chunk).open("r+b") as file:
        file.write(bytes(100))
    assert_one_error(cli(*small_study.build_command(genotypes=store), *options, exit_code=2), chunk)
    (store / chunk).unlink()
    assert_one_error(cli(*small_study.build_command(genotypes=store), *options, exit_code=2), chunk)
    assert not (tmp_path / "out").exists()


@contextmanager
def record_traffic(address):
    """Yield the address of a proxy to the scheduler, and the bytes that it has forwarded."""
    traffic, port = [], int(address.rpartition(":")[2])

    def relay_bytes(source, sink):
        traffic.append(stream := bytearray())
        with suppress(OSError), source:
            while chunk := source.recv(1 << 20):
                stream += chunk
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_WR)

    def accept_connections():
        with suppress(OSError):
            while True:
                ends = server.accept()[0], socket.create_connection((LOOPBACK, port))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=relay_bytes, args=pair, daemon=True).start()

    with socket.create_server((LOOPBACK, 0)) as server:
        threading.Thread(target=accept_connections, daemon=True).start()
        yield f"tcp://{LOOPBACK}:{server.getsockname()[1]}", traffic
        server.shutdown(socket.SHUT_RDWR)


def count_sampled_rows(traffic, bed):
    """Count the sampled variants of which eight packed bytes occur in `traffic`."""
    starts = np.fromfile(bed, "<u8", offset=3).reshape(VARIANTS, SAMPLES // 32)
    signatures = [row[np.argmax([len(set(item.tobytes())) for item in row[:20]])] for row in starts[::400]]
    stream = b"".join(traffic)
    return sum(item.tobytes() in stream for item in signatures)


def count_whole_rows(traffic, bed, n_variants):
    stream = b"".join(traffic)
    return sum(
        row.tobytes() in stream for row in np.fromfile(bed, np.uint8, offset=3).reshape(n_variants, -1)
    )


@pytest.fixture
def without_screen(monkeypatch):
    """Skip the QC screen, the one step that sends calls to the client."""
    monkeypatch.setattr(Screening, "panel", None)


def test_the_screen_sends_the_calls_of_up_to_4096_variants(cli, cluster, study, tmp_path):
    with record_traffic(cluster.address) as (address, traffic):
        cli(*study.build_command(), "--no-finemap", "--scheduler", address, "-o", tmp_path / "out")
    assert sum(map(len, traffic)) < 4096 * SAMPLES / 4 + study.bed.stat().st_size / 10


@pytest.mark.usefixtures("without_screen")
def test_other_genotypes_reach_neither_client_nor_scheduler(cli, cluster, study, tmp_path, monkeypatch):
    monkeypatch.setattr(Bed, "iter_tiles", lambda *_: pytest.fail("the client read genotypes"))
    with record_traffic(cluster.address) as (address, traffic):
        # Fine-mapping also sends the null model. The test with components searches its traffic.
        cli(*study.build_command(), "--no-finemap", "--scheduler", address, "-o", tmp_path / "plain")
        assert sum(map(len, traffic)) < study.bed.stat().st_size / 10
        assert count_sampled_rows(traffic, study.bed) == 0
        with Client(address):  # the search does find genotypes that are asked for
            read_variants(gb.open_genotypes(study.bed), np.array([0, 400]))
        assert count_sampled_rows(traffic[-8:], study.bed) == 2


@pytest.mark.usefixtures("without_screen")
def test_components_training_and_scoring_leave_genotypes_on_the_workers(
    cli, cluster, small_study, tmp_path, monkeypatch
):
    monkeypatch.setattr("gwasbma.genotypes.blocks._MIN_BLOCK_CALLS", 1 << 16)
    method_options = [f"--method={name}" for name in METHODS]
    jobs = {
        "pcs": (*small_study.build_command(), "--pcs", 1),
        "folds": (
            *small_study.build_command("train"),
            *method_options,
            "--cv",
            3,
            "--classifier",
            "ensemble",
        ),
        "one-out": (
            *small_study.build_command("train"),
            *(f"--method={name}" for name in FAST_LEAVE_ONE_OUT_METHODS),
            "--cv",
            "loo",
        ),
        "risks": ("predict", tmp_path / "folds/nested", small_study.bed, "--no-report"),
    }
    cli(*jobs["pcs"], "-o", tmp_path / "threads")
    monkeypatch.setattr(Bed, "iter_tiles", lambda *_: pytest.fail("the client read genotypes"))
    with record_traffic(cluster.address) as (address, traffic):
        for name, command in jobs.items():
            cli(*command, "--scheduler", address, "-o", tmp_path / name)
        assert count_whole_rows(traffic, small_study.bed, 400) == 0
        with Client(address):
            read_variants(gb.open_genotypes(small_study.bed), np.array([0, 7]))
        assert count_whole_rows(traffic, small_study.bed, 400) == 2
    assert read_result_files(tmp_path / "pcs") == read_result_files(tmp_path / "threads")


def test_linkage_leaves_genotypes_on_the_workers(cli, cluster, tmp_path, monkeypatch):
    rng, cm = np.random.default_rng(0), np.arange(1, 1201, 10.0)  # long enough to be searched for twins
    sibships = [literal.draw_sibship(2, np.full((len(cm), 2), 0.5), cm, rng) for _ in range(40)]
    ds = gb.open_pedigree(literal.write_study(tmp_path, sibships, rng.normal(size=(40, 2)).round(3), cm))
    bed = write_bed(ds, tmp_path / "snps", cm=cm, positions=1)
    command = "linkage", bed, "--replicates", 100, "--no-report"
    cli(*command, "-o", tmp_path / "threads")
    unpacked = gb.open_genotypes(bed)["call_genotype"].values
    monkeypatch.setattr(Bed, "iter_tiles", lambda *_: pytest.fail("the client read genotypes"))
    with record_traffic(cluster.address) as (address, traffic):
        cli(*command, "--scheduler", address, "-o", tmp_path / "workers")
    assert count_whole_rows(traffic, bed, len(cm)) == 0
    stream = b"".join(traffic)
    assert not any(row.tobytes() in stream for row in (*unpacked[::20], *unpacked.transpose(1, 0, 2)[::20]))
    assert read_result_files(tmp_path / "workers") == read_result_files(tmp_path / "threads")


@needs_private_disks
def test_workers_need_not_see_the_results(cli, cluster, study, expected, tmp_path, interrupted, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = *study.build_command(), "--scheduler", cluster.address, "-o", PRIVATE_DISK / "out"
    interrupted(*command)
    assert "reused 5 of" in cli(*command)
    assert read_result_files(tmp_path / "out") == expected


@needs_private_disks
def test_workers_must_see_the_same_genotypes(cli, cluster, study, tmp_path, monkeypatch):
    monkeypatch.chdir(study.directory)
    command = (
        *study.build_command(genotypes=PRIVATE_DISK / "discovery"),
        "--scheduler",
        cluster.address,
        "-o",
        tmp_path,
    )
    assert_one_error(cli(*command, exit_code=2), "cannot reach", "discovery.bed")
    stale = Path(shutil.copy(study.bed, cluster.directory))
    with stale.open("r+b") as file:
        file.seek(100)
        file.write(bytes(100))
    assert_one_error(cli(*command, exit_code=2), "has a different file at", "discovery.bed")
    stale.unlink()


@contextmanager
def run_other_version_worker(cluster, directory, version):
    """A worker with another `gwasbma/version.py`."""
    (directory / "gwasbma").mkdir()
    (directory / "gwasbma/version.py").write_text(version)
    package = f"from gwasbma.version import __version__; __path__ += {list(gb.__path__)}"
    (directory / "gwasbma/__init__.py").write_text(package)
    worker = cluster.add_worker(PYTHONPATH=str(directory))
    try:
        yield
    finally:
        worker.terminate()
        worker.wait()


@pytest.mark.parametrize(
    ("version", "phrase"),
    [("__version__ = '0.0.1'", "has gwasbma 0.0.1"), ("raise ModuleNotFoundError", "has no gwasbma")],
)
def test_a_worker_of_another_version_is_refused(cli, cluster, study, tmp_path, version, phrase):
    with run_other_version_worker(cluster, tmp_path, version):
        output = cli(
            *study.build_command(), "--scheduler", cluster.address, "-o", tmp_path / "out", exit_code=2
        )
        assert_one_error(output, "The worker tcp://", phrase, gb.__version__)
        with Client(cluster.address), pytest.raises(gb.InputError, match=phrase):
            ds = gb.add_phenotypes(gb.open_genotypes(study.bed), study.directory / "phenotypes.tsv")
            gb.results(gb.scan(ds, "Da"))


def test_a_late_worker_of_another_version_is_refused(cluster, study, tmp_path):
    cluster.close_gate()
    run = start_command(
        *study.build_command(), "--scheduler", cluster.address, "-o", tmp_path / "out", text=True
    )
    cluster.wait_for_stalled_worker()
    with run_other_version_worker(cluster, tmp_path, "__version__ = '0.0.1'"):
        assert_one_error(run.communicate(timeout=300)[1], "has gwasbma 0.0.1")
    assert run.returncode == 2


def test_every_task_checks_its_worker(cluster, monkeypatch):
    monkeypatch.setattr("gwasbma.execution.tasks.__version__", "99")
    with Client(cluster.address), pytest.raises(gb.InputError, match="this run uses gwasbma 99"):
        create_task(abs, -1).compute()


def test_an_unreachable_scheduler_is_one_message(cli, study, tmp_path, monkeypatch):
    monkeypatch.setattr("gwasbma.execution.connect._CONNECT_TIMEOUT", 0.2)
    with socket.socket() as unlistening:
        unlistening.bind((LOOPBACK, 0))
        for address in (f"tcp://{LOOPBACK}:{unlistening.getsockname()[1]}", f"tcp://{LOOPBACK}:port"):
            output = cli(*study.build_command(), "--scheduler", address, "-o", tmp_path / "out", exit_code=2)
            assert_one_error(output, "No Dask scheduler answered")
            assert create_task(abs, -1).compute() == 1  # on threads: the failed client is gone
    assert not os.listdir(tmp_path)


def test_a_run_times_out_after_its_last_worker_leaves(cli, study, tmp_path, keep_at_once, monkeypatch):
    monkeypatch.setenv("GWASBMA_WORKER_TIMEOUT", "0.5")
    with Cluster(tmp_path, {}) as cluster:
        cluster.add_stalling_worker()
        cluster.close_gate()
        threading.Thread(target=lambda: cluster.wait_for_stalled_worker().kill(), daemon=True).start()
        output = cli(
            *study.build_command(), "--scheduler", cluster.address, "-o", tmp_path / "out", exit_code=1
        )
    assert_one_error(output, "All workers have left", "no workers for 0.5 s")


def test_a_run_times_out_if_its_last_worker_leaves_with_a_finished_result(tmp_path, monkeypatch):
    def kill_and_gather(futures, **options):
        if futures:
            worker.kill()
            worker.wait()
        return gather(futures, **options)

    monkeypatch.setenv("GWASBMA_WORKER_TIMEOUT", "0.5")
    with Processes(tmp_path) as processes, Client(processes.address) as client:
        worker, gather = processes.add_worker(), client.gather
        monkeypatch.setattr(client, "gather", kill_and_gather)
        with pytest.raises(gb.InputError, match="has had no workers"):
            map_blocks(abs, [(-1,)], BlockSink())


def test_a_slow_sink_limits_the_results_on_the_cluster(cluster, tmp_path):
    class CountingSink(BlockSink):
        def write_block(self, index, result):
            time.sleep(0.01)
            super().write_block(index, result)
            backlogs.append(len(os.listdir(tmp_path)) - len(self))

    backlogs, mode = [], broadcast_value(0o700)
    with Client(cluster.address):
        sink = map_blocks(os.mkdir, [(tmp_path / str(index), mode) for index in range(100)], CountingSink())
    assert len(sink) == 100
    assert max(backlogs) <= 24


def test_a_lost_scheduler_is_one_message(study, tmp_path):
    with Processes(tmp_path) as empty:
        run = start_command(
            *study.build_command(), "--scheduler", empty.address, "-o", tmp_path / "out", text=True
        )
        assert any("no workers yet" in line for line in run.stdout)
    assert_one_error(run.communicate()[1], "The scheduler was lost")
    assert run.returncode == 2
