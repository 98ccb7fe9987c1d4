"""The columns of pandas, polars and Arrow tables that NumPy would misread."""

import numpy as np

from jaxml.core.columns import column_label
from jaxml.core.labels import Column, cells_of, is_dictionary
from jaxml.core.warn import warn

TIME_REMEDY = (
    "Convert it to numbers in one unit: subtract a start from a date, and divide a duration by "
    "a unit such as np.timedelta64(1, 's')."
)

# How the three libraries' names for dates, times and durations begin.
_TEMPORAL = ("date", "time", "duration")
# Polars has just one unit for each of these, so their counts always mean the same.
_FIXED_UNITS = {"Date": "days since 1970", "Time": "nanoseconds since midnight"}


def _is_arrow_table(table: object) -> bool:
    return hasattr(type(table), "column_names") and hasattr(type(table), "schema")


def _column_types(table: Column) -> list[object]:
    if _is_arrow_table(table):
        return table.schema.types
    if hasattr(type(table), "columns") and hasattr(type(table), "dtypes"):
        return list(table.dtypes)
    return []


def refuse_times(name: str, table: object) -> None:
    """Refuse a column that NumPy would read as counts of whichever unit it happens to have."""
    types = _column_types(table)
    temporal = {kind for kind in set(types) if str(kind).lower().startswith(_TEMPORAL)}
    if not temporal:
        return
    for place, kind in enumerate(types):
        if kind not in temporal:
            continue
        found = f"{name}, {column_label(table, place)}, has dtype {kind}"
        # A table of nothing else stays dates in NumPy.
        is_counted = str(kind) in _FIXED_UNITS and len(temporal) < len(set(types))
        if not is_counted:
            raise ValueError(f"{found}. {TIME_REMEDY}")
        warn(f"{found}, and is read as {_FIXED_UNITS[str(kind)]}. {TIME_REMEDY}")


def without_dictionaries(value: Column) -> Column:
    """Arrow's dictionary columns as cells. On the way to NumPy, their nulls would become values."""
    if is_dictionary(value):
        return cells_of(value)
    if _is_arrow_table(value) and any(map(is_dictionary, value.columns)):
        return np.column_stack([np.fromiter(cells_of(each), object) for each in value.columns])
    return value
