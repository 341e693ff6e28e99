"""Reading some columns, block by block, gives the results and errors of reading all of them at once."""

import gzip
import os
import threading

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from gwasbma import InputError, add_phenotypes
from gwasbma.io.names import expand_names
from gwasbma.io.parsing import grid, text
from gwasbma.io.tables import read_table

ROW_COUNT = 400
HEADER = ["FID", "IID", "a", "b", "note", "c"]


def make_rows():
    return [[f"f{row}", f"s{row}", str(row), f"{row}.5", "ok", str(-row)] for row in range(ROW_COUNT)]


def format_rows(rows, delimiter="\t", end="\n"):
    return "".join(delimiter.join(row) + end for row in rows)


def read_in_blocks(path, columns, block_bytes=256):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "_BLOCK_BYTES", block_bytes)
        patch.setattr(grid, "_HEAD_BYTES", 2048)
        return read_table(path, columns=columns)


def describe_outcome(read, name):
    try:
        table = read()
        lines = [table.get_column(name).locate_row(row) for row in range(len(table))]
        return table.ids.to_numpy().tolist(), table.header, table.text(name).tolist(), lines
    except InputError as error:
        return str(error)


CELLS = [
    "",
    " ",
    '"',
    '"x',
    'x"',
    '"x\ny"',
    '"x\n\n\n' + "y\n" * 200 + '"',
    '"x,\t; y"',
    "é",
    "'=1",
    "\n",
    "1\t2",
]


@given(
    st.lists(
        st.tuples(st.integers(250, ROW_COUNT - 1), st.integers(0, 6), st.sampled_from(CELLS)), max_size=4
    ),
    st.sampled_from(["\t", ",", " ", "  "]),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(64, 999),
)
def test_edits_below_the_head_read_as_in_one_block(tmp_path_factory, edits, delimiter, end, block_bytes):
    rows, path = make_rows(), tmp_path_factory.mktemp("edits") / "table.txt"
    for row, column, cell in edits:
        rows[row][column : column + 1] = [cell]
    path.write_bytes(format_rows([HEADER, *rows], delimiter, end).encode())
    expected = describe_outcome(lambda: read_table(path), "b")
    assert describe_outcome(lambda: read_in_blocks(path, ["b"], block_bytes), "b") == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["f", "s", "1", "2", "ok"], "line 302, column 'c'.*width is 5"),
        (["f", "s", "1", "2", '"open', "3"], "line 302: a quote is never closed"),
        (["", "", "", "", "only a note", ""], "line 302, column 'IID': the ID is empty"),
        (["f", "s", "1", "2", "\0", "3"], "NUL bytes"),
    ],
)
def test_unselected_columns_are_validated(tmp_path, row, message):
    rows = make_rows()
    rows[300] = row
    (tmp_path / "t.tsv").write_text(format_rows([HEADER, *rows]))
    with pytest.raises(InputError, match=message):
        read_in_blocks(tmp_path / "t.tsv", ["b"])


@pytest.mark.parametrize(
    "encode",
    [str.encode, lambda content: content.encode("utf-16"), lambda content: gzip.compress(content.encode())],
)
@pytest.mark.parametrize(
    ("header", "name"), [([HEADER], "b"), ([], "PHENO2"), ([["Title"], [], HEADER], "b")], ids=str
)
def test_only_selected_columns_are_loaded(tmp_path, encode, header, name):
    rows = make_rows()
    rows[300:300] = [[""] * 6, []]
    (tmp_path / "t.tsv").write_bytes(encode(format_rows([*header, *rows, ["Total", *"00000"]])))
    table = read_in_blocks(tmp_path / "t.tsv", [name])
    assert (table.columns, len(table.header)) == ([name], 4)
    np.testing.assert_array_equal(table.numbers(name), np.arange(ROW_COUNT) + 0.5)


def test_a_blank_column_does_not_shift_a_selection(tmp_path):
    (tmp_path / "t.tsv").write_text(format_rows([*row[:2], "", *row[2:]] for row in make_rows()))
    values = read_in_blocks(tmp_path / "t.tsv", ["PHENO2"]).numbers("PHENO2")
    np.testing.assert_array_equal(values, np.arange(ROW_COUNT) + 0.5)


@pytest.mark.parametrize(("delimiter", "cell"), [("\t", "20,1"), (",", '"20,1"')])
def test_decimal_commas_in_an_unselected_column_make_dots_ambiguous(tmp_path, delimiter, cell):
    rows = [[f"s{row}", "x", f"2.{row:03}", cell if row > 390 else ""] for row in range(ROW_COUNT)]
    (tmp_path / "t.txt").write_text(format_rows([["IID", "site", "weight", "bmi"], *rows], delimiter))
    with pytest.raises(InputError, match="decimal or for thousands"):
        read_in_blocks(tmp_path / "t.txt", ["weight"]).numbers("weight")


def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_text, args=[format_rows([HEADER, *make_rows()])])
    writer.start()
    assert read_in_blocks(pipe, ["c"]).numbers("c")[-1] == 1 - ROW_COUNT
    writer.join()


@pytest.mark.parametrize("index", [None, "IID", ["FID", "IID"]])
def test_selection_from_frames_and_parquet(tmp_path, index):
    frame = pd.DataFrame(make_rows(), columns=HEADER)
    frame = frame.set_index(index) if index else frame
    frame.to_parquet(tmp_path / "t.parquet")
    ds = xr.Dataset({"sample_id": ("samples", ["s7", "s3"])})
    for source in frame, tmp_path / "t.parquet":
        joined = add_phenotypes(ds, source, columns=["c"])
        assert (list(joined), list(joined["sample_c"].values)) == (["sample_id", "sample_c"], [-7, -3])


def test_an_unknown_column_lists_the_closest_names():
    columns = dict.fromkeys([*(f"{field}-0.0" for field in range(100, 600)), "21001-0.0", "21001-1.0"], 1)
    with pytest.raises(InputError, match=r"It has 21001-0\.0, 21001-1\.0, .* and 490 more"):
        add_phenotypes(xr.Dataset(), pd.DataFrame({"eid": ["a"], **columns}), columns=["21001"])


COLUMNS = ["age", "PC1", "PC10", "PC2", "PC3", "1160-0.0", "1160-1.0", "s_1", "s_2", "a", "b", "a-b", "w[kg]"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["PC1-PC3"], ["PC1", "PC2", "PC3"]),
        (["PC2-PC10", "age"], ["PC2", "PC3", "PC10", "age"]),
        (["age-PC10"], ["age", "PC1", "PC10"]),
        (["1160-0.0-1160-1.0"], ["1160-0.0", "1160-1.0"]),
        (["s_*:categorical"], ["s_1:categorical", "s_2:categorical"]),
        (["PC?", "PC1-PC10", "PC2:categorical"], ["PC1", "PC3", "PC10", "PC2:categorical"]),
        (["a-b", "w[k*"], ["a-b", "w[kg]"]),
        (["PC1-PC40", "x*"], ["PC1-PC40", "x*"]),
    ],
)
def test_ranges_and_patterns(names, expected):
    assert expand_names(names, COLUMNS) == expected


def test_a_reversed_range_is_an_error():
    with pytest.raises(InputError, match="Write PC1-PC3"):
        expand_names("PC3-PC1", COLUMNS)
