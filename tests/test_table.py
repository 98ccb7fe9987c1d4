import numpy as np
import pandas as pd
import polars as pl
import pytest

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
    assert np.isnan(TableEncoder.fit([["a"]]).encode([["b"]])).all()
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
