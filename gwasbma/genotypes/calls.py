"""Picklable descriptors of genotype sources, read lazily on workers.

Hard calls are read as packed 2-bit tiles. Dosages are read as float32 tiles, (variants, 2, samples), of the
expected dominant coding P(1 or 2 ALT alleles) and the expected recessive coding P(2). Their sum is the ALT
dosage, both are NaN for a missing value, and a haploid sample counts as homozygous.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from gwasbma.genotypes.absence import Absence

#: A tile of this size stays in the per-core cache between reading and counting.
TILE_BYTES = 1 << 20
_REORDERED_VARIANTS = 1 << 15  # per segment, which bounds the permutation sent with a task
_REORDERED_BYTES = 1 << 25
_DOSAGE_TILE_BYTES = 1 << 23  # enough to amortise the calls from Python
_DOSAGE_TILE_VARIANTS = 4  # a tile holds a multiple of this, so that kernels load a sample's columns once

# The dominant and recessive codings of each byte's four packed calls: (2, 256, 4).
_CODINGS_OF_BYTE = np.array([[1, np.nan, 1, 0], [1, np.nan, 0, 0]], np.float32)[
    :, (np.arange(256)[:, None] >> np.arange(0, 8, 2)) & 3
].copy()

CALL_DIMS = ("variants", "samples", "ploidy")

Rows = range | np.ndarray


class Source(Protocol):
    """A file or store of calls. It is pickled into tasks, so it holds no data and no open handle."""

    @property
    def n_samples(self) -> int: ...

    @property
    def chunk(self) -> int:
        """The number of variants per stored chunk."""

    def iter_tiles(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the packed calls of ascending `rows` as C-contiguous tiles, which may share a buffer."""


