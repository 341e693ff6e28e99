"""The reader of sample tables and ID lists."""

import difflib
import logging
import os
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import PurePath

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gwasbma.errors import InputError
from gwasbma.io.column import Column, Missing
from gwasbma.io.ids import ROW, find_first_repeat, format_sample_id
from gwasbma.io.names import select_names
from gwasbma.io.parsing import limits
from gwasbma.io.parsing.cells import NUMBER, Cells, as_cells, as_text, match_cells
from gwasbma.io.parsing.grid import ColumnSelector, Grid, read_text_grid, read_workbook_grid
from gwasbma.io.parsing.layout import FAMILY_NAMES, SAMPLE_ID_NAMES, SAMPLE_ROWS, find_column, is_header
from gwasbma.io.parsing.text import PARQUET, WORKBOOK, as_utf8, read_bytes, stream_within_limits

log = logging.getLogger(__name__)

type TableSource = str | os.PathLike[str] | pd.DataFrame | pd.Series

_FAM_COLUMNS = ["FID", "IID", "PAT", "MAT", "SEX", "PHENO1"]
_ROW_LABELS = "column_1"  # the name of an unnamed first column in `id_column`
_TOTALS = ("total", "totals", "grand total", "sum", "mean", "average")
_MAX_LISTED_NAMES = 12
_OXFORD_TYPES = {"0", "D", "C", "P", "B"}


@dataclass(frozen=True)
class PeopleTable:
    """A table with one row per sample. A column is interpreted only when it is accessed.

    Attributes
    ----------
    source : str
        The table's name in messages.
    ids : pandas.DataFrame
        The sample IDs as text: IID, and FID if the input has it.
    header : list of str
        The names of all columns except the IDs, including those that were not read.
    """

    source: str
    ids: pd.DataFrame
    header: list[str] = field(repr=False)
    by_name: dict[str, Column] = field(repr=False)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def columns(self) -> list[str]:
        """The names of the columns that were read, except the IDs."""
        return list(self.by_name)

    def get_column(self, name: str) -> Column:
        """Return the column `name`, or raise InputError with the closest names."""
        if name not in self.by_name:
            raise make_unknown_column_error(
                self.source, name, self.columns if name in self.header else self.header
            )
        return self.by_name[name]

    def numbers(self, name: str, *, missing: Missing = ()) -> NDArray[np.float64]:
        """Return a column as numbers.

        Parameters
        ----------
        name : str
            The column's name.
        missing : str, float or iterable of them, optional
            Further codes for a missing value, each VALUE or NAME=VALUE.

        Returns
        -------
        numpy.ndarray
            One float64 per row, NaN where missing. A non-numeric cell raises InputError with its line.
        """
        return self.get_column(name).get_numbers(missing)

    def text(self, name: str, *, missing: Missing = ()) -> NDArray[np.object_]:
        """Return a column as text.

        Parameters
        ----------
        name : str
            The column's name.
        missing : str, float or iterable of them, optional
            Further codes for a missing value, each VALUE or NAME=VALUE.

        Returns
        -------
        numpy.ndarray
            One string per row, "" where missing.
        """
        return self.get_column(name).get_text(missing)


@dataclass(frozen=True)
class _Sheet:
    """A grid of data rows with a name for each column."""

    source: str
    names: list[str]
    body: Grid
    row_unit: str = "line"
    headerless: bool = False
    categorical: Sequence[str] = ()  # the columns that the file declares categorical

    def locate_row(self, row: int) -> str:
        return f"{self.row_unit} {self.body.lines[row]}"


