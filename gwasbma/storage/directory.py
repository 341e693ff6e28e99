"""Files under one root, addressed by key: a local directory, a zip file or an fsspec URL."""

import os
import shutil
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import xxhash

from gwasbma.errors import InputError, import_extra
from gwasbma.redaction import strip_credentials

_CHANGE_TOKEN_FIELDS = ("ETag", "etag", "md5Hash", "mtime", "LastModified")
_MTIME_RESOLUTION_NS = 2 * 10**9  # the coarsest of any file system
_MAX_CONCURRENT_REQUESTS = 32
#: Every store and result directory has one of these files.
_ROOT_FILES = (".zgroup", "zarr.json", "summary.json")


@dataclass(frozen=True)
class Directory:
    """A picklable directory handle. A worker that unpickles it opens its own connection."""

    fs: Any
    root: str = field(repr=False)  # an HTTP root may hold a signature, and workers log failed tasks
    name: str  # the location without credentials, for messages

    @classmethod
    def from_location(cls, location: str | os.PathLike[str], *, allow_anonymous: bool = True) -> Directory:
        """Open a path or URL. With `allow_anonymous`, S3 requests are unsigned if there are no keys."""
        import fsspec

        url = os.fspath(location)
        name = strip_credentials(url).rstrip("/")
        if "://" not in url:
            return cls(fsspec.filesystem("file"), str(Path(url).resolve()), name)
        if is_s3 := url.startswith(("s3://", "s3a://")):
            import_extra("s3fs", extra="s3", purpose="A store on S3")
        try:
            fs, root = fsspec.url_to_fs(url)
        except (ImportError, ValueError) as error:
            raise InputError(f"{name} cannot be opened: {error}") from None
        if is_s3 and allow_anonymous and not _has_s3_credentials(fs):
            fs = fsspec.filesystem("s3", anon=True)
        return cls(fs, root.rstrip("/"), name)

    def open_zip(self) -> Directory:
        """Open the Zarr store in the zip file at this location, at any depth."""
        import fsspec

        try:
            fs = fsspec.filesystem(
                "zip", fo=self.root, target_protocol=self._protocol, target_options=self.fs.storage_options
            )
        except BadZipFile:
            raise InputError(f"{self.name} is not a complete zip file. Copy it again.") from None
        groups = [key for key in fs.zip.namelist() if key.rpartition("/")[2] in (".zgroup", "zarr.json")]
        return Directory(fs, min(groups, key=len, default="").rpartition("/")[0], self.name)

    def open_subdirectory(self, key: str) -> Directory:
        return Directory(self.fs, self.get_path(key), f"{self.name}/{key}")

    @property
    def is_local(self) -> bool:
        return self._protocol == "file"

    @property
    def _protocol(self) -> str:
        return self.fs.protocol if isinstance(self.fs.protocol, str) else self.fs.protocol[0]

    def get_path(self, key: str) -> str:
        return "/".join(filter(None, (self.root, key)))

    def has_entry(self, key: str) -> bool:
        return bool(self._send_request(os.path.lexists if self.is_local else self.fs.exists, key))

    def list_entries(self) -> list[str]:
        """Return the names of the top-level files and directories."""
        try:
            paths = [path.rstrip("/") for path in self.fs.ls(self.root, detail=False)]
        except FileNotFoundError:
            return []
        return sorted(path.rpartition("/")[2] for path in paths if path != self.root)

    def read_bytes(self, key: str, byte_range: slice | None = None) -> bytes | None:
        """Return a file's content, or its `byte_range`, or None if the file is absent."""
        if byte_range is None:
            return self._send_request(self.fs.cat_file, key)
        try:
            return self._send_request(
                partial(self.fs.cat_file, start=byte_range.start, end=byte_range.stop), key
            )
        except ValueError:  # a web server without range requests
            return (content := self.read_bytes(key)) and content[byte_range]

    def write_bytes(self, key: str, content: Any) -> None:
        path = self.get_path(key)
        self.create_parent(key)
        if not self.is_local:
            self.fs.pipe_file(path, bytes(content))
            return
        Path(path).write_bytes(content)
        # Backdate the file, so that an immediate edit still changes its fingerprint.
        with suppress(PermissionError, FileNotFoundError):  # concurrent exports share one journal file
            os.utime(path, ns=(time.time_ns() - _MTIME_RESOLUTION_NS,) * 2)

    def create_parent(self, key: str) -> None:
        if not self.fs.async_impl:  # object stores have no directories, and would create a bucket
            self.fs.makedirs(self.get_path(key).rpartition("/")[0], exist_ok=True)

    def remove_entry(self, key: str = "") -> None:
        """Delete a file or a tree if it exists. Unlike `fs.rm`, this treats no character as a wildcard."""
        path = self.get_path(key)
        with suppress(FileNotFoundError):
            if self.is_local:
                (shutil.rmtree if os.path.isdir(path) and not os.path.islink(path) else os.unlink)(path)
                return
            self.fs.invalidate_cache()
            found = self.fs.find(path, withdirs=not self.fs.async_impl, detail=True)
            directories = {name for name, info in found.items() if info["type"] == "directory"}
            self.map_requests(self.fs.rm_file, found.keys() - directories)
            for directory in sorted(directories, reverse=True):
                with suppress(FileNotFoundError):  # it was only implied by its files
                    self.fs.rmdir(directory)

    def get_fingerprint(self, key: str) -> int | None:
        """Hash a file's size and change token. Return None if the file is absent or has no token."""
        if self.is_local:
            status = self._send_request(os.stat, key)
            size, token = (status.st_size, status.st_mtime_ns) if status else (0, None)
        else:
            options = {"refresh": True} if self._protocol == "s3" else {}
            info = self._send_request(partial(self.fs.info, **options), key) or {}
            size, token = info.get("size"), get_change_token(info)
        return None if token is None else xxhash.xxh3_64_intdigest(f"{size} {token}".encode())

    def map_requests[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        """Call `function` on each of `items`, concurrently if the file system is a network service."""
        if not self.fs.async_impl:
            return list(map(function, items))
        with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as pool:
            return list(pool.map(function, items))

    def _send_request(self, function: Callable[[str], Any], key: str) -> Any:
        """Return `function(path)`, or None if `key` is absent."""
        try:
            return function(self.get_path(key))
        except FileNotFoundError, NotADirectoryError, KeyError:  # zip files raise KeyError
            return None
        except BadZipFile as error:
            raise InputError(f"{self.name}: {key} is corrupt ({error}). Copy the file again.") from None
        except Exception as error:
            if self.is_local or not (
                isinstance(error, PermissionError) or getattr(error, "status", 0) == 403
            ):
                raise
        # Storage that forbids listing answers 403 for an absent key. Expired keys fail for every key.
        for root_file in _ROOT_FILES:
            with suppress(Exception):
                if root_file != key and self.fs.cat_file(self.get_path(root_file)):
                    return None
        raise InputError(f"{self.name}: access to {key} is denied (403). Check the URL and the keys.")


def get_change_token(info: dict[str, Any]) -> Any:
    """Return the field of fsspec's `info` that changes when the file is rewritten, or None."""
    return next((info[name] for name in _CHANGE_TOKEN_FIELDS if info.get(name)), None)


def _has_s3_credentials(fs: Any) -> bool:
    from botocore.exceptions import NoCredentialsError

    try:
        fs.url("bucket/key")  # signs a URL, and sends no request
    except NoCredentialsError:
        return False
    return True
