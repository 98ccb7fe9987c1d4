"""What the front door gives every model."""

import contextlib
import dataclasses
import functools
import json
import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from jax.experimental import sparse
from jax.sharding import NamedSharding, PartitionSpec

import jaxml
from jaxml import Status
from jaxml.core import door
from jaxml.core.cells import Ids, Layout
from jaxml.core.containers import Learned, pytree
from jaxml.core.fit import status_of
from jaxml.core.programs import _compiling
from jaxml.core.spec import Spec, Target
from jaxml.models import landmarks, linear, logistic, q_learning
from jaxml.preprocessing import scale
from tests.cases import CASES, CONCEPTS, NAMED
from tests.manual import ROOT, centroid
from tests.rerun import calls, every_call, resized
from tests.truth import assert_close, assert_identical, f32, ridge


def over(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


every_case = over(CASES)
# An agent is asked about states, not about the rows of its log.
TABLES = [case for case in CASES if case.model is not q_learning]
on_tables = over(TABLES)


@on_tables
def test_columns_are_matched_by_name_also_after_saving(case, tmp_path):
    X, *rest = case.data()
    frame = pd.DataFrame(X).add_prefix("x")
    fit = case.fit(frame, *rest)
    expected = case.apply(fit.params, X)
    jaxml.save(tmp_path / "fit.npz", fit)
    rotated = frame[np.roll(frame.columns, 1)]
    for params in (fit.params, fit, jaxml.load(tmp_path / "fit.npz")):
        np.testing.assert_array_equal(case.apply(params, rotated), expected)
    for scorer in case.scorers():
        assert_close(scorer(fit, rotated, *rest), scorer(fit.params, X, *rest), 0)
    with pytest.warns(UserWarning, match="read by position: 'other' for 'x1'"):
        renamed = case.apply(fit, frame.rename(columns={"x1": "other"}))
    np.testing.assert_array_equal(renamed, expected)
    # Names are no part of the pytree.
    assert jax.tree.structure(fit) == jax.tree.structure(case.fit(X, *rest))


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_dose_is_found_by_name_in_any_kind_of_table(table, r):
    age, dose, mass = r.normal([[50], [1], [70]], [[10], [0.2], [9]], (3, 40))
    fit = linear.fit(table({"age": age, "dose": dose, "mass": mass}), 5 * dose)
    reordered = table({"mass": mass, "age": age, "dose": dose})
    assert_close(linear.predict(fit, reordered), 5 * dose, 1e-4)


def test_names_survive_a_sweep_and_a_pipeline(r):
    frame = pd.DataFrame(r.normal(size=(40, 3)) * [10, 1, 5], columns=["age", "dose", "mass"])
    y = 5 * frame["dose"].to_numpy()
    chain = jaxml.pipeline(scale, linear)
    for model, name in ((linear, "lam"), (chain, "linear.lam")):
        fit = jaxml.sweep(model, frame, y, grid={name: [0.0, 1.0]}).fit
        assert_close(model.predict(fit, frame[["mass", "age", "dose"]]), y, 1e-4)


@pytest.mark.parametrize("name", ["logistic", "kmeans", "mlp"])
def test_an_earlier_fit_is_matched_by_name_when_it_is_the_start(name):
    case = NAMED[name]
    X, *rest = case.data()
    frame = pd.DataFrame(X).add_prefix("x")
    rotated = frame[np.roll(frame.columns, 1)]
    earlier = case.fit(frame, *rest)
    [start] = case.model.SPEC.with_starts_for({"init": earlier}, tuple(rotated)).values()
    assert_close(case.apply(start, rotated.to_numpy()), case.apply(earlier, X), 1e-5)

    options = {**case.options, "init": earlier}
    if name == "kmeans":
        options["restarts"] = None
    if name == "mlp":
        # Over many steps, rounding alone would part two networks.
        options.update(key=jax.random.key(0), tol=1e-2)
    again = case.model.fit(rotated, *rest, **options)
    in_order = case.model.fit(frame, *rest, **options)
    assert again.n_iter <= in_order.n_iter + 1
    assert_close(case.apply(again, frame), case.apply(in_order, frame), 1e-3)


def test_a_fit_prints_its_status_and_coefficients_by_column():
    frame = pd.DataFrame({"age": [1, 2, 3, 5], "dose": [0, 1, 0, 2]})
    fit = linear.fit(frame, 1 + 2 * frame["age"] - 3 * frame["dose"], lam=1e-9)
    title, *table = str(fit).splitlines()
    assert title.startswith("CONVERGED after 1 iteration, loss ")
    cells = [line.split() for line in table]
    assert [row[0] for row in cells] == ["coef", "intercept", "age", "dose"]
    assert_close([float(row[1]) for row in cells[1:]], [1, 2, -3], 1e-4)


@every_case
def test_every_fit_prints_briefly(case):
    fit = case.fit(*case.data())
    lines = str(fit).splitlines()
    assert lines[0].startswith(Status(int(fit.status)).name)
    assert len(lines) <= 25
    assert max(map(len, lines)) <= 100


def test_one_of_stacked_fits_is_picked_by_index():
    X, y = NAMED["linear"].data()
    lams = f32([1, 50, -1])
    fits = jax.vmap(lambda lam: linear.fit(X, y, lam=lam))(lams)
    assert_close(fits[1].params.coef, ridge(X, y, 50)[0], 1e-5)
    assert fits[-1].status == Status.INVALID_INPUT
    assert fits[fits.converged].loss.shape == fits[:2].loss.shape == (2,)
    assert str(fits).startswith("3 stacked fits: 2 CONVERGED, 1 INVALID_INPUT; loss from")
    for index in (3, (0, 0)):
        with pytest.raises(IndexError):
            fits[index]
    with pytest.raises(TypeError, match="one fit"):
        fits[0][0]


def aligned(array):
    """A copy that XLA may read where it lies."""
    raw = np.empty(array.nbytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    copy = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@every_case
def test_a_fit_holds_nothing_of_the_callers_arrays(case):
    # With no padding there is no copy either.
    full = resized(case, {12: 12, 300: 512, 90: 128}.get(case.shape[0], 64))
    arrays = [aligned(f32(part)) for part in (*full.data(), np.ones(full.shape[0]))]
    fit = full.fit(*arrays[:-1], weights=arrays[-1])
    before = jax.tree.map(np.array, fit)
    for array in arrays:
        array[...] = 7
    assert_identical(jax.tree.map(np.array, fit), before)


def test_a_table_may_be_refilled_as_soon_as_vmap_returns(r):
    X = aligned(f32(r.normal(size=(15_000, 50))))
    y = f32(X[:, 0] + r.normal(size=len(X)))
    expected = ridge(X, y, 1)[0]
    original = X.copy()
    for _ in range(3):
        X[...] = original
        fits = jax.vmap(lambda lam: linear.fit(X, y, lam=lam))(f32([1, 2]))
        X[...] *= 2
        assert_close(fits.params.coef[0], expected, 1e-4)


UNREADABLE = {
    "sparse.*todense": lambda X: sparse.BCOO(
        (np.ones(1, X.dtype), np.zeros((1, 2), np.int32)), shape=X.shape
    ),
    "sparse.*toarray": scipy.sparse.csr_array,
    "lazy.*collect": lambda X: pl.DataFrame(X).lazy(),
    "generator, which is not an array": lambda X: (row for row in X),
}


@every_case
def test_a_table_that_cannot_be_read_is_refused(case):
    X, *rest = case.data()
    fit = case.fit(X, *rest)
    for message, convert in UNREADABLE.items():
        if convert is scipy.sparse.csr_array and case.takes_sparse:
            continue
        with pytest.raises(ValueError, match=message):
            case.fit(convert(X), *rest)
        if case in TABLES:
            with pytest.raises(ValueError, match=message):
                case.apply(fit, convert(X))


@pytest.mark.parametrize("message", UNREADABLE)
def test_the_encoder_and_the_streams_refuse_such_a_table_too(message):
    X = np.eye(4, dtype=np.float32)
    with pytest.raises(ValueError, match=message):
        jaxml.preprocessing.TableEncoder.fit(UNREADABLE[message](X))
    if message.startswith("sparse"):
        with pytest.raises(ValueError, match=message):
            linear.fit_stream(UNREADABLE[message](X), X[0])
        assert len(jaxml.experiment.k_fold(UNREADABLE[message](X), k=2)) == 4


@pytree
@dataclasses.dataclass(frozen=True)
class Greatest(Learned):
    ids: jax.Array


def test_integer_ids_reach_a_model_whole():
    def solve(data, valid):
        return jaxml.Fit(Greatest(data.X.max(axis=0)), data.y.sum(), 1, status_of(valid))

    spec = Spec(
        name="greatest",
        cells=Ids(),
        target=Target.VALUES,
        options={},
        solve=solve,
        layout=lambda params: Layout(len(params.ids)),
    )
    pairs = pd.DataFrame({"user": [2**24, 2**24 + 1], "item": [3, 2]})
    assert door.run_fit(spec, pairs, [1.5, 2], None).params.ids.tolist() == [2**24 + 1, 3]
    with pytest.raises(ValueError, match=r"4294967296 in row 1.*below 2\*\*31"):
        door.run_fit(spec, [[1, 1], [2**32, 1]], [1.5, 2], None)


@contextlib.contextmanager
def strictest_promotion():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


@every_case
def test_the_users_promotion_rules_change_nothing(case):
    data = case.data()
    expected = every_call(case, *data)
    with strictest_promotion():
        actual = every_call(case, *data)
    assert_identical(actual, expected)


@every_case
@pytest.mark.slow
def test_the_users_promotion_rules_allow_vmap_and_grad(case):
    data = case.data()
    values = np.resize(f32(case.values), 9)

    def loss(weights):
        return case.fit(*data, weights=weights).loss

    with strictest_promotion():
        lanes = jax.eval_shape(jax.vmap(lambda x: every_call(case, *data, value=x)), values)
        slopes = jax.eval_shape(jax.grad(loss), np.ones(case.shape[0], np.float32))
    assert lanes[1].shape == values.shape
    assert slopes.shape == case.shape[:1]


def on_default_mesh(data):
    mesh = jax.make_mesh((2,), ("rows",), devices=jax.devices("cpu")[:2])
    return mesh, jax.device_put(data, NamedSharding(mesh, PartitionSpec("rows")))


@every_case
@pytest.mark.slow
@pytest.mark.sampled(3)
def test_rows_may_be_sharded_over_jaxs_default_mesh(case):
    data = case.data()
    expected = case.answer(case.fit(*data))
    mesh, sharded = on_default_mesh(data)
    call = functools.partial(every_call, case)
    outside = jax.eval_shape(jax.jit(call), *sharded)
    with jax.set_mesh(mesh):
        inside = jax.eval_shape(call, *sharded)
        fit = case.fit(*sharded)
    assert outside[2].shape[0] == inside[2].shape[0] == case.shape[0]
    case.assert_same_answer(case.answer(jax.device_get(fit)), expected, 2e-4)


@pytest.mark.slow
def test_a_sweep_and_a_jitted_fit_work_on_jaxs_default_mesh():
    X, y = NAMED["linear"].data()
    mesh, sharded = on_default_mesh((X, y))
    expected = jaxml.sweep(linear, X, y, grid={"lam": [1, 50]}).scores
    assert_close(jax.jit(linear.fit)(*sharded).params.coef, ridge(X, y)[0], 1e-5)
    with jax.set_mesh(mesh):
        found = jaxml.sweep(linear, *sharded, grid={"lam": [1, 50]})
    assert_close(found.scores, expected, 1e-5)


def test_work_is_done_on_the_default_device_and_tuned_for_it(monkeypatch):
    X, y = NAMED["linear"].data()
    device = jax.devices("cpu")[2]
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with jax.default_device(device):
        assert jaxml.core.devices.on_cpu()
        fit = linear.fit(X, y)
        predictions = linear.predict(fit, X)
    assert fit.params.coef.devices() == predictions.devices() == {device}
    assert_close(fit.params.coef, ridge(X, y)[0], 1e-5)


@over([case for case in CASES if case.target == "labels" and case.model not in CONCEPTS])
def test_a_class_with_no_rows_is_named(case):
    X, y = case.data()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        case.fit(X, y, weights=y != 1)
    [warning] = caught
    assert "class 1 has no rows" in str(warning.message)
    assert warning.filename.endswith("centroid.py" if case.model is centroid else "cases.py")


def test_logistic_regression_claims_no_optimum_when_a_class_has_no_rows():
    X, y = NAMED["logistic"].data()
    with pytest.warns(jaxml.ConvergenceWarning, match="class 2 has no rows"):
        assert logistic.fit(X, y, n_classes=3, lam=1).status == Status.STALLED


@every_case
def test_a_few_more_or_fewer_rows_compile_nothing_and_show_no_padding(case, compilations):
    rows = case.shape[0]
    every_call(case, *case.data())
    for size in (rows - 3, rows + 1):
        data = resized(case, size).data()
        with compilations() as seen:
            results = every_call(case, *data)
        assert seen == []
        # A traced call is never padded.
        expected = jax.eval_shape(functools.partial(every_call, case), *data)
        assert jax.tree.map(jnp.shape, results) == jax.tree.map(jnp.shape, expected)


@pytest.mark.slow
def test_a_second_process_compiles_nothing_for_a_table_of_another_size():
    names = list(calls(fewer=0))
    shared = ("jax_num_cpu_devices", "jax_disable_most_optimizations")
    settings = json.dumps({name: jax.config.values[name] for name in shared})
    command = [sys.executable, "-m", "tests.rerun", settings]
    assert subprocess.check_output(command, cwd=ROOT, text=True).splitlines() == names


class FoundError(Exception):
    pass


# A model from outside jaxml is padded alike, but would be traced for each of the 900 calls.
@over([case for case in TABLES if case.model is not centroid])
def test_three_hundred_sizes_make_at_most_eight_programs(case, monkeypatch, r):
    fit = case.fit(*case.data())
    data = resized(case, 3000).data()
    sizes = [60, 3000, *r.integers(60, 3000, 298)]

    def refuse_to_compile(source, arrays):
        raise FoundError(source.name, *(array.shape for array in arrays))

    def programs_of(call):
        found = set()
        for size in sizes:
            with pytest.raises(FoundError) as stopped:
                call(*(part[:size] for part in data))
            found.add(stopped.value.args)
        return len(found)

    monkeypatch.setattr(_compiling, "_executable", refuse_to_compile)
    assert programs_of(case.fit) <= 8
    assert programs_of(lambda X, *_: case.apply(fit, X)) <= 8
    if case.model is not landmarks:
        assert programs_of(functools.partial(case.model.loss, fit)) <= 8
