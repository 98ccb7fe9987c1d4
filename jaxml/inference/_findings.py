"""What is found of one set of coefficients, and the notes that say what does not hold."""

import dataclasses

import numpy as np

# Coefficients this many standard errors from the optimum would change a p-value's second digit.
NEAR_OPTIMUM = 0.05
_MOST_LISTED = 8

PENALISED = (
    "A penalty pulls coefficients towards 0 and may choose among them, so standard errors, "
    "p-values, intervals and AIC do not hold, and none is given. Refit without it, or use "
    "jaxml.bootstrap to see how the penalised coefficients vary."
)


@dataclasses.dataclass(frozen=True)
class Findings:
    """Arrays have an entry for each name.

    Attributes:
        coef, optimum: The user's coefficients, and the exact ones that they approximate.
        freedom: The degrees of freedom of the t distribution; infinite for the normal one.
        problems: Why some entries are NaN. Each is a warning too.
        is_exact: Whether the residuals are only rounding, which no test should be based on.
    """

    names: list[str]
    coef: np.ndarray
    optimum: np.ndarray
    standard_error: np.ndarray
    freedom: float = np.inf
    deviance: float = np.nan
    aic: float = np.nan
    problems: tuple[str, ...] = ()
    is_exact: bool = False

    @classmethod
    def without_errors(
        cls, names: list[str], coef: np.ndarray, *problems: str, deviance: float = np.nan
    ) -> "Findings":
        """For coefficients of which nothing more can be said."""
        unknown = np.full(len(names), np.nan)
        return cls(names, coef, unknown, unknown, deviance=deviance, problems=problems)


def listed(names: list[str], chosen: np.ndarray) -> str:
    """The chosen names, or the first few."""
    picked = [repr(names[place]) for place in np.flatnonzero(chosen)]
    more = f" and {len(picked) - _MOST_LISTED:,} more" if len(picked) > _MOST_LISTED else ""
    return ", ".join(picked[:_MOST_LISTED]) + more


def not_at_optimum(detail: str) -> str:
    """The note for parameters that do not minimise the unpenalised loss."""
    return (
        f"The parameters are not at an optimum of the unpenalised loss on these rows: {detail}. So "
        "no standard error or p-value is given. The fit may be penalised or unfinished, or be for "
        "other rows, weights or options (such as exposure or huber) than summary was given."
    )


def farthest(names: list[str], distances: np.ndarray) -> str:
    """Of the coefficients' distances from the optimum, in standard errors, the largest."""
    place = int(distances.argmax())
    return f"{names[place]!r} is {distances[place]:.2g} standard errors from it"


def distances(coef: np.ndarray, optimum: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """In standard errors; 0 where there is none."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(np.abs(coef - optimum) / errors, nan=0, posinf=np.inf)


def too_few_rows(rows: float, parameters: int) -> str:
    """The note for a fit with no residual degrees of freedom."""
    return (
        f"{rows:,.10g} rows are too few to give errors for {parameters:,} or more coefficients. "
        "If the fit is penalised, they would not hold anyway; use jaxml.bootstrap."
    )
