"""Each dependency does its job. ``make test-lowest`` runs this on the lowest versions allowed.

Only pytest is installed there besides, so nothing here may import pandas or the like.
"""

import io
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import optax
import pytest
import sklearn.linear_model
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_score

import jaxml
import jaxml.plot
import jaxml.sklearn
from jaxml.core import programs
from jaxml.models import linear, mlp
from tests.saved import VERSION_1
from tests.truth import assert_close, assert_identical

X, LABELS = load_iris(return_X_y=True)
MEASURES, WIDTH = X[:, :3], X[:, 3]


def test_a_fit_is_saved_and_loaded(tmp_path):
    fit = linear.fit(MEASURES, WIDTH)
    jaxml.save(tmp_path / "fit.npz", fit)
    assert_identical(jaxml.load(tmp_path / "fit.npz"), fit)
    with np.load(tmp_path / "fit.npz") as archive:
        assert "allow_pickle" not in archive.files


@pytest.mark.parametrize("name", ["plain", "sgd", "sweep"])
def test_a_released_file_opens(name):
    path = Path(__file__).parents[1] / "saved" / f"{name}.npz"
    assert_identical(jaxml.load(path), VERSION_1[name]())


def test_a_sweep_with_a_progress_bar_matches_a_grid_search(capsys):
    folds, lams = np.arange(len(X)) % 3, [0.1, 10, 1000]
    found = jaxml.sweep(
        linear, MEASURES, WIDTH, grid={"lam": lams}, cv=folds, metric="r2", progress=True
    )
    search = GridSearchCV(sklearn.linear_model.Ridge(), {"alpha": lams}, cv=PredefinedSplit(folds))
    expected = search.fit(MEASURES, WIDTH).cv_results_["mean_test_score"]
    assert_close(found.scores.mean(axis=-1), expected, 1e-4)
    assert "9/9" in capsys.readouterr().err


@pytest.mark.parametrize("make", [lambda: optax.adam(0.1), optax.lbfgs], ids=["adam", "lbfgs"])
def test_an_optax_optimiser_finds_the_minimum(make):
    def bowl(x):
        return ((x - np.float32([1, -2])) ** 2).sum()

    fit = jaxml.optimize.minimize(bowl, np.zeros(2, np.float32), method=make(), tol=1e-4)
    assert_close(fit.params, [1, -2], 1e-3)


@pytest.mark.filterwarnings("ignore::jaxml.ConvergenceWarning")
def test_a_network_learns_by_adam():
    centred = X - X.mean(axis=0)
    options = {"n_classes": 3, "method": optax.adam, "learning_rate": 0.05, "max_iter": 200}
    fit = mlp.fit(centred, LABELS, key=jax.random.key(0), **options)
    assert np.mean(mlp.predict(fit, centred) == LABELS) > 0.95


def test_a_plot_is_drawn():
    figure, ax = plt.subplots()
    jaxml.plot.confusion_matrix([0, 0, 1], [0, 1, 1], ax=ax)
    figure.savefig(io.BytesIO(), format="png")
    plt.close(figure)
    assert [text.get_text() for text in ax.texts] == ["1", "1", "0", "1"]


def test_an_estimator_scores_as_its_namesake():
    ours = cross_val_score(jaxml.sklearn.LogisticRegression(), X, LABELS)
    theirs = cross_val_score(sklearn.linear_model.LogisticRegression(max_iter=1000), X, LABELS)
    np.testing.assert_array_equal(ours, theirs)


def test_a_program_comes_back_from_the_default_cache(tmp_path, monkeypatch, compilations):
    monkeypatch.delenv("JAXML_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    programs.forget()
    first = linear.fit(MEASURES, WIDTH)
    programs.forget()
    with compilations() as seen:
        assert_identical(linear.fit(MEASURES, WIDTH), first)
    assert seen == []
    assert any(path.is_file() for path in tmp_path.rglob("*"))
