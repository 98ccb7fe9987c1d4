"""Counting the hypotheses between the boundaries, and those of them that accept a row.

A hypothesis that covers the positive rows is a subset of S's tests, held as bits. It fits if it
includes a member of G, and it accepts a row if it lies within the tests that the row passes.
"""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxml.core import checks
from jaxml.core.reading import good_rows
from jaxml.models._concepts import NO_ANSWER, SHARED_SPEC, as_codes
from jaxml.models._conjunctions import NONE
from jaxml.models.version_space._boundaries import UNDECIDED, Params, is_member

_MOST_TESTS = 20


def count_votes(params: Params, X: Array) -> tuple[Array, Array]:
    """How many hypotheses accept each row, and how many there are."""
    is_fixed = params.specific >= 0
    n_bits = min(len(params.specific), _MOST_TESTS)
    n_subsets = 2**n_bits
    places = jnp.clip(jnp.cumsum(is_fixed, dtype=jnp.int32) - 1, 0, n_bits - 1)
    column_bits = jnp.where(is_fixed, 1 << places, 0)

    def as_subset(has_test: Array) -> Array:
        return jnp.where(has_test, column_bits, 0).sum(axis=-1)

    members = jnp.where(is_member(params.general), as_subset(params.general >= 0), n_subsets)
    in_general = jnp.zeros(n_subsets, jnp.int32).at[members].set(1, mode="drop")
    fits = _over_subsets(in_general, jnp.maximum, n_bits)
    fitting_subsets = _over_subsets(fits, jnp.add, n_bits)

    passed = as_subset(as_codes(X, params.n_categories) == params.specific)
    countable = params.valid & checks.passes(_countable(params))
    has_answer = countable & good_rows(SHARED_SPEC, params, X)
    ayes = jnp.where(has_answer, fitting_subsets[passed], NO_ANSWER)
    size = jnp.where(countable, fitting_subsets[column_bits.sum()], NO_ANSWER)
    return ayes, size


def majority(params: Params, X: Array) -> Array:
    """The label that most hypotheses give each row."""
    ayes, size = count_votes(params, X)
    noes = size - ayes
    verdict = jnp.where(ayes == noes, UNDECIDED, (ayes > noes).astype(jnp.int32))
    return jnp.where(ayes == NO_ANSWER, NO_ANSWER, verdict)


def _over_subsets(table: Array, join: Callable[[Array, Array], Array], n_bits: int) -> Array:
    """For each set, the ``join`` of the entries of all its subsets: Yates's algorithm."""

    def join_top_bit(_: Array, table: Array) -> Array:
        without, having = table.reshape(2, -1)
        # Interleaving makes the top bit the lowest, so after n_bits steps the order is restored.
        return jnp.stack([without, join(without, having)], axis=1).ravel()

    return lax.fori_loop(0, n_bits, join_top_bit, table)


def _countable(params: Params, *_: Array | None) -> list[checks.Check]:
    """The conditions on a space whose votes are to be counted."""
    instead = "predict with vote='unanimous'"
    any_positive = params.specific[0] != NONE
    n_fixed = jnp.count_nonzero(params.specific >= 0)
    few_fixed = (n_fixed <= _MOST_TESTS) | params.empty
    return [
        checks.Check("the size of G", params.n_general, params.complete, "raise max_general"),
        checks.Check(
            "the number of positive examples", jnp.int32(0), any_positive, f"add one, or {instead}"
        ),
        checks.Check(
            "the number of columns that S fixes",
            n_fixed,
            few_fixed,
            f"the limit is {_MOST_TESTS}; {instead}",
        ),
    ]


VOTING_SPEC = dataclasses.replace(SHARED_SPEC, name="version_space", row_checks=_countable)
