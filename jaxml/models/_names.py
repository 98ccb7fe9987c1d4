"""The user's words for columns, categories and classes."""

from typing import Any, NamedTuple

from jaxml.preprocessing import TableEncoder


class Names(NamedTuple):
    """Each falls back on a number."""

    columns: list[str]
    categories: tuple[Any, ...]
    classes: Any

    @classmethod
    def of(cls, names: Any, n_categories: tuple[int, ...]) -> "Names":
        """From a :class:`TableEncoder`, the columns' names alone, or None."""
        d = len(n_categories)
        if isinstance(names, TableEncoder):
            if names.n_categories != n_categories:
                raise ValueError(
                    f"names has n_categories={names.n_categories}, but the model was fitted with "
                    f"{n_categories}."
                )
            return cls([str(name) for name in names.columns], names.categories, names.classes)
        columns = [f"x{j}" for j in range(d)] if names is None else [str(name) for name in names]
        if len(columns) != d:
            raise ValueError(f"names has {len(columns)} columns, but the model has {d}.")
        return cls(columns, (None,) * d, None)

    def category(self, column: int, code: int) -> str:
        """A column's value."""
        return _word(self.categories[column], code)

    def label(self, code: int) -> str:
        """A class."""
        return _word(self.classes, code)


def _word(words: Any, code: int) -> str:
    return str(words[code] if words and code < len(words) else code)


def one_line(text: str) -> str:
    """With line breaks and other unprintable characters spelt out."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
