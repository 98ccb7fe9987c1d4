"""A table of coefficients, with how sure each is."""

import dataclasses
import textwrap
from typing import TYPE_CHECKING

import numpy as np

from jaxml.core.containers import STATIC, container
from jaxml.experiment._table import Table, as_dataframe, head_lines

if TYPE_CHECKING:
    import pandas

_MOST_PRINTED = 100
_NOTE_WIDTH = 100


@container("Summary")
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """The outcome of :func:`summary`. What does not hold is NaN, and a note says why.

    Attributes:
        names, coef, standard_error, p_value, low, high: The intercept and then each column, all
            of shape ``(entries,)``. The p-value is two-sided, for a coefficient of 0.
        rows: The sum of the weights.
        deviance, aic: For ``linear``, the deviance is the sum of squared residuals.
        errors: The kind of standard error.
        notes: What to know before relying on the table.
    """

    coef: np.ndarray
    standard_error: np.ndarray
    p_value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    rows: float
    deviance: float
    aic: float
    names: tuple[str, ...] = dataclasses.field(metadata=STATIC)
    model: str = dataclasses.field(metadata=STATIC)
    errors: str = dataclasses.field(metadata=STATIC)
    confidence: float = dataclasses.field(metadata=STATIC)
    notes: tuple[str, ...] = dataclasses.field(metadata=STATIC)

    def table(self) -> Table:
        """Its columns, each of shape ``(entries,)``."""
        return Table(
            name=np.array(self.names, object),
            coef=self.coef,
            standard_error=self.standard_error,
            p_value=self.p_value,
            low=self.low,
            high=self.high,
        )

    def to_dataframe(self) -> "pandas.DataFrame":
        """:meth:`table` as a pandas DataFrame, indexed by name."""
        return as_dataframe(self.table(), indexed=True)

    def __repr__(self) -> str:
        title = (
            f"{self.model} on {self.rows:,.10g} rows; {self.errors} errors; "
            f"{100 * self.confidence:g}% intervals"
        )
        figures = {"deviance": self.deviance, "AIC": self.aic}
        known = [f"{name} {value:.7g}" for name, value in figures.items() if not np.isnan(value)]
        notes = [textwrap.fill(note, _NOTE_WIDTH) for note in self.notes]
        lines = [title, *head_lines(self.table(), _MOST_PRINTED), ", ".join(known), *notes]
        return "\n".join(filter(None, lines))
