"""Writing any genotypes as a VCF Zarr store with a packed copy of the calls."""

import logging
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import xxhash
import zarr
from numcodecs import Blosc

from gwasbma.errors import InputError
from gwasbma.execution.checkpoints import report_reuse
from gwasbma.execution.tasks import broadcast_value, compute_tasks, create_task
from gwasbma.genotypes.alleles import pad_alleles
from gwasbma.genotypes.blocks import Genotypes, get_dosage_field, list_dosage_variables
from gwasbma.genotypes.calls import CALL_DIMS, Calls
from gwasbma.genotypes.dask_graph import is_in_memory
from gwasbma.genotypes.dataset import (
    VariantTable,
    drop_dosages,
    get_contig_names,
    iter_dataset_sources,
    require_axes,
)
from gwasbma.genotypes.dosage_fields import DOSAGE, DOSAGE_VARIABLES, PROBABILITY
from gwasbma.genotypes.opening import Location, open_genotypes
from gwasbma.genotypes.vcz.arrays import DIMENSIONS, get_directory, open_array
from gwasbma.genotypes.vcz.calls import StoredCalls
from gwasbma.genotypes.vcz.dosages import StoredDosages
from gwasbma.genotypes.vcz.packed import (
    CHECKSUMS,
    DOSAGE_FORMAT_VERSION,
    FORMAT_VERSION,
    GROUP,
    PACKED,
    PackedCopy,
    describe_layout,
    verify_variant_chunk,
    write_variant_chunk,
)
from gwasbma.genotypes.vcz.reader import REQUIRED_VARIABLES
from gwasbma.genotypes.vcz.scaled import ADDITIVE_ONLY, ScaledDosages, choose_scale, create_arrays
from gwasbma.genotypes.vcz.staging import ROOT_KEYS, Staging, claim_target, stage_store
from gwasbma.genotypes.vcz.variables import make_storable
from gwasbma.storage.directory import Directory
from gwasbma.version import __version__

log = logging.getLogger(__name__)

_MAX_PACKED_BYTES = 1 << 25  # a task holds one variant chunk of packed calls
_MAX_CHUNK_VARIANTS = 1 << 13
_MAX_CHUNK_CALLS = 10**7  # and one chunk of `call_genotype` at a time
_MAX_DOSAGE_CHUNK_CALLS = 1 << 23  # a task holds these at eight bytes each
_PROBED_VARIANTS = 8
_MAX_TABLE_CHUNKS = 1 << 10
_CALL_COMPRESSOR = Blosc("zstd", 1, Blosc.BITSHUFFLE, 1 << 18)
_TEXT_COMPRESSOR = Blosc("lz4", 5, Blosc.SHUFFLE)
# bio2zarr's region index describes the source's chunks.
_DROPPED_VARIABLES = [
    "call_genotype",
    "call_genotype_mask",
    "variant_id",
    "variant_allele",
    "contig_id",
    "region_index",
    *DOSAGE_VARIABLES,
]
_PATH_ATTRIBUTES = ("input_files", "source", "word_places")


def convert(
    genotypes: xr.Dataset | Location | Iterable[Location],
    store: str | os.PathLike[str],
    *,
    force: bool = False,
    hard_calls: bool = False,
    ref_first: bool = False,
) -> None:
    """Write genotypes as a VCF Zarr store, which appears complete or not at all.

    The calls are stored as gwasbma analyses them: unphased, diploid and biallelic. Any dosages and
    probabilities are stored too, to within 0.00002. Every variable of variants or of samples is retained,
    but no other variable of calls.

    Parameters
    ----------
    genotypes : xarray.Dataset, path or iterable of paths
        Any sgkit Dataset, or the files that `open_genotypes` takes.
    store : str or path
        A directory or an fsspec URL.
    force : bool
        Replace a store that gwasbma wrote, if nothing was added to it.
    hard_calls : bool
        Store no dosages.
    ref_first : bool
        As in `open_genotypes`, if `genotypes` are files.

    Returns
    -------
    None
        Open the store with `open_genotypes` or `sgkit.load_dataset`.
    """
    target = Directory.from_location(store, allow_anonymous=False)
    if isinstance(genotypes, xr.Dataset) and _reads_from(genotypes, target):
        raise InputError(
            f"This Dataset reads its calls from {target.name}, so replacing that store would change them. "
            "Convert to another path."
        )
    with claim_target(target, force=force):
        if not isinstance(genotypes, xr.Dataset):
            genotypes = open_genotypes(genotypes, hard_calls=hard_calls, ref_first=ref_first)
        write_store(drop_dosages(genotypes) if hard_calls else genotypes, target, force=force)


