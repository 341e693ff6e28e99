"""A Dataset's genotypes as units of work: pass a block's `calls` to a task, and it arrives as `Calls`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from gwasbma.errors import InputError
from gwasbma.execution.tasks import broadcast_value, create_task
from gwasbma.genotypes.absence import SAMPLE_ABSENT, VARIANT_SAMPLE_SET, Absence
from gwasbma.genotypes.calls import CALL_DIMS, Calls, InMemory, InMemoryDosages, RoundedCalls, Rows, Segment
from gwasbma.genotypes.dask_graph import optimize_sample_selections
from gwasbma.genotypes.dataset import get_original_calls, get_original_dosages, get_stored_calls
from gwasbma.genotypes.dosage_fields import (
    DOSAGE_VARIABLES,
    VCF_VARIABLES,
    CallFields,
    convert_arrays,
    describe_fields,
    is_uncertain,
)

BLOCK_VARIANTS = 1 << 15
BLOCK_CALLS = 1 << 32
_MIN_BLOCK_CALLS = 1 << 22  # below this, scheduling a task costs more than running it
_MIN_BLOCK_COUNT = 16
_IN_MEMORY_CHUNK_CALLS = 1 << 26
_DOSAGE_CHUNK_CALLS = 1 << 22
_COMPUTED_DOSAGE_BLOCK_CALLS = 1 << 24  # a task holds these in memory, at eight bytes each
_PROBED_CHUNKS = 8


@dataclass(frozen=True)
class Block:
    """Consecutive variants of a selection: their slice of it, and their lazy `Calls`."""

    variants: slice
    calls: Any


def split_blocks(
    ds: xr.Dataset, variants: np.ndarray | None = None, *, dosages: bool = False, best_guess: bool = False,
    max_variants: int | None = None,
) -> list[Block]:  # fmt: skip
    """Split all variants, or those at the increasing indices `variants`, into blocks for streaming."""
    genotypes = Genotypes(ds, dosages=dosages, best_guess=best_guess)
    indices = range(ds.sizes["variants"]) if variants is None else variants
    n_samples = max(1, ds.sizes["samples"])
    size = max(len(indices) // _MIN_BLOCK_COUNT, _MIN_BLOCK_CALLS // n_samples)
    size = max(1, min(size, max_variants or size, BLOCK_VARIANTS, genotypes.max_block_calls // n_samples))
    # Blocks end where stored chunks do, so that no chunk is read twice.
    starts = genotypes.chunk_starts(_to_array(indices[::size]))
    edges = np.unique(starts if variants is None else np.searchsorted(variants, starts))
    return [
        Block(slice(first, last), genotypes.select_variants(_to_array(indices[first:last])))
        for first, last in pairwise([*edges.tolist(), len(indices)])
    ]


def _to_array(rows: Rows) -> np.ndarray:
    return np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows


def has_genotypes(ds: xr.Dataset) -> bool:
    return any(name in ds for name in ("call_genotype", *DOSAGE_VARIABLES, *VCF_VARIABLES))


def get_absence(ds: xr.Dataset) -> Absence | None:
    """Return which samples the file of each variant lacks, or None if all files have all samples."""
    if VARIANT_SAMPLE_SET not in ds or SAMPLE_ABSENT not in ds:
        return None
    return Absence(ds[VARIANT_SAMPLE_SET].values, ds[SAMPLE_ABSENT].transpose("samples", ...).values)


def get_dosage_field(ds: xr.Dataset) -> str:
    """Return the name of the fields that the dosages of `ds` come from, or "" if it has only hard calls."""
    if (calls := get_original_dosages(ds)) is not None:
        return calls.dosage_field
    names = [*filter(None, list_dosage_variables(ds)[1:])]
    return describe_fields(names) if any(_probe_values(ds[name], is_uncertain) for name in names) else ""


def list_dosage_variables(ds: xr.Dataset) -> list[str]:
    """Return the variable, or "", for each field of `CallFields`: sgkit's two, or else bio2zarr's."""
    if any(name in ds for name in DOSAGE_VARIABLES):
        return [name * (name in ds) for name in ("", *DOSAGE_VARIABLES, "")]
    names = [name * (name in ds and ds[name].dtype.kind == "f") for name in VCF_VARIABLES]
    if names[1] and _probe_values(ds[names[1]], _is_phred):
        names[1] = ""
    return ["call_genotype" * ("call_genotype" in ds), *names]


def _is_phred(values: np.ndarray) -> bool:
    return bool(CallFields(probabilities=np.atleast_3d(values)).is_phred())


def _probe_values(variable: xr.DataArray, predicate: Callable[[np.ndarray], bool]) -> bool:
    """Return whether any chunk of a float `variable` satisfies `predicate`. Dask chunks are sampled."""
    if variable.dtype.kind != "f":
        return False
    variable = variable.transpose("variants", "samples", ...)
    if variable.chunks is None:
        step = max(1, _DOSAGE_CHUNK_CALLS * len(variable) // max(1, variable.size))
        return any(
            predicate(variable[start : start + step].values) for start in range(0, len(variable), step)
        )
    if (key := ((array := variable.data).name, predicate)) not in _probed_arrays:
        rows = np.unique(np.linspace(0, array.numblocks[0] - 1, _PROBED_CHUNKS).astype(int)).tolist()
        _probed_arrays[key] = any(predicate(array.blocks[row, 0].compute()) for row in rows)
    return _probed_arrays[key]


_probed_arrays: dict[tuple[str, object], bool] = {}


class Genotypes:
    """Lazy selections of variants: read directly from the files if possible, or else packed on the fly.

    With `dosages`, the selections have any dosages of `ds`, and their hard calls are those of the dosages'
    source, or are rounded from them. With `best_guess`, they have only the most probable calls of any
    dosages. With neither, they have only `call_genotype`, if `ds` has that.
    """

    def __init__(self, ds: xr.Dataset, *, dosages: bool = False, best_guess: bool = False) -> None:
        self.max_block_calls, self._n_samples = BLOCK_CALLS, ds.sizes.get("samples", 0)
        self._dosage_chunks: list[Any] | None = None
        has_calls = "call_genotype" in ds
        self._absence, uses_dosages = get_absence(ds), (dosages or best_guess) and get_dosage_field(ds)
        if uses_dosages or (not has_calls and has_genotypes(ds)):
            self._convert = Calls.guess_calls if best_guess else None if uses_dosages else Calls.drop_dosages
            self._calls = get_original_dosages(ds)
            if self._calls is None:
                self.max_block_calls = _COMPUTED_DOSAGE_BLOCK_CALLS
                self._edges, self._dosage_chunks = _plan_dosage_chunks(ds)
            elif self._convert:
                self._calls = self._convert(self._calls)
            return
        if not has_calls:
            raise InputError("The Dataset has no call_genotype. Open the genotypes with `open_genotypes`.")
        self._calls = get_original_calls(ds) or get_stored_calls(ds)
        if self._calls is not None:
            return
        genotypes = ds["call_genotype"].transpose(*CALL_DIMS)
        if genotypes.sizes["ploidy"] > 2:
            raise InputError(
                f"The calls have ploidy {genotypes.sizes['ploidy']}; only 1 and 2 are supported."
            )
        if genotypes.chunks is None:
            step = max(1, _IN_MEMORY_CHUNK_CALLS // max(1, ds.sizes["samples"]))
            array = da.from_array(genotypes.values, (step, -1, -1), name=False)
        else:
            array = optimize_sample_selections(genotypes.data).rechunk({2: -1})
        self._widths = array.chunks[1]
        self._edges = np.cumsum([0, *array.chunks[0]])
        packed_chunks = (array.chunks[0], tuple((width + 3) // 4 for width in self._widths), (1,))
        meta = np.empty((0, 0, 0), np.uint8)
        self._packed = array.map_blocks(_pack_chunk, chunks=packed_chunks, meta=meta).to_delayed()[:, :, 0]

    def select_variants(self, variants: np.ndarray) -> Any:
        """Return the lazy `Calls` at the indices `variants`, which must be increasing."""
        absence = self._absence and self._absence.select_variants(variants)
        if self._calls is not None:
            return broadcast_value(replace(self._calls.take_variants(variants), absence=absence))
        bounds = np.searchsorted(variants, self._edges)
        parts = [
            self._select_chunk_rows(chunk, variants[first:last] - self._edges[chunk])
            for chunk, (first, last) in enumerate(pairwise(bounds))
            if last > first
        ]
        return create_task(_join_variants, parts, self._n_samples, absence)

    def _select_chunk_rows(self, chunk: int, rows: np.ndarray) -> Any:
        if self._dosage_chunks is None:
            return create_task(_join_samples, list(self._packed[chunk]), self._widths, rows)
        return create_task(_select_dosage_rows, self._dosage_chunks[chunk], rows, self._convert)

    def chunk_starts(self, variants: np.ndarray) -> np.ndarray:
        """Map each index in `variants` to that of the first variant in the same stored chunk."""
        if self._calls is None:
            return self._edges[np.searchsorted(self._edges, variants, side="right") - 1]
        starts, first = np.array(variants), 0
        for segment in self._calls.segments:
            in_segment = (variants >= first) & (variants < first + len(segment.rows))
            starts[in_segment] = first + segment.chunk_starts(variants[in_segment] - first)
            first += len(segment.rows)
        return starts


def _plan_dosage_chunks(ds: xr.Dataset) -> tuple[np.ndarray, list[Any]]:
    """Return the edges of chunks of whole variants, and a task that converts each to `InMemoryDosages`."""
    names = list_dosage_variables(ds)
    variables = [ds[name].transpose("variants", "samples", ...) if name else None for name in names]
    step = max(1, _DOSAGE_CHUNK_CALLS // max(1, ds.sizes["samples"]))
    lengths = next((item.chunks[0] for item in variables if item is not None and item.chunks), None)
    starts = pairwise(np.cumsum([0, *(lengths or [ds.sizes["variants"]])]).tolist())
    edges = np.array([*(edge for ends in starts for edge in range(*ends, step)), ds.sizes["variants"]])
    columns = []
    for variable in variables:
        if variable is None:
            columns.append([None] * (len(edges) - 1))
            continue
        chunks = (tuple(np.diff(edges).tolist()), *[-1] * (variable.ndim - 1))
        array = (
            variable.data.rechunk(chunks)
            if variable.chunks
            else da.from_array(variable.values, chunks, False)
        )
        columns.append(list(array.to_delayed().flat))
    rows = zip(edges.tolist(), *columns, strict=False)
    return edges, [create_task(partial(convert_arrays, names), *row) for row in rows]


def _select_dosage_rows(
    chunk: InMemoryDosages, rows: np.ndarray, convert: Callable[[Calls], Calls] | None
) -> Segment:
    """Return `rows` of `chunk`, or the hard calls into which `convert` turns them."""
    if len(rows) < len(chunk.codings):
        chunk = InMemoryDosages(chunk.codings[rows], chunk.is_additive_only[rows], chunk.field)
    calls = Calls.from_source(RoundedCalls(chunk, chunk.codings.shape[2]), len(rows), chunk)
    if convert:
        calls = Calls.from_source(InMemory(convert(calls).read_packed(), calls.n_samples), len(rows))
    return calls.segments[0]


def _pack_chunk(alleles: np.ndarray) -> np.ndarray:
    from gwasbma.kernels.packed import pack_alleles

    return pack_alleles(alleles)[:, :, None]


def _join_samples(chunks: Sequence[np.ndarray], widths: Sequence[int], rows: np.ndarray) -> Segment:
    """Concatenate packed `chunks` along samples. `columns` skips the padding of those that end mid-byte."""
    packed = np.hstack([chunk[rows, :, 0] for chunk in chunks])
    if all(width % 4 == 0 for width in widths[:-1]):
        return Segment(InMemory(packed, sum(widths)), range(len(rows)))
    starts = 4 * np.cumsum([0, *(chunk.shape[1] for chunk in chunks[:-1])])
    columns = np.concatenate([start + np.arange(width) for start, width in zip(starts, widths, strict=True)])
    return Segment(InMemory(packed, 4 * packed.shape[1]), range(len(rows)), columns)


def _join_variants(segments: Sequence[Segment], n_samples: int, absence: Absence | None) -> Calls:
    return Calls(tuple(segments), n_samples, absence)
