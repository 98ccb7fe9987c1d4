"""A stochastic step, its learning rate and its running cost."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.containers import container
from jaxml.core.fit import Status, failed, nan_where
from jaxml.core.inputs import Data, as_choice, as_count, as_option
from jaxml.core.lanes import select
from jaxml.core.linalg import or_one

_STATIC = {"static": True}

# From parameters and weighted rows to the objective.
Loss = Callable[[Any, Data], Array]


@container("sgd.Rule")
@dataclasses.dataclass(frozen=True)
class Rule:
    """How to step. The fields are the options of :func:`jaxml.sgd.init`."""

    learning_rate: Array
    decay_steps: Array
    patience: Array
    window: int = dataclasses.field(metadata=_STATIC)
    schedule: str = dataclasses.field(metadata=_STATIC)
    method: Any = dataclasses.field(metadata=_STATIC)

    @classmethod
    def of(
        cls,
        dtype: Any,
        method: Any,
        learning_rate: Any,
        schedule: str,
        decay_steps: Any,
        patience: Any,
        window: int,
    ) -> "Rule":
        """Check the options, as far as their values are known."""
        schedule = as_choice("schedule", schedule, ("constant", "decay", "plateau"))
        for name, value, needs in (
            ("decay_steps", decay_steps, "decay"),
            ("patience", patience, "plateau"),
        ):
            if value is not None and schedule != needs:
                raise ValueError(f"{name} is for schedule={needs!r}, not {schedule!r}.")
        if not (callable(method) or (isinstance(method, str) and method in _METHODS)):
            raise ValueError(
                "method must be 'gd', 'adam' or a function from a learning rate to an optax "
                f"optimiser, such as optax.rmsprop; not {method!r:.80}."
            )
        rule = cls(
            as_option("learning_rate", learning_rate, dtype),
            as_option("decay_steps", 1000 if decay_steps is None else decay_steps, dtype),
            as_option("patience", 2 if patience is None else patience, dtype),
            as_count("window", window, 1),
            schedule,
            method,
        )
        checks.explain(rule.checks())
        return rule

    def checks(self) -> list[checks.Check]:
        """The conditions on the traced options."""
        names = ("learning_rate", "decay_steps", "patience")
        return [checks.positive(name, getattr(self, name)) for name in names]

    def optimiser(self, rate: Array) -> optax.GradientTransformation:
        """The method at this rate."""
        return (self.method if callable(self.method) else _METHODS[self.method])(rate)


_METHODS = {"gd": optax.sgd, "adam": optax.adam}


@container("sgd.State")
@dataclasses.dataclass(frozen=True)
class State:
    """A learner between steps.

    Attributes:
        params: The parameters so far. NaN once it has failed.
        step: The steps taken.
        learning_rate: The rate of the next step.
        cost: The mean cost over the last whole window of steps, each measured before its step;
            NaN until there is one.
        status: ``COMPLETED``, or for good ``DIVERGED`` or ``INVALID_INPUT``.
        rule, memory, tally: The options, the optimiser's state, and the window in progress.
    """

    params: Any
    step: Array
    learning_rate: Array
    cost: Array
    status: Array
    rule: Rule
    memory: list[Array]
    tally: dict[str, Array]


def start(params: Any, rule: Rule) -> State:
    """The state before any step."""
    zero = jnp.zeros_like(rule.learning_rate)
    status = jnp.where(checks.passes(rule.checks()), Status.COMPLETED, Status.INVALID_INPUT)
    # Leaves alone can be saved without optax's classes.
    memory = jax.tree.leaves(rule.optimiser(rule.learning_rate).init(params))
    tally = {"mean": zero, "weight": zero, "least": zero + jnp.inf, "waited": zero}
    rate, status = zero + rule.learning_rate, status.astype(jnp.int32)
    return State(params, jnp.int32(0), rate, zero + jnp.nan, status, rule, memory, tally)


def step(state: State, cost: Array, gradient: Any, weight: Array) -> State:
    """Follow the gradient of a batch that has this cost and weight. No weight, no move."""
    optimiser = state.rule.optimiser(state.learning_rate)
    memory = jax.tree.unflatten(jax.tree.structure(optimiser.init(state.params)), state.memory)
    updates, memory = optimiser.update(gradient, memory, state.params)
    moved = (optax.apply_updates(state.params, updates), jax.tree.leaves(memory))
    params, memory = select(weight > 0, moved, (state.params, state.memory))
    status = jnp.maximum(state.status, ((weight > 0) & ~jnp.isfinite(cost)) * Status.DIVERGED)
    state = dataclasses.replace(
        state, params=params, memory=memory, step=state.step + 1, status=status.astype(jnp.int32)
    )
    return _counted(state, cost.astype(state.cost.dtype), weight.astype(state.cost.dtype))


def _counted(state: State, cost: Array, weight: Array) -> State:
    rule, old = state.rule, state.tally
    opens, closes = (state.step - 1) % rule.window == 0, state.step % rule.window == 0
    mean, total = jnp.where(opens, 0, old["mean"]), jnp.where(opens, 0, old["weight"]) + weight
    mean += jnp.where(weight > 0, (cost - mean) * (weight / or_one(total)), 0)
    closes &= total > 0
    tally, rate = old | {"mean": mean, "weight": total}, state.learning_rate
    if rule.schedule == "decay":
        rate = rule.learning_rate / (1 + state.step / rule.decay_steps)
    if rule.schedule == "plateau":
        falls = closes & (mean < old["least"])
        waited = jnp.where(falls, 0, old["waited"] + closes)
        drops = waited >= rule.patience
        # After a drop the record starts afresh, or one lucky window would end all learning.
        least = jnp.where(drops, jnp.inf, jnp.where(falls, mean, old["least"]))
        tally |= {"least": least, "waited": jnp.where(drops, 0, waited)}
        rate = jnp.where(drops, rate / 2, rate)
    cost = jnp.where(closes, mean, state.cost)
    return dataclasses.replace(state, learning_rate=rate, cost=cost, tally=tally)


def settled(state: State) -> State:
    """With NaN parameters, and a status to match, if it has failed."""
    status = jnp.maximum(state.status, ~checks.all_finite(state.params) * Status.DIVERGED)
    params = nan_where(failed(status), state.params)
    return dataclasses.replace(state, params=params, status=status.astype(jnp.int32))


def epoch(
    loss: Loss,
    state: State,
    data: Data,
    batches: Array,
    totals: tuple[Any, Any],
    history: Array,
    first_window: Any = 0,
) -> tuple[State, Array]:
    """One compiled loop over batches.

    Args:
        loss, state, data: What to lower, from where, on which rows.
        batches: Row numbers, shape ``(count, size)``, padded at the end with -1.
        totals: The number and the weight of all the rows, of which ``data`` may be a part.
        history, first_window: Each window's mean cost is written here, counting from this one.
    """
    rows, total = totals

    def one_batch(i: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, history = carry
        real = batches[i] >= 0
        batch = jax.tree.map(lambda x: x[jnp.maximum(batches[i], 0)], data)
        weights = real * batch.weights
        weight = weights.sum()
        # Weighed up to the whole table, a batch meets the penalty in the right proportion.
        batch = batch._replace(weights=weights / or_one(weight) * total)
        cost, gradient = jax.value_and_grad(loss)(state.params, batch)
        # A heavy batch counts for more, which keeps the expected step on the true gradient.
        heft = weight / total * (rows / real.sum())
        gradient = jax.tree.map(lambda g: heft.astype(g.dtype) * g, gradient)
        new = step(state, cost, gradient, weight)
        mean = jnp.where(new.tally["weight"] > 0, new.tally["mean"], jnp.nan)
        return new, history.at[state.step // state.rule.window - first_window].set(mean)

    return lax.fori_loop(0, (batches[:, 0] >= 0).sum(), one_batch, (state, history))
