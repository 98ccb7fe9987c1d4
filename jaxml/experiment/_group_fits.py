"""A fit for each group, and predicting each row by that of its own."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING

import jax
import numpy as np
from jax import Array

from jaxml.core import padding, programs
from jaxml.core.blocks import lanes_at_once
from jaxml.core.columns import ColumnNames, column_names, column_order
from jaxml.core.containers import saved_as
from jaxml.core.fit import Fit, failed
from jaxml.core.labels import cells_of, plain
from jaxml.core.sparse.reading import as_table, on_host
from jaxml.core.sparse.table import is_sparse
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.core.warn import warn
from jaxml.experiment._buckets import Runs, gathered
from jaxml.experiment._contract import Model, decoded_by, encoded_by
from jaxml.experiment._dealing import numbered
from jaxml.experiment._entries import Entries, has_coefficients
from jaxml.experiment._failures import endings, status_names
from jaxml.experiment._table import Table, as_dataframe, head_lines

if TYPE_CHECKING:
    import pandas

_MOST_PRINTED = 20
_MOST_PRINTED_COLUMNS = 9
# Stacked fits predict pieces of one length, so that one program serves groups of any size.
_PIECE_ROWS = 32


@saved_as("GroupFits")
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class GroupFits:
    """The outcome of :func:`fit_groups`. ``result[label]`` is one group's fit.

    Attributes:
        labels, sizes: The groups, sorted, and their counts of rows: shape ``(groups,)``.
        fits: A :class:`jaxml.Fit` whose leaves have a first axis of groups. If a fit's shapes
            follow its rows, as in ``knn``, it is an array of single fits. ``fits[i]`` suits both.
        model, columns: What was fitted, and the names of the table's columns.
    """

    labels: np.ndarray
    sizes: np.ndarray
    fits: PyTree
    model: PyTree
    columns: ColumnNames | None

    @property
    def status(self) -> np.ndarray:
        """Each group's :class:`jaxml.Status`, shape ``(groups,)``."""
        return self._field("status")

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, label: Hashable) -> Fit:
        [place] = self._places([plain(label)])
        return self.fits[place]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(cells_of(self.labels))

    def predict(self, X: TableLike, groups: VectorLike) -> np.ndarray:
        """Each row's prediction by the fit of its group, shape ``(n, ...)``.

        A pipeline with an encoder predicts the labels of ``y``, and not their codes.
        """
        predictions = self._ask("predict", X, groups)
        are_classes = Model.of(self.model).chain and predictions.dtype.kind == "i"
        return decoded_by(self._any_params().encoder, predictions) if are_classes else predictions

    def predict_proba(self, X: TableLike, groups: VectorLike) -> np.ndarray:
        """As :meth:`predict`, for probabilities of shape ``(n, classes)``."""
        return self._ask("predict_proba", X, groups)

    def transform(self, X: TableLike, groups: VectorLike) -> np.ndarray:
        """As :meth:`predict`, for a transformer: shape ``(n, features)``."""
        return self._ask("transform", X, groups)

    def to_dataframe(self) -> "pandas.DataFrame":
        """A pandas DataFrame, one row a group: its rows, status, loss and any coefficients."""
        return as_dataframe(self._table(), indexed=True)

    def __repr__(self) -> str:
        table = self._table()
        shown = Table(list(table.items())[:_MOST_PRINTED_COLUMNS])
        lines = [f"{len(self):,} groups: {endings(self.status)}", *head_lines(shown, _MOST_PRINTED)]
        if len(shown) < len(table):
            lines.append(f"to_dataframe() has {len(table) - len(shown):,} more columns.")
        return "\n".join(lines)

    def _field(self, name: str) -> np.ndarray:
        if isinstance(self.fits, Fit):
            return np.asarray(getattr(self.fits, name))
        return np.array([getattr(fit, name) for fit in self.fits])

    def _any_params(self) -> PyTree:
        return self.fits[int(self.status.argmin())].params

    def _table(self) -> Table:
        table = Table(
            group=self.labels,
            rows=self.sizes,
            status=status_names(self.status),
            loss=self._field("loss"),
        )
        params = self._any_params()
        if isinstance(self.fits, Fit) and has_coefficients(params):
            entries = Entries.of(params)
            leaves = [np.reshape(x, (len(self), -1)) for x in jax.tree.leaves(self.fits.params)]
            coefficients = np.hstack(leaves).T[entries.places]
            for name, values in zip(entries.names, coefficients, strict=True):
                while name in table:
                    name += "_coef"
                table[name] = values
        return table

    def _places(self, labels: list[Hashable]) -> np.ndarray:
        places = {label: place for place, label in enumerate(cells_of(self.labels))}
        unseen = [label for label in labels if label not in places]
        if unseen:
            others = f", nor have {len(unseen) - 1:,} more" if len(unseen) > 1 else ""
            raise ValueError(
                f"the group {unseen[0]!r} has no fit{others}. Those that were fitted are in "
                f"labels, such as {next(iter(places))!r}."
            )
        return np.array([places[label] for label in labels], int)

    def _ask(self, method: str, X: TableLike, groups: VectorLike) -> np.ndarray:
        model = Model.of(self.model)
        function = getattr(model, method)
        if function is None:
            raise ValueError(f"the model has no {method} function.")
        params = self._any_params()
        table = self._as_numbers(model, params, X)
        labels, codes = numbered("groups", groups, table.shape[0])
        places = self._places(labels)
        is_spoilt = failed(self.status[places])
        if is_spoilt.any():
            warn(
                f"the fit failed for {is_spoilt.sum():,} of these groups, such as "
                f"{labels[is_spoilt.argmax()]!r}. Their rows get NaN, the class -1 or None."
            )
        # A traced call names no bad cell, so one fit is first asked directly.
        is_own = model.spec or model.chain
        like = function(params, X if is_own else _as_input(table[:1]))
        if is_sparse(like):
            raise ValueError(f"{method} gives an array, but this one is sparse. Use each fit.")
        answers = np.empty((len(codes), *like.shape[1:]), like.dtype)
        runs = Runs.of(codes, len(labels))
        if isinstance(self.fits, Fit) and not is_sparse(table):
            _ask_in_pieces(function, self.fits.params, places, table, runs, answers)
            return answers
        for run, place in enumerate(places):
            rows = runs.of_run(run)
            answers[rows] = function(self.fits[place].params, _as_input(table[rows]))
        return answers

    def _as_numbers(self, model: Model, params: PyTree, X: TableLike) -> PyTree:
        """The table as the fits saw it, as NumPy's or SciPy's."""
        if model.chain and params.encoder:
            return np.asarray(encoded_by(params.encoder, X, None)[0])
        table = on_host(as_table(X))
        order = column_order(self.columns, column_names(X))
        return table if order is None else table[:, order]


