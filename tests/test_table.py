import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest

from jaxml.core.inputs import as_numbers
from jaxml.preprocessing import TableEncoder

CELLS = {
    "sky": ["sun", None, "rain", "?"],
    "heat": [30.5, None, 9, 12],
    "wet": [False, True, None, True],
    "doors": ["2", "5more", "4", "2"],
    "typed": ["1.5", "?", "3", "4"],
}
NAN = np.nan
CODES = [[1, 30.5, 0, 0, 1.5], [NAN, NAN, 1, 2, NAN], [0, 9, NAN, 1, 3], [NAN, 12, 1, 0, 4]]


@pytest.mark.parametrize(
    "table",
    [
        CELLS,
        pd.DataFrame(CELLS),
        pd.DataFrame(CELLS).convert_dtypes(),
        pl.DataFrame(CELLS, strict=False),
        pl.DataFrame(CELLS, strict=False).cast({"sky": pl.Categorical}),
        pd.DataFrame(CELLS).convert_dtypes(dtype_backend="pyarrow"),
        pa.table(CELLS),
        pa.record_batch(CELLS),
        [list(row) for row in zip(*CELLS.values(), strict=True)],
        pd.DataFrame(CELLS).to_numpy(),
    ],
)
def test_every_kind_of_table_gives_the_same_codes(table):
    encoder = TableEncoder.fit(table, missing="?")
    assert encoder.n_categories == (2, 0, 2, 3, 0)
    np.testing.assert_array_equal(encoder.encode(table), CODES)
    np.testing.assert_array_equal(TableEncoder.fit(CELLS, missing=["?"]).encode(table), CODES)


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(CELLS)
    encoder = TableEncoder.fit(frame, missing="?")
    np.testing.assert_array_equal(encoder.encode(frame.iloc[:, ::-1].assign(more=1)), CODES)
    with pytest.raises(ValueError, match="lacks the column 'wet'"):
        encoder.encode(frame.drop(columns="wet"))
    with pytest.raises(ValueError, match="4 columns, not 5"):
        encoder.encode(frame.to_numpy()[:, 1:])
    with pytest.raises(ValueError, match="two columns named 'sky'"):
        TableEncoder.fit(frame[["sky", "sky"]])


def test_the_users_order_is_kept():
    sizes, order = ["big", "small"], ["small", "medium", "big"]
    for encoder in (
        TableEncoder.fit({"a": sizes}, categories={"a": order}),
        TableEncoder.fit(pd.DataFrame({"a": pd.Categorical(sizes, order)})),
        TableEncoder.fit(pl.DataFrame({"a": pl.Series(sizes, dtype=pl.Enum(order))})),
    ):
        assert encoder.encode({"a": sizes}).tolist() == [[2], [0]]
    years = pd.DataFrame({"a": [2009, 2007, None, -1]})
    encoder = TableEncoder.fit(years, categories={"a": None}, missing=-1)
    np.testing.assert_array_equal(encoder.encode(years)[:, 0], [1, 0, NAN, NAN])
    assert np.isnan(TableEncoder.fit(years, missing=-1).encode(years)[3, 0])


def test_an_unseen_category_is_missing_or_named():
    np.testing.assert_array_equal(TableEncoder.fit([["a"]]).encode([["a"], ["b"]]), [[0], [NAN]])
    with pytest.raises(ValueError, match="'b' in row 1, column 0"):
        TableEncoder.fit([["a"]], unseen="error").encode([["a"], ["b"]])


def test_stray_text_among_numbers_is_named():
    with pytest.raises(ValueError, match=r"'mass' holds numbers, but also 'n/a'.*missing='n/a'"):
        TableEncoder.fit({"mass": [*map(str, range(20)), "n/a"]})
    with pytest.raises(ValueError, match="'heavy' in row 1, column 'mass'"):
        TableEncoder.fit({"mass": [1, 2]}).encode({"mass": [1, "heavy"]})
    with pytest.raises(ValueError, match=r"'day' holds .* neither a number nor text"):
        TableEncoder.fit(pd.DataFrame({"day": pd.date_range("2020-01-01", periods=2)}))


