"""Learning from logged transitions."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxml.core.fit import Fit, Status, status_of
from jaxml.core.inputs import Data
from jaxml.core.lanes import select
from jaxml.core.loop import repeat
from jaxml.core.rows import Rows
from jaxml.core.sums import long_sum
from jaxml.models.q_learning._log import Log
from jaxml.models.q_learning._rule import (
    Params,
    UpdateRule,
    as_fit,
    state_value,
    td_target,
    zero_if_illegal,
)

# Q, and the weight of the visits to each of its entries.
_Tables = tuple[Array, Array]


def replay(
    data: Data,
    valid: Array,
    rule: UpdateRule,
    max_iter: Array,
    legal: Array,
    only_logged: Array,
    n_rows: Array,
) -> Fit[Params]:
    """Apply the rule to each of the first ``n_rows`` rows in turn, ``max_iter`` times over.

    With ``only_logged``, an action that no row takes is illegal too.
    """
    inputs = (log_of(data).floats, data.weights, rule)
    data, rule, max_iter = lax.stop_gradient((data, rule, max_iter))
    steps = log_of(data).transitions()
    logged = jnp.zeros_like(legal).at[steps.state, steps.action].max(data.weights > 0)
    legal = legal & (logged | ~only_logged)

    def learn(row: Array, is_real: ArrayLike, tables: _Tables) -> _Tables:
        q, visits = tables
        weight, step = jax.tree.map(lambda column: _entry(column, row), (data.weights, steps))
        weight = select(is_real, weight, jnp.zeros_like(weight))
        at = (step.state, step.action)
        rate = _repeated(rule.rate(visits[at]), weight)
        target = td_target(rule.gamma, step.reward, state_value(q[step.next_state]), step.done)
        updated = (1 - rate) * q[at] + rate * target
        # A row of weight 0 may name an illegal action, and 0 * inf is NaN.
        updated = jnp.where(weight > 0, updated, q[at])
        return q.at[at].set(updated), visits.at[at].set(visits[at] + weight)

    def one_pass(_: Array, tables: _Tables) -> _Tables:
        return repeat(learn, tables, n_rows, len(data.weights))

    passes = jnp.where(valid, max_iter, 0).astype(jnp.int32)
    start = rule.first_table(legal)
    q, visits = lax.fori_loop(0, passes, one_pass, (start, jnp.zeros_like(start)))
    params = Params(q, rule.gamma)
    return as_fit(
        params,
        legal,
        loss=td_loss(params, data),
        n_iter=passes,
        status=status_of(valid, Status.COMPLETED),
        info={"visits": visits},
        inputs=inputs,
    )


def td_loss(params: Params, data: Data) -> Array:
    """Half the mean squared temporal difference. An action that Q lacks counts as worth 0."""
    steps = log_of(data).transitions()
    estimates = zero_if_illegal(params.q)[steps.state, steps.action]
    next_values = state_value(params.q)[steps.next_state]
    differences = td_target(params.gamma, steps.reward, next_values, steps.done) - estimates
    differences = jnp.where(data.weights == 0, 0, differences)
    rows = Rows.of(Data(log_of(data).floats, data.y, data.weights))
    return long_sum(rows.weights * differences**2) / rows.total / 2


def log_of(data: Data) -> Log:
    """The table of ``data``, which ``Transitions`` has read."""
    assert isinstance(data.X, Log)
    return data.X


def _entry(column: Array, row: Array) -> Array:
    return lax.dynamic_index_in_dim(column, row, keepdims=False, allow_negative_indices=False)


def _repeated(rate: Array, weight: Array) -> Array:
    """``1 - (1 - rate)**weight``, and exactly ``rate`` for a weight of 1."""
    return jnp.where(weight == 1, rate, -jnp.expm1(weight * jnp.log1p(-rate)))
