"""Candidate elimination: every conjunction that fits, held as its two boundaries.

S is the most specific of them, and G the most general ones; the rest lie between.

>>> from jaxml.models import version_space
>>> fit = version_space.fit([[0, 0], [1, 1]], [1, 0], n_categories=2)
>>> print(version_space.to_text(fit.params))
S: <0, 0>
G: <0, ?>, <?, 0>
>>> print(version_space.predict(fit.params, [[0, 0], [0, 1], [1, 1]]))
[1 2 0]
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.containers import container
from jaxml.core.fit import Fit, Status
from jaxml.core.inputs import Data, as_choice, as_count, as_flag
from jaxml.core.lanes import if_any_lane, select
from jaxml.core.pairs import query_map
from jaxml.models import _concepts
from jaxml.models._concepts import ANY, NONE, covers, loss

__all__ = [
    "ANY",
    "NONE",
    "STATIC_OPTIONS",
    "UNDECIDED",
    "Params",
    "fit",
    "loss",
    "predict",
    "to_text",
    "votes",
]

STATIC_OPTIONS = ("n_categories", "max_general", "history")

UNDECIDED = 2
_MOST_GENERAL, _MOST_VOTING, _MOST_HISTORY = 4096, 20, 2**28


@container("version_space.Params")
@dataclasses.dataclass(frozen=True)
class Params:
    """The boundaries. A hypothesis gives each column a category or ``ANY``.

    Attributes:
        specific: S, shape ``(d,)``. It is all ``NONE`` until an example is positive.
        general: G, in the first ``n_general`` of ``(max_general, d)`` rows. The rest are ``NONE``.
        empty: Whether no conjunction fits.
        complete: Whether G is whole, having stayed within its limit.
        valid: Whether the input was good.
    """

    specific: Array
    general: Array
    empty: Array
    complete: Array
    valid: Array
    n_categories: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    @property
    def n_general(self) -> Array:
        """The members of G."""
        return jnp.sum(self.general[..., 0] != NONE, axis=-1)

    def _classify(self, x: Array) -> Array:
        some = query_map(lambda x: covers(self.general, x[:, None]).any(1), x, self.general.size)
        verdict = jnp.where(some | ~self.complete, UNDECIDED, 0)
        return jnp.where(self.empty, UNDECIDED, jnp.where(covers(self.specific, x), 1, verdict))


def fit(
    X: Any,
    y: Any,
    *,
    n_categories: Any,
    weights: Any = None,
    max_general: int = 256,
    history: bool = False,
) -> Fit[Params]:
    """Generalise S for each positive example, and specialise G for each negative one.

    ``X`` has shape ``(n, d)``, and ``y`` and ``weights`` ``(n,)``.

    Args:
        X, y, weights: Categories as whole numbers, and the label 1 for a positive example.
        n_categories: One count for all columns, or one for each.
        max_general: Room for G, which can grow exponentially; at most 4,096.
        history: Whether to keep the boundaries after each row, as ``info["params_history"]``.
            Otherwise the positive rows go first, which gives the same answer and keeps G smaller.

    Returns:
        The status is ``STALLED`` if the version space is empty, and ``info["first_error"]`` is
        the row that made it so. It is ``MAX_ITER`` if G outgrew its room.
    """
    data, counts = _concepts.as_examples(X, y, weights, n_categories)
    room, history = as_count("max_general", max_general, 1), as_flag("history", history)
    if room > _MOST_GENERAL:
        raise ValueError(f"max_general is {room:,}; the limit is {_MOST_GENERAL:,}.")
    if history and data.X.size * room > _MOST_HISTORY:
        raise ValueError(
            f"a history of rows x columns x max_general is {data.X.size * room:,} numbers; the "
            f"limit is {_MOST_HISTORY:,}. Lower max_general, or pass fewer rows."
        )
    result = _fit(data, counts, room, history)

    def caveat() -> str:
        if result.params.empty:
            row = result.info["first_error"]
            return f"the version space is empty: no conjunction fits the rows up to {row}"
        return f"G outgrew max_general={room}, so no row can be called negative; raise it"

    return _concepts.reported("version_space.fit", result, data, X, caveat)


def predict(params: Params, X: Any, *, vote: str = "unanimous") -> Array:
    """1 or 0 where the hypotheses agree, and ``UNDECIDED``, which is 2, elsewhere.

    ``X`` has shape ``(n, d)``, and the result ``(n,)``.

    With ``vote="majority"`` the larger side of :func:`votes` wins, and only a tie is undecided.
    """
    if as_choice("vote", vote, ("unanimous", "majority")) == "unanimous":
        return _concepts.predict(params, X)
    ayes, size = votes(params, X)
    verdict = jnp.where(2 * ayes == size, UNDECIDED, 2 * ayes > size)
    return jnp.where(ayes < 0, -1, verdict).astype(jnp.int32)


def votes(params: Params, X: Any) -> tuple[Array, Array]:
    """How many hypotheses call each row positive, and how many there are.

    For ``X`` of shape ``(n, d)``, they have the shapes ``(n,)`` and ``()``.

    Counting takes a whole G, a positive example, and an S that fixes at most 20 columns.
    Under a trace, both are -1 without those.
    """
    rows = _concepts.as_queries(params, X)
    return checks.run_checked(_votes, _vote_checks, params, rows, table=X)


def to_text(params: Params, names: Any = None) -> str:
    """S and G, in the words of a ``TableEncoder`` if one is given."""
    words = _concepts.names_for(params, names)
    if params.empty:
        return "The version space is empty."
    members = np.asarray(params.general)[: int(params.n_general)]
    general = sorted(_concepts.in_words(member, words) for member in members)
    general += ["..."] * (not params.complete)
    return f"S: {_concepts.in_words(params.specific, words)}\nG: {', '.join(general)}"


def _packed(general: Array, kept: Array) -> Array:
    places = jnp.nonzero(kept, size=len(kept), fill_value=len(kept))[0]
    return general.at[places].get(mode="fill", fill_value=NONE)


def _after_positive(space: Params, x: Array) -> Params:
    specific = jnp.where((space.specific == NONE) | (space.specific == x), x, ANY)
    general = _packed(space.general, covers(space.general, x))
    return dataclasses.replace(space, specific=specific, general=general)


def _after_negative(space: Params, x: Array) -> Params:
    """Each member that covers ``x`` gives way to those with one more test, which ``x`` fails."""
    G, counts = space.general, space.n_categories
    columns = jnp.asarray(np.repeat(np.arange(len(counts)), counts), jnp.int32)
    values = jnp.asarray(np.concatenate([np.arange(count) for count in counts]), jnp.int32)
    firsts = np.cumsum([0, *counts[:-1]], dtype=np.int32)
    refuted = covers(G, x)
    staying = (G[:, 0] != NONE) & ~refuted

    # A new member is needless if one that stays has that test, and otherwise only tests it shares.
    def needless(g: Array) -> Array:
        extra = (G != ANY) & (g != G)
        test = jnp.sum(extra * (firsts + G), axis=1)
        test = jnp.where(staying & (extra.sum(axis=1) == 1), test, len(values))
        return jnp.zeros(len(values), bool).at[test].set(True, mode="drop")

    specific = space.specific[columns]
    useful = (values != x[columns]) & ((specific == NONE) | (specific == values))
    new = refuted[:, None] & useful & (G[:, columns] == ANY)
    new &= ~query_map(jax.vmap(needless), G, G.size)
    wanted = jnp.column_stack([staying, new])
    member, test = jnp.nonzero(wanted, size=len(G), fill_value=-1)
    changed = (test[:, None] > 0) & (columns[test - 1, None] == jnp.arange(len(counts)))
    general = jnp.where(changed, values[test - 1, None], G[member])
    general = jnp.where(member[:, None] < 0, NONE, general)
    return dataclasses.replace(
        space, general=general, complete=space.complete & (wanted.sum() <= len(G))
    )


def _emptied_by(x: Array, positive: Array, negative: Array) -> Array:
    """The first row after which S covers a negative row so far, or -1. It does not need G."""
    rows, never = jnp.arange(len(x), dtype=jnp.int32), len(x)
    start = jnp.where(positive, rows, never).min()
    differs = x != x[positive.argmax()]
    freed = jnp.where(differs & positive[:, None], rows[:, None], never).min(axis=0)
    covered = jnp.maximum(jnp.where(differs, freed, start).max(axis=1), rows)
    first = jnp.where(negative, covered, never).min()
    return jnp.where(first < never, first, -1)


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _fit(data: Data, counts: tuple[int, ...], room: int, history: bool) -> Fit[Params]:
    data = checks.opaque(data)
    x, (positive, negative) = _concepts.codes(data.X, counts), _concepts.sides(data)
    valid = checks.passes(_concepts.example_checks(data, counts))
    emptied_by, nothing = (
        _emptied_by(x, positive, negative),
        jnp.full((room, len(counts)), NONE, jnp.int32),
    )
    specific = nothing[0] if history else _concepts.most_specific(x, positive)
    start = Params(
        specific, nothing.at[0].set(ANY), jnp.array(False), jnp.array(True), valid, counts
    )

    def learn(space: Params, example: tuple[Array, ...]) -> tuple[Params, Params | None]:
        x, positive, negative, empty = example
        if history:
            space = select(positive, _after_positive(space, x), space)
        refutes = negative & ~empty & covers(space.general, x).any()
        space = if_any_lane(refutes, lambda: _after_negative(space, x), space)
        general, complete = jnp.where(empty, NONE, space.general), space.complete | empty
        space = dataclasses.replace(space, general=general, empty=empty, complete=complete)
        return space, space if history else None

    empty = (emptied_by >= 0) & ((jnp.arange(len(x)) >= emptied_by) | (not history))
    space, past = lax.scan(learn, start, (x, positive, negative, empty))
    status = jnp.where(space.complete, Status.CONVERGED, Status.MAX_ITER)
    info = {"first_error": emptied_by} | ({"params_history": past} if history else {})
    return _concepts.finished(space, data, jnp.where(space.empty, Status.STALLED, status), info)


def _votes(params: Params, X: Array) -> tuple[Array, Array]:
    """A hypothesis is a subset of S's tests, held as bits. It fits if it includes a member of G."""
    fixed, width = params.specific >= 0, min(len(params.specific), _MOST_VOTING)
    bit = fixed.astype(jnp.int32) << jnp.clip(jnp.cumsum(fixed) - 1, 0, width - 1)

    def over_subsets(table: Array, join: Any) -> Array:
        def one_bit(_: Array, table: Array) -> Array:
            without, having = table.reshape(2, -1)
            return jnp.stack([without, join(without, having)], axis=1).ravel()

        return lax.fori_loop(0, width, one_bit, table)

    members = jnp.where(
        params.general[:, 0] == NONE, 2**width, (bit * (params.general >= 0)).sum(1)
    )
    fits = jnp.zeros(2**width, jnp.int32).at[members].set(1, mode="drop")
    counts = over_subsets(over_subsets(fits, jnp.maximum), jnp.add)
    passed = jnp.sum(bit * (_concepts.codes(X, params.n_categories) == params.specific), axis=1)
    countable = params.valid & checks.passes(_countable(params))
    ayes = jnp.where(countable & _concepts.known(params, X), counts[passed], -1)
    return ayes, jnp.where(countable, counts[bit.sum()], -1)


def _countable(params: Params) -> list[checks.Check]:
    fixed, other = jnp.sum(params.specific >= 0), "predict with vote='unanimous'"
    seen = (params.specific[0] != NONE).astype(jnp.int32)
    few = (fixed <= _MOST_VOTING) | params.empty
    return [
        checks.Check("the size of G", params.n_general, params.complete, "raise max_general"),
        checks.Check("the number of positive examples", seen, seen > 0, f"add one, or {other}"),
        checks.Check("the number of columns that S fixes", fixed, few, f"the limit is 20; {other}"),
    ]


def _vote_checks(params: Params, X: Array) -> list[checks.Check]:
    return [*_concepts.query_checks(params, X), *_countable(params)]
