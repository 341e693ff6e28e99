"""The sgkit Dataset over a cohort, and the lookup from its lazy arrays to their sources.

Dask renames an array whenever it is sliced, edited or computed on. An array therefore holds the original
data if it still has the name given here, or is only a selection from the array of that name. Only then is
its source read directly. The same holds for the `call_genotype` of a store that sgkit opened.
"""

import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from gwasbma.errors import InputError
from gwasbma.genotypes.alleles import join_alts, pad_alleles
from gwasbma.genotypes.calls import CALL_DIMS, Calls, Source
from gwasbma.genotypes.cohort import Cohort
from gwasbma.genotypes.dask_graph import get_wrapped_arrays, trace_selected_indices, unwrap_zarr_array
from gwasbma.genotypes.dosage_fields import (
    DOSAGE,
    DOSAGE_VARIABLES,
    PROBABILITY,
    VCF_VARIABLES,
    to_probabilities,
)
from gwasbma.genotypes.variant_text import BLOCK_ROWS, VariantText
from gwasbma.genotypes.variants import get_failed_mask

_CHUNK_CALLS = 1 << 24
_DOSAGE_CHUNK_RATIO = 4  # the chunks of all variables are this much smaller if there are dosages
_MAX_STRING_BYTES = 2**31 - 1  # Arrow can take rows from a longer column only if it is a large_string


@dataclass(frozen=True, eq=False)
class _Genotypes:
    calls: Calls
    chunk: int
    dims = CALL_DIMS
    dtype = np.dtype(np.int8)
    ndim = 3

    @property
    def shape(self) -> tuple[int, ...]:
        return self.calls.n_variants, self.calls.n_samples, 2

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        from gwasbma.kernels.packed import unpack_alleles

        start, stop, step = key[0].indices(self.calls.n_variants)
        packed = self.calls.select_variants(range(start, stop)).read_packed()[::step]
        return unpack_alleles(packed, self.calls.n_samples)[:, *key[1:]]

    def select_axes(self, variants: np.ndarray, samples: np.ndarray, ploidy: np.ndarray) -> _Genotypes | None:
        if ploidy.tolist() != [0, 1]:
            return None
        return replace(self, calls=self.calls.take_variants(variants).select_samples(samples))


@dataclass(frozen=True, eq=False)
class _Dosages:
    calls: Calls
    chunk: int
    dims = CALL_DIMS[:2]
    dtype = np.dtype(np.float32)
    ndim = 2

    @property
    def shape(self) -> tuple[int, ...]:
        return self.calls.n_variants, self.calls.n_samples

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        calls = self.calls.take_variants(np.arange(*key[0].indices(self.calls.n_variants)))
        return calls.read_dosages().sum(axis=1)[:, *key[1:]]

    def select_axes(self, variants: np.ndarray, samples: np.ndarray) -> _Dosages:
        return replace(self, calls=self.calls.take_variants(variants).select_samples(samples))


@dataclass(frozen=True, eq=False)
class _Probabilities:
    calls: Calls
    chunk: int
    dims = (*CALL_DIMS[:2], "genotypes")
    dtype = np.dtype(np.float32)
    ndim = 3

    @property
    def shape(self) -> tuple[int, ...]:
        return self.calls.n_variants, self.calls.n_samples, 3

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        calls = self.calls.take_variants(np.arange(*key[0].indices(self.calls.n_variants)))
        probabilities = to_probabilities(calls.read_dosages())
        probabilities[calls.get_additive_only_mask()] = np.nan
        return probabilities[:, *key[1:]]

    def select_axes(
        self, variants: np.ndarray, samples: np.ndarray, codes: np.ndarray
    ) -> _Probabilities | None:
        if codes.tolist() != [0, 1, 2]:
            return None
        return replace(self, calls=self.calls.take_variants(variants).select_samples(samples))


@dataclass(frozen=True, eq=False)
class _Ids:
    text: VariantText
    chunk: int
    dims = ("variants",)
    dtype = np.dtype(object)
    ndim = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.text),)

    def __getitem__(self, key: tuple[slice]) -> np.ndarray:
        return self.text.read_rows(key[0])["id"].to_numpy()

    def select_axes(self, variants: np.ndarray) -> _Ids:
        return replace(self, text=self.text.select_rows(variants))


