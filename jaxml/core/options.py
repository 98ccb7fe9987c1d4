"""The kinds of option that a model can declare: how each is read, and what it must satisfy."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar

from jax import Array

from jaxml.core import checks
from jaxml.core.categories import as_categories
from jaxml.core.inputs import Sizes, as_choice, as_count, as_key, as_numbers, as_option, cast
from jaxml.core.padding import PerRow
from jaxml.core.types import PyTree


@dataclasses.dataclass(frozen=True)
class Option:
    """A traced option that is passed on as it was given, for the model's ``plan`` to read.

    Attributes:
        optional: Whether None is passed on too, in place of being read.
    """

    optional: bool = dataclasses.field(default=False, kw_only=True)
    static: ClassVar[bool] = False

    def read(self, name: str, value: PyTree, sizes: Sizes) -> PyTree:
        """The value as the solver wants it. A wrong type or shape is a ValueError."""
        return value


@dataclasses.dataclass(frozen=True)
class Start(Option):
    """The same, for one that may be an earlier fit. Its columns are first matched by name."""


@dataclasses.dataclass(frozen=True)
class Static(Option):
    """An option that is passed on as it was given, and sets a shape or picks code.

    Attributes:
        picks_loss: Whether each value has a loss of its own, so that losses cannot compare them.
    """

    picks_loss: bool = dataclasses.field(default=False, kw_only=True)
    static: ClassVar[bool] = True


@dataclasses.dataclass(frozen=True)
class Number(Option):
    """A traced number, in the dtype of the fit.

    Attributes:
        check: The condition on its value, from its name and that value.
        per_column: Whether it may also be one number for each column.
    """

    check: Callable[[str, Array], checks.Check] | None = checks.non_negative
    per_column: bool = False

    def read(self, name: str, value: PyTree, sizes: Sizes) -> Array:
        return as_option(name, value, sizes.dtype, sizes.columns if self.per_column else None)


@dataclasses.dataclass(frozen=True)
class EachRow(Option):
    """A number above 0 for each row, which the door pads along with the table.

    Attributes:
        instead: What to do in an experiment, whose scores could not see it.
    """

    instead: str

    def read(self, name: str, value: PyTree, sizes: Sizes) -> PerRow:
        return PerRow(cast(as_numbers(name, value), sizes.dtype))


@dataclasses.dataclass(frozen=True)
class Key(Option):
    """One random key."""

    def read(self, name: str, value: PyTree, sizes: Sizes) -> Array:
        return as_key(value)


@dataclasses.dataclass(frozen=True)
class Count(Static):
    """A whole number that sets a shape."""

    least: int = 1

    def read(self, name: str, value: PyTree, sizes: Sizes) -> int:
        return as_count(name, value, self.least)


@dataclasses.dataclass(frozen=True)
class Choice(Static):
    """One of a few words."""

    choices: tuple[str | bool, ...]

    def read(self, name: str, value: PyTree, sizes: Sizes) -> str | bool:
        return as_choice(name, value, self.choices)


@dataclasses.dataclass(frozen=True)
class Flag(Choice):
    """True or False."""

    choices: tuple[str | bool, ...] = (True, False)


@dataclasses.dataclass(frozen=True)
class CategoryCounts(Static):
    """``n_categories``: one count for all columns, or one for each.

    Attributes:
        numeric: Whether a count may be 0, for a numeric column.
    """

    numeric: bool = True

    def read(self, name: str, value: PyTree, sizes: Sizes) -> tuple[int, ...]:
        return as_categories(value, sizes.columns, self.numeric)


# lam, for a model that can penalise each column differently.
PENALTY = Number(per_column=True)
N_CLASSES = Count(least=2)
TASK = Choice(("classification", "regression"))
