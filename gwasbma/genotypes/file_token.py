"""Detection of a genotype file that is replaced or rewritten after it was opened."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import xxhash

from gwasbma.errors import InputError

_SAMPLE_COUNT, _SAMPLE_BYTES = 32, 1 << 12


class _Status(NamedTuple):
    size: int
    modified_ns: int
    inode: int
    changed_ns: int


@dataclass(frozen=True)
class FileToken:
    """The state of a file when it was opened. It is pickled into tasks, so that workers check it too.

    The change time alone proves nothing, as `chmod` and `ln` set it, and a worker may read its own copy
    of the file. In both cases the sampled `fingerprint` decides.
    """

    path: str
    status: _Status
    directory_id: tuple[int, int]
    fingerprint: bytes

    @classmethod
    def from_path(cls, path: str) -> FileToken:
        path = os.path.join(os.getcwd(), path)
        try:
            token = cls(path, _get_status(path), _get_directory_id(path), _compute_fingerprint(path))
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
        _verified_statuses[token] = token.status
        return token

    @contextmanager
    def guard_reads(self) -> Iterator[None]:
        """Raise InputError if the file has changed, before and after the reads in the body."""
        self.check_unchanged()
        try:
            yield
        except Exception:
            self.check_unchanged()  # a change is the likely cause
            raise
        self.check_unchanged()

    def check_unchanged(self) -> None:
        try:
            status, verified = _get_status(self.path), _verified_statuses.get(self)
            if status == verified:
                return
            if verified:
                is_same = status[:3] == verified[:3]
            else:
                is_copy = _get_directory_id(self.path) != self.directory_id
                is_same = status.size == self.status.size if is_copy else status[:2] == self.status[:2]
            is_same = is_same and _compute_fingerprint(self.path) == self.fingerprint
        except OSError as error:
            raise InputError(
                f"{self.path} cannot be read: {error.strerror}. Check that it still exists, and that every "
                "worker can read it."
            ) from None
        if not is_same:
            raise InputError(
                f"{self.path} has changed since it was opened, so results would mix two versions of it. "
                "Run again when nothing writes to it."
            )
        _verified_statuses[self] = status


#: The status at which this process last accepted each file.
_verified_statuses: dict[FileToken, _Status] = {}


def _get_status(path: str) -> _Status:
    status = os.stat(path)
    return _Status(status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns)


def _get_directory_id(path: str) -> tuple[int, int]:
    """Return an ID of the parent directory that distinguishes another machine's local disk."""
    directory = os.path.dirname(path)
    return os.statvfs(directory).f_fsid, os.stat(directory).st_ino


def _compute_fingerprint(path: str) -> bytes:
    """Hash evenly spaced byte ranges, which cover a file of up to 128 KiB completely."""
    digest = xxhash.xxh3_128()
    with open(path, "rb", buffering=0) as file:
        last_offset = max(0, os.fstat(file.fileno()).st_size - _SAMPLE_BYTES)
        stride = max(_SAMPLE_BYTES, -(-last_offset // (_SAMPLE_COUNT - 1)))
        for offset in (*range(0, last_offset, stride), last_offset):
            digest.update(os.pread(file.fileno(), _SAMPLE_BYTES, offset))
    return digest.digest()
