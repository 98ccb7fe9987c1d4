"""What the estimators share: their namesakes' parameters, validation, and the way to the model."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import ClassVar, Self, TypeAlias

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_random_state, get_tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxml.core import programs
from jaxml.core.cells import Categories
from jaxml.core.fit import ConvergenceWarning, Fit
from jaxml.core.sparse.table import is_sparse
from jaxml.core.spec import Spec, Target
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.sklearn._precision import in_precision

# The parameters that an estimator honours, each with the values that it takes beside the default.
Supported: TypeAlias = Mapping[str, tuple[object, ...] | None]
ANY = None

# Any other dtype becomes the first.
FLOATS = (np.float64, np.float32)


def any_value_of(*names: str) -> dict[str, tuple[object, ...] | None]:
    """Parameters that are honoured in full."""
    return dict.fromkeys(names, ANY)


# Every estimator honours these: none alters its input, and all use every core.
_ALWAYS = any_value_of("random_state", "copy", "copy_X", "copy_x") | {"n_jobs": (-1,)}


class Estimator(BaseEstimator):
    """A subclass names the estimator that it is ``like`` and its ``_model``, and writes ``_fit``.

    What the model takes, it reads from the model's ``SPEC``.
    """

    _like: ClassVar[type]
    _model: ModuleType
    _supported: ClassVar[Supported]

    def __init_subclass__(cls, like: type | None = None, **others: object) -> None:
        if like is not None:
            cls._like = like
            # Borrowed, the parameters are those of whichever scikit-learn is installed.
            cls.__init__ = _storing_init(like)  # type: ignore[method-assign]
        super().__init_subclass__(**others)

    def fit(
        self, X: TableLike, y: VectorLike | None, sample_weight: VectorLike | None = None
    ) -> Self:
        """Fit to ``X`` of shape ``(n, d)``, with a target and perhaps a weight for each row."""
        self._refuse_unsupported()
        rows, targets = self._training_table(X, y)
        weights = _as_weights(sample_weight, rows)
        targets, weights = self._encoded_targets(targets, weights)
        params = self._fit(rows, targets, weights)
        # A copy, or writing to a fitted attribute would reach the model only until it is pickled.
        self.params_ = jax.tree.map(np.array, params)
        return self

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> PyTree:
        """Set the fitted attributes, and give the model's parameters."""
        raise NotImplementedError

    @property
    def _spec(self) -> Spec:
        return self._model.SPEC

    def _fit_model(
        self, X: np.ndarray, y: np.ndarray | None, weights: np.ndarray, **options: object
    ) -> Fit:
        """The model's ``fit``, in the precision of ``X``."""
        data = (X,) if self._spec.target is Target.NONE else (X, y)
        fit = in_precision(self._model.fit, of=X)
        return fit(*data, weights=weights, **self._task_options(), **options)

    def _apply(self, function: Callable[..., Array], X: TableLike) -> np.ndarray:
        """``function(params, X)`` for new rows."""
        check_is_fitted(self)
        return self._apply_to_array(function, self._new_table(X))

    def _apply_to_array(self, function: Callable[..., Array], array: np.ndarray) -> np.ndarray:
        arguments = (self.params_, array)
        return np.asarray(in_precision(function, of=arguments)(*arguments))

    def _task_options(self) -> dict[str, object]:
        """The options that tell the model what its targets are."""
        return {}

    def _encoded_targets(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return y, weights

    def _training_table(self, X: TableLike, y: VectorLike | None) -> tuple[np.ndarray, PyTree]:
        """The rows, and their targets or None."""
        if self._spec.target is Target.NONE:
            return validate_data(self, X, **self._validation_options(X)), None
        multi_output = get_tags(self).target_tags.multi_output
        return validate_data(self, X, y, multi_output=multi_output, **self._validation_options(X))

    def _new_table(self, X: TableLike) -> np.ndarray:
        return validate_data(self, X, reset=False, **self._validation_options(X))

    def _validation_options(self, X: TableLike) -> dict[str, object]:
        if is_sparse(X) and not self._takes_sparse():
            raise TypeError(
                f"Sparse data was passed to {self!r}, which needs X.toarray(). It is taken by "
                "LinearRegression, Ridge, RidgeCV with a cv, LogisticRegression, "
                "LogisticRegressionCV, MultinomialNB and SVC(kernel='linear')."
            )
        finite = "allow-nan" if get_tags(self).input_tags.allow_nan else True
        formats = "csr" if self._takes_sparse() else False
        return {"dtype": FLOATS, "ensure_all_finite": finite, "accept_sparse": formats}

    def _takes_sparse(self) -> bool:
        return self._spec.takes_sparse

    def _refuse_unsupported(self) -> None:
        given = self.get_params(deep=False)
        supported = {**_ALWAYS, **self._supported}
        for name, parameter in inspect.signature(self._like).parameters.items():
            others = supported.get(name, ())
            if others is ANY:
                continue
            allowed: list[PyTree] = list(dict.fromkeys([parameter.default, *others]))
            if not any(np.array_equal(given[name], value) for value in allowed):
                raise ValueError(
                    f"{type(self).__name__} does not support {name}={given[name]!r}. "
                    f"It takes {' or '.join(map(repr, allowed))}."
                )
        self._like(**given)._validate_params()

    def _key(self) -> Array:
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        return programs.run(_key_of, np.int32(seed))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "params_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        theirs = get_tags(self._like()).input_tags
        cells = self._spec.cells
        takes_gaps = isinstance(cells, Categories) and cells.gaps
        tags.input_tags.allow_nan = theirs.allow_nan and takes_gaps
        tags.input_tags.sparse = self._takes_sparse()
        tags.input_tags.positive_only = theirs.positive_only
        tags.input_tags.categorical = theirs.categorical
        return tags


class Regressor(RegressorMixin, Estimator):
    """Of one target or several."""

    def predict(self, X: TableLike) -> np.ndarray:
        """Shape ``(n,)``, or ``(n, targets)``."""
        return self._apply(self._model.predict, X)

    def _task_options(self) -> dict[str, object]:
        return {"task": "regression"} if self._spec.target is Target.BY_TASK else {}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class Classifier(ClassifierMixin, Estimator):
    """Of labels of any kind."""

    _needs_two_classes: ClassVar[bool] = False

    def predict(self, X: TableLike) -> np.ndarray:
        """The labels, shape ``(n,)``."""
        codes = self._apply(self._model.predict, X)
        # A model gives -1 for a row that no class can explain, and may have a spare class.
        return self.classes_[np.clip(codes, 0, len(self.classes_) - 1)]

    @property
    def _n_classes(self) -> int:
        """A model has at least two classes, so for one it is given a spare."""
        return max(len(self.classes_), 2)

    def _task_options(self) -> dict[str, object]:
        return {"n_classes": self._n_classes}

    def _fit_model(
        self, X: np.ndarray, y: np.ndarray | None, weights: np.ndarray, **options: object
    ) -> Fit:
        if len(self.classes_) > 1:
            return super()._fit_model(X, y, weights, **options)
        # The spare class is ours, and nothing that the user could mend.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*class 1 has no rows", ConvergenceWarning)
            return super()._fit_model(X, y, weights, **options)

    def _encoded_targets(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        has_weight = weights != 0
        if self._needs_two_classes and len(np.unique(codes[has_weight])) < 2:
            raise ValueError(f"{type(self).__name__} needs two classes, but y has one class.")
        if "class_weight" not in self._supported or self.class_weight is None:
            return codes, weights
        by_class = compute_class_weight(
            self.class_weight, classes=self.classes_, y=y, sample_weight=weights
        )
        # To balance a class that has no weight takes an infinite factor.
        by_row = np.where(has_weight, by_class[codes], 0)
        return codes, (weights * by_row).astype(weights.dtype)


class ProbabilisticClassifier(Classifier):
    """With probabilities, in the order of ``classes_``."""

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Shape ``(n, classes)``."""
        probabilities = self._apply(self._model.predict_proba, X)
        if len(self.classes_) == 1:
            return np.ones_like(probabilities[:, :1])
        return probabilities

    def predict_log_proba(self, X: TableLike) -> np.ndarray:
        """Shape ``(n, classes)``."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


def column_as_vector(y: np.ndarray) -> np.ndarray:
    """Some of scikit-learn's regressors take one column of targets as one target."""
    return y[:, 0] if y.shape[1:] == (1,) else y


def _key_of(seed: ArrayLike) -> Array:
    return jax.random.key(seed)


def _as_weights(given: VectorLike | None, X: np.ndarray) -> np.ndarray:
    if given is None:
        return np.ones(X.shape[0], X.dtype)
    if np.isscalar(given):
        return np.full(X.shape[0], given, X.dtype)
    weights = check_array(given, ensure_2d=False, dtype=X.dtype, input_name="sample_weight")
    if weights.shape != (X.shape[0],):
        raise ValueError(f"sample_weight has shape {weights.shape}, not ({X.shape[0]},).")
    if not weights.any():
        raise ValueError("every sample_weight is zero: one must be above zero.")
    return weights


def _storing_init(like: type) -> Callable[..., None]:
    """An ``__init__`` with the signature of this class's, which only stores its arguments."""
    signature = inspect.signature(like.__init__)  # type: ignore[misc]

    def __init__(*args: object, **options: object) -> None:
        bound = signature.bind(*args, **options)
        bound.apply_defaults()
        estimator = bound.arguments.pop("self")
        vars(estimator).update(bound.arguments)

    __init__.__signature__ = signature  # type: ignore[attr-defined]
    return __init__