def read_table(
    table: TableSource,
    *,
    id_column: str | Sequence[str] | None = None,
    require_ids: bool = True,
    unnamed: str = "PHENO",
    columns: str | Sequence[str] | None = None,
) -> PeopleTable:
    """Read a table with one row per sample.

    Parameters
    ----------
    table : path, pandas.DataFrame or pandas.Series
        A file may be delimited text (plain, gzip or Zstandard), .xlsx or Parquet.
    id_column : str or sequence of str, optional
        The ID column, if it has none of the usual names; of several, the first that the table has. Without
        an ID column, the IDs are the row labels, unless those are numbers.
    require_ids : bool
        If false, a table without IDs gets row numbers.
    unnamed : str
        In PLINK's headerless form, the columns after FID and IID are named `unnamed` plus 1, 2, ...,
        except in an .eigenvec file, where they are PC1, PC2, ...
    columns : str or sequence of str, optional
        The names, ranges or patterns of the columns to read; by default, all. Names that the table lacks are
        ignored. Every row is validated in either case.

    Returns
    -------
    PeopleTable
    """
    id_names = ([id_column] if isinstance(id_column, str) else id_column) if id_column else SAMPLE_ID_NAMES
    sheet = _load_sheet(table, id_names, unnamed, columns)
    if not len(sheet.body.lines):
        raise InputError(f"{sheet.source} has a header but no samples. Check the step that wrote it.")
    id_indices = _find_id_columns(sheet, id_names)
    has_labels = not id_indices and sheet.names[:1] == [""]
    if has_labels and (_ROW_LABELS in id_names if id_column else _are_labels_ids(sheet)):
        log.info(f"{sheet.source}: the IDs are the unnamed row labels.")
        id_indices = _find_id_columns(sheet, [""])
    labels_hint = f" The unnamed row labels are `id_column={_ROW_LABELS!r}`." if has_labels else ""
    if id_indices:
        ids = _extract_ids(sheet, id_indices)
        _check_ids(sheet, ids)
    elif id_column:
        raise make_unknown_column_error(sheet.source, id_names[0], sheet.names)
    elif require_ids:
        raise InputError(
            f"{sheet.source} has no column of IDs: it has {format_names(filter(None, sheet.names))}. "
            f"Rename that column IID, or name it with `id_column`.{labels_hint}"
        )
    else:
        log.info(
            f"{sheet.source} has no column of IDs, so rows are numbered. `id_column` names one.{labels_hint}"
        )
        ids = pd.DataFrame({"FID": ROW, "IID": [str(row + 1) for row in range(len(sheet.body.lines))]})
    indices = _index_value_columns(sheet, id_indices)
    selected = set(indices if columns is None else select_names(columns, list(indices)))
    if not all(sheet.body.is_complete(index) for name, index in indices.items() if name in selected):
        sheet = _load_sheet(table, id_names, unnamed, None)  # blank columns shifted the generated names
    by_name = {name: _make_column(sheet, name, index) for name, index in indices.items() if name in selected}
    return PeopleTable(sheet.source, ids, list(indices), by_name)


def read_sample_list(table: TableSource) -> pd.DataFrame:
    """Return the distinct IDs of a PLINK --keep list: FID and IID or IID alone, with or without a header.

    The list may be empty, as when a quality control step removes no sample.
    """
    sheet = _load_sheet(table, SAMPLE_ID_NAMES, "PHENO", (), is_list=True)
    id_indices = _find_id_columns(sheet, SAMPLE_ID_NAMES)
    if not id_indices:
        raise InputError(f"{sheet.source} has no column of IDs. Rename that column IID.")
    return _extract_ids(sheet, id_indices).drop_duplicates(ignore_index=True)


def read_id_list(path: str | os.PathLike[str]) -> list[str]:
    """Return the variant IDs of a PLINK --extract list: every token of the file, or every cell of a table."""
    source = os.fspath(path)
    content = read_bytes(source)
    if content.startswith(WORKBOOK):
        columns = read_workbook_grid(content, source, ()).columns
        return [cell for column in columns for cell in column.to_pylist() if cell]
    text = as_utf8(content, source).decode().replace('"', " ")
    tokens = [stripped for token in text.split() if (stripped := token.strip(",;"))]
    head = [line for line in text.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS] if line.strip()]
    # An ID may contain a comma or a semicolon, so these are delimiters only if most lines have one.
    for delimiter in ",;":
        if 2 * sum(delimiter in line for line in head) > len(head):
            tokens += text.replace(delimiter, " ").split()
    return tokens


