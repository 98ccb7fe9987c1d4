"""Run scikit-learn's public tests on jaxml's estimators and metrics, and sort what fails."""

import argparse
import collections
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import sklearn

from bench.sklearn_tests.explained import reason_for

OUTCOMES = Path("build", "sklearn-tests")
FILES = {
    "linear_model": "base ridge logistic coordinate_descent sparse_coordinate_descent",
    "linear_model/_glm": "glm",
    "svm": "svm sparse",
    "tree": "tree export",
    "neighbors": "neighbors",
    "neural_network": "mlp",
    "cluster": "k_means",
    "mixture": "gaussian_mixture mixture",
    "decomposition": "pca fastica",
    ".": "naive_bayes",
    "metrics": "classification ranking regression",
    "metrics/cluster": "supervised unsupervised",
}
REQUIRED_SHARE = 0.7
UNEXPLAINED = "another answer, unexplained"
# The first pattern that an error matches is its cause.
CAUSES = {
    "the same error or warning, in other words": "Regex pattern did not match",
    "no error or warning where scikit-learn has one": "DID NOT (RAISE|WARN)",
    "an option or input that is refused": "^(ValueError|TypeError)",
    "an attribute or method that is missing": "^AttributeError",
}


def cause_of(test, error):
    matching = (cause for cause, pattern in CAUSES.items() if re.search(pattern, error))
    return reason_for(test) or next(matching, UNEXPLAINED)


def run(cases, selection, wording):
    root = Path(sklearn.__file__).parent
    paths = [
        root / folder / "tests" / f"test_{name}.py"
        for folder, names in FILES.items()
        for name in names.split()
    ]
    shutil.rmtree(OUTCOMES, ignore_errors=True)
    OUTCOMES.mkdir(parents=True)
    options = ["-q", "--tb=no", "-rN", "--disable-warnings", "-n", str(os.cpu_count())]
    options += ["-c", os.devnull, "--rootdir", root, "-p", "no:cacheprovider"]
    options += ["-p", "bench.sklearn_tests.plugin", f"--outcomes={OUTCOMES}", "-k", selection]
    options += [f"--cases={cases}"] if cases else []
    options += ["--wording"] if wording else []
    cache = {"JAXML_CACHE_DIR": str(Path("build", "sklearn-programs").resolve())}
    subprocess.run([sys.executable, "-m", "pytest", *options, *paths], env=os.environ | cache)


def report():
    """Print the failures by cause, and say whether the requirement is met."""
    lines = [line for path in OUTCOMES.iterdir() for line in path.read_text("utf-8").splitlines()]
    outcomes = sorted(map(json.loads, lines), key=lambda outcome: outcome["test"])
    by_cause = collections.defaultdict(list)
    for outcome in outcomes:
        if outcome["error"]:
            by_cause[cause_of(**outcome)].append(outcome)
    for cause, failures in by_cause.items():
        print(f"\n{cause}")
        for failure in failures:
            print(f"  {failure['test']}: {' '.join(failure['error'].split())[:200]}")

    passed = len(outcomes) - sum(map(len, by_cause.values()))
    share = passed / len(outcomes)
    print(f"\nscikit-learn {sklearn.__version__}: {passed} of {len(outcomes)} pass ({share:.0%})")
    for cause, failures in sorted(by_cause.items(), key=lambda item: -len(item[1])):
        print(f"{len(failures):5}  {cause}")
    return share >= REQUIRED_SHARE and UNEXPLAINED not in by_cause


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.sklearn_tests", description=__doc__)
    parser.add_argument("--cases", type=int, default=1, help="of each test function; 0 for all")
    parser.add_argument("-k", default="", help="pytest's selection")
    parser.add_argument("--wording", action="store_true", help="require the same messages too")
    parser.add_argument("--again", action="store_true", help="only report the last run")
    args = parser.parse_args()
    if not args.again:
        run(args.cases, args.k, args.wording)
    sys.exit(not report())


if __name__ == "__main__":
    main()
