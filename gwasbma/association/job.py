"""A scan that has not run yet. It can be a Dask graph, run into memory, or stream into block files."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from gwasbma.association.columns import Column, create_variable, split_rows
from gwasbma.association.posteriors import compute_overall_variables, create_scratch_sink
from gwasbma.association.variables import OVERALL, PER_BLOCK, TRAIT_OVERALL, TRAIT_PER_BLOCK, Variable
from gwasbma.execution.blocks import map_blocks
from gwasbma.execution.checkpoints import BlockSink, open_sink
from gwasbma.execution.tasks import create_task


@dataclass(frozen=True, eq=False)
class ScanJob:
    """The calls of `score_block`, and what combines their results."""

    blocks: Sequence[tuple[Any, ...]]  # each block's arguments
    edges: np.ndarray  # each block's first variant, then the variant count
    key: tuple[Any, ...]  # the values that determine the results, other than the genotypes
    prior_groups: np.ndarray  # `variant_route`
    fixed_prior: np.ndarray | None
    sizes: Mapping[str, int]  # of the variables' other dimensions
    calls: Any  # the picklable description of the genotypes, or None if Dask computes them
    score_block: Callable[..., dict[str, np.ndarray]]
    is_per_trait: bool

    @property
    def per_block(self) -> dict[str, Variable]:
        return TRAIT_PER_BLOCK if self.is_per_trait else PER_BLOCK

    def create_lazy_variables(self) -> dict[str, xr.Variable]:
        """Return Dask-backed variables, for any use of the Dataset."""
        scored = [create_task(self.score_block, *block) for block in self.blocks]
        averaged, flags = (
            [create_task(getitem, block, name) for block in scored]
            for name in ("variant_lnbf_averaged", "variant_qc")
        )
        overall = create_task(_combine_blocks, averaged, flags, *self._get_prior_arguments())
        return {
            **self._wrap_tasks(scored, self.per_block, np.diff(self.edges).tolist()),
            **self._wrap_tasks(
                [overall], TRAIT_OVERALL if self.is_per_trait else OVERALL, [len(self.prior_groups)]
            ),
        }

    def compute_arrays(self) -> dict[str, np.ndarray]:
        """Run the scan, and return its variables in memory."""
        arrays = map_blocks(self.score_block, self.blocks, _ArraySink(self.edges), label="Scanning").arrays
        averaged, flags = arrays["variant_lnbf_averaged"], arrays["variant_qc"]
        return arrays | _combine_blocks([averaged], [flags], *self._get_prior_arguments())

    def compute_columns(self) -> dict[str, Column | np.ndarray]:
        """Run or resume the scan, and return its variables in block sinks."""
        sink = map_blocks(
            self.score_block, self.blocks, open_sink("scan", self.edges, *self.key), label="Scanning"
        )
        blocks: Any = _LastBlockCache(sink) if self.is_per_trait else sink
        columns = {name: Column.from_blocks(blocks, name, self.edges) for name in self.per_block}
        averaged, flags = columns["variant_lnbf_averaged"], columns["variant_qc"]
        return {
            **columns,
            **_compute_overall(averaged, flags, self._get_prior_arguments(), create_scratch_sink),
        }

    def _get_prior_arguments(self) -> tuple[np.ndarray, int, np.ndarray | None]:
        return self.prior_groups, self.sizes["routes"], self.fixed_prior

    def _wrap_tasks(
        self, tasks: Sequence[Any], variables: Mapping[str, Variable], lengths: Sequence[int]
    ) -> dict[str, xr.Variable]:
        """Return a variable for each field of the tasks' results, with a chunk per task."""
        graph, wrapped = HighLevelGraph.merge(*(task.dask for task in tasks)), {}
        keys = [task.key for task in tasks]
        for field, variable in variables.items():
            name, zeros = f"{field}-{keys[0]}", [0] * (len(variable.dims) - 1)
            nodes = [
                Task((name, index, *zeros), getitem, TaskRef(key), field) for index, key in enumerate(keys)
            ]
            layer: dict[Any, Any] = {node.key: node for node in nodes}
            array = da.Array(
                HighLevelGraph({**graph.layers, name: layer}, {**graph.dependencies, name: set(keys)}),
                name,
                tuple(tuple(lengths) if dim == "variants" else (self.sizes[dim],) for dim in variable.dims),
                meta=np.empty([0] * len(variable.dims), variable.dtype),
            )
            wrapped[field] = create_variable(variable.dims, array, variable.attrs, self)
        return wrapped


def _combine_blocks(
    averaged: Sequence[np.ndarray], flags: Sequence[np.ndarray], prior_groups: np.ndarray, group_count: int,
    fixed_prior: np.ndarray | None,
) -> dict[str, np.ndarray]:  # fmt: skip
    """Return the `OVERALL` variables without writing any file."""
    edges = np.cumsum([0, *map(len, flags)])
    averaged_column, flag_column = (
        Column(blocks.__getitem__, edges, blocks[0].shape[1:], blocks[0].dtype)
        for blocks in (averaged, flags)
    )
    variables = _compute_overall(
        averaged_column, flag_column, (prior_groups, group_count, fixed_prior),
        lambda sink_count=1: BlockSink(max_cached_bytes=sys.maxsize),
    )  # fmt: skip
    return {name: values[:] for name, values in variables.items()}


def _compute_overall(
    averaged: Column, flags: Column, prior_arguments: tuple[np.ndarray, int, np.ndarray | None],
    create_sink: Callable[..., BlockSink],
) -> dict[str, Column | np.ndarray]:  # fmt: skip
    """Return the `OVERALL` variables, or `TRAIT_OVERALL` if `flags` has a column for each trait."""
    if not flags.row_shape:
        is_passing = np.concatenate([flags[rows] == 0 for rows in split_rows(len(flags))])
        return compute_overall_variables(averaged, is_passing, *prior_arguments, create_sink)
    (trait_count,) = flags.row_shape
    by_trait: list[dict[str, Any]] = [
        _compute_overall(
            averaged.select_part(index),
            flags.select_part(index),
            prior_arguments,
            partial(create_sink, trait_count),
        )
        for index in range(trait_count)
    ]
    stacked = {name: [variables[name] for variables in by_trait] for name in OVERALL}
    return {
        name: Column.stack_columns(parts) if isinstance(parts[0], Column) else np.stack(parts, axis=1)
        for name, parts in stacked.items()
    }


class _LastBlockCache:
    """Opens a sink's block once while a thread reads its fields in turn."""

    def __init__(self, sink: BlockSink) -> None:
        self._read_block = lru_cache(2)(sink.__getitem__)

    def __getitem__(self, index: int) -> Any:
        return self._read_block(index)


class _ArraySink:
    """Copies each block's fields into whole arrays."""

    def __init__(self, edges: np.ndarray) -> None:
        self.edges = edges
        self.arrays: dict[str, np.ndarray] = {}

    def restore_blocks(self, block_count: int) -> list[int]:
        return list(range(block_count))

    def write_block(self, index: int, result: Mapping[str, np.ndarray]) -> None:
        for name, values in result.items():
            if name not in self.arrays:  # `setdefault` is atomic, so concurrent first blocks share one array
                self.arrays.setdefault(name, np.empty((self.edges[-1], *values.shape[1:]), values.dtype))
            self.arrays[name][self.edges[index] : self.edges[index + 1]] = values
