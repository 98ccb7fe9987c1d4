"""A stochastic step, its learning rate and its running cost."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxml.core import checks, programs
from jaxml.core.containers import STATIC, container
from jaxml.core.fit import Status, failed, nan_where, status_of, worse_if
from jaxml.core.inputs import Data, as_choice, as_count, as_option
from jaxml.core.lanes import select
from jaxml.core.linalg import or_one
from jaxml.core.loop import repeat
from jaxml.core.types import MethodLike, PyTree, ScalarLike

# From parameters and weighted rows to the objective.
Loss: TypeAlias = Callable[[PyTree, Data], Array]

_METHODS = {"gd": optax.sgd, "adam": optax.adam}


@container("sgd.Rule")
@dataclasses.dataclass(frozen=True)
class Rule:
    """How to step. The fields are the options of :func:`jaxml.sgd.init`."""

    learning_rate: Array
    decay_steps: Array
    patience: Array
    window: int = dataclasses.field(metadata=STATIC)
    schedule: str = dataclasses.field(metadata=STATIC)
    method: MethodLike = dataclasses.field(metadata=STATIC)

    @classmethod
    def of(
        cls,
        dtype: DTypeLike,
        method: MethodLike,
        learning_rate: ScalarLike,
        schedule: str,
        decay_steps: ScalarLike | None,
        patience: ScalarLike | None,
        window: int,
    ) -> "Rule":
        """Check the options, as far as their values are known."""
        schedule = as_choice("schedule", schedule, ("constant", "decay", "plateau"))
        if decay_steps is not None and schedule != "decay":
            raise ValueError(f"decay_steps is for schedule='decay', not {schedule!r}.")
        if patience is not None and schedule != "plateau":
            raise ValueError(f"patience is for schedule='plateau', not {schedule!r}.")
        is_known_name = isinstance(method, str) and method in _METHODS
        if not (is_known_name or callable(method)):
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
        return [
            checks.positive("learning_rate", self.learning_rate),
            checks.positive("decay_steps", self.decay_steps),
            checks.positive("patience", self.patience),
        ]

    def optimiser(self, rate: Array) -> optax.GradientTransformation:
        """The method at this rate."""
        at_rate = self.method if callable(self.method) else _METHODS[self.method]
        return at_rate(rate)


class Totals(NamedTuple):
    """The number and the weight of all the rows, of which an epoch's data may be a part."""

    rows: ArrayLike
    weight: ArrayLike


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

    params: PyTree
    step: Array
    learning_rate: Array
    cost: Array
    status: Array
    rule: Rule
    memory: list[Array]
    tally: dict[str, Array]


def start(params: PyTree, rule: Rule) -> State:
    """The state before any step."""
    zero = jnp.zeros_like(rule.learning_rate)
    return State(
        params=params,
        step=jnp.int32(0),
        learning_rate=jnp.asarray(rule.learning_rate),
        cost=jnp.full_like(zero, jnp.nan),
        status=status_of(checks.passes(rule.checks()), Status.COMPLETED),
        rule=rule,
        # Leaves alone can be saved without optax's classes.
        memory=jax.tree.leaves(rule.optimiser(rule.learning_rate).init(params)),
        tally={"mean": zero, "weight": zero, "least": jnp.full_like(zero, jnp.inf), "waited": zero},
    )


def step(state: State, cost: Array, gradient: PyTree, weight: Array, window: ArrayLike) -> State:
    """Follow the gradient of a batch that has this cost and weight. With no weight, stay.

    ``window`` is the rule's, given apart so that it can be traced.
    """
    optimiser = state.rule.optimiser(state.learning_rate)
    memory = jax.tree.unflatten(jax.tree.structure(optimiser.init(state.params)), state.memory)
    updates, memory = optimiser.update(gradient, memory, state.params)
    moved = (optax.apply_updates(state.params, updates), jax.tree.leaves(memory))
    has_weight = weight > 0
    params, memory = select(has_weight, moved, (state.params, state.memory))
    status = worse_if(has_weight & ~jnp.isfinite(cost), Status.DIVERGED, state.status)
    state = dataclasses.replace(
        state, params=params, memory=memory, step=state.step + 1, status=status
    )
    dtype = state.cost.dtype
    return _with_cost(state, cost.astype(dtype), weight.astype(dtype), window)


