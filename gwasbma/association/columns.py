"""Reading per-variant variables in batches, from memory, from block files or from `scan.parquet`."""

import uuid
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

#: The rows of a batch, and of a row group in `scan.parquet`. Sums over batches do not depend on the blocks.
BATCH_ROWS = 1 << 16

Rows = slice | np.ndarray


def split_rows(row_count: int) -> list[slice]:
    """Return the batches of `row_count` rows."""
    return [slice(start, min(start + BATCH_ROWS, row_count)) for start in range(0, row_count, BATCH_ROWS)]


@dataclass(frozen=True, eq=False)
class Column:
    """A read-only array whose rows `edges[index]:edges[index + 1]` are `read_block(index)`."""

    read_block: Callable[[int], np.ndarray]
    edges: np.ndarray
    row_shape: tuple[int, ...]
    dtype: np.dtype
    parts: Sequence[Column] = ()  # if it is stacked, those along its second axis

    @classmethod
    def from_blocks(cls, blocks: Sequence[Any], name: str, edges: np.ndarray) -> Column:
        """Return the field `name` of `blocks`, which are dictionaries of arrays."""
        first = blocks[0][name]
        return cls(lambda index: blocks[index][name], edges, first.shape[1:], first.dtype)

    @classmethod
    def stack_columns(cls, parts: Sequence[Column]) -> Column:
        """Return `parts`, which have the same edges, stacked along a new second axis."""

        def read_block(index: int) -> np.ndarray:
            return np.stack([part.read_block(index) for part in parts], axis=1)

        return cls(read_block, parts[0].edges, (len(parts), *parts[0].row_shape), parts[0].dtype, parts)

    def select_part(self, part_index: int) -> Column:
        """Return `[:, part_index]`, without reading the other parts."""

        def read_block(index: int) -> np.ndarray:
            return np.ascontiguousarray(self.read_block(index)[:, part_index])

        return (
            self.parts[part_index]
            if self.parts
            else Column(read_block, self.edges, self.row_shape[1:], self.dtype)
        )

    def __len__(self) -> int:
        return int(self.edges[-1])

    def __getitem__(self, rows: Rows) -> np.ndarray:
        """Return a slice with step 1, or the rows at any indices. Only their blocks are read."""
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            indices = range(
                np.searchsorted(self.edges, start, "right") - 1, np.searchsorted(self.edges, stop)
            )
            parts = [
                self.read_block(index)[max(0, start - self.edges[index]) : stop - self.edges[index]]
                for index in indices
            ]
            empty = np.empty((0, *self.row_shape), self.dtype)
            return parts[0] if len(parts) == 1 else np.concatenate([empty, *parts])
        values, order = np.empty((len(rows), *self.row_shape), self.dtype), np.argsort(rows)
        bounds = np.searchsorted(rows[order], self.edges)
        for index in np.flatnonzero(np.diff(bounds)).tolist():
            targets = order[bounds[index] : bounds[index + 1]]
            values[targets] = self.read_block(index)[rows[targets] - self.edges[index]]
        return values

    def to_variable(self, dims: Sequence[Hashable], attrs: dict[str, Any] | None = None) -> xr.Variable:
        """Return a Dask-backed variable, from which `get_column` recovers this column."""
        name, zeros = f"column-{uuid.uuid4().hex}", [0] * len(self.row_shape)
        graph = {(name, index, *zeros): (self.read_block, index) for index in range(len(self.edges) - 1)}
        chunks = tuple(np.diff(self.edges).tolist()), *((size,) for size in self.row_shape)
        array = da.Array(graph, name, chunks, meta=np.empty([0] * len(dims), self.dtype))
        return create_variable(dims, array, attrs, self)


@dataclass(frozen=True, eq=False)
class _Origin:
    graph: Any  # not the array's name, which `persist` retains
    source: Any

    def __deepcopy__(self, memo: object) -> _Origin:
        return self


def create_variable(
    dims: Sequence[Hashable], array: da.Array, attrs: dict[str, Any] | None, source: Any
) -> xr.Variable:
    """Return a variable that records the `source` from which `array` can be computed without its graph."""
    return xr.Variable(dims, array, attrs, encoding={"gwasbma_origin": _Origin(array.dask, source)})


def get_source(variable: xr.Variable, *, allow_changes: bool = False) -> Any:
    """Return the source given to `create_variable`.

    Unless `allow_changes`, return None once the variable has been edited, loaded or persisted.
    """
    origin = variable.encoding.get("gwasbma_origin")
    is_original = origin and variable.chunks is not None and variable.data.dask is origin.graph
    return origin.source if origin and (is_original or allow_changes) else None


def get_column(ds: xr.Dataset, name: str) -> Column | np.ndarray:
    """Return a variable's values for indexing by rows. One that is stored by block is not loaded."""
    source = get_source(ds.variables[name])
    return source if isinstance(source, Column) else ds.variables[name].values


def get_trait_column(ds: xr.Dataset, name: str, trait_index: int) -> Column | np.ndarray:
    """Return `get_column` for one trait. A variable without `scan_traits` serves every trait."""
    column = get_column(ds, name)
    if "scan_traits" not in ds.variables[name].dims:
        return column
    return column.select_part(trait_index) if isinstance(column, Column) else column[:, trait_index]


def load_columns(columns: Mapping[str, Column]) -> dict[str, np.ndarray]:
    """Read whole `columns`, all of them block by block, since they may share their blocks' files."""
    arrays = {
        name: np.empty((len(column), *column.row_shape), column.dtype) for name, column in columns.items()
    }
    for index in range(max((len(column.edges) - 1 for column in columns.values()), default=0)):
        for name, column in columns.items():
            if index + 1 < len(column.edges):
                arrays[name][column.edges[index] : column.edges[index + 1]] = column.read_block(index)
    return arrays


def iter_batches(ds: xr.Dataset, *names: str) -> Iterator[tuple[Any, ...]]:
    """Yield each batch's slice, followed by its values of the variables `variant_<name>`."""
    columns = [get_column(ds, f"variant_{name}") for name in names]
    for rows in split_rows(ds.sizes["variants"]):
        yield rows, *(column[rows] for column in columns)