def _select_columns(
    requested: str | Sequence[str], source: str, id_names: Sequence[str], unnamed: str, first_row: list[str]
) -> set[int]:
    """Return the indices of the columns to read, whether `first_row` proves to be a header or data."""
    header = [unicodedata.normalize("NFC", name) for name in first_row]
    id_indices = [find_column(header, names) for names in (id_names, FAMILY_NAMES)]
    filled = [index for index, name in enumerate(header) if name]
    selected = {*filled[:2], *(index for index in id_indices if index is not None)}
    selected |= {index for index, name in enumerate(header) if not name}
    for names in header, _name_headerless_columns(source, len(header), unnamed):
        matches = set(select_names(requested, names))
        selected |= {index for index, name in enumerate(names[: len(header)]) if name in matches}
    return selected


def _load_sheet(
    table: TableSource,
    id_names: Sequence[str],
    unnamed: str,
    columns: str | Sequence[str] | None,
    *,
    is_list: bool = False,
) -> _Sheet:
    if isinstance(table, pd.Series):
        frame = table.to_frame(f"{unnamed}1" if table.name is None else table.name)
        return _convert_frame(frame, "the Series", id_names, None)
    source = "the DataFrame" if isinstance(table, pd.DataFrame) else os.fspath(table)
    select = None if columns is None else partial(_select_columns, columns, source, id_names, unnamed)
    if isinstance(table, pd.DataFrame):
        return _convert_frame(table, source, id_names, select)
    blocks = stream_within_limits(source)
    first_block = next(blocks)
    blocks = chain([first_block], blocks)
    if first_block.startswith(PARQUET):
        return _read_parquet(source, blocks, id_names, select)
    if is_list and not first_block.strip():
        return _convert_frame(pd.DataFrame({"IID": []}), source, id_names, None)
    if first_block.startswith(WORKBOOK):
        grid = read_workbook_grid(b"".join(blocks), source, id_names)
    else:  # a pipe is read whole, because the check for thousands separators may need a second pass
        grid = read_text_grid(blocks, source, id_names, select if os.path.isfile(source) else None)
    return _name_columns(grid, source, id_names, unnamed, is_list)


def _read_parquet(
    path: str, blocks: Iterable[bytes], id_names: Sequence[str], select: ColumnSelector | None
) -> _Sheet:
    import pyarrow.parquet

    try:
        is_plain = os.path.isfile(path) and pa.OSFile(path).read(len(PARQUET)) == PARQUET
        file = pyarrow.parquet.ParquetFile(pa.OSFile(path) if is_plain else pa.BufferReader(b"".join(blocks)))
        metadata, schema = file.metadata, file.schema_arrow
        size = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
        limits.check_limit(path, size, limits.BYTES, "bytes after decompression")
        limits.check_limit(path, metadata.num_rows * metadata.num_columns, limits.PARQUET_CELLS, "cells")
        index_fields = (schema.pandas_metadata or {}).get("index_columns", ())
        fields = [name for name in schema.names if name not in index_fields]
        names = [name.strip() for name in fields]
        indices = sorted(select(names)) if select and len(set(fields)) == len(fields) else range(len(fields))
        requested = [fields[index] for index in indices] if len(indices) < len(fields) else None
        frame = file.read(requested, use_pandas_metadata=True).to_pandas(integer_object_nulls=True)
    except pa.ArrowException, OSError:
        raise InputError(f"{path} is a damaged or truncated Parquet file. Copy it again.") from None
    cells = {index: as_cells(frame.iloc[:, position]) for position, index in enumerate(indices)}
    return _make_frame_sheet(path, names, cells, frame.index, id_names)


def _convert_frame(
    frame: pd.DataFrame, source: str, id_names: Sequence[str], select: ColumnSelector | None
) -> _Sheet:
    names = [str(name).strip() for name in frame.columns]
    indices = select(names) if select else range(len(names))
    cells = {index: as_cells(frame.iloc[:, index]) for index in indices}
    return _make_frame_sheet(source, names, cells, frame.index, id_names)