def traced_step(state: State) -> programs.Digest | None:
    """For a checkpoint, a digest of what a user's own optimiser computes now."""
    scalar = jax.ShapeDtypeStruct((), state.cost.dtype)
    return programs.traced_as(step, state, scalar, state.params, scalar, state.rule.window)


def _with_cost(state: State, cost: Array, weight: Array, window: ArrayLike) -> State:
    """Add the last step's cost to its window, and set the next step's rate."""
    opens_window = (state.step - 1) % window == 0
    total = jnp.where(opens_window, 0, state.tally["weight"]) + weight
    mean = jnp.where(opens_window, 0, state.tally["mean"])
    mean += jnp.where(weight > 0, (cost - mean) * (weight / or_one(total)), 0)
    closes_window = (state.step % window == 0) & (total > 0)
    state = dataclasses.replace(
        state,
        cost=jnp.where(closes_window, mean, state.cost),
        tally=state.tally | {"mean": mean, "weight": total},
    )
    rule = state.rule
    if rule.schedule == "decay":
        rate = rule.learning_rate / (1 + state.step / rule.decay_steps)
        return dataclasses.replace(state, learning_rate=rate)
    if rule.schedule == "plateau":
        return _halved_on_plateau(state, closes_window)
    return state


def _halved_on_plateau(state: State, closes_window: Array) -> State:
    tally = state.tally
    improves = closes_window & (tally["mean"] < tally["least"])
    least = jnp.where(improves, tally["mean"], tally["least"])
    waited = jnp.where(closes_window, tally["waited"] + 1, tally["waited"])
    waited = jnp.where(improves, 0, waited)
    halves = waited >= state.rule.patience
    # After a halving the record starts afresh, or one lucky window would end all learning.
    least = jnp.where(halves, jnp.inf, least)
    waited = jnp.where(halves, 0, waited)
    return dataclasses.replace(
        state,
        learning_rate=jnp.where(halves, state.learning_rate / 2, state.learning_rate),
        tally=tally | {"least": least, "waited": waited},
    )


def settled(state: State) -> State:
    """With NaN parameters, and a status to match, if it has failed."""
    status = worse_if(~checks.all_finite(state.params), Status.DIVERGED, state.status)
    params = nan_where(failed(status), state.params)
    return dataclasses.replace(state, params=params, status=status)


def epoch(
    loss: Loss,
    state: State,
    data: Data,
    batches: Array,
    totals: Totals,
    history: Array,
    window: ArrayLike,
    first_window: ArrayLike = 0,
) -> tuple[State, Array]:
    """One compiled loop over batches.

    Args:
        loss, state, data: What to lower, from where, on which rows.
        batches: Row numbers, shape ``(count, size)``, padded at the end with -1.
        totals, window: Of the whole table, and as for :func:`step`.
        history, first_window: Each window's mean cost is written here, counting from this one.
    """

    def one_batch(i: Array, has_rows: ArrayLike, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, history = carry
        is_real = batches[i] >= 0
        batch = jax.tree.map(lambda x: x[jnp.maximum(batches[i], 0)], data)
        weights = jnp.where(is_real, batch.weights, 0)
        weight = weights.sum()
        # Weighed up to the whole table, a batch meets the penalty in the right proportion.
        batch = batch._replace(weights=weights / or_one(weight) * totals.weight)
        cost, gradient = jax.value_and_grad(loss)(state.params, batch)
        # A heavy batch counts for more, which keeps the expected step on the true gradient.
        importance = weight / totals.weight * (totals.rows / is_real.sum())
        gradient = jax.tree.map(lambda leaf: importance.astype(leaf.dtype) * leaf, gradient)
        new = step(state, cost, gradient, weight, window)
        mean = jnp.where(new.tally["weight"] > 0, new.tally["mean"], jnp.nan)
        place = jnp.where(has_rows, state.step // window - first_window, len(history))
        return select(has_rows, new, state), history.at[place].set(mean, mode="drop")

    real_batches = jnp.count_nonzero(batches[:, 0] >= 0)
    return repeat(one_batch, (state, history), real_batches, len(batches))
