"""The whole study of examples/penguins.py, beside the same study in scikit-learn."""

import ast
import inspect
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from jaxml import experiment

EXAMPLE = Path(__file__).parents[2] / "examples" / "penguins.py"


class SameFolds:
    """jaxml's stratified and grouped folds, in the place of StratifiedGroupKFold."""

    def __init__(self, groups):
        self.groups = groups

    def get_n_splits(self, *_, **__):
        return 5

    def split(self, X, y, groups=None):
        folds = experiment.k_fold(X, stratify=y, groups=self.groups[X.index])
        return [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(5)]


def in_scikit_learn(path):
    birds = pd.read_csv(path).dropna(subset="Sex")
    X, y = birds.filter(regex="Species|Island|Culmen|Flipper|Mass|Delta"), birds["Sex"]
    nests = birds["studyName"] + birds["Individual ID"].str[:-2]
    shared = {"cv": SameFolds(nests), "scoring": ["roc_auc", "accuracy"]}
    steps = make_column_transformer(
        (OneHotEncoder(), make_column_selector(dtype_exclude="number")),
        remainder=make_pipeline(SimpleImputer(), StandardScaler()),
    )
    candidates = {
        "logistic": (LogisticRegression(tol=1e-8, max_iter=999), {"m__C": [10, 1, 0.1]}),
        "SVM": (SVC(tol=1e-6), {"m__C": [1, 10], "m__gamma": [0.01, 0.1]}),
        "neighbours": (KNeighborsClassifier(), {"m__n_neighbors": [5, 15]}),
        "naive Bayes": (GaussianNB(), {}),
    }
    searches = {
        n: GridSearchCV(Pipeline([("table", steps), ("m", m)]), g, refit="roc_auc", **shared)
        for n, (m, g) in candidates.items()
    }
    results = {n: pd.DataFrame(cross_validate(s, X, y, **shared)) for n, s in searches.items()}
    table = pd.DataFrame({n: scores.mean() for n, scores in results.items()}).T
    table["margin"] = [stats.t.ppf(0.975, 4) * each.test_roc_auc.sem() for each in results.values()]
    print(table := table.sort_values("test_roc_auc", ascending=False))
    plt.errorbar(table.test_roc_auc, table.index, xerr=table.margin, fmt="o")
    plt.savefig("theirs.png")
    Path("theirs.pkl").write_bytes(pickle.dumps(searches[table.index[0]].fit(X, y)))
    model = pickle.loads(Path("theirs.pkl").read_bytes())
    print(model.best_estimator_[0].get_feature_names_out(), model.predict(birds.head()))
    return table, model.predict(birds)


def count_lines(source, statements):
    lines = source.splitlines()[statements[0].lineno - 1 : statements[-1].end_lineno]
    return len([line for line in lines if line.strip()])


def test_the_study_has_scikit_learns_numbers(reference, tmp_path, monkeypatch):
    path = reference / "uci" / "penguins_raw.csv"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["penguins.py", str(path)])
    ours = runpy.run_path(str(EXAMPLE))["table"]
    theirs, labels = in_scikit_learn(path)
    plt.close("all")
    assert list(ours["model"]) == list(theirs.index)
    np.testing.assert_allclose(ours["roc_auc"], theirs.test_roc_auc, atol=1e-3)
    np.testing.assert_allclose(ours["accuracy"], theirs.test_accuracy, atol=1e-6)
    np.testing.assert_allclose(ours["high"] - ours["roc_auc"], theirs.margin, atol=1e-3)
    assert (tmp_path / "penguins.png").stat().st_size > 5000

    script = (
        "import jaxml, pandas, sys; model, fit = jaxml.load('penguins.npz');"
        "print(*model.predict_labels(fit, pandas.read_csv(sys.argv[1]).dropna(subset='Sex')))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert printed.split() == list(labels)


def test_the_study_is_shorter_than_scikit_learns():
    ours = EXAMPLE.read_text("utf-8")
    theirs = inspect.getsource(in_scikit_learn)
    body = [x for x in ast.parse(ours).body[1:] if not isinstance(x, ast.Import | ast.ImportFrom)]
    assert count_lines(ours, body) < 20 < count_lines(theirs, ast.parse(theirs).body[0].body[:-1])
