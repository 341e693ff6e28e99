"""A column of a sample table, with the source location of its values."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gwasbma.errors import InputError
from gwasbma.io.parsing.cells import NO, NONRESPONSE_CODE, YES, Cells, as_text, mask_missing, parse_numbers

Missing = Iterable[str | float] | str | float

MISSING_CODES = (-9, -99, -999, -9999)
_OUTLIER_SDS = 3


@dataclass(frozen=True)
class Column:
    """The uninterpreted cells of one column."""

    name: str
    cells: Cells
    source: str
    locate_row: Callable[[int], str]  # gives a row's location, such as "line 12"
    decimal_comma: bool = False
    fam: bool = False  # whether this is a .fam's sixth column, where PLINK's missing codes apply
    ambiguous_dots: bool = False  # whether 1.234 may mean 1234
    categorical: bool = False  # whether the file declares the column categorical
    table_codes: tuple[float, ...] = ()  # the distinct values in the whole table, if `cells` is a subset

    @property
    def location(self) -> str:
        return f"{self.source}, column {self.name!r}"

    def parse_values(self, missing: Missing = ()) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Return the numeric values, NaN elsewhere, and a mask of the non-numeric cells."""
        codes = self._select_missing_codes(missing)
        values, non_numeric = parse_numbers(
            self.cells, missing=codes, decimal_comma=self.decimal_comma, ambiguous_dots=self.ambiguous_dots
        )
        if codes:
            values[np.isin(values, parse_numbers(pa.array(codes), decimal_comma=True)[0])] = np.nan
        return values, non_numeric

    def list_codes(self, values: NDArray[np.float64], missing: Missing = ()) -> NDArray[np.float64]:
        """Return the distinct `values` and those of the table's other rows, which also show the coding."""
        others = replace(self, cells=pa.array(self.table_codes, pa.float64())).parse_values(missing)[0]
        codes = np.union1d(values, others[~match_nonresponse_codes(others)])
        return codes[~np.isnan(codes)]

    def get_numbers(self, missing: Missing = ()) -> NDArray[np.float64]:
        """Return float64 values, NaN where missing. Raise InputError for a non-numeric cell."""
        values, non_numeric = self.parse_values(missing)
        if non_numeric.any():
            raise self.make_number_error(int(non_numeric.argmax()))
        return values

    def get_text(self, missing: Missing = ()) -> NDArray[np.object_]:
        """Return an object array of text, "" where missing. Equal cells are one string object."""
        indices, labels = self.factorize_text(missing)
        return labels[indices]

    def factorize_text(self, missing: Missing = ()) -> tuple[NDArray[np.int32], NDArray[np.object_]]:
        """Return each row's index into the distinct labels, and those labels, with "" for missing."""
        cells = pc.fill_null(mask_missing(as_text(self.cells), self._select_missing_codes(missing)), "")
        labels = pc.unique(cells)
        return np.asarray(pc.index_in(cells, labels)), labels.to_numpy(zero_copy_only=False)

    def code_yes_no(self, mask: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Return 1 and 0 for the cells in `mask` that mean yes and no, and NaN elsewhere."""
        lowered = pc.utf8_lower(pc.utf8_trim_whitespace(as_text(self.cells)))
        yes, no = (mask & np.asarray(pc.is_in(lowered, pa.array(labels))) for labels in (YES, NO))
        return np.where(yes | no, yes, np.nan)

    def get_cell_text(self, row: int) -> str:
        return str(self.cells[row].as_py())

    def has_ambiguous_separators(self, row: int) -> bool:
        """Return whether a cell is a number with ambiguous separators, such as 1,234 or 1 234.5."""
        return bool(
            re.fullmatch(r"[-+]?\d+(([\s,']\d{3})*[\s.,']\d+|(\.\d{3})+(,\d+)?)", self.get_cell_text(row))
        )

    def make_row_error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.source}, {self.locate_row(row)}, column {self.name!r}: {problem}")

    def make_number_error(self, row: int) -> InputError:
        if self.has_ambiguous_separators(row):
            problem = (
                "has marks that may be decimal or for thousands. Write plain numbers, such as 1234.5, "
                "with the same decimal mark in every column."
            )
        else:
            problem = "is not a number. Correct it or, if it means missing, name it with `missing`."
        return self.make_row_error(row, f"{self.get_cell_text(row)[:60]!r} {problem}")

    def _select_missing_codes(self, missing: Missing) -> list[str]:
        """Return the codes that apply to this column: VALUE applies to all, and NAME=VALUE to one."""
        return [value for name, value in _parse_missing(missing) if name in ("", self.name)]


def list_missing_code_columns(missing: Missing) -> set[str]:
    """Return the NAME of each NAME=VALUE in `missing`."""
    return {name for name, _ in _parse_missing(missing) if name}


def _parse_missing(missing: Missing) -> list[tuple[str, str]]:
    entries = [missing] if isinstance(missing, str | int | float) else missing
    parts = (str(entry).rpartition("=") for entry in entries)
    return [(name.strip(), value.strip()) for name, _, value in parts]


def check_missing(missing: Missing, has_column: Callable[[str], bool]) -> None:
    """Raise InputError for an unknown NAME in NAME=VALUE, which would leave the code among the values."""
    for name, value in _parse_missing(missing):
        if name and not has_column(name):
            raise InputError(
                f"`missing='{name}={value}'` names no column. Spell {name!r} as the table does, "
                "in the same letter case, or omit it."
            )


def match_nonresponse_codes(codes: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return a mask of the `codes` that surveys use for no answer."""
    return np.array([bool(NONRESPONSE_CODE.fullmatch(f"{code + 0:.15g}")) for code in codes], bool)


def find_lone_missing_code(values: NDArray[np.float64]) -> int | None:
    """Return -9 or a similar code if it is the only negative value, a low outlier or a point mass."""
    for code in MISSING_CODES:
        if count := int((values == code).sum()):
            others = values[~np.isnan(values) & ~np.isin(values, MISSING_CODES)]
            if not len(others) or others.min() >= 0 or others.min() - code > _OUTLIER_SDS * others.std():
                return code
            # Among fractional measurements, an integer that recurs far more than any other value is a code.
            if (others % 1 != 0).mean() > 0.5 and count > 3 * np.unique(others, return_counts=True)[1].max():
                return code
    return None
