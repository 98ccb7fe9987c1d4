"""S and G, and how one example moves them."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core import programs
from jaxml.core.categories import category_codes, category_columns, first_categories
from jaxml.core.containers import STATIC, container
from jaxml.core.pairs import query_map
from jaxml.core.types import Counts
from jaxml.models._concepts import NO_ROW, Concept, Examples
from jaxml.models._conjunctions import ANY, NONE, covers

UNDECIDED = 2


@container("version_space.Params")
@dataclasses.dataclass(frozen=True)
class Params(Concept):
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
    n_categories: Counts = dataclasses.field(metadata=STATIC)

    @property
    def n_general(self) -> Array:
        """The members of G."""
        return programs.run(_count_members, self.general)

    def _classify(self, x: Array) -> Array:
        def any_member_covers(block: Array) -> Array:
            return covers(self.general, block[:, None]).any(axis=1)

        all_accept = covers(self.specific, x)
        all_reject = self.complete & ~query_map(any_member_covers, x, self.general.size)
        verdict = jnp.where(all_accept, 1, jnp.where(all_reject, 0, UNDECIDED))
        return jnp.where(self.empty, UNDECIDED, verdict)


def is_member(general: Array) -> Array:
    """Which rows of the room for G are in use."""
    return general[..., 0] != NONE


def _count_members(general: Array) -> Array:
    return jnp.count_nonzero(is_member(general), axis=-1)


def after_positive(space: Params, x: Array) -> Params:
    """S grows just enough to cover ``x``, and the members of G that miss it are dropped."""
    agrees = (space.specific == NONE) | (space.specific == x)
    room = len(space.general)
    (kept,) = jnp.nonzero(covers(space.general, x), size=room, fill_value=room)
    general = space.general.at[kept].get(mode="fill", fill_value=NONE)
    return dataclasses.replace(space, specific=jnp.where(agrees, x, ANY), general=general)


def after_negative(space: Params, x: Array) -> Params:
    """Each member that covers ``x`` gives way to those with one more test, which ``x`` fails."""
    general = space.general
    room, n_columns = general.shape
    # A test requires one category of one column. These list them all.
    test_columns = jnp.asarray(category_columns(space.n_categories))
    test_codes = jnp.asarray(category_codes(space.n_categories))
    refuted = covers(general, x)
    stays = is_member(general) & ~refuted

    # With the axes (members, tests): whether adding the test makes a new member.
    rejects_x = test_codes != x[test_columns]
    required = space.specific[test_columns]
    keeps_positives = (required == NONE) | (required == test_codes)
    column_is_free = general[:, test_columns] == ANY
    makes_member = refuted[:, None] & (rejects_x & keeps_positives) & column_is_free
    makes_member &= ~_redundant_tests(general, stays, space.n_categories)

    # Choice 0 keeps a member as it is, and choice t + 1 adds test t to it.
    wanted = jnp.column_stack([stays, makes_member])
    member, choice = jnp.nonzero(wanted, size=room, fill_value=-1)
    test = choice[:, None] - 1
    is_tested = (test >= 0) & (test_columns[test] == jnp.arange(n_columns))
    specialised = jnp.where(is_tested, test_codes[test], general[member])
    return dataclasses.replace(
        space,
        general=jnp.where(member[:, None] < 0, NONE, specialised),
        complete=space.complete & (jnp.count_nonzero(wanted) <= room),
    )


def _redundant_tests(general: Array, stays: Array, counts: Counts) -> Array:
    """For each member and test, whether a member that ``stays`` is more general than the two.

    That is so if the test is the only one which the staying member has and this one lacks.
    """
    n_tests = sum(counts)
    tests = first_categories(counts) + general

    def of_member(member: Array) -> Array:
        is_extra = (general != ANY) & (general != member)
        has_one_extra = stays & (jnp.count_nonzero(is_extra, axis=1) == 1)
        extra_test = jnp.where(is_extra, tests, 0).sum(axis=1)
        redundant = jnp.where(has_one_extra, extra_test, n_tests)
        return jnp.zeros(n_tests, bool).at[redundant].set(True, mode="drop")

    return query_map(jax.vmap(of_member), general, general.size)


def emptying_row(examples: Examples) -> Array:
    """The first row after which S covers a negative row so far, or ``NO_ROW``. It needs no G."""
    x, positive, negative = examples
    rows = jnp.arange(len(x), dtype=jnp.int32)
    never = len(x)
    first_positive = jnp.where(positive, rows, never).min()
    # S starts as the first positive row. A column turns to ANY when a positive row differs in it.
    differs = x != x[positive.argmax()]
    freed_at = jnp.where(differs & positive[:, None], rows[:, None], never).min(axis=0)
    covered_at = jnp.where(differs, freed_at, first_positive).max(axis=1)
    seen_and_covered_at = jnp.maximum(covered_at, rows)
    first = jnp.where(negative, seen_and_covered_at, never).min()
    return jnp.where(first < never, first, NO_ROW)