def _reads_from(ds: xr.Dataset, target: Directory) -> bool:
    sources = [source for source in iter_dataset_sources(ds) if isinstance(source, PackedCopy | StoredCalls)]
    stores = [get_directory(source.genotypes) for source in sources]
    stores += [
        get_directory(each.first_array)
        for each in iter_dataset_sources(ds)
        if isinstance(each, StoredDosages)
    ]
    # A graph need not show its source, but xarray records it. A chained URL ends with the store.
    if "source" in ds.encoding and "call_genotype" in ds and not is_in_memory(ds["call_genotype"].variable):
        stores.append(Directory.from_location(ds.encoding["source"].rpartition("::")[2]))
    return any((store.fs.protocol, store.root) == (target.fs.protocol, target.root) for store in stores)


def write_store(ds: xr.Dataset, target: Directory, *, force: bool) -> None:
    """Write `ds` to `target`, which the caller has locked with `claim_target`."""
    require_axes(ds)
    calls, dosage_field = Genotypes(ds), get_dosage_field(ds)
    dosages = Genotypes(ds, dosages=True) if dosage_field else None
    ds = ds.reset_index([dim for dim in ds.dims if isinstance(ds.indexes.get(dim), pd.MultiIndex)])
    if absent := [name for name in REQUIRED_VARIABLES[1:] if name not in ds]:
        raise InputError(
            f"The Dataset has no {absent[0]}, which a store needs. If set_index removed it, index with "
            "assign_coords instead."
        )
    variant_count, sample_count = ds.sizes["variants"], ds.sizes["samples"]
    if not variant_count or not sample_count:
        raise InputError(
            f"There are {variant_count:,} variants and {sample_count:,} samples: nothing to convert."
        )
    with stage_store(target, force=force) as staging:
        # The hierarchy is built in memory, so that its root keys can be written last.
        files: dict[str, Any] = {}
        height, width = choose_chunk_shape(variant_count, sample_count, has_dosages=bool(dosages))
        group, directory = _create_group(files, ds, height, width), staging.directory
        if dosages:
            log.info(f"Storing dosages, from {dosage_field}.")
            probed = np.unique(np.linspace(0, variant_count - 1, _PROBED_VARIANTS).astype(int))
            (scale,) = compute_tasks(
                [create_task(choose_scale, dosages.select_variants(probed))], label="Reading dosages"
            )
            has_probabilities = any(list_dosage_variables(ds)[2:])
            create_arrays(group, (variant_count, sample_count), height, scale, has_probabilities)

        def write_files(keys: Iterable[str]) -> None:
            directory.map_requests(lambda key: directory.write_bytes(key, files[key].as_buffer_like()), keys)

        write_files(files.keys() - ROOT_KEYS)
        genotypes, mask, ids, alleles = (
            open_array(directory, name, 2, read_only=False)
            for name in ("call_genotype", "call_genotype_mask", "variant_id", "variant_allele")
        )
        assert genotypes is not None
        _write_text(VariantTable(ds), ids, alleles)
        digest = _write_calls(staging, PackedCopy(genotypes), mask, calls, dosages)
        group[GROUP].attrs.update(
            format_version=DOSAGE_FORMAT_VERSION if dosages else FORMAT_VERSION,
            call_genotype=describe_layout(genotypes),
            entries=sorted({key.partition("/")[0] for key in (*files, *ROOT_KEYS)}),
            calls_digest=digest,  # so that other calls give the store another fingerprint
        )
        zarr.consolidate_metadata(files, zarr_format=2)
        staging.check_owner()
        for key in (f"{GROUP}/.zattrs", *ROOT_KEYS):
            write_files([key])


