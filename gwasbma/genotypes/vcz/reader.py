"""Opening VCF Zarr stores: gwasbma's own, bio2zarr's and sgkit's."""

from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import xarray as xr
import zarr

from gwasbma.errors import InputError
from gwasbma.genotypes.alleles import join_alts
from gwasbma.genotypes.calls import CALL_DIMS, Calls, RoundedCalls
from gwasbma.genotypes.cohort import Cohort
from gwasbma.genotypes.decode_cache import open_dosages
from gwasbma.genotypes.dosage_fields import DOSAGE, DOSAGE_VARIABLES, PROBABILITY, VCF_VARIABLES
from gwasbma.genotypes.requests import ReadOptions
from gwasbma.genotypes.splitting import SiteSplitter, SplitCalls
from gwasbma.genotypes.variants import collect_variants, get_failed_mask
from gwasbma.genotypes.vcz.absent import find_lost_contigs, find_lost_positions, find_lost_text
from gwasbma.genotypes.vcz.arrays import (
    get_dimensions,
    get_directory,
    make_missing_chunk_error,
    open_array,
    read_json,
    read_sparse_vector,
    read_text,
    read_values,
)
from gwasbma.genotypes.vcz.calls import StoredCalls, select_filter_fields
from gwasbma.genotypes.vcz.dosages import open_stored_dosages
from gwasbma.genotypes.vcz.packed import DOSAGE_FORMAT_VERSION, open_source, read_own_attributes
from gwasbma.genotypes.vcz.scaled import ADDITIVE_ONLY, ScaledDosages
from gwasbma.genotypes.vcz.variables import SAMPLE_ID_VARIABLES, read_variable
from gwasbma.io.sex import is_recorded
from gwasbma.storage.directory import Directory
from gwasbma.storage.provenance import IDENTIFYING_KEYS

Arrays = dict[str, zarr.Array]

REQUIRED_VARIABLES = ("call_genotype", "sample_id", "variant_allele", "variant_contig", "variant_position")
# The Dataset's calls are rebuilt from packed calls, which have no phase.
_REBUILT_VARIABLES = {
    *REQUIRED_VARIABLES, *SAMPLE_ID_VARIABLES, "variant_id", "variant_filtered", "contig_id",
    "call_genotype_mask", "call_genotype_phased", *DOSAGE_VARIABLES,
}  # fmt: skip
#: The arrays that affect results, which are requested by name if a store can be neither listed nor indexed.
_KNOWN_VARIABLES = {
    *_REBUILT_VARIABLES, "sample_sex", "sample_phenotype", "variant_cm", "variant_filter", "filter_id",
    "call_DP", "call_FT", *VCF_VARIABLES,
}  # fmt: skip
_ALLELE_DIMENSIONS = {"alleles", "alt_alleles", "genotypes"}
_NO_GENOTYPES = "{} has no {}. Give a VCF Zarr store that holds genotype calls or dosages."
_BATCH_VARIANTS = 1 << 17
_PROBED_CHUNKS = 4


def read_store(location: str, options: ReadOptions) -> Cohort:
    """Open a store in a directory, in a zip file or at an fsspec URL."""
    directory = Directory.from_location(location)
    if is_zipped := directory.name.lower().endswith(".zip"):
        directory = directory.open_zip()
    arrays, attributes = _open_group(directory)
    _validate_arrays(directory.name, arrays)
    own_attributes, splitter = read_own_attributes(directory), SiteSplitter()
    own_names = own_attributes.get("entries", ())
    contig_names = _read_contig_names(directory.name, arrays, attributes)
    batches = _iter_variant_batches(arrays, contig_names, is_own=bool(own_names))
    # gwasbma's own stores have lost any third alleles, and saved results have a row for each stored variant.
    splits = options.split_alleles and not own_names and not attributes.keys() & {"scan", "prediction"}
    variants = collect_variants(splitter.split_batches(batches) if splits else batches)
    split_rows = splitter.get_rows()
    calls = _open_calls(arrays, own_attributes, split_rows, len(variants), hard_calls=options.hard_calls)
    samples = _read_sample_ids(arrays, is_own=bool(own_names))
    others = {name: arrays[name] for name in arrays if not (options.hard_calls and name in VCF_VARIABLES)}
    variables = _read_other_variables(others, variants.text.allele_count, own_names)
    if split_rows:
        variables = {
            name: item.isel(variants=split_rows[0], missing_dims="ignore")
            for name, item in variables.items()
            if _ALLELE_DIMENSIONS.isdisjoint(item.dims)
        }
    # A .fam's columns are merged when several files are joined.
    if "sample_sex" in variables and is_recorded(variables["sample_sex"].dtype):
        samples["sample_sex"] = variables.pop("sample_sex").values
    if "sample_phenotype" in variables and variables["sample_phenotype"].attrs.get("fam"):
        samples["sample_phenotype"] = variables.pop("sample_phenotype").values
    # One small file represents the store in a result's provenance.
    file = (
        directory.name
        if is_zipped
        else f"{directory.name}/{next(filter(directory.has_entry, IDENTIFYING_KEYS))}"
    )
    attrs = {name: value for name, value in attributes.items() if name in ("autosomes", "scan", "prediction")}
    return Cohort(variants, samples, calls, [file], variables, attrs)


