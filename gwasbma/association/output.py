"""The tables in a scan's result directory: writing them, and opening them as a lazy Dataset."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

from gwasbma.association.columns import Column
from gwasbma.association.posteriors import compute_group_posteriors
from gwasbma.association.results import convert_to_frame, iter_result_batches
from gwasbma.association.variables import (
    QC_FAILURE,
    RELATIVES,
    TRAIT_OVERALL,
    TRAIT_PER_BLOCK,
    VARIABLES,
    get_column_names,
)
from gwasbma.errors import InputError
from gwasbma.genotypes.contigs import get_species_settings
from gwasbma.io.parsing.cells import unescape_formula
from gwasbma.io.people import get_sample_ids
from gwasbma.io.tsv import write_tsv
from gwasbma.kernels.evidence import MODELS, MODES, average_modes
from gwasbma.kernels.quality import FLAGS
from gwasbma.stats.sample_qc import build_failure_table
from gwasbma.storage.parquet import report_damage, write_parquet
from gwasbma.storage.provenance import stat_local_files
from gwasbma.storage.results import fetch_results, read_summary

TABLE = "scan.parquet"

_LOCUS_TYPES = (
    dict.fromkeys(("locus", "signal", "n_linked", "n_signals"), pa.int64())
    | dict.fromkeys(("locus_qvalue", "pip", "gene_distance"), pa.float64())
    | dict.fromkeys(("finemap", "nearest_gene"), pa.string())
)

_PARSERS: dict[str, Callable[[str], int]] = {
    "variant_qc": lambda text: sum(1 << FLAGS.index(name) for name in text.split(",") if name),
    "variant_model": MODELS.index,
    "variant_mode": lambda text: MODES.index(text) if text else -1,
}


@contextmanager
def write_table_concurrently(ds: xr.Dataset, directory: Path) -> Iterator[None]:
    """Write `scan.parquet`, the slowest output, in a thread while the context's body runs."""
    is_cancelled = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        batches = takewhile(lambda _: not is_cancelled.is_set(), iter_result_batches(ds))
        future = pool.submit(write_parquet, batches, directory / TABLE)
        try:
            yield
            future.result()
        finally:
            is_cancelled.set()


def write_sample_files(ds: xr.Dataset, directory: Path) -> None:
    """Write the scan's QC failures, principal components, close relatives and array files, if any.

    A variable whose attribute `file` names a `.npz` file is saved in it, with the sample IDs.
    """
    is_scanned = ds["sample_scanned"].values
    if QC_FAILURE in ds and (ds[QC_FAILURE].values != "").any():
        write_tsv(build_failure_table(ds, ds[QC_FAILURE].values), directory / "excluded_samples.tsv")
    if ds.attrs["scan"]["pcs"]:
        columns = {f"PC{index + 1}": pc for index, pc in enumerate(ds["sample_pca_projection"].values.T)}
        write_tsv(get_sample_ids(ds).assign(**columns)[is_scanned], directory / "pcs.tsv")
    if RELATIVES[0] in ds:
        from gwasbma.stats.kinship import Pairs, build_pair_table

        first, second, _ = pairs = Pairs(*(ds[name].values for name in RELATIVES))
        table = build_pair_table(ds, pairs).assign(used1=is_scanned[first], used2=is_scanned[second])
        write_tsv(table, directory / "relatives.tsv")
    files: dict[str, dict[str, Any]] = {}
    for name, variable in ds.variables.items():
        if (file := str(variable.attrs.get("file", ""))).endswith(".npz"):
            files.setdefault(os.path.basename(file), {})[str(name)] = variable.values
    for file, arrays in files.items():
        ids = {str(name): column.to_numpy(str) for name, column in get_sample_ids(ds).items()}
        np.savez(directory / file, allow_pickle=False, **ids, **arrays)


