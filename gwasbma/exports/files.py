"""Exported files: streamed into a staging directory, and published together."""

import gzip
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from dask.system import CPU_COUNT

from gwasbma.errors import InputError
from gwasbma.io.tsv import write_tsv
from gwasbma.storage.directory import Directory
from gwasbma.storage.parquet import report_damage
from gwasbma.storage.publish import publish_files

_BATCH_ROWS = 1 << 15
_THREAD_COUNT = min(CPU_COUNT, 8)
_GZIP_LEVEL = 1  # digits compress little better at higher levels, which are much slower
_ARROW_TEXT = {pa.string(): pd.StringDtype("pyarrow")}


@dataclass(frozen=True)
class Outputs:
    scratch: Path
    destination: Path
    force: bool
    paths: list[Path] = field(default_factory=list)

    def reserve_output(self, name: str) -> Path:
        """Reserve the output `name`, and return its staging path."""
        path = self.destination / name
        if path.is_dir():
            raise InputError(f"{path} is a directory. `output` must name a file.")
        if path.exists() and not self.force:
            raise InputError(f"{path} already exists. Choose another name, or add `force=True`.")
        self.paths.append(path)
        return self.scratch / name

    def write_table(self, name: str, frames: Iterable[pd.DataFrame], preamble: str = "") -> Path:
        """Write the parts of one table as TSV, a few at a time, and return its staging path."""
        path = self.reserve_output(name)
        with path.open("wb") as file, ThreadPoolExecutor(_THREAD_COUNT) as pool:
            pending: deque[Future[bytes]] = deque()
            for index, frame in enumerate(frames):
                pending.append(pool.submit(_encode_part, frame, None if index else preamble, path))
                if len(pending) > _THREAD_COUNT:
                    file.write(pending.popleft().result())
            file.writelines(part.result() for part in pending)
        return path


@contextmanager
def stage_outputs(target: Path, *, force: bool) -> Iterator[Outputs]:
    """Yield staged outputs, which appear in the directory of `target` once all are written."""
    if not target.name or target.is_dir():
        raise InputError(f"{target} is a directory. `output` must name a file.")
    parent = next(directory for directory in target.absolute().parents if directory.exists())
    with tempfile.TemporaryDirectory(prefix=".gwasbma-", dir=parent) as workspace:
        outputs = Outputs(Path(workspace, "new"), target.parent, force)
        outputs.scratch.mkdir()
        yield outputs
        names, existing = (
            [path.name for path in outputs.paths],
            [path.name for path in outputs.paths if path.exists()],
        )
        publish_files(
            Directory.from_location(outputs.scratch), Directory.from_location(target.parent), names, existing
        )


def iter_batches(table: pa.Table) -> Iterator[pd.DataFrame]:
    """Yield a table in at least one part, with text kept in Arrow."""
    plain = pa.schema((item.name, getattr(item.type, "value_type", item.type)) for item in table.schema)
    for start in range(0, max(1, len(table)), _BATCH_ROWS):
        yield table.slice(start, _BATCH_ROWS).cast(plain).to_pandas(types_mapper=_ARROW_TEXT.get)


def iter_parquet_frames(
    path: Path, columns: list[str] | None = None, row_groups: list[int] | None = None
) -> Iterator[pd.DataFrame]:
    """Yield the `iter_batches` of a Parquet file, reading each on demand."""
    # Arrow's default pre-buffering retains every row group that has been read.
    with report_damage(path), pq.ParquetFile(path, pre_buffer=False) as file:
        for batch in file.iter_batches(_BATCH_ROWS, row_groups, columns):
            yield from iter_batches(pa.table(batch))


def _encode_part(frame: pd.DataFrame, preamble: str | None, path: Path) -> bytes:
    """Encode a part. Only the first has a preamble and a header; gzip members can be concatenated."""
    with tempfile.NamedTemporaryFile(dir=path.parent) as part:
        write_tsv(frame, part.name)
        text = part.read()
    text = text.partition(b"\n")[2] if preamble is None else preamble.encode() + text
    return gzip.compress(text, _GZIP_LEVEL, mtime=0) if path.suffix == ".gz" else text