def _open_calls(
    arrays: Arrays, own_attributes: dict[str, Any], split_rows: tuple[np.ndarray, np.ndarray] | None,
    variant_count: int, *, hard_calls: bool,
) -> Calls:  # fmt: skip
    """Return a store's calls and dosages. `split_rows` is that of `SiteSplitter.get_rows`."""
    if "call_genotype" not in arrays:
        if (stored := open_stored_dosages(arrays, None, split_rows)) is None:
            raise InputError(_NO_GENOTYPES.format(get_directory(arrays["sample_id"]).name, "call_genotype"))
        rounded = RoundedCalls(stored, stored.first_array.shape[1], stored.first_array.chunks[0])
        return Calls.from_source(rounded, variant_count, None if hard_calls else stored)
    source = open_source(arrays["call_genotype"])
    unpacked = (
        source if isinstance(source, StoredCalls) else StoredCalls(source.genotypes, source.is_chunk_omitted)
    )
    if fields := select_filter_fields(arrays):
        source = unpacked = replace(unpacked, fields=fields)
    calls, directory = (
        SplitCalls(unpacked, *split_rows) if split_rows else source,
        get_directory(source.genotypes),
    )
    if hard_calls:
        return Calls.from_source(calls, variant_count)
    if own_attributes.get("format_version") == DOSAGE_FORMAT_VERSION and DOSAGE in arrays:
        if (additive_only := open_array(directory, ADDITIVE_ONLY, 2)) is None:
            raise InputError(f"{directory.name} has no {ADDITIVE_ONLY}. Copy or create the store again.")
        is_additive_only = read_values(additive_only) | (PROBABILITY not in arrays)
        scaled = ScaledDosages(
            arrays[DOSAGE], arrays.get(PROBABILITY), is_additive_only, own_attributes["calls_digest"]
        )
        return Calls.from_source(calls, variant_count, scaled)
    if (stored := open_stored_dosages(arrays, unpacked, split_rows)) is None:
        return Calls.from_source(calls, variant_count)
    # A chunk costs the same whole or in part, so whole runs of rows are probed.
    rows = np.flatnonzero(
        np.arange(variant_count) // calls.chunk % max(1, variant_count // calls.chunk // _PROBED_CHUNKS) == 0
    )
    return open_dosages(stored, calls, variant_count, directory.name, probed_rows=rows)


def _open_group(directory: Directory) -> tuple[Arrays, dict[str, Any]]:
    """Return a store's top-level arrays and its attributes.

    `zarr.Group` would need either a listing or consolidated metadata, and would trust a stale copy of that.
    """
    zarr_format: Literal[2, 3] = 2
    if directory.read_bytes(".zgroup"):
        consolidated, attributes = read_json(directory, ".zmetadata"), read_json(directory, ".zattrs")
    elif root := read_json(directory, "zarr.json"):
        zarr_format, consolidated, attributes = 3, root.get("consolidated_metadata"), root.get("attributes")
    else:
        raise InputError(
            f"{directory.name} is not a complete Zarr store: it has no .zgroup or zarr.json. Check the path; "
            "if a conversion was interrupted, run it again."
        )
    names = {key.partition("/")[0] for key in (consolidated or {}).get("metadata", {})}
    with suppress(Exception):  # listing may be forbidden, and each file system raises its own exception
        names |= set(directory.list_entries())
    if "call_genotype" not in names:
        names |= _KNOWN_VARIABLES

    def open_member(name: str) -> zarr.Array | None:
        try:
            return open_array(directory, name, zarr_format)
        except InputError:
            if name in _KNOWN_VARIABLES:
                raise
            return None  # of a type that Zarr does not read

    members = sorted(name for name in names if not name.startswith((".", "?")))
    arrays = zip(members, directory.map_requests(open_member, members), strict=True)
    return {name: array for name, array in arrays if array is not None}, attributes or {}


def _validate_arrays(store: str, arrays: Arrays) -> None:
    has_dosages = not arrays.keys().isdisjoint([*DOSAGE_VARIABLES, *VCF_VARIABLES])
    if absent := [name for name in REQUIRED_VARIABLES[has_dosages:] if name not in arrays]:
        raise InputError(_NO_GENOTYPES.format(store, absent[0]))
    if "call_genotype" not in arrays:
        return
    shape, dimensions = arrays["call_genotype"].shape, get_dimensions(arrays["call_genotype"])
    if dimensions != CALL_DIMS or 0 in shape:
        raise InputError(
            f"{store}: call_genotype has dimensions {dimensions} and shape {shape}. "
            "It needs variants, samples and ploidy, in that order and none of them empty."
        )
    if shape[2] > 2:
        raise InputError(f"{store} has ploidy {shape[2]}; only 1 and 2 are supported.")
    sizes = dict(zip(dimensions, shape, strict=True))
    for name, array in arrays.items():
        for dimension, size in zip(get_dimensions(array), array.shape, strict=False):
            if sizes.get(dimension, size) != size:
                raise InputError(
                    f"{store}: {name} has {size:,} {dimension}, but call_genotype has {sizes[dimension]:,}. "
                    "Create the store again."
                )