def load_scan(directory: str | os.PathLike[str]) -> xr.Dataset:
    """Open the results of `gwasbma scan` or `save_scan`, without the genotypes.

    Parameters
    ----------
    directory
        The result directory, or its fsspec URL, from this or any earlier version.

    Returns
    -------
    xarray.Dataset
        The variables of `scan.parquet`, read lazily by row group, and any principal components. `results`,
        `hits`, the plots and `export` accept it. The second column of `variant_allele` holds all ALT
        alleles, joined by commas.
    """
    summary, path = read_summary(directory, "scan"), fetch_results(directory).absolute()
    traits, is_per_trait = list(summary["traits"]), "skipped_traits" in summary
    table = _TableFile(path / TABLE, len(traits) if is_per_trait else 1)
    models = list(MODELS[1 : 2 if is_per_trait else 2 * len(traits)])
    labels = {"models": models, "modes": list(MODES), "scan_traits": traits}
    sizes = {dim: len(values) for dim, values in labels.items()}
    provenance, column_names = summary["provenance"], get_column_names(models, MODES)
    if "info" not in table.metadata.schema.names:  # format version 1
        del column_names["variant_info"]
    variables: dict[str, Any] = _read_sites(table)
    for name, columns in column_names.items():
        variable = (TRAIT_PER_BLOCK | TRAIT_OVERALL if is_per_trait else VARIABLES)[name]
        shape = tuple(sizes[dim] for dim in variable.dims[1 + is_per_trait :])
        parts = [table.open_column(name, columns, shape, part) for part in range(table.part_count)]
        variables[name] = (Column.stack_columns(parts) if is_per_trait else parts[0]).to_variable(
            variable.dims, variable.attrs
        )
    if len(models) == 3:
        name, prior = "variant_lnbf_averaged", np.array(list(summary["priors"].values()))
        column = Column(
            partial(_recover_averages, table, column_names, prior), table.edges, (3,), np.dtype(float)
        )
        variables[name] = column.to_variable(VARIABLES[name].dims, VARIABLES[name].attrs)
    if "pcs.tsv" in summary["files"]:
        variables |= _read_components(path / "pcs.tsv", summary)
    settings = {
        "traits": summary["traits"],
        "as_published": provenance["options"]["as_published"],
        "options": provenance["options"],
        "sizes": sizes | {"variants": int(table.edges[-1])},
        "saved_summary": summary,
    }
    species = get_species_settings(provenance["options"]) | get_species_settings(summary)
    coordinates = {dim: np.array(values, object) for dim, values in labels.items()}
    ds = xr.Dataset(variables, coordinates, {"scan": settings, **species})
    types = {field.name: field.type for field in table.metadata.schema.to_arrow_schema()}
    types |= {f"post_{name}": pa.float64() for name in traits}
    ds.encoding = {"result_directory": str(path)}
    for name in ("hits", "credible_sets", "pleiotropy"):
        if f"{name}.tsv" in summary["files"]:
            ds.encoding[f"saved_{name}"] = convert_to_frame(
                _read_tsv(path / f"{name}.tsv", types | _LOCUS_TYPES)
            )
    return ds


