"""The code for GPUs and TPUs, as far as any machine can check it."""

import re

import jax
import pytest
from jax import export

from jaxml.core import programs
from tests.cases import CASES

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)]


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


def test_its_tuning_changes_no_answer(case, tune_for_accelerator):
    usual = case.answer(case.fit(*case.data()))
    tune_for_accelerator()
    case.assert_same_answer(case.answer(case.fit(*case.data())), usual, 2e-4)
