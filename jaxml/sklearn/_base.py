"""What the estimators share: their namesakes' parameters, validation, and the way to the model."""

import contextlib
import math
import warnings
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import ClassVar, Self

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    OneToOneFeatureMixin,
    RegressorMixin,
    TransformerMixin,
    is_regressor,
)
from sklearn.utils import Tags, check_array, check_random_state, get_tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxml.core import programs
from jaxml.core.fit import ConvergenceWarning, Fit
from jaxml.core.sparse.table import is_sparse
from jaxml.core.spec import Spec, Target
from jaxml.core.types import PyTree, TableLike, VectorLike
from jaxml.sklearn._options import Supported, refuse_unsupported, storing_init
from jaxml.sklearn._precision import in_precision

# Any other dtype becomes the first.
FLOATS = (np.float64, np.float32)
# A sparse table for a model that takes none is made dense, up to a gigabyte.
_MOST_DENSE_CELLS = 2**27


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
            cls.__init__ = storing_init(like)  # type: ignore[method-assign]
        super().__init_subclass__(**others)

    def fit(
        self, X: TableLike, y: VectorLike | None, sample_weight: VectorLike | None = None
    ) -> Self:
        """Fit to ``X`` of shape ``(n, d)``, with a target and perhaps a weight for each row."""
        refuse_unsupported(self, self._supported)
        rows, targets = self._training_table(X, y)
        weights = as_weights(sample_weight, rows)
        targets, weights = self._encoded_targets(targets, weights)
        self.params_ = self._fit(rows, targets, weights)
        return self

    @property
    def params_(self) -> PyTree:
        """The functional model's parameters, with any change to the fitted attributes."""
        return self._as_shown(vars(self).get("params_"))

    @params_.setter
    def params_(self, params: PyTree) -> None:
        self.__dict__["params_"] = jax.tree.map(np.array, params)
        self._show(jax.tree.map(np.array, params))

    def _show(self, params: PyTree) -> None:
        """Set the fitted attributes that hold the parameters."""

    def _as_shown(self, fitted: PyTree) -> PyTree:
        """The inverse of ``_show``. ``fitted`` is None before any fit."""
        if fitted is None:
            raise AttributeError(f"this {type(self).__name__} has not been fitted.")
        return fitted

    def _fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> PyTree:
        """Set any other fitted attributes, and give the model's parameters."""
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

    def _training_table(
        self, X: TableLike, y: VectorLike | None, reset: bool = True
    ) -> tuple[np.ndarray, PyTree]:
        """The rows, and their targets or None."""
        options = {"reset": reset, **self._validation_options()}
        if self._spec.target is Target.NONE:
            return self._for_model(validate_data(self, X, **options)), None
        options["multi_output"] = get_tags(self).target_tags.multi_output
        rows, targets = validate_data(self, X, y, y_numeric=is_regressor(self), **options)
        return self._for_model(rows), targets

    def _new_table(self, X: TableLike) -> np.ndarray:
        return self._for_model(validate_data(self, X, reset=False, **self._validation_options()))

    def _validation_options(self) -> dict[str, object]:
        tags = get_tags(self).input_tags
        finite = "allow-nan" if tags.allow_nan else True
        formats = "csr" if tags.sparse else False
        return {"dtype": FLOATS, "ensure_all_finite": finite, "accept_sparse": formats}

    def _for_model(self, X: PyTree) -> np.ndarray:
        """Validated rows, as the model takes them."""
        if not is_sparse(X) or self._takes_sparse():
            return X
        if math.prod(X.shape) > _MOST_DENSE_CELLS:
            raise TypeError(
                f"Sparse data of shape {X.shape} is too large for {self!r} to make dense. The "
                "linear models, MultinomialNB and BernoulliNB take it as it is."
            )
        return X.toarray()

    def _takes_sparse(self) -> bool:
        return self._spec.takes_sparse

    def _key(self) -> Array:
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        return programs.run(_key_of, np.int32(seed))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "params_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        theirs = get_tags(self._like()).input_tags
        tags.input_tags.allow_nan = theirs.allow_nan and self._spec.cells.takes_gaps
        tags.input_tags.sparse = theirs.sparse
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
        with allowing_empty_classes():
            return super()._fit_model(X, y, weights, **options)

    def _encoded_targets(self, y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        codes = self._class_codes(y, weights)
        return codes, self._with_class_weights(codes, weights)

    def _class_codes(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if self._needs_two_classes and len(np.unique(codes[weights != 0])) < 2:
            raise ValueError(f"{type(self).__name__} needs two classes, but y has one class.")
        return codes

    def _codes_in_batch(self, y: np.ndarray, classes: VectorLike | None) -> np.ndarray:
        """For ``partial_fit``, whose first call names all the classes."""
        if not hasattr(self, "classes_"):
            if classes is None:
                raise ValueError("the first call of partial_fit must list all the classes.")
            self.classes_ = unique_labels(classes)
        elif classes is not None and not np.array_equal(unique_labels(classes), self.classes_):
            raise ValueError(f"classes is {classes!r}, but it was {self.classes_!r} before.")
        if len(unknown := np.setdiff1d(y, self.classes_)):
            raise ValueError(f"y has {unknown!r}, which is not among {self.classes_!r}.")
        return np.searchsorted(self.classes_, y)

    def _class_factors(self, codes: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        labels = self.classes_[codes]
        return compute_class_weight(
            self.class_weight, classes=self.classes_, y=labels, sample_weight=weights
        )

    def _with_class_weights(self, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if "class_weight" not in self._supported or self.class_weight is None:
            return weights
        by_class = self._class_factors(codes, weights)
        # To balance a class that has no weight takes an infinite factor.
        by_row = np.where(weights != 0, by_class[codes], 0)
        return (weights * by_row).astype(weights.dtype)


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


class Transformer(TransformerMixin, Estimator):
    """Of rows into a feature for each of its components."""

    def transform(self, X: TableLike) -> np.ndarray:
        """Shape ``(n, k)``."""
        return self._apply(self._model.transform, X)

    def get_feature_names_out(self, input_features: VectorLike | None = None) -> np.ndarray:
        """Such as ``pca0`` and ``pca1``. ``input_features`` must be those that were fitted."""
        check_is_fitted(self)
        if input_features is not None:
            # This is scikit-learn's public way to compare them.
            OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{number}" for number in range(self._n_outputs())], object)

    def _n_outputs(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


@contextlib.contextmanager
def allowing_empty_classes() -> Iterator[None]:
    """Without the warning that a class has no rows."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r".*class.* ha(s|ve) no rows", ConvergenceWarning)
        yield


def column_as_vector(y: np.ndarray) -> np.ndarray:
    """Some of scikit-learn's regressors take one column of targets as one target."""
    return y[:, 0] if y.shape[1:] == (1,) else y


def _key_of(seed: ArrayLike) -> Array:
    return jax.random.key(seed)


def as_weights(given: VectorLike | None, X: np.ndarray) -> np.ndarray:
    """One for each row."""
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


def assigned(value: ArrayLike, like: ArrayLike) -> Array:
    """A fitted attribute, which the user may have set to a list or to one number."""
    array = np.asarray(value, np.asarray(like).dtype)
    shaped = array if array.ndim else np.broadcast_to(array, np.shape(like))
    return shaped  # type: ignore[return-value]