@dataclass(frozen=True, eq=False)
class _Alleles:
    text: VariantText
    chunk: int
    dims = ("variants", "alleles")
    dtype = np.dtype(object)
    ndim = 2

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.text), self.text.allele_count

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        table = self.text.read_rows(key[0])
        alleles = pad_alleles(table["ref"], table["alt"], self.shape[1])
        return alleles.to_numpy(zero_copy_only=False).reshape(-1, self.shape[1])[:, *key[1:]]

    def select_axes(self, variants: np.ndarray, alleles: np.ndarray) -> _Alleles | None:
        if alleles.tolist() != list(range(self.shape[1])):
            return None
        return replace(self, text=self.text.select_rows(variants))


class VariantTable:
    """A lazy table of the `contig`, `position`, `id`, `ref` and `alt` of any sgkit Dataset.

    Indexing it with a slice or with integer indices reads only those rows, and returns a `pyarrow.Table`.
    """

    def __init__(self, ds: xr.Dataset) -> None:
        self._contig_names = pa.array(get_contig_names(ds), pa.string())
        self._contig, self._position = ds["variant_contig"].values, ds["variant_position"].values
        self._alleles = _find_origin(ds["variant_allele"]) or ds["variant_allele"].variable
        self._ids = None
        if "variant_id" in ds:
            self._ids = _find_origin(ds["variant_id"]) or ds["variant_id"].variable
        elif "variants" in ds.indexes and ds.indexes["variants"].inferred_type in ("string", "bytes"):
            self._ids = ds["variants"].variable  # where `set_index` moves them

    def __len__(self) -> int:
        return len(self._position)

    def __getitem__(self, rows: slice | np.ndarray) -> pa.Table:
        rows = rows if isinstance(rows, slice) else np.asarray(rows, np.intp)
        contigs = pa.DictionaryArray.from_arrays(self._contig[rows].astype(np.int32), self._contig_names)
        if isinstance(self._ids, _Ids):
            ids = self._ids.text.read_rows(rows)["id"]
        else:
            ids = pa.repeat(".", len(contigs)) if self._ids is None else _to_strings(self._ids[rows].values)
        if isinstance(self._alleles, _Alleles):
            _, ref, alt = self._alleles.text.read_rows(rows).columns
        else:
            ref, *alts = map(_to_strings, self._alleles[rows].values.T)
            alt = join_alts(ref, alts)
        if ids.nbytes > _MAX_STRING_BYTES:
            ids = ids.cast(pa.large_string())
        return pa.table(
            {"contig": contigs, "position": self._position[rows], "id": ids, "ref": ref, "alt": alt}
        )

    def iter_batches(self, row_count: int = BLOCK_ROWS) -> Iterator[pa.Table]:
        for start in range(0, len(self), row_count):
            yield self[start : start + row_count]


def to_dataset(cohort: Cohort) -> xr.Dataset:
    """Return the lazy sgkit Dataset of `cohort`. IDs, alleles and calls are read on demand."""
    variants = cohort.variants
    optional = {"variant_cm": variants.cm, "variant_filtered": variants.filtered}
    variables: dict[str, Any] = {
        "contig_id": ("contigs", np.array(variants.contig_names, object)),
        "variant_contig": ("variants", variants.contig),
        "variant_position": ("variants", variants.position),
        **build_variant_variables(variants.text, cohort.calls),
        **{name: ("samples", values) for name, values in cohort.samples.items()},
        **{name: ("variants", values) for name, values in optional.items() if values is not None},
    }
    ds = xr.Dataset(variables | cohort.variables, attrs={"input_files": cohort.files} | cohort.attrs)
    if "sample_phenotype" in cohort.samples:
        ds["sample_phenotype"].attrs = {"source": cohort.files[-1], "fam": True}
    return ds


