"""The ratings of each user, or of each item, laid out for sparse products. It can all be traced."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxml.core.sparse.pieces import VACANT, Pieces, product

_PIECE_LENGTH = 16


class Side(NamedTuple):
    """The users, or the items, that occur. They are numbered in order, and called lines.

    Attributes:
        ids: That of each line. Spare lines, at the end, have ``VACANT``.
        line_of_rating: Shape ``(n,)``.
        slots: The rating in each slot of each piece, or ``VACANT``.
        lines: The line of each piece.
    """

    ids: Array
    line_of_rating: Array
    slots: Array
    lines: Array

    @classmethod
    def of(cls, ids: Array, count: int) -> "Side":
        """From each rating's id. One that is not below ``count`` is taken for the last."""
        n = len(ids)
        most_lines = min(count, n)
        ids = jnp.clip(ids, 0, count - 1)
        order = jnp.argsort(ids).astype(jnp.int32)
        sorted_ids = ids[order]
        starts_line = jnp.append(True, sorted_ids[1:] != sorted_ids[:-1])
        line = jnp.cumsum(starts_line, dtype=jnp.int32) - 1

        places = jnp.arange(n, dtype=jnp.int32)
        firsts = jnp.full(most_lines, n, jnp.int32).at[line].min(places)
        within_line = places - firsts[line]
        piece = jnp.cumsum(within_line % _PIECE_LENGTH == 0, dtype=jnp.int32) - 1
        most_pieces = min(n, n // _PIECE_LENGTH + most_lines)
        vacant = jnp.full((most_pieces, _PIECE_LENGTH), VACANT, jnp.int32)
        return cls(
            ids=jnp.full(most_lines, VACANT, jnp.int32).at[line].set(sorted_ids),
            line_of_rating=jnp.zeros_like(line).at[order].set(line),
            slots=vacant.at[piece, within_line % _PIECE_LENGTH].set(order),
            lines=jnp.full(most_pieces, most_lines - 1, jnp.int32).at[piece].set(line),
        )

    def table(self, values: Array, other: "Side") -> Pieces:
        """A value for each rating, at the place of its line on the ``other`` side."""
        places = other.line_of_rating.at[self.slots].get(mode="fill", fill_value=VACANT)
        return Pieces(_take_distinct(values, self.slots), places, self.lines)

    def times(self, table: Pieces, matrix: Array) -> Array:
        """One of its tables times a row for each line of the other side. It has no derivative."""
        return product(table, table, matrix, len(self.ids))

    def of_lines(self, by_id: Array) -> Array:
        """The rows of the ids that occur."""
        return _take_distinct(by_id, self.ids)

    def by_id(self, by_line: Array, count: int) -> Array:
        """With zeros for the ids that do not occur."""
        blank = jnp.zeros((count, *by_line.shape[1:]), by_line.dtype)
        return blank.at[self.ids].set(by_line, mode="drop", unique_indices=True)


def _take_distinct(table: Array, places: Array) -> Array:
    """The rows at these places, of which only vacant ones repeat. Those give zeros."""
    return table.at[places].get(mode="fill", fill_value=0, unique_indices=True)