class DosageSource(Protocol):
    """The dosages of a `Source`'s variants and samples. It is pickled into tasks too."""

    @property
    def field(self) -> str:
        """The name of what is read, such as "DS and GP", for messages."""

    def get_additive_only_mask(self, rows: np.ndarray) -> np.ndarray:
        """Return which `rows` lack probabilities. Only the sum of their two codings is meaningful."""

    def iter_dosage_tiles(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the dosages of ascending `rows` as C-contiguous tiles, which may share a buffer."""


@dataclass(frozen=True, eq=False)
class InMemoryDosages:
    """A source of dosages that are already one tile in memory."""

    codings: np.ndarray
    is_additive_only: np.ndarray
    field: str

    def get_additive_only_mask(self, rows: np.ndarray) -> np.ndarray:
        return self.is_additive_only[rows]

    def iter_dosage_tiles(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        for batch in split_dosage_rows(rows, self.codings.shape[2]):
            yield self.codings[batch]


@dataclass(frozen=True, eq=False)
class RoundedCalls:
    """A source of the nearly certain calls of `dosages` or, with `best_guess`, of all most probable ones."""

    dosages: DosageSource
    n_samples: int
    chunk: int = 1
    best_guess: bool = False

    def iter_tiles(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        from gwasbma.kernels.dosages import guess_calls, round_codings

        return map(guess_calls if self.best_guess else round_codings, self.dosages.iter_dosage_tiles(rows))


@dataclass(frozen=True, eq=False)
class InMemory:
    """A source whose calls are already packed in memory."""

    packed: np.ndarray
    n_samples: int
    chunk: int = 1

    def iter_tiles(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        for batch in split_tile_rows(rows, self.packed.shape[1]):
            yield self.packed[batch]


@dataclass(frozen=True, eq=False)
class Reordered:
    """A source of the variants of `calls` at `indices`, which may be unsorted and repeated."""

    calls: Calls
    indices: np.ndarray
    chunk: int = 1

    @property
    def n_samples(self) -> int:
        return self.calls.n_samples

    def iter_tiles(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        for batch in split_tile_rows(self.indices[rows], (self.n_samples + 3) // 4, _REORDERED_BYTES):
            sorted_indices, order = np.unique(batch, return_inverse=True)
            yield from InMemory(
                self.calls.select_variants(sorted_indices).read_packed(), self.n_samples
            ).iter_tiles(order)

    @property
    def field(self) -> str:
        return self.calls.dosage_field

    def get_additive_only_mask(self, rows: np.ndarray) -> np.ndarray:
        return self.calls.get_additive_only_mask()[self.indices[rows]]

    def iter_dosage_tiles(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        for batch in split_tile_rows(self.indices[rows], 8 * self.n_samples, _REORDERED_BYTES):
            sorted_indices, order = np.unique(batch, return_inverse=True)
            yield self.calls.select_variants(sorted_indices).read_dosages()[order]


@dataclass(frozen=True, eq=False)
class Repeated:
    """The samples of `source`, followed from the next byte boundary by those at `repeated_columns`.

    A column of -1 is a sample whose calls are all missing.
    """

    source: Source
    repeated_columns: np.ndarray

    @property
    def n_samples(self) -> int:
        return -(-self.source.n_samples // 4) * 4 + len(self.repeated_columns)

    @property
    def chunk(self) -> int:
        return self.source.chunk

    def iter_tiles(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        from gwasbma.kernels.packed import MISSING, select_samples

        for tile in self.source.iter_tiles(rows):
            columns = np.where(self.repeated_columns < 0, 4 * tile.shape[1], self.repeated_columns)
            padded = np.pad(tile, ((0, 0), (0, 1)), constant_values=MISSING)
            yield np.hstack([tile, select_samples(padded, columns)])


@dataclass(frozen=True, eq=False)
class _RepeatedDosages:
    """The dosages of the samples of `Repeated`."""

    source: DosageSource
    repeated_columns: np.ndarray

    @property
    def field(self) -> str:
        return self.source.field

    def get_additive_only_mask(self, rows: np.ndarray) -> np.ndarray:
        return self.source.get_additive_only_mask(rows)

    def iter_dosage_tiles(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        for tile in self.source.iter_dosage_tiles(rows):
            padding = np.zeros((len(tile), 2, -tile.shape[2] % 4), np.float32)
            repeats = tile.take(self.repeated_columns, axis=2)
            repeats[:, :, self.repeated_columns < 0] = np.nan
            yield np.concatenate([tile, padding, repeats], axis=2)


def split_dosage_rows(rows: np.ndarray, n_samples: int) -> list[np.ndarray]:
    """Split `rows` into the batches of dosage tiles."""
    step = _DOSAGE_TILE_VARIANTS * max(
        1, _DOSAGE_TILE_BYTES // (8 * _DOSAGE_TILE_VARIANTS * max(1, n_samples))
    )
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def expand_calls(packed: np.ndarray, n_samples: int) -> np.ndarray:
    """Return packed hard calls as a dosage tile."""
    codings = _CODINGS_OF_BYTE.take(packed, axis=1).reshape(2, len(packed), 4 * packed.shape[1])
    return np.ascontiguousarray(codings[:, :, :n_samples].swapaxes(0, 1))


def split_tile_rows(rows: np.ndarray, row_bytes: int, tile_bytes: int = TILE_BYTES) -> list[np.ndarray]:
    """Split `rows` into batches of about `tile_bytes`."""
    step = max(1, tile_bytes // max(1, row_bytes))
    return [rows[start : start + step] for start in range(0, len(rows), step)]


@dataclass(frozen=True, eq=False)
class Segment:
    """Variants of one source. `columns` holds each sample's index in it; None selects all, in order."""

    source: Source
    rows: Rows
    columns: np.ndarray | None = None
    dosages: DosageSource | None = None  # with the rows and columns of `source`

    def get_row_indices(self) -> np.ndarray:
        return np.arange(self.rows.start, self.rows.stop) if isinstance(self.rows, range) else self.rows

    def iter_stored_tiles(self) -> Iterator[np.ndarray]:
        """Yield tiles of all the source's samples in stored order, uncopied. See `scatter_samples`."""
        return self.source.iter_tiles(self.get_row_indices())

    def iter_stored_dosage_tiles(self) -> Iterator[np.ndarray]:
        """Like `iter_stored_tiles`, for dosages. Without any, the hard calls are expanded."""
        if self.dosages is not None:
            yield from self.dosages.iter_dosage_tiles(self.get_row_indices())
            return
        for tile in self.iter_stored_tiles():
            for batch in split_dosage_rows(tile, self.source.n_samples):
                yield expand_calls(batch, self.source.n_samples)

    def get_additive_only_mask(self) -> np.ndarray:
        if self.dosages is None:
            return np.zeros(len(self.rows), bool)
        return self.dosages.get_additive_only_mask(self.get_row_indices())

    def scatter_samples(self, values: np.ndarray, fill: float) -> np.ndarray:
        """Return per-sample `values` in stored order, with `fill` for the unselected samples."""
        if self.columns is None:
            return values
        stored = np.full((self.source.n_samples, *values.shape[1:]), fill, values.dtype)
        stored[self.columns] = values
        return stored

    def chunk_starts(self, offsets: np.ndarray) -> np.ndarray:
        """Map each offset into `rows` to the offset of the first row in the same stored chunk."""
        chunk = self.source.chunk
        if isinstance(self.rows, range):
            return np.maximum(0, offsets - (self.rows.start + offsets) % chunk)
        return np.searchsorted(self.rows, self.rows[offsets] // chunk * chunk)

    def iter_tiles(self) -> Iterator[np.ndarray]:
        from gwasbma.kernels.packed import select_samples

        for tile in self.iter_stored_tiles():
            yield tile if self.columns is None else select_samples(tile, self.columns)


@dataclass(frozen=True, eq=False)
class Calls:
    """The calls of a selection of variants and samples, in the coding of `kernels.packed`."""

    segments: tuple[Segment, ...]
    n_samples: int
    absence: Absence | None = None

    @classmethod
    def from_source(cls, source: Source, n_variants: int, dosages: DosageSource | None = None) -> Calls:
        return cls((Segment(source, range(n_variants), dosages=dosages),), source.n_samples)

    @property
    def has_dosages(self) -> bool:
        return any(segment.dosages is not None for segment in self.segments)

    @property
    def dosage_field(self) -> str:
        """The fields that the dosages come from, or "" if there are only hard calls."""
        fields = (segment.dosages.field for segment in self.segments if segment.dosages is not None)
        return ", ".join(dict.fromkeys(fields))

    def get_additive_only_mask(self) -> np.ndarray:
        """Return which variants have dosages without probabilities. No genotypes are read."""
        return np.concatenate([np.zeros(0, bool), *(each.get_additive_only_mask() for each in self.segments)])

    def guess_calls(self) -> Calls:
        """Return the most probable calls in place of any dosages."""
        segments = [
            each
            if each.dosages is None
            else replace(
                each, source=RoundedCalls(each.dosages, each.source.n_samples, each.source.chunk, True)
            )
            for each in self.segments
        ]
        return replace(self, segments=tuple(segments)).drop_dosages()

    def count_present(self, groups: np.ndarray, group_sizes: np.ndarray) -> np.ndarray:
        """Return `group_sizes` or, if files lack samples, the sizes without those: (variants, groups)."""
        if self.absence is None:
            return group_sizes
        return group_sizes - self.absence.count_by_variant(groups, len(group_sizes))

    def drop_dosages(self) -> Calls:
        if not self.has_dosages:
            return self
        return replace(self, segments=tuple(replace(segment, dosages=None) for segment in self.segments))

    @property
    def n_variants(self) -> int:
        return sum(len(segment.rows) for segment in self.segments)

    def select_variants(self, indices: Rows) -> Calls:
        """Return the variants at `indices`, which must be strictly increasing."""
        segments, start = [], 0
        for segment in self.segments:
            rows = _select_rows(segment.rows, indices, start)
            if len(rows):
                segments.append(replace(segment, rows=rows))
            start += len(segment.rows)
        return Calls(tuple(segments), self.n_samples, self.absence and self.absence.select_variants(indices))

    def take_variants(self, indices: np.ndarray) -> Calls:
        """Return the variants at `indices`, which may be unsorted and repeated."""
        if (np.diff(indices) > 0).all():
            is_contiguous = len(indices) > 0 and indices[-1] - indices[0] == len(indices) - 1
            return self.select_variants(range(indices[0], indices[-1] + 1) if is_contiguous else indices)
        segments = []
        for start in range(0, len(indices), _REORDERED_VARIANTS):
            sorted_indices, order = np.unique(
                indices[start : start + _REORDERED_VARIANTS], return_inverse=True
            )
            source = Reordered(self.select_variants(sorted_indices), order)
            segments.append(Segment(source, range(len(order)), None, source if source.field else None))
        return Calls(tuple(segments), self.n_samples, self.absence and self.absence.select_variants(indices))

    def select_samples(self, indices: np.ndarray) -> Calls:
        """Return the samples at `indices`, which may be unsorted and repeated. -1 gives missing calls."""
        if np.array_equal(indices, np.arange(self.n_samples)):
            return self
        distinct, firsts = np.unique(indices, return_index=True)
        repeats = np.delete(np.arange(len(indices)), firsts[distinct >= 0])
        layouts: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # one per distinct `columns` array
        segments = []
        for segment in self.segments:
            if id(segment.columns) not in layouts:
                layouts[id(segment.columns)] = _assign_columns(segment, indices, repeats)
            columns, repeated_columns = layouts[id(segment.columns)]
            source, dosages = segment.source, segment.dosages
            if len(repeated_columns):
                source = Repeated(source, repeated_columns)
                dosages = dosages and _RepeatedDosages(dosages, repeated_columns)
            segments.append(Segment(source, segment.rows, columns, dosages))
        return Calls(tuple(segments), len(indices), self.absence and self.absence.select_samples(indices))

    def iter_sources(self) -> Iterator[Source]:
        """Yield the underlying files and stores."""
        for segment in self.segments:
            source = segment.source
            while wrapped := getattr(source, "source", None) or getattr(source, "dosages", None):
                source = wrapped
            yield from source.calls.iter_sources() if isinstance(source, Reordered) else [source]

    def iter_tiles(self) -> Iterator[np.ndarray]:
        """Yield all calls as tiles of consecutive variants, which may share a buffer."""
        for segment in self.segments:
            yield from segment.iter_tiles()

    def read_packed(self) -> np.ndarray:
        """Return all calls as uint8 (variants, bytes)."""
        packed = np.empty((self.n_variants, (self.n_samples + 3) // 4), np.uint8)
        start = 0
        for tile in self.iter_tiles():
            packed[start : start + len(tile)] = tile
            start += len(tile)
        return packed

    def iter_dosage_tiles(self) -> Iterator[np.ndarray]:
        """Yield all dosages, or else hard calls, as dosage tiles, which may share a buffer."""
        for segment in self.segments:
            for tile in segment.iter_stored_dosage_tiles():
                yield tile if segment.columns is None else tile.take(segment.columns, axis=2)

    def read_dosages(self) -> np.ndarray:
        """Return all of `iter_dosage_tiles` as one array, at eight bytes per call."""
        codings, start = np.empty((self.n_variants, 2, self.n_samples), np.float32), 0
        for tile in self.iter_dosage_tiles():
            codings[start : start + len(tile)] = tile
            start += len(tile)
        return codings


def _assign_columns(
    segment: Segment, indices: np.ndarray, repeats: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a distinct column per index, as `scatter_samples` requires, and the columns to duplicate."""
    columns = np.array(indices) if segment.columns is None else segment.columns[indices]
    repeated_columns = np.where(indices[repeats] < 0, -1, columns[repeats])
    columns[repeats] = (
        Repeated(segment.source, repeated_columns).n_samples
        - len(repeated_columns)
        + np.arange(len(repeated_columns))
    )
    return columns, repeated_columns


def _select_rows(rows: Rows, indices: Rows, start: int) -> Rows:
    """Return the `rows` at `indices`, where `rows[0]` has index `start`."""
    if isinstance(indices, range):
        return rows[max(indices.start - start, 0) : max(indices.stop - start, 0)]
    first, last = np.searchsorted(indices, [start, start + len(rows)])
    offsets = indices[first:last] - start
    return rows.start + offsets if isinstance(rows, range) else rows[offsets]
