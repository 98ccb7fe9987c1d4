"""Each picture is rendered, and shows the figures that it was given."""

import dataclasses
import functools
import types

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

import jaxml
from jaxml import experiment, plot
from jaxml.models import kmeans, linear, logistic, mlp, pca, q_learning, svm
from jaxml.preprocessing import TableEncoder, polynomial, scale
from tests.truth import f32, lane

r = np.random.default_rng(0)
Y = np.arange(120) % 3
X = f32(r.normal(size=(120, 2)) + np.array([[0, 0], [6, 1], [2, 6]])[Y])
KEY = jax.random.key(0)
# Read as mathematics, this would not parse.
PRICES = r"$5 \or_$"


@pytest.fixture
def ax(request, tmp_path):
    figure, ax = plt.subplots(layout="constrained", figsize=(5, 3.6))
    yield ax
    figure.savefig(tmp_path / f"{request.node.name}.png")
    plt.close(figure)
    assert ax.get_xlabel()


def names(ax):
    return [entry.get_text() for entry in ax.get_legend().get_texts()]


@functools.cache
def descents():
    def descend(rate):
        options = {"method": "gd", "stop": None, "max_iter": 60, "history": True}
        return linear.fit(X[:, :1], X[:, 1], learning_rate=rate, **options)

    return jax.vmap(descend)(np.array([0.003, 0.03, 0.1, 0.3]))


@functools.cache
def grid():
    options = {"lam": [0, 1, 100], "fit_intercept": [True, False]}
    return jaxml.sweep(linear, X, Y, grid=options, refit=False)


def test_cost_history_is_not_flattened_by_a_diverging_rate(ax):
    assert plot.cost_history(descents(), learning_rates=[0.003, 0.03, 0.1, 0.3], ax=ax) is ax
    assert names(ax) == ["0.003", "0.03", "0.1", "0.3"]
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), descents().info["history"][1])
    assert ax.get_ylim()[1] < 2 * descents().info["history"][0, 0]