def choose_chunk_shape(
    variant_count: int, sample_count: int, *, has_dosages: bool = False
) -> tuple[int, int]:
    """Return the number of variants and of samples in a chunk of calls."""
    if has_dosages:
        max_height = min(_MAX_CHUNK_VARIANTS, max(1, _MAX_DOSAGE_CHUNK_CALLS // sample_count))
        return _divide_evenly(variant_count, max_height), sample_count
    max_height = min(_MAX_CHUNK_VARIANTS, max(1, 4 * _MAX_PACKED_BYTES // sample_count))
    height = _divide_evenly(variant_count, max_height)
    width = _divide_evenly(sample_count, _MAX_CHUNK_CALLS // height)
    return height, min(sample_count, -(-width // 4) * 4)


def _divide_evenly(size: int, max_length: int) -> int:
    """Return the chunk length that leaves the least padding in the last chunk."""
    return -(-size // -(-size // max_length))


def _create_group(files: dict[str, Any], ds: xr.Dataset, height: int, width: int) -> zarr.Group:
    """Write the variables of variants and samples to `files`, and create the large arrays without chunks."""
    variant_count, sample_count = shape = ds.sizes["variants"], ds.sizes["samples"]
    chunk_count = -(-variant_count // height)
    # sgkit prefers uniform chunks, but a biobank's variants would then take minutes to open.
    table_height = height * (1 if chunk_count <= _MAX_TABLE_CHUNKS else chunk_count * 8 // _MAX_TABLE_CHUNKS)
    tables, lengths = _prepare_tables(ds), {"variants": table_height, "samples": width}
    encoding = {
        name: {"chunks": [max(1, lengths.get(str(dim), size)) for dim, size in variable.sizes.items()]}
        for name, variable in tables.variables.items()
    }
    tables.to_zarr(files, encoding=encoding, consolidated=False, zarr_format=2, write_empty_chunks=True)
    group = zarr.open_group(files, mode="r+", zarr_format=2, use_consolidated=False)
    allele_count, row_bytes = max(2, ds.sizes["alleles"]), (sample_count + 3) // 4
    word_count = height + 2 * -(-sample_count // width)
    for name, dimensions, array_shape, chunks, dtype, compressor in (
        ("call_genotype", CALL_DIMS, (*shape, 2), (height, width, 2), "i1", _CALL_COMPRESSOR),
        ("call_genotype_mask", CALL_DIMS, (*shape, 2), (height, width, 2), bool, _CALL_COMPRESSOR),
        ("variant_id", ("variants",), (variant_count,), (table_height,), str, _TEXT_COMPRESSOR),
        (
            "variant_allele",
            ("variants", "alleles"),
            (variant_count, allele_count),
            (table_height, allele_count),
            str,
            _TEXT_COMPRESSOR,
        ),
        (PACKED, ("variants", "bytes"), (variant_count, row_bytes), (height, row_bytes), "u1", None),
        (CHECKSUMS, ("variant_chunks", "words"), (chunk_count, word_count), (1, word_count), "<u8", None),
    ):
        group.create_array(
            name, shape=array_shape, chunks=chunks, dtype=dtype, compressors=compressor,
            fill_value=None, attributes={DIMENSIONS: dimensions},  # xarray would mask any other fill value
        )  # fmt: skip
    group["call_genotype"].attrs["mixed_ploidy"] = False
    return group


def _prepare_tables(ds: xr.Dataset) -> xr.Dataset:
    """Load the variables that xarray writes, in storable types and without local paths."""
    result_variables = [name for name, item in ds.variables.items() if "file" in item.attrs]  # a null model's
    tables = ds.drop_vars([*_DROPPED_VARIABLES, *result_variables], errors="ignore")
    per_call = [
        str(name) for name, item in tables.variables.items() if {"variants", "samples"} <= {*item.dims}
    ]
    if per_call:
        log.info(f"Not written to the store: {', '.join(per_call)}.")
    tables = tables.drop_vars(per_call).assign(contig_id=("contigs", np.array(get_contig_names(ds), object)))
    names = [name for name in tables.variables if name not in tables.indexes]
    tables = tables.assign(
        {name: make_storable(name, tables.variables[name]) for name in names}
    ).drop_encoding()
    items: list[Any] = [tables, *tables.variables.values()]
    for item in items:
        item.attrs = {name: value for name, value in item.attrs.items() if name not in _PATH_ATTRIBUTES}
    return tables.assign_attrs(source=f"gwasbma-{__version__}", vcf_zarr_version="0.4").compute()


def _write_text(variants: VariantTable, ids: Any, alleles: Any) -> None:
    for start in range(0, len(variants), ids.chunks[0]):
        rows = slice(start, start + ids.chunks[0])
        batch = variants[rows]
        padded = pad_alleles(batch["ref"], batch["alt"], alleles.shape[1])
        ids[rows] = batch["id"].to_numpy()
        alleles[rows] = padded.to_numpy(zero_copy_only=False).reshape(len(batch), -1)


def _write_calls(
    staging: Staging, copy: PackedCopy, mask: Any, calls: Genotypes, dosages: Genotypes | None
) -> str:
    """Write the calls and `dosages` with a task for each variant chunk, and return their hash."""
    dosage_array, probabilities, additive_only = (
        None if dosages is None else open_array(staging.directory, name, 2, read_only=False)
        for name in (DOSAGE, PROBABILITY, ADDITIVE_ONLY)
    )
    scaled = None if dosage_array is None else ScaledDosages(dosage_array, probabilities)
    shared, variant_count = [broadcast_value(value) for value in (staging, copy, mask, scaled)], mask.shape[0]
    chunks = (
        np.arange(start, min(start + copy.chunk, variant_count))
        for start in range(0, variant_count, copy.chunk)
    )
    tasks = [
        create_task(
            _finish_variant_chunk,
            *shared,
            index,
            calls.select_variants(rows),
            dosages and dosages.select_variants(rows),
        )
        for index, rows in enumerate(chunks)
    ]
    digests, is_reused, additive_masks = zip(*compute_tasks(tasks, label="Writing the store"), strict=True)
    report_reuse(sum(is_reused), len(tasks))
    if additive_only is not None:
        additive_only[:] = np.concatenate(additive_masks)
    return xxhash.xxh3_128_hexdigest(np.array(digests, "<u8").tobytes())


def _finish_variant_chunk(
    staging: Staging, copy: PackedCopy, mask: zarr.Array, scaled: ScaledDosages | None, index: int,
    calls: Calls, dosages: Calls | None,
) -> tuple[int, bool, np.ndarray]:  # fmt: skip
    """Write a variant chunk unless it is already intact.

    Return its hash, whether it was reused, and which of any dosages have no probabilities.
    """
    staging.check_owner()
    existing = verify_variant_chunk(copy, mask, index, calls.n_variants) if staging.is_resumed else None
    checksums = write_variant_chunk(copy, mask, index, calls) if existing is None else existing
    is_additive_only = np.zeros(0, bool)
    content = checksums.tobytes()
    if scaled is not None and dosages is not None:
        existing = None if existing is None else scaled.verify_chunk(index, calls.n_variants)
        is_additive_only = dosages.get_additive_only_mask()
        records = scaled.write_chunk(index, dosages) if existing is None else existing
        content += records.tobytes() + is_additive_only.tobytes()
    return xxhash.xxh3_64_intdigest(content), existing is not None, is_additive_only
