"""Which model best tells a penguin's sex? From a raw table to intervals, a figure and a file.

Run it on penguins_raw.csv, from github.com/allisonhorst/palmerpenguins (Gorman, Williams and
Fraser, 2014; CC0). Birds of one nest are kept in one fold, and each model is tuned within a fold.
"""

import sys

import pandas as pd

import jaxml
from jaxml import experiment, plot
from jaxml.models import gaussian_nb, knn, logistic, svm
from jaxml.preprocessing import TableEncoder, impute, one_hot, scale

birds = pd.read_csv(sys.argv[1]).dropna(subset="Sex")
X, y = birds.filter(regex="Species|Island|Culmen|Flipper|Mass|Delta"), birds["Sex"]
nests = birds["studyName"] + birds["Individual ID"].str[:-2]
shared = {"groups": nests, "metric": ["roc_auc", "accuracy"]}
steps = (TableEncoder.fit(X, y), impute, scale, one_hot)
candidates = {
    "logistic": (jaxml.pipeline(*steps, logistic), {"logistic.lam": [0.1, 1, 10]}),
    "SVM": (jaxml.pipeline(*steps, svm), {"svm.C": [1, 10], "svm.gamma": [0.01, 0.1]}),
    "neighbours": (jaxml.pipeline(*steps, knn), {"knn.k": [5, 15]}),
    "naive Bayes": (jaxml.pipeline(*steps, gaussian_nb), {}),
}
results = {n: experiment.nested(m, X, y, grid=g, **shared) for n, (m, g) in candidates.items()}
print(table := experiment.compare(results))
plot.comparison(table).figure.savefig("penguins.png")

model, grid = candidates[table["model"][0]]
jaxml.save("penguins.npz", (model, jaxml.sweep(model, X, y, grid=grid, **shared).fit))
model, fit = jaxml.load("penguins.npz")
print(fit, model.predict_labels(fit, birds.head()), sep="\n")
