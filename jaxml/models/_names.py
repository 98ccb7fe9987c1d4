"""The user's words for columns, categories and classes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from jaxml.core.columns import ColumnNames
from jaxml.core.types import Counts
from jaxml.preprocessing import TableEncoder

# An encoder, or the columns' names alone.
NamesLike: TypeAlias = TableEncoder | Iterable[object] | None
_Words: TypeAlias = Sequence[object] | None


class Names(NamedTuple):
    """A category or a class that has no word is shown as its number."""

    columns: list[str]
    categories: Sequence[_Words]
    classes: _Words

    @classmethod
    def of(cls, names: NamesLike, n_categories: Counts, fitted: ColumnNames | None) -> "Names":
        """From what the user gave or, failing that, the names that were ``fitted``."""
        if isinstance(names, TableEncoder):
            if names.n_categories != n_categories:
                raise ValueError(
                    f"names has n_categories={names.n_categories}, but the model was fitted with "
                    f"{n_categories}."
                )
            return cls([str(name) for name in names.columns], names.categories, names.classes)
        d = len(n_categories)
        if names is None:
            # A DataFrame with no names has numbers, which would read as values.
            names = [f"x{name}" if isinstance(name, int) else name for name in fitted or range(d)]
        columns = [str(name) for name in names]
        if len(columns) != d:
            raise ValueError(f"names has {len(columns)} columns, but the model has {d}.")
        return cls(columns, (None,) * d, None)

    def category(self, column: int, code: int) -> str:
        """A column's value."""
        return _word(self.categories[column], code)

    def label(self, code: int) -> str:
        """A class."""
        return _word(self.classes, code)


def _word(words: _Words, code: int) -> str:
    if words and code < len(words):
        return str(words[code])
    return str(code)


def one_line(text: str) -> str:
    """With line breaks and other unprintable characters spelt out."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
