"""Each example runs as a user would run it, without a warning, and shows what it claims."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"

# What to read from the output, and what must hold of those numbers.
CLAIMS = {
    "anomalies": (r"picks (\d)|of (\S+)\n", lambda count, f1: count == 3 and f1 > 0.7),
    "cocktail_party": (r"correlation of (\S+)", lambda siren, drum: min(siren, drum) > 0.999),
    "films": (r"(\d+) of 10", lambda horror: horror == 10),
    "bagging": (r"([\d.]+)%", lambda alone, together: together > alone + 2),
    "bootstrap": (r"bmi .* (\S+) +\S+\n", lambda formula, drawn: abs(formula - drawn) < 0.15),
    "colours": (r"error of (\S+)", lambda error: error < 7),
    "data_parallel": (r"within (\S+)", lambda gap: gap < 1e-5),
    "degree_and_lam": (r"Test error ([\d.]+)", lambda error: error < 0.06),
    "demo": (r"at most (\S+)", lambda gap: gap < 1e-6),
    "digits": (r"([\d.]+)%", lambda lines, network: min(lines, network) > 95),
    "lam_per_feature": (r"([\d.]+) with", lambda one, each: each < 0.6 * one),
    "mislabelled_rows": (r"(\d+) of the 50", lambda caught: caught >= 30),
    "own_table": (r"([\d.]+)%", lambda tree, bayes: tree > 88 and bayes > 83),
    "poisson": (r"loss of (\S+)|by (\S+) for", lambda own, poisson, slope: own < poisson and slope),
    "lasso": (r"keeps (\d+)", lambda best, simplest: best > simplest >= 3),
    "q_learning_seeds": (r" 0\.[02]0 +(\S+)", lambda greedy, exploring: exploring < greedy / 20),
    "stability": (r"keeps? (\d+)", lambda once, stable: 4 <= stable <= once / 2),
    "svm_grid": (r"\n\* +\S+ +\S+ +(\S+)", lambda accuracy: accuracy > 0.93),
}
TESTED_APART = ("test_custom_vjp", "penguins", "spam")


@pytest.fixture
def python(tmp_path):
    def run(*arguments, status=0):
        command = [sys.executable, "-W", "error::UserWarning", *arguments]
        plain = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
        done = subprocess.run(command, cwd=tmp_path, env=plain, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    return run


def test_every_example_is_run():
    assert {path.stem for path in EXAMPLES.glob("*.py")} == {*CLAIMS, *TESTED_APART}


@pytest.mark.parametrize("name", CLAIMS)
def test_example(name, python):
    pattern, holds = CLAIMS[name]
    output = python(EXAMPLES / f"{name}.py")
    assert holds(*(float(match[match.lastindex]) for match in re.finditer(pattern, output))), output


def test_the_custom_vjp_example_passes(python):
    assert "4 passed" in python("-m", "pytest", EXAMPLES / "test_custom_vjp.py")


def test_the_spam_example_finds_the_courses_words(python, reference):
    output = python(EXAMPLES / "spam.py", reference / "coursera")
    accuracies = [float(figure) for figure in re.findall(r"([\d.]+)%", output)]
    assert len(accuracies) == 2
    assert min(accuracies) > 97
    spam, ham = (set(line.split()) for line in output.splitlines()[-2:])
    assert {"click", "remov", "our"} <= spam
    assert "wrote" in ham


def test_a_users_file_is_read_as_meant_or_refused_by_name(python, tmp_path):
    rows = [
        f"{'None' if i % 2 else 'van'};{i},5;{'late' if i > 29 else 'early'}" for i in range(60)
    ]
    (tmp_path / "own.csv").write_text("\n".join(["carrier;km;arrival", *rows]), "utf-8-sig")
    command = [EXAMPLES / "own_table.py", "own.csv", "--target=arrival", "--separator=;"]
    assert "km is text, such as '0,5'" in python(*command, status=2)
    output = python(*command, "--decimal=,")
    assert "carrier: 2 categories" in output
    assert "km <= 30.0 *: early (30)" in output
    with (tmp_path / "own.csv").open("a") as file:
        file.write("\nvan;1,5;Early")
    assert "arrival has ['early', 'Early']" in python(*command, "--decimal=,", status=2)
