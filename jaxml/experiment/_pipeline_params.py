"""What a pipeline learns: whose it is, and the names of each step's features."""

import dataclasses

from jaxml.core.columns import (
    ColumnNames,
    Features,
    Unnamed,
    column_names,
    column_order,
    features_of,
)
from jaxml.core.containers import HOST_ONLY, ColumnTable, Learned, container, with_names
from jaxml.core.fit import Fit, params_of
from jaxml.core.inputs import as_matrix
from jaxml.core.types import PyTree, TableLike
from jaxml.experiment._contract import Model
from jaxml.experiment._steps import Step
from jaxml.preprocessing import TableEncoder


@container("PipelineParams")
@dataclasses.dataclass(frozen=True)
class PipelineParams(Learned):
    """What a pipeline learned.

    Attributes:
        steps: Each step's parameters, by its name. They remember the names of its features.
        encoder: The table's schema, if the pipeline has one.
        order: The steps' names in turn. Like column names, ``jit`` and ``vmap`` drop it.
    """

    steps: dict[str, PyTree]
    encoder: TableEncoder | None = None
    order: tuple[str, ...] | None = dataclasses.field(
        default=None, kw_only=True, repr=False, compare=False, metadata=HOST_ONLY
    )

    def by_column(self) -> ColumnTable | None:
        """The last step's table."""
        last = self.steps[self.order[-1]] if self.order else None
        return last.by_column() if isinstance(last, Learned) else None


def read_params(
    steps: tuple[Step, ...], params: PipelineParams | Fit[PipelineParams]
) -> PipelineParams:
    """The parameters of these steps, which must be those that were fitted, or the first of them."""
    fitted = params_of(params)
    own = tuple(step.name for step in steps)
    pipeline = f"pipeline({', '.join(own)})"
    if not isinstance(fitted, PipelineParams):
        raise ValueError(f"params must be a fit of {pipeline}, not {type(fitted).__name__}.")
    if fitted.order:
        belongs = fitted.order[: len(own)] == own
    elif hasattr(steps[-1].model, "transform"):
        belongs = set(own) <= fitted.steps.keys()
    else:
        belongs = set(own) == fitted.steps.keys()
    if not belongs:
        theirs = ", ".join(fitted.order or sorted(fitted.steps))
        raise ValueError(f"params are a fit of the steps {theirs}, not of {pipeline}.")
    # The columns are matched once, by the encoder or else by the pipeline.
    return dataclasses.replace(
        fitted, steps={name: _without_names(fitted.steps[name]) for name in own}, order=own
    )


def named_by(
    steps: tuple[Step, ...], params: PipelineParams, names: ColumnNames | None
) -> PipelineParams:
    """The parameters, in which each step remembers what became of columns with these names."""
    params = dataclasses.replace(params, column_names=None if params.encoder else names)
    named = {}
    for step, features in zip(steps, _shown(steps, params), strict=True):
        own = _without_names(params.steps[step.name])
        features = None if isinstance(features, Unnamed) else features
        own_names = tuple(feature.name for feature in features or ())
        # The columns of an array have places and no names, until a step makes others of them.
        is_nameless = all(name == f"x{place}" for place, name in enumerate(own_names))
        remembered = None if is_nameless else own_names
        chain = Model.of(step.model).chain
        named[step.name] = chain._named(own, remembered) if chain else with_names(own, remembered)
    return dataclasses.replace(params, steps=named, order=tuple(named))


def final_names(steps: tuple[Step, ...], params: PipelineParams) -> ColumnNames:
    """The names of the features that the last step is shown."""
    shown = _shown(steps, params)
    if shown[-1] is None:
        silent = steps[max(shown.index(None) - 1, 0)]
        raise ValueError(f"the step {silent.name} does not name its features.")
    return tuple(feature.name for feature in shown[-1])


def _shown(steps: tuple[Step, ...], params: PipelineParams) -> list[Features | None]:
    """The features that each step is shown; None where they have no names."""
    shown = [_columns(steps[0], params)]
    for step in steps[:-1]:
        own = params.steps[step.name]
        shown.append(own.transformed(shown[-1]) if isinstance(own, Learned) else None)
    return shown


def _columns(first: Step, params: PipelineParams) -> Features | None:
    if params.encoder:
        return features_of(params.encoder.columns, params.encoder.categories)
    if params.column_names:
        return features_of(params.column_names)
    spec = Model.of(first.model).spec
    try:
        return Unnamed(spec.layout(params.steps[first.name]).columns) if spec else None
    except ValueError:
        return None  # Stacked parameters have no layout.


def in_fitted_order(params: PipelineParams, X: TableLike) -> TableLike:
    """The table, with its columns matched by name to those that were fitted."""
    order = column_order(params.column_names, column_names(X))
    return X if order is None else as_matrix(X)[:, order]


def _without_names(params: PyTree) -> PyTree:
    if isinstance(params, Learned) and params.column_names is not None:
        return dataclasses.replace(params, column_names=None)
    return params