def _as_input(table: PyTree) -> PyTree:
    """To a pipeline, a JAX array is one that has been encoded."""
    return as_table(table) if is_sparse(table) else jax.device_put(table)


def _ask_in_pieces(
    function: Callable[..., Array],
    params: PyTree,
    places: np.ndarray,
    table: np.ndarray,
    runs: Runs,
    answers: np.ndarray,
) -> None:
    """Fill in the ``answers``. Each run of rows has the stacked parameters at its place."""
    pieces, run_of_piece = runs.in_pieces(_PIECE_ROWS)
    params = jax.device_get(params)
    entries = sum(leaf[0].size for leaf in jax.tree.leaves(params))
    width = lanes_at_once(entries + _PIECE_ROWS * table.shape[1])
    ask = programs.repeated(_for_each_piece)
    for first in range(0, len(run_of_piece), width):
        which = np.arange(first, min(first + width, len(run_of_piece)))
        rows, is_real = pieces.padded(which, _PIECE_ROWS)
        own = jax.tree.map(functools.partial(gathered, rows=places[run_of_piece[which]]), params)
        found = ask(function, *padding.pad((own, gathered(table, rows)), width))
        answers[rows[is_real]] = np.asarray(found)[: len(which)][is_real]


def _for_each_piece(function: Callable[..., Array], params: PyTree, tables: Array) -> Array:
    return jax.vmap(function)(params, tables)
