"""Stores and results on S3, against moto's server."""

import json
import os
import threading
from base64 import b64encode
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import s3fs

from benchmarks.cluster_processes import LOOPBACK
from gwasbma import InputError
from gwasbma.storage.provenance import describe_inputs
from gwasbma.storage.results import fetch_results, read_summary
from tests.execution.conftest import KEY, SECRET, read_result_files
from tests.execution.test_result_directories import publish_results

# A URL has one lock on this machine, so each pytest worker needs its own.
OUT = f"s3://bucket/{os.getpid()}/runs/one"


def read_objects(fs, url=OUT):
    return {path.partition("runs/one/")[2]: fs.cat_file(path) for path in fs.find(url)}


def test_from_a_store_to_results_on_workers(cli, s3, cluster, study, expected, interrupted, monkeypatch):
    monkeypatch.setattr("gwasbma.genotypes.vcz.convert._MAX_CHUNK_VARIANTS", 1200)
    store, on_workers = "s3://bucket/g.vcz", ("--scheduler", cluster.address)
    messages = cli("convert", study.bed, "-o", store, *on_workers)
    command = *study.build_command(genotypes=store)[:-1], "-o", OUT, *on_workers
    interrupted(*command, after=1)
    assert not read_objects(s3)
    messages += cli(*command)
    assert "reused 1 of" in messages
    found = read_result_files(fetch_results(OUT))
    assert found.pop(Path("report.html"))
    assert found == expected
    described = read_summary(OUT, "scan")["provenance"]["inputs"][0]
    assert (described["path"], described["bytes"]) == (store, s3.du(store))
    everything = messages.encode() + b"".join(read_objects(s3).values())
    assert KEY.encode() not in everything
    assert SECRET.encode() not in everything

    interrupted(*command, "--force", after=1)
    s3.pipe_file(f"{store}/.zattrs", s3.cat_file(f"{store}/.zattrs") + b" ")
    assert "reused" not in cli(*command, "--force")


def test_a_fingerprint_is_the_same_at_any_location(s3, small_study):
    s3.put(str(small_study.directory), "bucket/copy", recursive=True)
    local, remote, other = describe_inputs(
        [small_study.directory, "s3://bucket/copy", "s3://bucket/copy/truth.tsv"]
    )
    assert local | {"path": ""} == remote | {"path": ""}
    assert other["fingerprint"] == describe_inputs([small_study.directory / "truth.tsv"])[0]["fingerprint"]
    assert other["fingerprint"] != local["fingerprint"]


def test_force_replaces_only_our_files(s3):
    publish_results(OUT, {"a[1].tsv": "old", "gone/b.tsv": "old", "g.vcz/.zgroup": "", "g.vcz/x/0": "old"})
    user_files = {"a1.tsv": b"mine", "gone/notes.txt": b"mine"}
    s3.pipe({f"{OUT}/{name}": content for name, content in user_files.items()})
    with pytest.raises(InputError, match="already holds results"):
        publish_results(OUT, {})
    before = read_objects(s3)
    with pytest.raises(InputError, match=r"a1\.tsv already exists"):
        publish_results(OUT, {"a1.tsv": "new"}, force=True)
    assert read_objects(s3) == before
    publish_results(OUT, {"a[1].tsv": "new"}, force=True)
    after = read_objects(s3)
    assert json.loads(after.pop("summary.json"))["files"] == ["a[1].tsv"]
    assert after == user_files | {"a[1].tsv": b"new"}


def fail_on_second_call(monkeypatch, method):
    calls, original = [], getattr(s3fs.S3FileSystem(), method)

    def call_or_fail(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise OSError("The connection broke")
        original(*arguments)

    monkeypatch.setattr(s3fs.S3FileSystem(), method, call_or_fail)


def test_a_failed_upload_leaves_the_previous_results(s3, monkeypatch):
    publish_results(OUT, {"a.tsv": "old"})
    before = read_objects(s3)
    fail_on_second_call(monkeypatch, "put_file")
    with pytest.raises(OSError, match="broke"):
        publish_results(OUT, {"a.tsv": "new", "b.tsv": "new"}, force=True)
    assert read_objects(s3) == before


def test_half_published_results_do_not_open_and_are_replaced(s3, monkeypatch):
    fail_on_second_call(monkeypatch, "cp_file")
    with pytest.raises(OSError, match="broke"):
        publish_results(OUT, {"a.tsv": "first", "b.tsv": "first"})
    assert "a.tsv" in read_objects(s3)
    with pytest.raises(InputError, match="has no summary"):
        read_summary(OUT)
    publish_results(OUT, {"b.tsv": "second"})
    assert read_objects(s3).keys() == {"b.tsv", "summary.json"}


def test_a_bucket_that_does_not_exist_is_refused_before_any_work(cli, s3, study):
    output = cli(*study.build_command(), "-o", "s3://absent/out", exit_code=2)
    assert "s3://absent/out cannot be written" in output
    assert "Genotypes:" not in output
    assert not s3.exists("absent")


@pytest.mark.parametrize("role", ["input", "output"])
def test_keys_typed_into_a_url_stay_out_of_errors(cli, s3, study, tmp_path, role):
    url = "s3://typed-key-id:typed-secret/with-slash@bucket/x.vcz?signature=typed-signature"
    genotypes, output = (url, tmp_path) if role == "input" else (study.bed, url)
    messages = cli(*study.build_command(genotypes=genotypes), "-o", output, exit_code=2)
    assert messages.count("Error: ") == 1
    assert "typed" not in messages
    assert "with-slash" not in messages


def test_absent_keys_are_one_message(cli, s3, study, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("AWS_ACCESS_KEY_ID")
        patch.delenv("AWS_SECRET_ACCESS_KEY")
        s3fs.S3FileSystem.clear_instance_cache()
        assert "Check the URL" in cli(*study.build_command(), "-o", OUT, exit_code=2)


def test_a_login_opens_a_store_and_is_saved_nowhere(cli, small_study, tmp_path):
    class AuthenticatingHandler(SimpleHTTPRequestHandler):
        def send_head(self):
            if self.headers["Authorization"] == f"Basic {b64encode(b'typed-name:typed-word').decode()}":
                return super().send_head()
            return self.send_error(401)

    def run_scan(password, *options, exit_code=0):
        command = small_study.build_command(genotypes=f"http://typed-name:{password}@{location}")[:-1]
        return cli(*command, *options, "-o", tmp_path / "out", exit_code=exit_code)

    cli("convert", small_study.bed, "-o", tmp_path / "g.vcz")
    with ThreadingHTTPServer((LOOPBACK, 0), partial(AuthenticatingHandler, directory=tmp_path)) as server:
        server.handle_error = lambda *_: None  # clients disconnect once they have the size
        threading.Thread(target=server.serve_forever, daemon=True).start()
        location = f"{LOOPBACK}:{server.server_port}/g.vcz"
        refusal = run_scan("typed-wrongly", exit_code=2)
        messages = run_scan("typed-word")
        server.shutdown()
    saved = (tmp_path / "out/report.html").read_text() + (tmp_path / "out/summary.json").read_text()
    assert f"http://{location}" in saved
    assert "typed-" not in saved + messages + refusal
