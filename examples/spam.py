"""Which words give spam away? Sparse word counts, tf-idf within each fold, and two classifiers.

Give it the folder that holds spamTrain.mat, spamTest.mat and vocab.txt, from exercise 6 of Andrew
Ng's Machine Learning course. The emails are from the SpamAssassin public corpus.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.io import loadmat
from scipy.sparse import csr_array

import jaxml
from jaxml.models import logistic, multinomial_nb
from jaxml.preprocessing import tfidf

folder = Path(sys.argv[1])
train, test = loadmat(folder / "spamTrain.mat"), loadmat(folder / "spamTest.mat")
X, y = csr_array(train["X"]), train["y"].ravel()
X_test, y_test = csr_array(test["Xtest"]), test["ytest"].ravel()
numbers, words = np.loadtxt(folder / "vocab.txt", str, encoding="utf-8-sig", unpack=True)
words = words[np.argsort(numbers.astype(int))]
print(f"{X.shape[0]:,} emails of {X.shape[1]:,} words, in {X.nnz:,} entries")

counted = multinomial_nb.fit(X, y)
print(f"naive Bayes: {np.mean(multinomial_nb.predict(counted, X_test) == y_test):.1%} right")

model = jaxml.pipeline(tfidf, logistic)
found = jaxml.sweep(model, X, y, grid={"logistic.lam": np.logspace(1, -3, 9)})
print(f"logistic: {np.mean(model.predict(found.fit, X_test) == y_test):.1%} right")

from_ham_to_spam = words[np.argsort(found.fit.params.steps["logistic"].coef)]
print("Spam:", *from_ham_to_spam[:-13:-1])
print("Not spam:", *from_ham_to_spam[:12])
