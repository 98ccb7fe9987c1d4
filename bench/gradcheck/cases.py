"""The cases, each with a bug and without.

Planted ones are at random scales, in both dtypes and three forms. Reported ones are in float32.
"""

import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np

from bench.gradcheck.functions import FAMILIES, Family, draw_data
from bench.gradcheck.reported import MINIATURES, Miniature

DTYPES = (np.float32, np.float64)
# In the last two, autodiff cannot give a bug away: only differences can.
FORMS = ("JAX", "custom_vjp", "NumPy")


def _last_entry(xp, leaf, factor):
    last = xp.arange(leaf.size).reshape(leaf.shape) == leaf.size - 1
    return xp.where(last, factor * leaf, leaf)


# Bugs that suit any function: whether each spoils every leaf or only the first, and how.
GENERIC_BUGS = {
    "wrong sign": (True, lambda xp, g: -g),
    "doubled": (True, lambda xp, g: 2 * g),
    "0.1% too large": (True, lambda xp, g: 1.001 * g),
    "one leaf zero": (False, lambda xp, g: 0 * g),
    "shifted by one": (False, lambda xp, g: xp.roll(g, 1)),
    "one entry 1% off": (False, lambda xp, g: _last_entry(xp, g, 1.01)),
    "one entry NaN": (False, lambda xp, g: _last_entry(xp, g, np.nan)),
}


def _scaled(xp, function, bug, params, data, height, width):
    value, gradient = function(xp, {name: x / width for name, x in params.items()}, data, bug)
    if bug in GENERIC_BUGS:
        everywhere, spoil = GENERIC_BUGS[bug]
        for name in list(gradient)[: None if everywhere else 1]:
            gradient[name] = spoil(xp, gradient[name])
    return height * value, {name: height / width * g for name, g in gradient.items()}


@dataclasses.dataclass
class Case:
    """``height * function(params / width)``, and a gradient that has ``bug`` in it, if any."""

    family: Family
    bug: str | None
    dtype: type
    form: str
    height: float
    width: float
    params: dict
    data: dict

    def __str__(self):
        what = f"{self.family.name}, {self.bug or 'correct'}, {self.dtype.__name__}, {self.form}"
        return f"{what}, f x {self.height:g}, params x {self.width:g}"

    def functions(self, xp):
        """The function and its gradient, in NumPy or ``jax.numpy``."""
        both = functools.partial(_scaled, xp, self.family.function, self.bug)
        both = functools.partial(both, data=self.data, height=self.height, width=self.width)
        return lambda params: both(params)[0], lambda params: both(params)[1]

    def with_rule(self):
        """The function, with the gradient as its ``custom_vjp`` rule."""
        f, gradient = self.functions(jnp)
        ruled = jax.custom_vjp(f)
        ruled.defvjp(
            lambda params: (f(params), gradient(params)),
            lambda slopes, seed: (jax.tree.map(lambda slope: seed * slope, slopes),),
        )
        return ruled


def _draw(rng, family, bug, dtype, form):
    height, width = (10.0 ** int(power) for power in rng.integers(-6, 7, 2))
    data = draw_data(rng)
    params = {name: np.asarray(width * x, dtype) for name, x in family.point(rng, data).items()}
    data = {name: x.astype(dtype) for name, x in data.items()}
    return Case(family, bug, dtype, form, height, width, params, data)


def draw_cases(seed):
    """Every case. The seed picks the data, the points, the scales and each bug's form."""
    rng = np.random.default_rng(seed)
    cases = []
    for family, dtype in itertools.product(FAMILIES, DTYPES):
        cases += [_draw(rng, family, None, dtype, form) for form in FORMS * 2]
        if family.slips is None:
            continue
        for bug in (*family.slips, *GENERIC_BUGS):
            cases.append(_draw(rng, family, bug, dtype, FORMS[rng.integers(len(FORMS))]))
    return cases


@dataclasses.dataclass
class ReportedCase:
    """A miniature of a reported bug, or its correct twin."""

    miniature: Miniature
    bug: bool
    seed: int
    dtype = np.float32

    def __str__(self):
        which = "wrong" if self.bug else "correct"
        return f"{self.miniature.build.__name__}, {which}, {self.miniature.source}"

    def build(self):
        """A new function, which shares no state with the last, and its parameters."""
        return self.miniature.build(self.bug, np.random.default_rng(self.seed))


def reported_cases(seed):
    """Every miniature, and its twin."""
    return [ReportedCase(each, bug, seed) for each in MINIATURES for bug in (True, False)]
