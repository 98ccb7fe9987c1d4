from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxml
from jaxml.models import cbr
from tests.truth import assert_close, assert_identical, f32

STYLES = [[1, 0.6, 0], [0.2, 1, 0.5], [0, 0.5, 1]]
ALIKE = cbr.Weighted(
    {"area": cbr.Near(20), "garden": cbr.Equal(), "style": cbr.Lookup(STYLES)}, {"area": 3}
)


def homes(r, n):
    area = f32(r.uniform(30, 200, n))
    area[r.random(n) < 0.1] = np.nan
    return {"area": area, "garden": r.random(n) < 0.5, "style": r.integers(3, size=n)}


def similarities(queries, cases):
    a, b = (
        {k: np.float64(v)[at] for k, v in x.items()}
        for x, at in [(queries, np.s_[:, None]), (cases, None)]
    )
    near = 1 / (1 + abs(a["area"] - b["area"]) / 20)
    rest = (a["garden"] == b["garden"]) + np.array(STYLES)[
        a["style"].astype(int), b["style"].astype(int)
    ]
    return np.where(np.isnan(near), rest / 2, (3 * near + rest) / 5)


def test_mixed_fields_with_gaps_however_they_are_held(r):
    cases, queries = homes(r, 300), homes(r, 40)
    expected = similarities(queries, cases)
    nullable = pd.DataFrame(cases).astype({"area": "Float64", "style": "Int64"})
    for held in (cases, nullable[nullable.columns[::-1]], pl.DataFrame(cases).fill_nan(None)):
        params = cbr.fit(held, np.arange(300), similarity=ALIKE).params
        found, indices = cbr.retrieve(params, queries, k=4)
        assert_close(found, -np.sort(-expected)[:, :4], 1e-6)
        np.testing.assert_array_equal(indices, (-expected).argsort(kind="stable")[:, :4])
        np.testing.assert_array_equal(cbr.predict(params, queries), indices[:, 0])


class Trip(NamedTuple):
    place: jax.Array
    party: dict


def test_own_similarity_and_adaptation_on_nested_cases():
    def alike(query, case):
        return -jnp.abs(query.place - case.place).sum()

    def adapt(query, case, plan):
        return plan | {"cost": plan["cost"] * query.party["size"] / case.party["size"]}

    trips = Trip([[0, 0], [5, 5]], {"size": [2, 4]})
    params = cbr.fit(
        trips, {"cost": [10.0, 80], "hotel": [7, 9]}, similarity=alike, adapt=adapt
    ).params
    queries = Trip([[4, 4], [1, 0]], {"size": [1, 6]})
    assert_close(cbr.predict(params, queries), {"cost": [20, 30], "hotel": [9, 7]}, 0)
    assert cbr.loss(params, queries, {"cost": [22, 30], "hotel": [9, 9]}) == (2 + 1) / 2


def test_large_category_numbers_stay_apart():
    params = cbr.fit([2**24, 2**24 + 1], [0, 1], similarity=cbr.Equal()).params
    assert cbr.predict(params, [2**24 + 1]) == 1


def test_retaining_grows_the_base_or_fills_its_slots():
    params = cbr.fit([0], [0], similarity=cbr.Near()).params
    assert cbr.predict(cbr.retain(params, [1.5, 9], [1, 2]), [1, 7, -1]).tolist() == [1, 2, 0]

    def solve_and_learn(params, case):
        return cbr.retain(params, *case), cbr.predict(params, case[0])

    params = cbr.fit([0.0], [0], similarity=cbr.Near(), capacity=4).params
    stream = f32([[10], [9], [1]]), np.int32([[1], [2], [3]])
    full, answers = jax.lax.scan(solve_and_learn, params, stream)
    assert answers.ravel().tolist() == [0, 1, 0]
    assert full.solutions.tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="0 free slots"):
        cbr.retain(full, [5.0], [4])
    assert cbr.predict(jax.jit(cbr.retain)(full, f32([5]), np.int32([4])), [5.0]) == -1


def test_similarities_can_be_differentiated_swept_and_saved(r, tmp_path):
    params = cbr.fit(homes(r, 30), np.arange(30), similarity=ALIKE).params
    jaxml.save(tmp_path / "base", params)
    assert_identical(jaxml.load(tmp_path / "base"), params)

    def closest(scale):
        return cbr.retrieve(cbr.fit([0, np.nan], [0, 1], similarity=cbr.Near(scale)).params, [3])[
            0
        ].sum()

    assert_close(jax.grad(closest)(1.0), 3 / 16, 1e-6)
    X = r.normal(size=(100, 2))
    choices = [cbr.Weighted({column: cbr.Near()}) for column in (0, 1)]
    assert jaxml.sweep(cbr, X, X[:, 1], grid={"similarity": choices}).best_index == (1,)


def test_bad_input_is_named():
    def fit(X, y=(0, 1), similarity=cbr.Near(), **options):  # noqa: B008
        return cbr.fit(X, list(y), similarity=similarity, **options).params

    for call, message in [
        (lambda: fit({"town": ["Oslo", "Rome"]}), r"X\['town'\] is 'Oslo' in row 0.*TableEncoder"),
        (lambda: fit({"a": [1, 2], "b": [1]}), "as many rows"),
        (lambda: fit([7, 7 + 2**32]), "does not fit in 32 bits"),
        (lambda: fit([1.7e9, 1.7e9 + 1]), "cannot resolve"),
        (lambda: fit([1, 2, 3]), "y has shape"),
        (lambda: fit([1, 2], [0, np.nan]), "y is nan in row 1"),
        (lambda: fit([1, 2], similarity=cbr.Near(0)), "scale is 0"),
        (lambda: fit([1, 2], similarity=cbr.Equal), r"such as cbr.Equal\(\)"),
        (lambda: fit([1, 2], capacity=1), "capacity must be"),
        (lambda: fit([1, 2], similarity=cbr.Weighted({}, {"a": 1})), "which fields does not"),
        (lambda: cbr.predict(fit({"a": [1, 2]}, similarity=ALIKE), {"a": [1]}), "field 'area'"),
        (lambda: cbr.predict(fit([1, 2]), {"a": [1]}), "a row of X has the shapes"),
        (lambda: cbr.predict(fit([1, 2]), [1, np.nan]), "row 1: it has no field in common"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
