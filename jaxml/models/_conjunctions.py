"""A conjunction gives each column a category, ``ANY`` or ``NONE``."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxml.models._names import Names, one_line

ANY = -1
NONE = -2

_SYMBOLS = {ANY: "?", NONE: "∅"}


def covers(hypothesis: Array, x: Array) -> Array:
    """Whether a conjunction accepts a row. Leading axes broadcast."""
    return jnp.all((hypothesis == ANY) | (hypothesis == x), axis=-1)


def most_specific(x: Array, positive: Array) -> Array:
    """The least general conjunction that covers the positive rows."""
    first_positive = x[positive.argmax()]
    all_agree = jnp.all((x == first_positive) | ~positive[:, None], axis=0)
    hypothesis = jnp.where(all_agree, first_positive, ANY)
    return jnp.where(positive.any(), hypothesis, NONE)


def in_words(hypothesis: Array | np.ndarray, names: Names) -> str:
    """Mitchell's notation, such as ``<Sunny, ?, Strong>``."""
    codes = np.asarray(hypothesis).tolist()
    words = [_SYMBOLS.get(code) or names.category(j, code) for j, code in enumerate(codes)]
    return one_line(f"<{', '.join(words)}>")
