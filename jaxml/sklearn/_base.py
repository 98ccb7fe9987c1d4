"""What the estimators share: their namesakes' parameters, validation, and the working precision."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_random_state, get_tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

ANY = None

# Every estimator honours these: none alters its input, and all use every core.
_ALWAYS = {"random_state": ANY, "copy": ANY, "copy_X": ANY, "copy_x": ANY, "n_jobs": (-1,)}


class Estimator(BaseEstimator):
    """A subclass names the estimator that it is ``like``, and writes ``_fit``.

    ``_supported`` gives the options that it honours, each with its values beside the default.
    """

    _model: Any
    _supported: ClassVar[dict[str, tuple | None]]
    _like: ClassVar[type]

    def __init_subclass__(cls, like: type | None = None, **others: Any) -> None:
        if like is not None:
            # Borrowed, the parameters are those of whichever scikit-learn is installed.
            cls._like, cls.__init__ = like, _storing(inspect.signature(like.__init__))  # type: ignore[misc,method-assign]
        super().__init_subclass__(**others)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to ``X`` of shape ``(n, d)``, with a target and perhaps a weight for each row."""
        self._refuse_unsupported()
        tags = get_tags(self).target_tags
        if tags.required:
            X, y = self._validated(X, y, multi_output=tags.multi_output)
        else:
            X = self._validated(X)
        y, weights = self._targets(y, _as_weights(sample_weight, X))
        with jax.enable_x64(X.dtype == np.float64):
            self.params_ = as_numpy(self._fit(X, y, weights))
        return self

    def _fit(self, X: np.ndarray, y: Any, weights: np.ndarray) -> Any:
        """Set the fitted attributes, and give the model's parameters."""
        raise NotImplementedError

    def _targets(self, y: Any, weights: np.ndarray) -> tuple[Any, np.ndarray]:
        return y, weights

    def _refuse_unsupported(self) -> None:
        given, supported = self.get_params(deep=False), _ALWAYS | self._supported
        for name, parameter in inspect.signature(self._like).parameters.items():
            value, others = given[name], supported.get(name, ())
            allowed = ANY if others is ANY else dict.fromkeys((parameter.default, *others))
            if allowed and not any(np.array_equal(value, each) for each in allowed):
                raise ValueError(
                    f"{type(self).__name__} does not support {name}={value!r}. "
                    f"It takes {' or '.join(map(repr, allowed))}."
                )
        self._like(**given)._validate_params()

    def _validated(self, X: Any, *y: Any, **options: Any) -> Any:
        finite = "allow-nan" if get_tags(self).input_tags.allow_nan else True
        options |= {"dtype": [np.float64, np.float32], "ensure_all_finite": finite}
        return validate_data(self, X, *y, **options)

    def _apply(self, function: Callable[..., Any], X: Any, validate: bool = True) -> Any:
        check_is_fitted(self)
        X = self._validated(X, reset=False) if validate else X
        wide = any(leaf.dtype == np.float64 for leaf in jax.tree.leaves((self.params_, X)))
        with jax.enable_x64(wide):
            return as_numpy(function(self.params_, X))

    def _key(self) -> jax.Array:
        return jax.random.key(check_random_state(self.random_state).randint(2**31 - 1))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "params_")

    def __sklearn_tags__(self) -> Any:
        tags, theirs = super().__sklearn_tags__(), get_tags(self._like())
        tags.input_tags.positive_only = theirs.input_tags.positive_only
        tags.input_tags.categorical = theirs.input_tags.categorical
        return tags


class Regressor(RegressorMixin, Estimator):
    """Of one target or several."""

    def predict(self, X: Any) -> np.ndarray:
        """Shape ``(n,)``, or ``(n, targets)``."""
        return self._apply(self._model.predict, X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class Classifier(ClassifierMixin, Estimator):
    """Of labels of any kind."""

    _least_classes: ClassVar[int] = 1

    def predict(self, X: Any) -> np.ndarray:
        """The labels, shape ``(n,)``."""
        codes = self._apply(self._model.predict, X)
        return self.classes_[np.clip(codes, 0, len(self.classes_) - 1)]

    @property
    def _n_classes(self) -> int:
        return max(len(self.classes_), 2)

    def _targets(self, y: Any, weights: np.ndarray) -> tuple[Any, np.ndarray]:
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(np.unique(codes[weights != 0])) < self._least_classes:
            raise ValueError(f"{type(self).__name__} needs two classes, but y has one class.")
        if (chosen := getattr(self, "class_weight", None)) is None:
            return codes, weights
        by_class = compute_class_weight(chosen, classes=self.classes_, y=y, sample_weight=weights)
        return codes, np.where(weights != 0, weights * by_class[codes], 0).astype(weights.dtype)


class ProbabilisticClassifier(Classifier):
    """With probabilities, in the order of ``classes_``."""

    def predict_proba(self, X: Any) -> np.ndarray:
        """Shape ``(n, classes)``."""
        proba = self._apply(self._model.predict_proba, X)
        return proba if len(self.classes_) > 1 else np.ones_like(proba[:, :1])

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Shape ``(n, classes)``."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))


def as_numpy(tree: Any) -> Any:
    """With leaves that the caller owns and may write to."""
    return jax.tree.map(np.array, tree)


def _as_weights(weights: Any, X: np.ndarray) -> np.ndarray:
    if weights is None or np.isscalar(weights):
        return np.full(len(X), 1 if weights is None else weights, X.dtype)
    weights = check_array(weights, ensure_2d=False, dtype=X.dtype, input_name="sample_weight")
    if weights.shape != (len(X),):
        raise ValueError(f"sample_weight has shape {weights.shape}, not ({len(X)},).")
    if not weights.any():
        raise ValueError("every sample_weight is zero: one must be above zero.")
    return weights


def _storing(signature: inspect.Signature) -> Any:
    def __init__(*args: Any, **options: Any) -> None:
        bound = signature.bind(*args, **options)
        bound.apply_defaults()
        vars(bound.arguments.pop("self")).update(bound.arguments)

    __init__.__signature__ = signature  # type: ignore[attr-defined]
    return __init__
