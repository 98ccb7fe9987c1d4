"""The code for GPUs and TPUs, as far as any machine can check it."""

import dataclasses
import re

import jax
import numpy as np
import pytest
from jax import export
from jax.extend.core import jaxprs_in_params
from sklearn.svm import SVC

from jaxml import sgd
from jaxml.core import loop, programs
from jaxml.models import kmeans, linear, mlp, svm, tree
from tests.cases import CASES, NAMED
from tests.truth import assert_close, f32

pytestmark = pytest.mark.slow
every_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
KEY = jax.random.key(0)


@pytest.fixture
def tune_for_accelerator(monkeypatch):
    def switch():
        # A program is known by its device, which this does not change.
        monkeypatch.setenv("JAXML_CACHE_DIR", "")
        programs.forget()
        jax.clear_caches()
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")

    yield switch
    programs.forget()
    jax.clear_caches()


def equations(jaxpr):
    """All that an accelerator would run, however deep."""
    for equation in jaxpr.eqns:
        yield equation
        inner = list(jaxprs_in_params(equation.params))
        is_by_platform = equation.params.get("branches_platforms")
        for each in inner[-1:] if is_by_platform else inner:
            yield from equations(each)


@every_case
def test_it_exports_with_full_precision_a_fixed_order_and_no_callback(case, tune_for_accelerator):
    @jax.jit
    def everything(*data):
        fit = case.fit(*data)
        scores = [score(fit.params, *data) for score in case.scorers()]
        return jax.tree.leaves((fit, case.apply(fit.params, data[0]), scores))

    tune_for_accelerator()
    for platform in ("cuda", "tpu"):
        text = export.export(everything, platforms=[platform])(*case.data()).mlir_module()
        assert not re.search(r"@\w*callback|stablehlo.(send|recv|outfeed)", text)
        products = re.findall(r"stablehlo.dot_general.*", text)
        assert products or case.name == "cbr" or case.discrete
        assert all("HIGHEST, HIGHEST" in product for product in products)
        scatters = re.findall(r'"stablehlo.scatter".*?stablehlo.return', text, re.DOTALL)
        assert not [s for s in scatters if re.search(r"stablehlo.add .*f32", s)]


@pytest.mark.parametrize(
    "case",
    [
        *(NAMED[name] for name in ("kmeans", "lwr", "cbr", "mixed_nb", "mixture", "recommender")),
        dataclasses.replace(
            NAMED["knn"], target="number", options={"task": "regression", "vote": "distance"}
        ),
    ],
    ids=lambda case: case.name,
)
def test_derivatives_of_models_that_pick_rows_add_in_a_fixed_order(case, tune_for_accelerator):
    def total(data, weights, value):
        params = case.fit(*data, weights=weights, value=value).params
        return case.model.loss(params, *data)

    tune_for_accelerator()
    data = case.data()
    gradient = jax.grad(total, argnums=(0, 1, 2), allow_int=True)
    traced = jax.make_jaxpr(gradient)(data, np.ones(len(data[0])), float(case.values[0]))
    sums = [each for each in equations(traced.jaxpr) if each.primitive.name == "scatter-add"]
    unordered = [each for each in sums if not each.params["unique_indices"]]
    assert not [each for each in unordered if each.outvars[0].aval.dtype.kind == "f"]


def test_a_tree_of_categories_makes_no_huge_array(tune_for_accelerator):
    tune_for_accelerator()
    X = jax.ShapeDtypeStruct((1_000_000, 8), np.float32)
    traced = jax.make_jaxpr(lambda X: tree.fit(X, X[:, 0] > 1, n_categories=4))(X)
    sizes = [out.aval.size for each in equations(traced.jaxpr) for out in each.outvars]
    assert max(sizes) < 10 * X.size


def test_descent_takes_the_same_steps_with_few_waits(tune_for_accelerator, monkeypatch, r):
    X = f32(r.normal(size=(301, 2)))
    start = linear.Params(np.zeros(2, np.float32), np.float32(0))
    rate = {"key": KEY, "learning_rate": 0.01, "max_iter": 2}

    def answers():
        descent = sgd.fit(linear, start, X, X[:, 0], window=50, schedule="decay", **rate)
        network = mlp.fit(X, X[:, 0] > 0, hidden=(2,), batch_size=4, **rate)
        clusters = kmeans.fit_stream(X, init=X[:3], key=KEY, batch_size=4, max_iter=2)
        return descent.params, descent.info, network.params, clusters.params

    usual = answers()
    tune_for_accelerator()
    monkeypatch.setattr(loop, "_SHORTEST_STRETCH", 7)
    assert_close(answers(), usual, 1e-5)
    traced = jax.make_jaxpr(lambda n: loop.repeat(lambda i, _, x: x + i, 0, n, 512_000))(3)
    lengths = [each.params.get("length", 0) for each in equations(traced.jaxpr)]
    assert 512_000 / max(lengths) < 100


@pytest.mark.heavy
def test_an_accelerators_svm_solver_matches_libsvm(tune_for_accelerator, r):
    X = f32(r.normal(size=(700, 4)))
    y = X[:, 0] + X[:, 1] ** 2 + r.normal(size=700) / 2 > 1
    weights = r.integers(3, size=700)
    tune_for_accelerator()
    for C, gamma in [(0.01, 0.3), (1, 0.3), (100, 0.01), (30, 3)]:
        fit = svm.fit(X, y, C=C, gamma=gamma, weights=weights, tol=2e-4)
        peer = SVC(C=C, gamma=gamma, tol=1e-7).fit(np.float64(X), y, weights)
        assert_close(svm.decision_function(fit, X), peer.decision_function(X), 2e-3)


@every_case
def test_its_tuning_changes_no_answer(case, tune_for_accelerator):
    usual = case.answer(case.fit(*case.data()))
    tune_for_accelerator()
    case.assert_same_answer(case.answer(case.fit(*case.data())), usual, 2e-4)
