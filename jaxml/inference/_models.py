"""From a fit of ``linear``, ``logistic`` or ``glm`` to its problems, and their findings."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxml.core.columns import ColumnNames
from jaxml.core.spec import Options
from jaxml.core.types import PyTree
from jaxml.experiment._entries import term_names
from jaxml.inference import _findings, _regression
from jaxml.inference._design import Design
from jaxml.inference._findings import Findings
from jaxml.inference._likelihoods import Response
from jaxml.inference._optimum import refuse_too_many
from jaxml.inference._regression import Fitted, Regression
from jaxml.inference._sandwich import Rows
from jaxml.models import glm, linear, logistic
from jaxml.models._affine import Affine
from jaxml.models._likelihood import SIGMOID, SOFTMAX, SquaredError
from jaxml.models.glm._families import as_likelihood


class Words(NamedTuple):
    """The user's names for the columns, and for the classes or targets, where there are any."""

    columns: ColumnNames | None
    outputs: Sequence[object] | None


class _Problem(NamedTuple):
    """Some of the outputs, with a word for each. They may be measured from a ``baseline``."""

    response: Response
    outputs: list[int]
    words: list[str]
    baseline: int | None = None


def describe(params: Affine) -> str:
    """The model, for a title."""
    if isinstance(params, glm.Params):
        family = getattr(params.family, "name", params.family)
        return f"glm ({family})" if params.power is None else f"glm (tweedie, {params.power:g})"
    return "linear" if isinstance(params, linear.Params) else "logistic"


def analysed(
    params: Affine,
    rows: Rows,
    offset: np.ndarray,
    words: Words,
    options: Options,
    errors: str,
) -> list[Findings]:
    """One for each target, or each class against the rest; otherwise just one."""
    coef = np.asarray(params.coef).reshape(rows.X.shape[1], -1)
    intercept = np.asarray(params.intercept).reshape(1, -1)
    table = np.vstack([intercept, coef]).T.astype(float)
    epsilon = float(np.finfo(np.result_type(coef, np.float32)).eps)
    terms = term_names(words.columns, len(coef))
    problems = _problems(params, rows, offset, words, options)
    refuse_too_many(len(problems[0].outputs) * len(terms))
    is_penalised = any(np.any(options.get(name)) for name in ("lam", "l1", "positive"))

    def analyser(fit_intercept: bool) -> tuple[Design, Callable[[_Problem], Findings]]:
        design = Design.of(rows, fit_intercept, epsilon)
        kept = slice(None) if fit_intercept else slice(1, None)

        def analyse(problem: _Problem) -> Findings:
            own = table[problem.outputs, kept]
            shown = own if problem.baseline is None else own - table[problem.baseline, kept]
            names = [f"{word}{term}" for word in problem.words for term in terms[kept]]
            if not np.isfinite(shown).all():
                failure = _findings.not_at_optimum("they are not finite, as after a failed fit")
                return Findings.without_errors(names, shown.ravel(), failure)
            regression = Regression(rows, design, problem.response, len(own))
            fitted = Fitted(names, shown, own, fit_intercept, epsilon)
            return _regression.analysed(regression, fitted, errors, is_penalised)

        return design, analyse

    fit_intercept = options.get("fit_intercept")
    if fit_intercept is False and intercept.any():
        raise ValueError("options has fit_intercept=False, but the intercept of params is not 0.")
    if fit_intercept is not False:
        design, analyse = analyser(fit_intercept=True)
        found = list(map(analyse, problems))
        is_optimal = not any(np.isnan(each.optimum).all() for each in found)
        # An intercept of exactly 0 was not fitted, unless that is where a fit would put it.
        if fit_intercept or intercept.any() or (is_optimal and not design.is_dependent[0]):
            return found
    _, analyse = analyser(fit_intercept=False)
    return list(map(analyse, problems))


def _problems(
    params: PyTree, rows: Rows, offset: np.ndarray, words: Words, options: Options
) -> list[_Problem]:
    y = rows.y
    assert y is not None

    def word(noun: str, output: int) -> str:
        return str(words.outputs[output]) if words.outputs else f"{noun} {output}"

    if isinstance(params, glm.Params):
        likelihood = as_likelihood(params.family, params.power)
        response = Response(likelihood, y.astype(float), offset, params.family == "poisson")
        return [_Problem(response, [0], [""])]
    if isinstance(params, linear.Params):
        huber = options.get("huber")
        squares = SquaredError(None if huber is None else jax.device_put(float(huber)))
        targets = y.reshape(len(y), -1).astype(float)
        return [
            _Problem(
                Response(squares, targets[:, [target]], offset),
                [target],
                [f"{word('target', target)}: " if params.multi_target else ""],
            )
            for target in range(targets.shape[1])
        ]
    assert isinstance(params, logistic.Params)
    labels = y.astype(float)
    if params.binary:
        return [_Problem(Response(SIGMOID, labels, offset, True), [0], [""])]
    if params.multiclass == "softmax":
        others = list(range(1, params.n_classes))
        contrasts = [f"{word('class', each)} vs {word('class', 0)}: " for each in others]
        return [_Problem(Response(SOFTMAX, labels, offset, True), others, contrasts, baseline=0)]
    return [
        _Problem(
            Response(SIGMOID, np.where(labels == each, 1.0, 0.0), offset, True),
            [each],
            [f"{word('class', each)} vs rest: "],
        )
        for each in range(params.n_classes)
    ]