def _make_frame_sheet(
    source: str, names: list[str], cells: dict[int, Cells], labels: pd.Index, id_names: Sequence[str]
) -> _Sheet:
    """Combine the `cells` of a frame's selected columns with its index, `labels`."""
    columns = [cells.get(index, pa.nulls(0)) for index in range(len(names))]
    labels_are_ids = labels.dtype.kind == "O" and labels.nlevels == 1 and find_column(names, id_names) is None
    for level, name in enumerate(labels.names):
        if labels_are_ids if name is None else str(name) not in names:
            names = [*names, "IID" if name is None else str(name)]
            columns.append(as_cells(labels.get_level_values(level)))
    if list(labels.names) == [None] and names[:1] != [""] and find_column(names, id_names) is None:
        names, columns = ["", *names], [as_cells(labels), *columns]
    return _Sheet(source, names, Grid(columns, np.arange(1, len(labels) + 1)), row_unit="row")


def _name_columns(grid: Grid, source: str, id_names: Sequence[str], unnamed: str, is_list: bool) -> _Sheet:
    """Take the column names from the header or, if there is none, generate them."""
    if grid.lines[0] > 1:
        log.info(f"{source}: the table starts on line {grid.lines[0]}.")
    if len(grid.lines) > 2 and grid.columns[0][-1].as_py().lower().rstrip(":") in _TOTALS:
        log.warning(f"{source}, line {grid.lines[-1]}: skipped {grid.columns[0][-1]}, which is not a sample.")
        grid = grid.slice_rows(slice(-1))
    head = list(zip(*(column.slice(0, SAMPLE_ROWS).to_pylist() for column in grid.columns), strict=True))
    names = [unicodedata.normalize("NFC", name) for name in head[0]]
    if _is_oxford_sample(head, source):
        return _name_oxford_columns(_Sheet(source, names, grid.slice_rows(slice(2, None))), head[1], id_names)
    generated = _name_headerless_columns(source, len(names), unnamed)
    may_have_header = not is_list and generated != _FAM_COLUMNS
    if find_column(names, [*id_names, *SAMPLE_ID_NAMES]) is not None or (may_have_header and is_header(head)):
        return _Sheet(source, names, grid.slice_rows(slice(1, None)))
    return _Sheet(source, generated, grid, headerless=True)


def _name_headerless_columns(source: str, width: int, unnamed: str) -> list[str]:
    suffixes = PurePath(source).suffixes
    if ".fam" in suffixes and width == len(_FAM_COLUMNS):
        return _FAM_COLUMNS
    stem = "PC" if ".eigenvec" in suffixes else unnamed
    return ["FID", "IID", *(f"{stem}{number}" for number in range(1, width - 1))] if width > 1 else ["IID"]


def _is_oxford_sample(head: Sequence[Sequence[str]], source: str) -> bool:
    """Return whether the second row holds the column types of an Oxford .sample file."""
    if len(head) < 2 or head[1][0] != "0" or not set(head[1]) <= _OXFORD_TYPES:
        return False
    return ".sample" in PurePath(source).suffixes or head[0][:2] == ("ID_1", "ID_2")


def _name_oxford_columns(sheet: _Sheet, types: Sequence[str], id_names: Sequence[str]) -> _Sheet:
    """Rename the ID columns, drop the missingness column, and record the discrete columns."""
    names, grid = list(sheet.names), sheet.body
    has_missingness = [name.lower() for name in names].count("missing") == 1
    if id_names is SAMPLE_ID_NAMES or find_column(names, id_names) is None:
        has_family = types[1:2] == ("0",) and names[1].lower() != "missing"
        names[: 1 + has_family] = ["FID", "IID"] if has_family else ["IID"]
    categorical = [name for name, code in zip(names, types, strict=True) if code == "D"]
    if has_missingness and types[index := find_column(names, ["missing"]) or 0] == "0":
        del names[index]
        dots = [other - (other > index) for other in grid.ambiguous_dots if other != index]
        grid = replace(grid, columns=grid.columns[:index] + grid.columns[index + 1 :], ambiguous_dots=dots)
    return replace(sheet, names=names, body=grid, categorical=categorical)


def _index_value_columns(sheet: _Sheet, id_indices: dict[str, int]) -> dict[str, int]:
    """Return the index of each column other than the IDs, by name."""
    indices: dict[str, int] = {}
    for index, name in enumerate(sheet.names):
        # `id_column` supersedes a column called IID, and an unnamed first column holds row labels.
        if index in id_indices.values() or name in id_indices or not (name or index):
            continue
        if name in indices:
            raise InputError(f"{sheet.source} has two columns called {name!r}. Rename or remove one.")
        indices[name or f"column_{index + 1}"] = index
    return indices


