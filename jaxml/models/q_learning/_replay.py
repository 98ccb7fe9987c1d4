"""Learning from logged transitions."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.categories import is_category
from jaxml.core.fit import Fit, Status, nan_where
from jaxml.core.inputs import Data, as_data
from jaxml.core.rows import Rows
from jaxml.models.q_learning._rule import Params, Rule, as_fit, target, worth

COLUMNS = ("state", "action", "reward", "next_state", "done")


def as_log(X: Any, weights: Any, like: Array | None = None) -> tuple[Data, Any]:
    """The transitions, and the user's table with its columns in the same order."""
    if set(COLUMNS[:4]) <= set(names := list(getattr(X, "columns", ()))):
        X = X[[name for name in COLUMNS if name in names]]
    data = as_data(X, None, weights, like)
    if data.X.shape[1] not in (4, 5):
        raise ValueError(
            f"X has {data.X.shape[1]} columns, but transitions have state, action, reward, "
            "next_state and perhaps done."
        )
    return data, X


def log_checks(data: Data, legal: Array) -> list[checks.Check]:
    """Each row that has weight is a legal transition."""
    (states, actions), width = legal.shape, data.X.shape[1]
    whole = is_category(data.X, (states, actions, 0, states, 2)[:width])
    good = jnp.where(np.arange(width) == 2, checks.usable(data.X), whole)
    remedy = (
        f"states run from 0 to {states - 1} and actions from 0 to {actions - 1}, a reward must be "
        "finite, and done is 0 or 1"
    )
    state, action, *_ = _columns(data.X)
    allowed = legal[state, action] | (data.weights == 0)
    return [
        *checks.some_weight(data.weights),
        checks.each_cell("X", data.X, good, data.weights, remedy),
        checks.Check("the action", action, allowed, "it is not legal in that row's state"),
    ]


def fit_checks(data: Data, legal: Array, rule: Rule, max_iter: Array) -> list[checks.Check]:
    """Those, and the conditions on the options."""
    ok = (max_iter >= 1) & (max_iter < 2.0**31) & (max_iter == jnp.floor(max_iter))
    whole = checks.Check("max_iter", max_iter, ok, "it must be a whole number of at least 1")
    return [whole, *rule.checks(), *log_checks(data, legal)]


def _columns(X: Array) -> tuple[Array, ...]:
    state, action, reward, after, *done = checks.clean(X).T
    state, action, after = (x.astype(jnp.int32) for x in (state, action, after))
    return state, action, reward, after, done[0] != 0 if done else jnp.zeros(len(X), bool)


@jax.jit
def replay(
    data: Data, legal: Array, only_logged: Array, rule: Rule, max_iter: Array
) -> Fit[Params]:
    """Apply the rule to each row in turn, ``max_iter`` times over."""
    inputs = data, rule
    data, rule, max_iter = checks.opaque(lax.stop_gradient((data, rule, max_iter)))
    valid, log = checks.passes(fit_checks(data, legal, rule, max_iter)), _columns(data.X)
    legal &= ~only_logged | jnp.zeros_like(legal).at[log[:2]].max(data.weights > 0)

    def learn(tables: tuple[Array, Array], row: Any) -> tuple[tuple[Array, Array], None]:
        (q, visits), (weight, (state, action, reward, after, done)) = tables, row
        old, seen, rate = q[state, action], visits[state, action], rule.rate(visits[state, action])
        rate = jnp.where(weight == 1, rate, -jnp.expm1(weight * jnp.log1p(-rate)))
        goal = target(rule.gamma, reward, worth(q[after]), done)
        new = jnp.where(weight > 0, (1 - rate) * old + rate * goal, old)
        return (q.at[state, action].set(new), visits.at[state, action].set(seen + weight)), None

    def one_pass(_: Array, tables: tuple[Array, Array]) -> tuple[Array, Array]:
        return lax.scan(learn, tables, (data.weights, log))[0]

    q, max_iter = rule.first_table(legal), jnp.where(valid, max_iter, 0).astype(jnp.int32)
    q, visits = lax.fori_loop(0, max_iter, one_pass, (q, jnp.zeros_like(q)))
    params, status = Params(q, rule.gamma), jnp.where(valid, Status.COMPLETED, Status.INVALID_INPUT)
    return as_fit(params, legal, error(params, data), max_iter, status, {"visits": visits}, inputs)


def error(params: Params, data: Data) -> Array:
    """Half the mean squared temporal difference. An action that Q lacks counts as worth 0."""
    (state, action, reward, after, done), rows = _columns(data.X), Rows.of(data)
    q = jnp.where(params.q == -jnp.inf, 0, params.q)[state, action]
    gaps = target(params.gamma, reward, worth(params.q)[after], done) - q
    value = jnp.sum(rows.weights * jnp.where(data.weights == 0, 0, gaps) ** 2) / rows.total / 2
    return nan_where(~checks.passes(error_checks(params, data)), value)


def error_checks(params: Params, data: Data) -> list[checks.Check]:
    """The checks on transitions to score."""
    return log_checks(data, jnp.ones(params.q.shape, bool))
