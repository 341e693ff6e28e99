"""The atomic publisher, which moves finished results, stores and exports to their destination."""

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gwasbma.storage.directory import Directory

#: Lists the previous and new files during the exchange, so that a later run can replace what a kill left.
JOURNAL = ".gwasbma-publishing"
#: The staging directory inside a remote destination.
UPLOAD_DIRECTORY = ".gwasbma-uploading"
_BACKUP_DIRECTORY = ".gwasbma-previous"


def publish_files(
    source: Directory, target: Directory, names: Sequence[str], previous: Sequence[str]
) -> None:
    """Move the files or trees `names` from `source` to `target`, and delete `previous` from `target`.

    Both lists are processed in order. The file that marks a directory as complete must be first in
    `previous` and last in `names`, so that a mixture of two runs never opens. A failed local move is
    rolled back, and a failed upload changes nothing.
    """
    if source.is_local and not target.is_local:
        uploads = target.open_subdirectory(UPLOAD_DIRECTORY)
        try:
            uploads.remove_entry()
            _copy_files(source, uploads, names)
            publish_files(uploads, target, names, previous)
        finally:
            uploads.remove_entry()
        return
    if target.is_local and not target.has_entry(""):
        target.create_parent("")
        if set(source.list_entries()) == {name.partition("/")[0] for name in names}:
            shutil.move(source.root, target.root)
            return
    target.write_bytes(JOURNAL, json.dumps([*previous, *names]).encode())
    if target.is_local:
        _rename_files(Path(source.root), Path(target.root), names, previous)
    else:  # an object store cannot rename
        for name in previous:
            target.remove_entry(name)
        _copy_files(source, target, names)
    target.remove_entry(JOURNAL)


def read_journal(target: Directory) -> list[str]:
    """Return the names that an interrupted `publish_files` was exchanging in `target`."""
    return json.loads(target.read_bytes(JOURNAL) or "[]")


def _rename_files(source: Path, target: Path, names: Sequence[str], previous: Sequence[str]) -> None:
    backup = source / _BACKUP_DIRECTORY
    shutil.rmtree(backup, ignore_errors=True)
    moves = [(target / name, backup / name) for name in previous]
    moves += [(source / name, target / name) for name in names]
    completed: list[tuple[Path, Path]] = []
    try:
        for origin, destination in moves:
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(origin, destination)
            completed.append((origin, destination))
    except BaseException:
        for origin, destination in reversed(completed):
            shutil.move(destination, origin)
        raise
    shutil.rmtree(backup, ignore_errors=True)
    for directory in {(target / name).parent for name in previous} - {target}:
        with suppress(OSError):  # it is not empty
            os.rmdir(directory)


def _copy_files(source: Directory, target: Directory, names: Sequence[str]) -> None:
    """Upload `names`, or copy them within one remote file system."""

    def copy_file(path: str) -> None:
        key = path.removeprefix(f"{source.root}/")
        target.create_parent(key)
        (target.fs.put_file if source.is_local else target.fs.cp_file)(path, target.get_path(key))

    source.fs.invalidate_cache()
    for name in names:
        paths = set(source.fs.find(source.get_path(name)))
        # If `name` is a store, these files make it open.
        markers = paths & {source.get_path(f"{name}/{key}") for key in (".zgroup", ".zmetadata")}
        for batch in (paths - markers, markers):
            target.map_requests(copy_file, batch)
