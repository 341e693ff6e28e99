"""Fingerprints of a run's inputs, for provenance and for detecting changes."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

import xxhash

from gwasbma.redaction import strip_credentials
from gwasbma.storage.workspace import is_url

_MAX_FULLY_HASHED_BYTES = 64 << 20
_SEGMENT_COUNT = 64
_SEGMENT_BYTES = 1 << 16
_SAMPLED_FILE_COUNT = 8

#: The suffixes of genotype files, and of the files that are read with them.
GENOTYPE_SUFFIXES = (".bed", ".pgen", ".bgen", ".vcf", ".vcf.gz", ".vcf.bgz", ".bcf", ".zip")
_FILESET_SUFFIXES = (
    ".bed",
    ".bim",
    ".fam",
    ".pgen",
    ".pvar",
    ".pvar.zst",
    ".psam",
    ".sample",
    ".tbi",
    ".csi",
)
#: The first of these small files that a store has represents it.
IDENTIFYING_KEYS = (".zmetadata", "call_genotype/.zarray", "call_genotype/zarr.json")
_STORE_METADATA = re.compile(f"/({'|'.join(map(re.escape, IDENTIFYING_KEYS))})$")


class _Entry(NamedTuple):
    key: str  # empty if the input is a single file
    size: int
    change_token: object  # None if the file system provides none


def describe_inputs(
    paths: Iterable[str | os.PathLike[str]], urls: Iterable[str] = ()
) -> list[dict[str, Any]]:
    """Return the name, size and fingerprint of each file, directory, store or URL.

    `urls` has the URLs as the user gave them, with any credentials that were stripped from `paths`.
    """
    full_urls = {strip_credentials(url).rstrip("/"): url for url in urls if is_url(url)}
    names = (_STORE_METADATA.sub("", os.fspath(path)) for path in dict.fromkeys(paths))
    return [_describe_input(full_urls.get(name, name)) for name in names]


def is_store(path: str) -> bool:
    return any(os.path.exists(f"{path}/{key}") for key in (".zgroup", "zarr.json"))


def find_named_inputs(arguments: Iterable[str]) -> list[str]:
    """Return the files, stores and URLs that `arguments` name, with the other files of their filesets."""
    inputs: set[str] = set()
    for argument in arguments:
        argument = _STORE_METADATA.sub("", argument)
        if is_url(argument) or is_store(argument):
            inputs.add(argument)
        else:
            stems = {argument, os.path.splitext(argument)[0], *map(argument.removesuffix, _FILESET_SUFFIXES)}
            names = [argument, *(stem + suffix for stem in stems for suffix in _FILESET_SUFFIXES)]
            inputs.update(name for name in names if os.path.exists(name) and not os.path.isdir(name))
    return sorted(inputs)


def stat_local_files(paths: Iterable[str]) -> dict[str, object]:
    """Return each regular file's inode, size and modification time, by absolute path."""
    stats = {os.path.abspath(path): os.stat(path) for path in paths if os.path.isfile(path)}
    return {path: (status.st_ino, status.st_size, status.st_mtime_ns) for path, status in stats.items()}


def fingerprint_inputs(names: Iterable[str]) -> str | None:
    """Return a hash that changes with any byte of the inputs, or None if one has no change token."""
    digest = xxhash.xxh3_128()
    for name in names:
        entries, _ = _list_entries(name)
        if not entries or any(entry.change_token is None for entry in entries):
            return None
        digest.update(repr(entries).encode())
    return digest.hexdigest()


def fingerprint_path(path: str) -> str | None:
    """Return a sampled hash of a local file or store, comparable between machines, or None if absent."""
    if os.path.isdir(path):
        path = next(filter(os.path.exists, (f"{path}/{key}" for key in IDENTIFYING_KEYS)), path)
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            return f"{size} {_hash_file(file, size, _SEGMENT_COUNT * _SEGMENT_BYTES)}"
    except OSError:
        return None


def _describe_input(name: str) -> dict[str, Any]:
    """Hash every file's size but only segments of large inputs, so that they are not read a second time."""
    entries, open_key = _list_entries(name)
    description = {"path": strip_credentials(name), "bytes": None, "fingerprint": None}
    if len(entries) == 1 and not entries[0].key:
        with open_key("") as file:
            fingerprint = _hash_file(file, entries[0].size, _MAX_FULLY_HASHED_BYTES)
    elif entries:
        digest = xxhash.xxh3_128(repr([entry[:2] for entry in entries]).encode())
        calls = [entry for entry in entries if entry.key.startswith("call_genotype/")] or entries
        metadata = [entry for entry in entries if "/" not in entry.key][:_SAMPLED_FILE_COUNT]
        for entry in metadata + calls[:: -(-len(calls) // _SAMPLED_FILE_COUNT)]:
            with open_key(entry.key) as file:
                digest.update(file.read(_SEGMENT_BYTES))
        fingerprint = digest.hexdigest()
    else:  # a pipe, or a server that does not list its files
        return description
    return description | {"bytes": sum(entry.size for entry in entries), "fingerprint": fingerprint}


def _hash_file(file: BinaryIO, size: int, max_fully_hashed_bytes: int) -> str:
    if size <= max_fully_hashed_bytes:
        return xxhash.xxh3_128_hexdigest(file.read(size))
    digest = xxhash.xxh3_128()
    for index in range(_SEGMENT_COUNT):
        file.seek(index * (size - _SEGMENT_BYTES) // (_SEGMENT_COUNT - 1))
        digest.update(file.read(_SEGMENT_BYTES))
    return digest.hexdigest()


def _list_entries(name: str) -> tuple[list[_Entry], Callable[[str], BinaryIO]]:
    """Return an input's files in order, and a function that opens one by key."""
    if not is_url(name):
        if os.path.isdir(name):
            entries = sorted(_walk_directory(name, ""))
        else:  # a pipe has no change token, and opening it again may block
            entries = [_make_entry("", os.stat(name))] if os.path.isfile(name) else []
        return entries, lambda key: open(os.path.join(name, key) if key else name, "rb")
    from gwasbma.storage.directory import Directory, get_change_token

    directory = Directory.from_location(name)
    directory.fs.invalidate_cache()
    try:
        listing = directory.fs.find(directory.root, detail=True)
    except Exception:  # listing may be forbidden where reading is not, and each library raises its own type
        listing = {}
    entries = [
        _Entry(path.removeprefix(directory.root).lstrip("/"), info["size"], get_change_token(info))
        for path, info in sorted(listing.items())
    ]
    if any(entry.size is None for entry in entries):
        entries = []
    return entries, lambda key: directory.fs.open(
        directory.get_path(key) if key else directory.root, cache_type="none"
    )


def _walk_directory(directory: str, prefix: str) -> Iterator[_Entry]:
    for item in list(os.scandir(directory)):
        if item.is_file():
            yield _make_entry(prefix + item.name, item.stat())
        elif item.is_dir() and not item.name.startswith(".gwasbma-"):
            yield from _walk_directory(item.path, f"{prefix}{item.name}/")


def _make_entry(key: str, status: os.stat_result) -> _Entry:
    # Programs can restore the modification time, but not the change time.
    return _Entry(key, status.st_size, (status.st_mtime_ns, status.st_ctime_ns))