def test_labels_go_there_and_back():
    y = pd.Series(["no", "yes", "no"], index=[7, 8, 9])
    encoder = TableEncoder.fit([[1], [2], [3]], y)
    assert encoder.encode_labels(y).tolist() == [0, 1, 0]
    assert encoder.decode_labels([1, 0, -1, 2]).tolist() == ["yes", "no", None, None]
    for bad in ("maybe", None):
        with pytest.raises(ValueError, match=f"y is {bad!r} in row 1"):
            encoder.encode_labels(["no", bad])


def codes(fitted, given, **options):
    """The codes of one column, which is taken as categorical."""
    encoder = TableEncoder.fit({"a": fitted}, categories={"a": None}, **options)
    return encoder.encode({"a": given})[:, 0]


DAYS = np.array(["2020-01-01", "2020-01-02"], "M8[D]")
SAME_CATEGORIES = [
    (["2", "4"], [2, 4]),
    (["2", "4"], np.array([2.0, 4.0])),
    (["2.0", "4.0"], pl.Series([2, 4])),
    (["02", "04"], pa.array([2, 4])),
    (["False", "True"], [False, True]),
    (["false", "true"], np.array([False, True])),
    (["FALSE", "TRUE"], pd.Series([False, True], dtype="boolean")),
    ([b"a", "bé".encode()], ["a", "bé"]),
    ([0.1, 1 / 3], np.array([0.1, 1 / 3], np.float32)),
    (["0.1", "0.2"], pl.Series([0.1, 0.2], dtype=pl.Float32)),
    ([0.1, 0.2], np.array([0.1, 0.2], np.float32).tolist()),
    ([0.1, 10], pl.Series([Decimal("0.1"), Decimal("10.0")])),
    ([2, 10], [Decimal(2), Decimal(10)]),
    (["2020-01-01", "2020-01-02"], pa.array(DAYS)),
    (DAYS.astype("M8[ns]"), pl.Series(DAYS)),
    (np.array([2, 10], "m8[D]").astype("m8[ns]"), pd.Series(np.array([2, 10], "m8[D]"))),
    (["09:30", "10:00"], [datetime.time(9, 30), datetime.time(10)]),
]


@pytest.mark.parametrize(("one", "other"), SAME_CATEGORIES)
@pytest.mark.filterwarnings("ignore:the classes are amounts")
def test_a_category_is_the_same_however_it_is_typed(one, other):
    for fitted, given in ((one, other), (other, one)):
        assert codes(fitted, given).tolist() == [0, 1]
        assert TableEncoder.fit([[1], [2]], fitted).encode_labels(given).tolist() == [0, 1]


READERS = [pd.read_csv, pl.read_csv, pyarrow.csv.read_csv]


@pytest.mark.parametrize("first", READERS)
@pytest.mark.parametrize("later", READERS)
def test_any_two_readers_agree(first, later):
    head = b"doors,zip,wet,mass,y\n"
    train = first(io.BytesIO(head + b"2,02,TRUE,1,5\n4,10,FALSE,-999,6\nmore,x,so,NA,z\n,,,2,z\n"))
    new = later(io.BytesIO(head + b"4,02,TRUE,-999,6\n2,10,FALSE,3,5\n,,,,5\n"))
    encoder = TableEncoder.fit(train, train["y"], missing=["", "NA", "-999"])
    expected = [[1, 0, 1, NAN, 1], [0, 1, 0, 3, 0], [NAN, NAN, NAN, NAN, 0]]
    np.testing.assert_array_equal(encoder.encode(new), expected)
    assert encoder.encode_labels(new["y"]).tolist() == [1, 0, 0]


def test_distinct_categories_stay_distinct():
    assert codes([2, "02", "2"], ["2", "02", 2.0, b"2"]).tolist() == [2, 1, 0, 2]
    assert codes(["1", "True"], [True, 1]).tolist() == [1, 0]
    for known, new in [("1.1", "1.10"), ("1_0", 10), (20240100.0, 20240101.0), (0.5, 0.50000001)]:
        np.testing.assert_array_equal(codes([known], [known, new]), [0, NAN])
    tiny = np.array([0, np.inf], np.float32)
    encoder = TableEncoder.fit({"a": tiny}, missing=[1e-50, 1e50])
    assert encoder.encode({"a": tiny}).tolist() == [[0], [np.inf]]
    assert codes([str(2**53), str(2**53 + 1)], [2**53 + 1, 2**53]).tolist() == [1, 0]


