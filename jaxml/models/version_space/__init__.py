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

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxml.core import checks, door, padding
from jaxml.core.fit import Fit, Status, params_of
from jaxml.core.inputs import Data, as_choice
from jaxml.core.lanes import if_any_lane, select
from jaxml.core.options import Count, Flag
from jaxml.core.spec import Options
from jaxml.core.types import Counts, PyTree, TableLike, VectorLike
from jaxml.models import _concepts
from jaxml.models._concepts import NO_ROW, Examples, loss
from jaxml.models._conjunctions import ANY, NONE, covers, in_words, most_specific
from jaxml.models._names import NamesLike
from jaxml.models.version_space._boundaries import (
    UNDECIDED,
    Params,
    after_negative,
    after_positive,
    emptying_row,
)
from jaxml.models.version_space._voting import VOTING_SPEC, count_votes, majority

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

_MOST_GENERAL = 4096
_MOST_HISTORY_CELLS = 2**28


def fit(
    X: TableLike,
    y: VectorLike,
    *,
    n_categories: VectorLike,
    weights: VectorLike | None = None,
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
    return door.run_fit(
        SPEC, X, y, weights, n_categories=n_categories, max_general=max_general, history=history
    )


def predict(params: Params | Fit[Params], X: TableLike, *, vote: str = "unanimous") -> Array:
    """1 or 0 where the hypotheses agree, and ``UNDECIDED``, which is 2, elsewhere.

    ``X`` has shape ``(n, d)``, and the result ``(n,)``.

    With ``vote="majority"`` the larger side of :func:`votes` wins, and only a tie is undecided.
    """
    if as_choice("vote", vote, ("unanimous", "majority")) == "unanimous":
        return _concepts.predict(params, X)
    return door.run_predict(VOTING_SPEC, majority, params, X)


def votes(params: Params | Fit[Params], X: TableLike) -> tuple[Array, Array]:
    """How many hypotheses call each row positive, and how many there are.

    For ``X`` of shape ``(n, d)``, they have the shapes ``(n,)`` and ``()``.

    Counting takes a whole G, a positive example, and an S that fixes at most 20 columns.
    Under a trace, both are -1 without those.
    """
    return door.run_predict(VOTING_SPEC, count_votes, params, X)


def to_text(params: Params | Fit[Params], names: NamesLike = None) -> str:
    """S and G, in the words of a ``TableEncoder`` if one is given."""
    space = params_of(params)
    words = _concepts.names_for(space, names)
    if space.empty:
        return "The version space is empty."
    members = [member for member in np.asarray(space.general) if member[0] != NONE]
    general = sorted(in_words(member, words) for member in members)
    if not space.complete:
        general.append("...")
    return f"S: {in_words(space.specific, words)}\nG: {', '.join(general)}"


def _solve(
    data: Data, valid: Array, n_categories: Counts, max_general: int, history: bool
) -> Fit[Params]:
    examples = Examples.of(data, n_categories)
    first_error = emptying_row(examples)
    ends_empty = first_error != NO_ROW
    rows = jnp.arange(len(data.X))
    no_members = jnp.full((max_general, len(n_categories)), NONE, jnp.int32)
    if history:
        specific = no_members[0]
        empty_after = ends_empty & (rows >= first_error)
    else:
        # S takes all the positive rows at once, so only the negative ones are left for the loop.
        specific = most_specific(examples.x, examples.positive)
        empty_after = jnp.broadcast_to(ends_empty, rows.shape)
    start = Params(
        specific=specific,
        general=no_members.at[0].set(ANY),
        empty=jnp.array(False),
        complete=jnp.array(True),
        valid=valid,
        n_categories=n_categories,
    )

    def learn(space: Params, step: tuple[Examples, Array]) -> tuple[Params, Params | None]:
        (x, positive, negative), empty = step
        if history:
            space = select(positive, after_positive(space, x), space)
        refutes = negative & ~empty & covers(space.general, x).any()
        space = if_any_lane(refutes, lambda: after_negative(space, x), space)
        space = dataclasses.replace(
            space,
            general=jnp.where(empty, NONE, space.general),
            empty=empty,
            complete=space.complete | empty,
        )
        return space, space if history else None

    space, after_each_row = lax.scan(learn, start, (examples, empty_after))
    status = jnp.where(space.complete, Status.CONVERGED, Status.MAX_ITER)
    status = jnp.where(space.empty, Status.STALLED, status)
    info: dict[str, PyTree] = {"first_error": first_error}
    if history:
        info["params_history"] = after_each_row
    return _concepts.fit_of(space, data, status, info)


def _plan(data: Data, n_categories: Counts, max_general: int, history: bool) -> Options:
    if max_general > _MOST_GENERAL:
        raise ValueError(f"max_general is {max_general:,}; the limit is {_MOST_GENERAL:,}.")
    history_cells = data.X.size * max_general
    if history and history_cells > _MOST_HISTORY_CELLS:
        raise ValueError(
            f"a history of rows x columns x max_general is {history_cells:,} numbers; the "
            f"limit is {_MOST_HISTORY_CELLS:,}. Lower max_general, or pass fewer rows."
        )
    return {"n_categories": n_categories, "max_general": max_general, "history": history}


def _caveat(fit: Fit[Params], data: Data, max_general: int, **_: object) -> str:
    if checks.concrete(fit.params.empty):
        row = _concepts.first_error(fit)
        warning = f"the version space is empty: no conjunction fits the rows up to {row}"
        return _concepts.with_contradiction(warning, data)
    if not checks.concrete(fit.params.complete):
        return f"G outgrew max_general={max_general}, so no row can be called negative; raise it"
    return ""


def _most_rows(shape: tuple[int, int], max_general: int, history: bool, **_: object) -> int | None:
    """Padding must not take the history past its limit."""
    _rows, columns = shape
    return _MOST_HISTORY_CELLS // (columns * max_general) if history else None


def _keeps_history(history: bool, **_: object) -> bool:
    return history


def _trim(fit: Fit[Params], rows: int) -> Fit[Params]:
    after_each_row = padding.trim(fit.info["params_history"], rows, axis=fit.status.ndim)
    return dataclasses.replace(fit, info={**fit.info, "params_history": after_each_row})


SPEC = dataclasses.replace(
    _concepts.SHARED_SPEC,
    name="version_space",
    options={**_concepts.SHARED_SPEC.options, "max_general": Count(), "history": Flag()},
    solve=_solve,
    plan=_plan,
    caveat=_caveat,
    most_rows=_most_rows,
    trim=_trim,
    needs_trim=_keeps_history,
)
STATIC_OPTIONS = SPEC.static_options
