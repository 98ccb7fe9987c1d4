"""The installed scikit-learn's own tests, run on jaxml's estimators and metrics."""