def build_variant_variables(text: VariantText, calls: Calls) -> dict[str, Any]:
    """Return the lazy variables: IDs, alleles, genotypes, and any dosages and probabilities."""
    chunk = max(
        1, _CHUNK_CALLS // max(1, calls.n_samples) // (_DOSAGE_CHUNK_RATIO if calls.has_dosages else 1)
    )
    stored_chunk = calls.segments[0].source.chunk if calls.segments else 1
    chunk = -(-chunk // stored_chunk) * stored_chunk
    genotypes = _wrap_in_dask(_Genotypes(calls, chunk))
    variables = {
        "variant_id": (_Ids.dims, _wrap_in_dask(_Ids(text, chunk))),
        "variant_allele": (_Alleles.dims, _wrap_in_dask(_Alleles(text, chunk))),
        "call_genotype": (CALL_DIMS, genotypes, {"mixed_ploidy": False}),
        "call_genotype_mask": (CALL_DIMS, genotypes < 0),
    }
    if calls.has_dosages:
        variables[DOSAGE] = _Dosages.dims, _wrap_in_dask(_Dosages(calls, chunk))
        if not calls.get_additive_only_mask().all():
            variables[PROBABILITY] = _Probabilities.dims, _wrap_in_dask(_Probabilities(calls, chunk))
    return variables


def drop_dosages(ds: xr.Dataset) -> xr.Dataset:
    """Return `ds` with only its hard calls."""
    names = [*DOSAGE_VARIABLES, *VCF_VARIABLES, *(f"{name}_mask" for name in DOSAGE_VARIABLES)]
    return ds.drop_vars(names, errors="ignore")


def select_indices(ds: xr.Dataset, indices: Mapping[str, np.ndarray]) -> xr.Dataset:
    """Return `ds.isel(indices)`, without the second per million variants that Dask takes to plan it."""
    rebuilt = {}
    for name in ("variant_id", "variant_allele", "call_genotype", *DOSAGE_VARIABLES):
        if name not in ds.data_vars or indices.keys().isdisjoint(ds[name].dims):
            continue
        if origin := _find_origin(ds[name]):
            axes = (
                indices[str(dim)] if dim in indices else np.arange(size)
                for dim, size in ds[name].sizes.items()
            )
            rebuilt[name] = xr.Variable(origin.dims, _wrap_in_dask(origin.select_axes(*axes)), ds[name].attrs)
    mask = ds.get("call_genotype_mask")
    if "call_genotype" in rebuilt and mask is not None and _is_mask_of(mask, ds["call_genotype"]):
        rebuilt["call_genotype_mask"] = rebuilt["call_genotype"] < 0
    # xarray cannot index pandas' string arrays.
    unindexed = {name: item for name, item in ds.variables.items() if name not in ds.indexes}
    strings = {name: item for name, item in unindexed.items() if isinstance(item.dtype, pd.StringDtype)}
    ds = ds.assign({name: (item.dims, item.values, item.attrs) for name, item in strings.items()})
    return ds.drop_vars(rebuilt).isel(indices, missing_dims="ignore").assign(rebuilt)


def get_original_calls(ds: xr.Dataset) -> Calls | None:
    """Return the source of `call_genotype`, if `to_dataset` made that array or one it is selected from."""
    origin = _find_origin(ds["call_genotype"]) if "call_genotype" in ds else None
    return origin.calls.drop_dosages() if origin else None


def get_original_dosages(ds: xr.Dataset) -> Calls | None:
    """Like `get_original_calls`, for the variables of dosages. The result has the source's hard calls too."""
    origins = [_find_origin(ds[name]) for name in DOSAGE_VARIABLES if name in ds]
    return origins[0].calls if origins and all(origins) else None


def get_stored_calls(ds: xr.Dataset) -> Calls | None:
    """Like `get_original_calls`, for a store that sgkit opened. The result lacks phase and third alleles."""
    origin = _find_origin(ds["call_genotype"], _open_stored_genotypes)
    return origin.calls if origin else None


def iter_dataset_sources(ds: xr.Dataset) -> Iterator[Source]:
    """Yield every file or store that `call_genotype` reads, even if the array was edited."""
    if "call_genotype" not in ds or ds["call_genotype"].chunks is None:
        return
    for wrapped in get_wrapped_arrays(ds["call_genotype"].data).values():
        if origin := wrapped if isinstance(wrapped, _Genotypes) else _open_stored_genotypes(wrapped):
            yield from origin.calls.iter_sources()


def get_variant_table(ds: xr.Dataset, rows: slice | np.ndarray = slice(None)) -> pa.Table:
    """Return `rows` of the Dataset's `VariantTable`."""
    return VariantTable(ds)[rows]


def require_axes(ds: xr.Dataset) -> None:
    for axis in ("variants", "samples"):
        if axis not in ds.sizes:
            raise InputError(
                f"The Dataset has no dimension '{axis}'. Keep that name, and select one element with a list, "
                f"as in isel({axis}=[0])."
            )


def get_multiallelic_mask(ds: xr.Dataset) -> np.ndarray:
    """Return which variants have more than one ALT allele."""
    if ds.sizes.get("alleles", 2) <= 2 or not ds.sizes["variants"]:
        return np.zeros(ds.sizes["variants"], bool)
    batches = VariantTable(ds).iter_batches()
    return np.concatenate([pc.match_substring(batch["alt"], ",").to_numpy() for batch in batches])


def get_filtered_mask(ds: xr.Dataset) -> np.ndarray:
    """Return which variants failed a FILTER, from `variant_filtered` or VCF Zarr's `variant_filter`."""
    if "variant_filtered" in ds:
        return ds["variant_filtered"].values.astype(bool, copy=False)
    if "variant_filter" in ds and "filter_id" in ds:
        is_failure = get_failed_mask(_to_strings(ds["filter_id"].values))
        return ds["variant_filter"].isel(filters=is_failure).any("filters").values
    return np.zeros(ds.sizes["variants"], bool)


def get_unplaced_mask(ds: xr.Dataset) -> np.ndarray:
    """Return which variants have a negative position, by which PLINK marks an invalid one."""
    return ds["variant_position"].values < 0


def get_contig_names(ds: xr.Dataset) -> list[str]:
    if "contig_id" in ds:
        if ds["contig_id"].ndim != 1:
            raise InputError(
                "The Dataset's contig_id has gained dimensions, as all variables do in Dataset.where. "
                "Select samples or variants with isel, or apply where to call_genotype alone."
            )
        return _to_strings(ds["contig_id"].values).to_pylist()
    if "contigs" in ds.attrs:  # where sgkit stored them before version 0.7
        return [str(name) for name in ds.attrs["contigs"]]
    raise InputError("The Dataset has no contig_id. Open the genotypes with gwasbma or sgkit.")


def _wrap_in_dask(array: Any) -> da.Array:
    name = f"{type(array).__name__.strip('_').lower()}-{uuid.uuid4().hex}"
    meta = np.empty((0,) * array.ndim, array.dtype)
    chunks = (array.chunk, *[-1] * (array.ndim - 1))
    return da.from_array(array, chunks, name=name, meta=meta, asarray=False, fancy=False)


def _open_stored_genotypes(wrapped: object) -> _Genotypes | None:
    if (array := unwrap_zarr_array(wrapped)) is None:
        return None
    from gwasbma.genotypes.vcz.packed import open_zarr_source

    source = open_zarr_source(array)
    return None if source is None else _Genotypes(Calls.from_source(source, array.shape[0]), source.chunk)


def _find_origin(
    variable: xr.DataArray, convert: Callable[[object], object] = lambda wrapped: wrapped
) -> Any:
    """Return one of this module's array classes with the values of `variable`, or None.

    `convert` builds one from the object that Dask wrapped.
    """
    if variable.chunks is None:
        return None
    name, wrapped = next(iter(get_wrapped_arrays(variable.data).items()), ("", None))
    origin = convert(wrapped)
    if (
        not isinstance(origin, _Genotypes | _Dosages | _Probabilities | _Ids | _Alleles)
        or variable.dims != origin.dims
    ):
        return None
    if variable.data.name == name:
        return origin
    indices = trace_selected_indices(variable.data)
    return None if indices is None else origin.select_axes(*indices)


def _is_mask_of(mask: xr.DataArray, genotypes: xr.DataArray) -> bool:
    return mask.chunks is not None and mask.data.name == (genotypes.data < 0).name


def _to_strings(values: np.ndarray) -> pa.Array:
    return pa.array(values, from_pandas=True).cast(pa.string()).fill_null("")