class _TableFile:
    """Reads row groups of `scan.parquet`. It holds no open handle, so tasks can use it.

    The file has `part_count` parts, one for each of three or more traits, with equal row groups.
    """

    def __init__(self, path: Path, part_count: int) -> None:
        self.part_count = part_count
        with report_damage(path):
            self.path, self.metadata = path, pq.read_metadata(path)
        self.status = stat_local_files([str(path)])
        counts = (
            self.metadata.row_group(index).num_rows
            for index in range(self.metadata.num_row_groups // part_count)
        )
        self.edges = np.cumsum([0, *counts])

    def open_column(
        self, variable: str, names: Sequence[str], row_shape: tuple[int, ...], part: int
    ) -> Column:
        """Return the columns `names` of one part, which hold `variable`."""
        dtype, first = VARIABLES[variable].dtype, part * (len(self.edges) - 1)
        if variable in _PARSERS:
            read_group = partial(self.read_codes, names[0], _PARSERS[variable], dtype)
        else:
            read_group = partial(self.read_values, names, row_shape)
        return Column(lambda index: read_group(first + index), self.edges, row_shape, np.dtype(dtype))

    def read_columns(self, names: Sequence[str], index: int, **options: Any) -> pa.Table:
        if stat_local_files([str(self.path)]) != self.status:
            raise InputError(f"{self.path} was replaced or deleted after `load_scan`. Load it again.")
        with report_damage(self.path), pq.ParquetFile(self.path, metadata=self.metadata, **options) as file:
            return file.read_row_group(index, names, use_threads=False)

    def read_values(self, names: Sequence[str], row_shape: tuple[int, ...], index: int) -> np.ndarray:
        return np.column_stack([item.to_numpy() for item in self.read_columns(names, index)]).reshape(
            -1, *row_shape
        )

    def read_codes(self, name: str, parse: Callable[[str], int], dtype: type, index: int) -> np.ndarray:
        column = self.read_columns([name], index, read_dictionary=[name])[name].combine_chunks()
        return np.array([parse(text) for text in column.dictionary.to_pylist()], dtype)[
            column.indices.to_numpy()
        ]


def _read_sites(table: _TableFile) -> dict[str, Any]:
    """Read the contigs and positions, and return IDs and alleles as lazy variables."""
    indices, contig_indices = range(len(table.edges) - 1), dict[str, int]()

    def register_contig(name: str) -> int:
        return contig_indices.setdefault(name, len(contig_indices))

    contigs = np.concatenate(
        [table.read_codes("contig", register_contig, np.int32, index) for index in indices]
    )
    positions = np.concatenate([table.read_values(["position"], (), index) for index in indices])
    ids, alleles = (
        Column(partial(table.read_values, names, shape), table.edges, shape, np.dtype(object))
        for names, shape in ((["id"], ()), (["ref", "alt"], (2,)))
    )
    return {
        "contig_id": ("contigs", np.array(list(contig_indices), object)),
        "variant_contig": ("variants", contigs),
        "variant_position": ("variants", positions),
        "variant_id": ids.to_variable(("variants",)),
        "variant_allele": alleles.to_variable(("variants", "alleles")),
    }


def _recover_averages(
    table: _TableFile, column_names: dict[str, list[str]], prior: np.ndarray, index: int
) -> np.ndarray:
    """Return a row group's `variant_lnbf_averaged`, which is NaN for flagged variants.

    The table does not say where the allelic mode was ineligible, but only the correct choice reproduces the
    saved posteriors. One trait's posterior rounds to 1 too soon for this test.
    """
    lnbf = table.read_values(column_names["variant_lnbf"], (3, len(MODES)), index)
    saved = table.read_values(column_names["variant_posterior"], (3,), index)
    candidates = [average_modes(lnbf, np.full(len(lnbf), is_eligible)) for is_eligible in (True, False)]
    matches = [
        np.isclose(
            compute_group_posteriors(averaged, np.zeros(1, int), prior[None])[1:].T, saved, 1e-9, 0
        ).all(axis=1)
        for averaged in candidates
    ]
    return np.where(np.isnan(saved), np.nan, np.where((matches[0] | ~matches[1])[:, None], *candidates))


def _read_components(path: Path, summary: dict[str, Any]) -> dict[str, Any]:
    frame: pd.DataFrame = _read_tsv(path, {"FID": pa.string(), "IID": pa.string()}).to_pandas()
    variables: dict[str, Any] = {
        name: ("samples", frame.pop(column).to_numpy(object))
        for name, column in (("sample_family_id", "FID"), ("sample_id", "IID"))
        if column in frame
    }
    if ratios := summary.get("pca_explained_variance_ratio"):
        variables["sample_pca_explained_variance_ratio"] = ("pcs", ratios)
    return variables | {"sample_pca_projection": (("samples", "pcs"), frame.to_numpy(float))}


def _read_tsv(path: Path, types: dict[str, pa.DataType]) -> pa.Table:
    """Read a table of `write_tsv` exactly, with these column `types`."""
    from pyarrow import csv

    with report_damage(path):
        table = csv.read_csv(
            path,
            parse_options=csv.ParseOptions(delimiter="\t", newlines_in_values=True),
            convert_options=csv.ConvertOptions(column_types=types, null_values=["NA"]),
        )
    columns = [unescape_formula(item) if pa.types.is_string(item.type) else item for item in table.columns]
    return pa.table(columns, names=table.column_names)
