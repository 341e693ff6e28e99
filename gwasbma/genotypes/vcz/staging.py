"""The staging directory of a store, from which it is published once it is complete."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gwasbma.errors import InputError
from gwasbma.execution.checkpoints import get_checkpoints
from gwasbma.genotypes.vcz.packed import read_own_attributes
from gwasbma.storage.directory import Directory
from gwasbma.storage.publish import JOURNAL, publish_files, read_journal
from gwasbma.storage.workspace import lock_workspace

#: Marks a directory as an unfinished store, and holds the ID of the run that is writing it.
UNFINISHED = ".gwasbma-unfinished"
#: A store does not open without the last two, so they are written last.
ROOT_KEYS = (".zattrs", ".zmetadata", ".zgroup")


@dataclass(frozen=True)
class Staging:
    """An unfinished store. `is_resumed` means that `directory` holds chunks from an interrupted run."""

    directory: Directory
    target_name: str
    run_id: bytes
    is_resumed: bool

    def check_owner(self) -> None:
        """Raise if a run on another machine, which no lock excludes, has taken over the directory."""
        if self.directory.read_bytes(UNFINISHED) != self.run_id:
            raise InputError(
                f"Another run began to write {self.target_name}. Let it finish, or choose another name."
            )


@contextmanager
def claim_target(target: Directory, *, force: bool) -> Iterator[Path]:
    """Check that `target` may be written, lock it against other runs, and yield its workspace."""
    _list_replaceable_entries(target, force=force)
    with lock_workspace(target.root if target.is_local else target.name, outside=True) as workspace:
        yield workspace


@contextmanager
def stage_store(target: Directory, *, force: bool) -> Iterator[Staging]:
    """Yield a staging directory, and publish it as `target`. A failure deletes it unless it can resume."""
    # An object store cannot rename, so a new store is written in place.
    directory = target
    if _list_replaceable_entries(target, force=force) or target.is_local:
        parent, _, name = target.root.rpartition("/")
        directory = replace(target, root=f"{parent}/.{name}.unfinished")
    if set(directory.list_entries()) - {JOURNAL} and not directory.has_entry(UNFINISHED):
        raise InputError(f"{directory.root} already exists, and gwasbma did not write it. Move it.")
    checkpoints = get_checkpoints()
    run_id = (checkpoints.directory.name if checkpoints else uuid.uuid4().hex).encode()
    is_resumed = directory.read_bytes(UNFINISHED) == run_id
    if not is_resumed:
        directory.remove_entry()
        directory.write_bytes(UNFINISHED, run_id)
    try:
        yield Staging(directory, target.name, run_id, is_resumed)
        if directory != target:
            directory.fs.invalidate_cache()
            # The marker moves too, so that a new store takes one rename.
            names = [name for name in directory.list_entries() if not name.startswith(".")]
            previous = _list_replaceable_entries(target, force=force)
            publish_files(directory, target, [*names, *ROOT_KEYS, UNFINISHED], previous)
            directory.remove_entry()
        target.remove_entry(UNFINISHED)
    except BaseException as error:
        # After a write error, free the disk space.
        is_resumable = checkpoints and (is_resumed or checkpoints.has_reusable_work)
        with suppress(OSError):
            if (not is_resumable or isinstance(error, OSError)) and directory.read_bytes(
                UNFINISHED
            ) == run_id:
                directory.remove_entry()
        raise


def _list_replaceable_entries(target: Directory, *, force: bool) -> list[str]:
    """Return the entries of a previous store at `target`, with `.zgroup` first. Refuse other content."""
    target.fs.invalidate_cache()
    if target.name.lower().endswith(".zip"):
        raise InputError(
            f"{target.name}: a store is written as a directory. Name it .vcz, and zip it afterwards."
        )
    if not target.is_local and "/" not in target.root:
        raise InputError(f"{target.name}: give the store a name inside its bucket.")
    if target.fs.isfile(target.root):
        raise InputError(f"{target.name} is a file. Choose another name for the store.")
    entries = [entry for entry in target.list_entries() if entry != JOURNAL]
    journal = read_journal(target)
    if UNFINISHED in entries and ".zgroup" not in entries and not journal:
        return entries if target.is_local else []  # it was being written in place
    written = {*read_own_attributes(target).get("entries", ()), *journal, UNFINISHED}
    if unknown := [entry for entry in entries if entry not in written]:
        raise InputError(
            f"{target.name} holds {unknown[0]}, which convert did not write and will not delete. "
            "Choose another name for the store."
        )
    if ".zgroup" in entries and not force:
        raise InputError(f"{target.name} already holds a store. Choose another name, or add `force=True`.")
    return sorted(entries, key=lambda entry: entry not in ROOT_KEYS[1:])