def test_cost_contours(ax):
    fit = lane(descents(), 2)
    plot.cost_contours(lambda params: linear.loss(params, X[:, :1], X[:, 1]), fit, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("coef", "intercept")
    np.testing.assert_allclose(ax.lines[0].get_xydata()[-1], np.hstack(jax.tree.leaves(fit.params)))


def test_sgd_cost(ax):
    start = logistic.Params(np.zeros(2, f32), 0.0)
    fit = jaxml.sgd.fit(logistic, start, X, Y == 0, key=KEY, learning_rate=0.03, window=40)
    assert plot.sgd_cost(fit, window=40, ax=ax).lines[0].get_xdata()[:2].tolist() == [40, 80]


def test_regression(ax):
    x, model = pd.DataFrame({PRICES: X[:, 0]}), jaxml.pipeline(polynomial, linear)
    y = X[:, 0] ** 2 + 2 * r.normal(size=120)
    plot.regression(model, model.fit(x, y), x.to_numpy(), y, ax=ax)
    assert ax.get_xlabel() == PRICES.replace("$", r"\$")
    along, fitted = ax.lines[0].get_data()
    np.testing.assert_allclose(fitted, np.polyval(np.polyfit(X[:, 0], y, 2), along), atol=1e-3)


def test_boundary_with_margins_and_the_users_words(ax):
    frame, labels = pd.DataFrame(X, columns=["a", PRICES]), np.where(Y == 1, "_one", PRICES)
    model = jaxml.pipeline(TableEncoder.fit(frame, labels), scale, svm)
    plot.boundary(model, model.fit(frame, labels), frame, labels, ax=ax)
    assert names(ax) == [PRICES.replace("$", r"\$"), "_one", "margin"]


def test_boundary_of_three_classes(ax):
    plot.boundary(logistic, logistic.fit(X, Y, n_classes=3, lam=1).params, X, Y, ax=ax)
    assert np.unique(ax.collections[0].get_array()).tolist() == [0, 1, 2]


def test_a_boundary_matches_columns_by_name(ax):
    frame = pd.DataFrame(X, columns=["a", "b"])
    fit = logistic.fit(frame, Y, n_classes=3, lam=1)
    plot.boundary(logistic, fit, frame[["b", "a"]], Y, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a", "b")
    np.testing.assert_array_equal(ax.collections[2].get_offsets(), X[Y == 1])


def test_a_users_parameters_may_have_an_encoder_of_their_own(ax):
    params = types.SimpleNamespace(encoder=np.array([1, 0]))
    model = types.SimpleNamespace(
        predict=lambda params, rows: np.asarray(rows) @ params.encoder > 3
    )
    plot.boundary(model, params, X, Y == 1, ax=ax)
    assert names(ax) == ["0", "1"]


def test_pictures_of_a_new_size_compile_nothing(ax, compilations):
    def draw(rows):
        x, y = X[:rows], Y[:rows]
        fit = lane(descents(), 2)
        with compilations() as seen:
            plot.precision_recall(y == 1, x[:, 0], ax=ax)
            plot.regression(linear, fit, x[:, :1], y, ax=ax)
            plot.cost_contours(lambda params: params.coef[0] ** 2 + params.intercept, fit, ax=ax)
        return seen

    draw(120)
    assert draw(117) == []


@pytest.mark.parametrize("lams", [[1], [1, 1000]])
def test_learning_curve(ax, lams):
    curve = experiment.learning_curve(linear, X, Y, grid={"lam": lams}, sizes=5)
    plot.learning_curve(curve, target=0.05, ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), curve.mean_scores[0], 1e-6)
    assert names(ax)[-2:] == ["training", "target"]


def test_validation_curve(ax):
    plot.validation_curve(
        experiment.validation_curve(linear, X, Y, grid={"lam": np.logspace(-1, 4, 6)}), ax=ax
    )
    assert ax.get_xscale() == "log"


def test_heat_map(ax):
    np.testing.assert_array_equal(
        plot.heat_map(grid(), ax=ax).images[0].get_array(), grid().mean_scores
    )
    assert ax.patches[0].get_xy() == tuple(np.array(grid().best_index[::-1]) - 0.5)


def test_confusion_matrix(ax):
    plot.confusion_matrix(["b", PRICES, "b", "b"], ["b", "b", "b", PRICES], ax=ax)
    assert [cell.get_text() for cell in ax.texts] == ["0", "1", "1", "2"]


def test_precision_recall(ax):
    plot.precision_recall(Y == 1, X[:, 0] + 2 * r.normal(size=120), ax=ax)
    recall, precision = ax.lines[1].get_xydata()[0]
    assert names(ax)[1].startswith(f"F1 {2 * precision * recall / (precision + recall):.3f}")


@pytest.mark.parametrize(
    ("picture", "figure", "points", "reference"),
    [
        (plot.roc, sk.roc_auc_score, lambda *x: sk.roc_curve(*x)[:2], "chance"),
        (
            plot.calibration,
            sk.brier_score_loss,
            lambda *x: calibration_curve(*x, n_bins=5, strategy="uniform")[::-1],
            "calibrated",
        ),
        (
            plot.precision_recall,
            sk.average_precision_score,
            lambda *x: sk.precision_recall_curve(*x)[1::-1],
            "chance",
        ),
    ],
    ids=["roc", "calibration", "precision_recall"],
)
def test_several_models_share_a_picture(ax, picture, figure, points, reference):
    y = pd.Categorical(np.where(Y == 1, "high", "low"), ["low", "high"])
    first, second = 1 / (1 + np.exp(4 - X[:, 0] + np.outer([2, 5], np.sin(np.arange(120)))))
    with pytest.warns(UserWarning, match="scoring the class 'high'") as seen:
        picture(y, first, label="_first", ax=ax)
    assert len(seen) == 1
    drawn = len(ax.lines)
    picture(y, second, pos_label="high", label=PRICES, ax=ax)
    assert names(ax)[0].startswith("_first: ")
    assert names(ax)[0].endswith(f"{figure(Y == 1, first):.3f}")
    assert names(ax)[-2].startswith(PRICES.replace("$", r"\$"))
    assert names(ax).index(reference) == len(names(ax)) - 1
    np.testing.assert_allclose(ax.lines[drawn].get_data(), points(Y == 1, second), 1e-5)
    assert ax.lines[0].get_color() != ax.lines[drawn].get_color()


def test_a_legend_keeps_every_model(ax):
    for number in range(13):
        plot.roc(Y == 1, X[:, 0], label=f"model {number}", ax=ax)
    assert len(names(ax)) == 14
    ax.get_legend().remove()  # It is taller than this figure.


@pytest.mark.parametrize("labels", [None, ["low", "mid", "high"]])
def test_a_confusion_matrix_names_the_order_that_it_uses(ax, labels):
    true = pd.Categorical(["low", "low", "mid", "high"], ["low", "mid", "high"])
    predicted = ["low", "low", "low", "mid"]
    plot.confusion_matrix(true, predicted, labels=labels, ax=ax)
    ticks = [tick.get_text() for tick in ax.get_yticklabels()]
    assert ticks == (labels or ["high", "low", "mid"])
    expected = sk.confusion_matrix(list(true), predicted, labels=ticks)
    np.testing.assert_array_equal(ax.images[0].get_array(), expected)


@pytest.mark.parametrize("encoded", [True, False])
def test_a_declared_class_has_its_regions_colour(ax, encoded):
    frame = pd.DataFrame(X, columns=["a", "b"])
    y = pd.Categorical.from_codes(Y, ["low", "mid", "high"])
    if encoded:
        model = jaxml.pipeline(TableEncoder.fit(frame, y), (logistic, {"lam": 1}))
        plot.boundary(model, model.fit(frame, y), frame, y, ax=ax)
    else:
        plot.boundary(logistic, logistic.fit(frame, Y, n_classes=3, lam=1), frame, y, ax=ax)
    assert names(ax) == ["low", "mid", "high"]
    regions, _, _, high, *_ = ax.collections
    np.testing.assert_array_equal(high.get_offsets(), X[Y == 2])
    np.testing.assert_array_equal(high.get_facecolor()[0, :3], regions.to_rgba(2)[:3])


def test_a_band_leaves_out_an_undefined_fold_but_not_a_failed_lane(ax):
    scores = grid().scores[:, 0].copy()
    status = grid().status[:, 0].copy()
    scores[:, 0] = scores[1, 2] = np.nan
    status[1, 2] = jaxml.Status.DIVERGED
    axis = {"names": ("lam",), "values": grid().values[:1]}
    curve = dataclasses.replace(grid(), scores=scores, train_scores=scores, status=status, **axis)
    plot.validation_curve(curve, ax=ax)
    for line in ax.lines:
        np.testing.assert_allclose(line.get_ydata(), scores[:, 1:].mean(axis=1), 1e-6)
    heights = ax.collections[0].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose(np.ptp(heights), 2 * stats.sem(scores[0, 1:]), 1e-5)


def test_clusters(ax):
    fit = kmeans.fit(X, init=X[:3])
    crosses = plot.clusters(fit, X, ax=ax).collections[-1]
    np.testing.assert_array_equal(crosses.get_offsets(), fit.params.centroids)


def test_elbow(ax):
    found = experiment.Elbow(
        np.arange(1, 7), np.array([16, 8, 2, 1.7, 1.9, 1.3]), np.arange(6) == 4, 3
    )
    assert names(plot.elbow(found, ax=ax)) == ["elbow at k = 3", "poor local minimum"]


def test_projection(ax):
    fit = pca.fit(X)
    plot.projection(fit, X, Y, ax=ax)
    scores = np.asarray(pca.transform(fit.params, X))
    np.testing.assert_array_equal(ax.collections[2].get_offsets(), scores[Y == 2])


def test_explained_variance(ax):
    assert plot.explained_variance(pca.fit(X), ax=ax).lines[0].get_ydata()[-1] == pytest.approx(1)


def test_hidden_units(ax):
    params = mlp.init(KEY, (12, 5, 2))
    unit = params.layers[0].coef[:, 4].reshape(3, 4)
    sheet = plot.hidden_units(jaxml.Fit(params, 0, 0, 0), (3, 4), ax=ax).images[0].get_array()
    np.testing.assert_allclose(sheet[4:7, 5:9], unit / np.abs(unit).max(), 1e-6)


def test_policy(ax):
    layout = ["S#G", "..."]
    fit = q_learning.value_iteration(q_learning.grid_world(layout))
    assert "".join(x.get_text() for x in plot.policy(fit, layout, ax=ax).texts) == "↓#G→→↑"


def test_wrong_input_is_named():
    for call, message in (
        (lambda: plot.cost_history(linear.fit(X, Y)), "history=True"),
        (lambda: plot.regression(linear, None, X, Y), "2 columns, but this picture needs 1"),
        (lambda: plot.boundary(linear, linear.fit(X, Y), X, Y), "predicts values"),
        (lambda: plot.roc(Y >= 0, X[:, 0]), "needs rows of both"),
        (lambda: plot.learning_curve(grid()), "must come from"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