def _make_column(sheet: _Sheet, name: str, index: int) -> Column:
    cells = sheet.body.columns[index]
    if sheet.names[0] in ("#FID", "#IID") and pa.types.is_string(cells.type):
        cells = pc.if_else(pc.equal(cells, "NONE"), "", cells)  # PLINK 2's code for a missing category
    return Column(
        name,
        cells,
        sheet.source,
        sheet.locate_row,
        decimal_comma=sheet.body.decimal_comma,
        fam=sheet.headerless and sheet.names == _FAM_COLUMNS and name == "PHENO1",
        ambiguous_dots=index in sheet.body.ambiguous_dots,
        categorical=name in sheet.categorical,
    )


def _find_id_columns(sheet: _Sheet, id_names: Sequence[str]) -> dict[str, int]:
    sample, family = find_column(sheet.names, id_names), find_column(sheet.names, FAMILY_NAMES)
    if sample is None:
        return {}
    return {"IID": sample} if family is None or family == sample else {"FID": family, "IID": sample}


def _are_labels_ids(sheet: _Sheet) -> bool:
    """Return whether the row labels are IDs. Numbers may be row numbers left by sorting or filtering."""
    return not match_cells(pc.fill_null(as_text(sheet.body.columns[0]), "0"), NUMBER).all()


def _extract_ids(sheet: _Sheet, id_indices: dict[str, int]) -> pd.DataFrame:
    cells = {name: pc.fill_null(as_text(sheet.body.columns[index]), "") for name, index in id_indices.items()}
    if (row := pc.index(cells["IID"], "").as_py()) >= 0:
        raise InputError(
            f"{sheet.source}, {sheet.locate_row(row)}, column {sheet.names[id_indices['IID']]!r}: "
            "the ID is empty. Fill it in, or remove the row."
        )
    return pa.table(cells).to_pandas()


def _check_ids(sheet: _Sheet, ids: pd.DataFrame) -> None:
    repeat = find_first_repeat(ids)
    if sheet.headerless:
        holds_values = (
            len(sheet.names) < 3 or match_cells(sheet.body.columns[1], r"-?\d*[.,]\d+").mean() > 0.5
        )
        if holds_values or (repeat and 2 * len(ids.drop_duplicates()) <= len(ids)):
            raise InputError(
                f"{sheet.source}, {sheet.locate_row(0)}: there is no header, and the rows are not FID, IID "
                "and values. Add a first line that names the columns, with IID for the IDs."
            )
    if repeat:
        first, second = repeat
        hint = "Keep one row per sample" + ("." if "FID" in ids else ", or add an FID column for families.")
        raise InputError(
            f"{sheet.source}: {format_sample_id(ids, first)} is on both {sheet.locate_row(first)} and "
            f"{sheet.locate_row(second)}. {hint}"
        )


def format_names(names: Iterable[object], limit: int = _MAX_LISTED_NAMES) -> str:
    """Return the first `limit` names and a count of the rest, for a message."""
    shown = [str(name)[:60] for name in names]
    return ", ".join(shown[:limit]) + (f" and {len(shown) - limit:,} more" if len(shown) > limit else "")


def make_unknown_column_error(source: str, name: str, names: Sequence[str]) -> InputError:
    """Return the error for an absent column. Of many `names`, it lists those most like `name`."""
    query = name.lower()

    def score_similarity(candidate: str) -> float:
        """Count containment as close: 21001 is part of 21001-0.0, and PC1 of the range PC1-PC40."""
        lowered = candidate.lower()
        is_part = (len(query) > 2 and query in lowered) or lowered in query.split("-")
        return difflib.SequenceMatcher(None, lowered, query).ratio() + 0.5 * (is_part or lowered == query)

    ranked = sorted(names, key=score_similarity, reverse=True)
    suggestion = f" Did you mean {ranked[0]!r}?" if ranked and score_similarity(ranked[0]) >= 0.6 else ""
    listing = format_names(ranked if len(names) > _MAX_LISTED_NAMES else names) or "only IDs"
    return InputError(f"{source} has no column {name!r}. It has {listing}.{suggestion}")