def test_an_ambiguous_cell_is_named():
    message = "2 in row 1, column 'a', which could be '02' or '2'"
    with pytest.warns(UserWarning, match=message):
        np.testing.assert_array_equal(codes(["02", "2", "3"], [3, 2]), [2, NAN])
    with pytest.raises(ValueError, match=message):
        codes(["02", "2", "3"], [3, 2], unseen="error")
    with pytest.raises(ValueError, match="y is 2 in row 0, which could be '02' or '2'"):
        TableEncoder.fit([[1], [2]], ["02", "2"]).encode_labels([2])


@pytest.mark.parametrize(
    ("mark", "column"),
    [
        (-999, ["1", "-999"]),
        ("-999", np.array([1, -999])),
        ("-999", [1.0, -999.0]),
        ("?", [b"1", b"?"]),
        (-999.9, np.array([1, -999.9], np.float32)),
        (99999999, np.array([1, 99999999], np.float32)),
        ((), np.ma.masked_equal([1, -999], -999)),
        ((), list(np.ma.masked_equal([1, -999], -999))),
        ((), np.ma.masked_equal(["1", "x"], "x")),
        ((), pd.Series([1, None], dtype="int64[pyarrow]")),
        ((), pd.array([1, None], dtype="Int64")),
        ((), pl.Series([Decimal(1), None])),
        ((), pa.chunked_array([[1], [None]], pa.int8())),
    ],
)
def test_every_kind_of_gap_is_missing(mark, column):
    encoder = TableEncoder.fit({"a": column}, column, missing=mark)
    np.testing.assert_array_equal(encoder.encode({"a": column}), [[1], [NAN]])
    np.testing.assert_array_equal(codes(column, column, missing=mark), [0, NAN])
    assert len(encoder.classes) == 1
    with pytest.raises(ValueError, match="in row 1, which is not among the classes"):
        encoder.encode_labels(column)


def test_a_masked_table_has_gaps():
    masked = np.ma.masked_equal([[1, -999], [3, 4]], -999)
    for table in (masked, list(masked)):
        np.testing.assert_array_equal(TableEncoder.fit(table).encode(table), [[1, NAN], [3, 4]])
        np.testing.assert_array_equal(as_numbers("X", table), [[1, NAN], [3, 4]])
    np.testing.assert_array_equal(TableEncoder.fit(masked).decode(masked)[1], [NAN, 4])


def test_an_arrow_dictionary_keeps_its_nulls_and_its_order():
    column = pa.chunked_array([pa.array(part).dictionary_encode() for part in ([7, None], [5])])
    table = pa.table({"a": column})
    np.testing.assert_array_equal(TableEncoder.fit(table).encode(table), [[1], [NAN], [0]])
    np.testing.assert_array_equal(as_numbers("X", table), [[7], [NAN], [5]])
    np.testing.assert_array_equal(as_numbers("y", column), [7, NAN, 5])
    sizes = pd.DataFrame({"a": pd.Categorical(["big"], ["small", "big"], ordered=True)})
    assert TableEncoder.fit(pa.table(sizes)).categories == (("small", "big"),)


def test_a_column_with_no_known_cell_is_named():
    for empty in (
        [None, NAN],
        ["?", "?"],
        pl.Series([None, None]),
        pd.Categorical([None] * 2, [1]),
    ):
        with pytest.warns(UserWarning, match="every cell of column 'a' is missing"):
            TableEncoder.fit({"a": empty, "b": [1, 2]}, missing="?")
    with pytest.warns(UserWarning, match="no cell of column 'a' is among.*'SUN'"):
        assert np.isnan(codes(["sun", "rain"], [None, "SUN"])).all()
    assert np.isnan(codes(["sun", "rain"], [None])).all()