def _read_contig_names(store: str, arrays: Arrays, attributes: dict[str, Any]) -> pa.Array:
    if "contig_id" in arrays:
        return read_text(arrays["contig_id"])[0]
    if "contigs" in attributes:  # sgkit before version 0.7
        return pa.array([str(name) for name in attributes["contigs"]])
    raise InputError(f"{store} has no contig_id. Give a VCF Zarr store.")


def _iter_variant_batches(arrays: Arrays, contig_names: pa.Array, *, is_own: bool) -> Iterator[pa.Table]:
    contig_array, position_array = arrays["variant_contig"], arrays["variant_position"]
    if is_own:  # it was written with every chunk
        contigs, positions = read_values(contig_array), read_values(position_array)
    else:
        positions, is_absent = read_sparse_vector(position_array)
        _refuse_lost(position_array, find_lost_positions(positions, is_absent, has_cm="variant_cm" in arrays))
        contigs, is_absent = read_sparse_vector(contig_array)
        _refuse_lost(
            contig_array, find_lost_contigs(contig_array, contigs, is_absent, positions, len(contig_names))
        )
    is_filtered = _read_filtered_mask(arrays, is_own=is_own)
    chunk_length = max(arrays[name].chunks[0] for name in ("variant_id", "variant_allele") if name in arrays)
    step = max(1, _BATCH_VARIANTS // chunk_length) * chunk_length
    for start in range(0, len(positions), step):
        rows = slice(start, start + step)
        ref, *alts = read_text(arrays["variant_allele"], rows)
        columns = {
            "contig": pa.DictionaryArray.from_arrays(contigs[rows].astype(np.int32), contig_names),
            # bio2zarr's positions may be as narrow as int8.
            "position": positions[rows].astype(np.promote_types(positions.dtype, np.int32)),
            "id": read_text(arrays["variant_id"], rows)[0]
            if "variant_id" in arrays
            else pa.repeat(".", len(ref)),
            "ref": ref,
            "alt": join_alts(ref, alts),
        }
        yield pa.table(columns if is_filtered is None else columns | {"filtered": is_filtered[rows]})


def _read_filtered_mask(arrays: Arrays, *, is_own: bool) -> np.ndarray | None:
    """Return which variants failed a VCF FILTER, or None if the store does not record it."""
    if "variant_filtered" in arrays:
        return read_values(arrays["variant_filtered"], allow_absent=not is_own).astype(bool)
    if "variant_filter" not in arrays or "filter_id" not in arrays:
        return None
    is_failing = get_failed_mask(read_text(arrays["filter_id"])[0])
    if not is_failing.any():
        return None
    return read_values(arrays["variant_filter"], allow_absent=not is_own)[:, is_failing].any(axis=1)


def _read_sample_ids(arrays: Arrays, *, is_own: bool) -> dict[str, np.ndarray]:
    columns = {
        name: read_text(arrays[name], allow_absent=not is_own and name != "sample_id")[0]
        for name in SAMPLE_ID_VARIABLES
        if name in arrays
    }
    # A chunk of founders is empty for both parents.
    absent_parents = [
        np.asarray(columns[name].is_null()) for name in SAMPLE_ID_VARIABLES[2:] if name in columns
    ]
    is_founder = len(absent_parents) == 2 and absent_parents[0] & absent_parents[1]
    for name, strings in columns.items():
        _refuse_lost(arrays[name], find_lost_text(strings, is_founder))
    return {name: strings.fill_null("").to_numpy(zero_copy_only=False) for name, strings in columns.items()}


def _refuse_lost(array: zarr.Array, lost_rows: np.ndarray) -> None:
    if len(lost_rows):
        raise make_missing_chunk_error(array, (int(lost_rows[-1]) // array.chunks[0],))


def _read_other_variables(
    arrays: Arrays, allele_count: int, own_names: Container[str]
) -> dict[str, xr.Variable]:
    """Open the remaining arrays, of which gwasbma wrote `own_names`."""
    sizes, variables = {"ploidy": 2, "alleles": allele_count}, {}
    for name, array in arrays.items():
        if name in _REBUILT_VARIABLES or len(get_dimensions(array)) != array.ndim or array.dtype.kind == "V":
            continue
        variable = read_variable(array, is_own=name in own_names)
        variable = variable.isel({dim: slice(size) for dim, size in sizes.items()}, missing_dims="ignore")
        if all(variable.sizes.get(dim, size) == size for dim, size in sizes.items()):
            variables[name] = variable
    return variables
