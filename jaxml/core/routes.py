"""What a program of very many lanes asks of the solvers that it traces. No answer depends on it."""

from typing import NamedTuple

import jax

# In the place of a status, it says that a lane must be run again with its solver's fallback.
NEEDS_FALLBACK = 100


class Route(NamedTuple):
    """How to solve.

    Attributes:
        shares_passes: So many lanes read one table that passes in common beat fewer steps alone.
        defers_fallback: Leave out a solver's rare second route, which is half of its compilation.
    """

    shares_passes: bool = False
    defers_fallback: bool = False


# Unlike a global variable, it is part of what ``jit`` knows a trace by.
ROUTE = jax.make_user_context(Route())