@pytest.mark.parametrize("dtype", ["m8[us]", "m8[ns]", "M8[us]", "M8[ns]"])
@pytest.mark.parametrize("library", [dict, pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def test_times_are_never_read_as_counts(library, dtype):
    table = library({"mass": np.ones(2), "wait": np.array([1, 2000]).astype(dtype)})
    calls = [TableEncoder.fit, TableEncoder.fit({"mass": [1], "wait": [1]}).encode]
    if library is not dict:
        calls.append(lambda X: as_numbers("X", X))
    for call in calls:
        with pytest.raises(ValueError, match=r"'wait'.*in one unit"):
            call(table)
    with pytest.raises(ValueError, match=r"y .*in one unit"):
        as_numbers("y", table["wait"])


def test_times_among_other_cells_are_refused():
    tick = np.timedelta64(1, "ns")
    for table in ([[tick, 1.0]], [np.array([tick])], np.ma.array([[tick]])):
        with pytest.raises(ValueError, match="in one unit"):
            as_numbers("X", table)
        with pytest.raises(ValueError, match="in one unit"):
            TableEncoder.fit(table)


def test_a_polars_date_is_counted_in_days_with_a_warning():
    with pytest.warns(UserWarning, match=r"'day'.*days since 1970"):
        table = as_numbers("X", pl.DataFrame({"day": DAYS, "mass": [1.0, 2.0]}))
    assert table.tolist() == [[18262, 1], [18263, 2]]


def test_a_column_of_lists_is_named():
    with pytest.raises(ValueError, match="column 'a' must hold one number or text"):
        TableEncoder.fit(pl.DataFrame({"a": [[1], [2, 3]]}))


def test_a_table_is_not_encoded_twice():
    for table in (CELLS, {"doors": ["2", "4", "more"]}):
        encoder = TableEncoder.fit(table, missing="?", unseen="error")
        encoded = encoder.encode(table)
        for again in (encoded, encoded[:3].astype(np.float32), encoded.tolist()):
            with pytest.raises(ValueError, match=r"already encoded.*jnp.asarray\(X\)"):
                encoder.encode(again)
    assert encoder.encode(np.array([[2], [4]])).tolist() == [[0], [1]]


def test_numbers_that_may_be_codes_get_a_warning():
    raw = np.array([[1], [2], [3]])
    encoder = TableEncoder.fit(raw, raw[:, 0], categories={0: None})
    with pytest.warns(UserWarning, match="X may be encoded already"):
        encoder.encode(encoder.encode(raw))
    assert encoder.encode({0: [1, 2]}).tolist() == [[0], [1]]
    with pytest.warns(UserWarning, match="y may be encoded already"):
        assert encoder.encode_labels([1, 2]).tolist() == [0, 1]
    with pytest.raises(ValueError, match="already encoded"):
        encoder.encode_labels([0, 1, 2])


def test_an_encoding_that_changes_nothing_is_silent():
    table = {"a": [0, 1, None], "b": [True, False, True], "c": [1.5, 2, 3]}
    encoder = TableEncoder.fit(table, [0, 1, 1], categories={"a": None})
    encoded = encoder.encode(table)
    np.testing.assert_array_equal(encoder.encode(encoded), encoded)
    assert encoder.encode_labels([1, 0]).tolist() == [1, 0]


def test_amounts_as_classes_warn_only_when_they_are_ranked():
    prices = [9.5, 120.0]
    encoder = TableEncoder.fit([[1], [2]], prices)
    with pytest.warns(UserWarning, match=r"such as 9\.5.*ranks"):
        assert encoder.encode_labels(prices).tolist() == [0, 1]
    assert TableEncoder.fit([[1], [2]], np.eye(2) / 2).classes is None


def test_each_distinct_cell_is_read_once():
    class Counted:
        reads = 0

        def __float__(self):
            self.reads += 1
            return 1.0

    cell = Counted()
    assert TableEncoder.fit({"a": [1]}).encode({"a": [cell] * 100}).sum() == 100
    assert cell.reads == 1
