"""Result directories: written in a staging directory, and published atomically."""

import atexit
import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gwasbma.errors import InputError
from gwasbma.redaction import redact_text, strip_credentials
from gwasbma.storage.directory import Directory
from gwasbma.storage.publish import UPLOAD_DIRECTORY, publish_files, read_journal
from gwasbma.storage.workspace import lock_workspace

FORMAT_VERSION = 1
SUMMARY = "summary.json"


@contextmanager
def stage_results(
    target: str | os.PathLike[str], *, force: bool = False, kind: str | None = None
) -> Iterator[Path]:
    """Yield an empty directory whose files move to `target` if `write_summary` has been called in it.

    `target` is a directory or an fsspec URL. The yielded directory is local, and its parent is the run's
    workspace. `force` replaces previous results of the same command only. If `kind` names the command,
    other results are refused before the work instead of after it.
    """
    destination = _open_destination(target)
    _list_replaceable_files(destination, force=force, kind=kind)
    with lock_workspace(target) as workspace:
        staged = workspace / f"new-{os.getpid()}"
        staged.mkdir()
        yield staged
        if not (staged / SUMMARY).exists():
            return
        summary = read_summary(staged)
        previous = _list_replaceable_files(destination, force=force, kind=summary["kind"])
        names = [*summary["files"], SUMMARY]
        for name in names:
            if name not in previous and destination.has_entry(name):
                raise InputError(
                    f"{destination.name}/{name} already exists, and gwasbma did not write it. "
                    "Move it, or choose another directory."
                )
        publish_files(Directory.from_location(staged), destination, names, previous)


def write_summary(directory: Path, kind: str, summary: Mapping[str, Any]) -> None:
    """Write `summary.json`, which lists the other files and marks the results as complete."""
    files = sorted(path.relative_to(directory).as_posix() for path in _iter_result_paths(directory))
    content = {"format_version": FORMAT_VERSION, "kind": kind, **summary, "files": files}
    (directory / SUMMARY).write_text(json.dumps(_convert_to_json(content), indent=2) + "\n", "utf-8")


def read_summary(directory: str | os.PathLike[str], *kinds: str) -> dict[str, Any]:
    """Read the summary of a result directory or URL, and check its version and that it is of `kinds`."""
    return _read_summary(Directory.from_location(directory), *kinds)


def list_existing_files(directory: str | os.PathLike[str]) -> list[str]:
    """Return the files that `force` would replace in a directory or at a URL."""
    return _list_replaceable_files(_open_destination(directory), force=True, kind=None)


def fetch_results(directory: str | os.PathLike[str]) -> Path:
    """Return a result directory as a local path. One at a URL is copied to a private temporary directory."""
    source = Directory.from_location(directory)
    names = [*_filter_relative_paths(_read_summary(source).get("files", [])), SUMMARY]
    if source.is_local:
        return Path(source.root if "://" in source.name else directory)
    copy = Path(tempfile.mkdtemp(prefix="gwasbma-fetched-"))
    atexit.register(shutil.rmtree, copy, ignore_errors=True)
    for name in filter(source.has_entry, names):  # the reader of an absent file reports it
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):  # a store
            source.fs.get_file(source.get_path(name), str(copy / name))
    return copy


def _open_destination(location: str | os.PathLike[str]) -> Directory:
    """Open `location`, and check before any work that it can hold results."""
    destination = Directory.from_location(location, allow_anonymous=False)
    destination.fs.invalidate_cache()
    if destination.fs.isfile(destination.root):
        raise InputError(f"{destination.name} is a file. Give a directory for the results.")
    if not destination.is_local:
        try:
            destination.write_bytes(f"{UPLOAD_DIRECTORY}/probe", b"")
            destination.remove_entry(UPLOAD_DIRECTORY)
        except (OSError, NotImplementedError) as error:
            cause = redact_text(str(error), [os.fspath(location)]) or "it is read-only"
            raise InputError(
                f"{destination.name} cannot be written: {cause}. Check the URL and the keys."
            ) from None
    return destination


def _read_summary(directory: Directory, *kinds: str) -> dict[str, Any]:
    path, content = f"{directory.name}/{SUMMARY}", directory.read_bytes(SUMMARY)
    if content is None:
        raise InputError(f"{directory.name} has no {SUMMARY}. Give the output directory of a finished run.")
    try:
        summary = json.loads(content)
        version, kind = int(summary["format_version"]), summary["kind"]
    except ValueError, KeyError, TypeError:
        raise InputError(f"{path} is damaged, or gwasbma did not write it. Restore it, or rerun.") from None
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, from a newer gwasbma. Upgrade to read it.")
    if kinds and kind not in kinds:
        raise InputError(
            f"{directory.name} holds the results of '{kind}'. Give those of '{' or '.join(kinds)}'."
        )
    return summary


def _iter_result_paths(directory: Path) -> Iterator[Path]:
    """Yield every file below `directory`. A Zarr store counts as one file."""
    for path in directory.iterdir():
        if path.is_dir() and not (path / ".zgroup").exists():
            yield from _iter_result_paths(path)
        else:
            yield path


def _list_replaceable_files(destination: Directory, *, force: bool, kind: str | None) -> list[str]:
    """Return the files of previous results, and those left by a run that was killed while publishing."""
    destination.fs.invalidate_cache()
    names = read_journal(destination)
    if destination.has_entry(SUMMARY):
        summary = _read_summary(destination)
        # A kind is a command, followed by any subcommand.
        if kind and str(summary["kind"]).partition(" ")[0] != kind.partition(" ")[0]:
            raise InputError(
                f"{destination.name} already holds results of '{summary['kind']}', which '{kind}' does not "
                "replace, even with `force=True`. Choose another directory, or delete this one."
            )
        if not force:
            raise InputError(
                f"{destination.name} already holds results. Choose another directory, or add `force=True`."
            )
        names = [SUMMARY, *summary.get("files", []), *names]
    return [name for name in dict.fromkeys(_filter_relative_paths(names)) if destination.has_entry(name)]


def _filter_relative_paths(names: list[str]) -> list[str]:
    """Drop the names that lead outside their directory."""
    paths = map(Path, names)
    return [
        path.as_posix() for path in paths if path.parts and not path.is_absolute() and ".." not in path.parts
    ]


def _convert_to_json(value: Any) -> Any:
    """Convert `value` to JSON's types, with None for NaN and infinities, and URLs without credentials."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return strip_credentials(os.fspath(value)) if isinstance(value, str | os.PathLike) else value
