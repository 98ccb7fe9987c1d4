"""The manual's examples run, and print what it shows. A page's blocks share their variables.

``python -m tests.test_docs PAGE...`` rewrites those pages' output, and the table of models.
"""

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from jaxml import models
from tests.manual import RECIPE, ROOT, blocks_of

# A block of text straight after a block of Python is what that prints.
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")
SUPPORT = re.compile(r"^\| model \| learns from .*?\n\n", re.M | re.S)
MODELS_PAGE = ROOT / "docs" / "models.md"
PAGES = {
    page.name: page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if set(blocks_of(page)) - {RECIPE}
}


def printed_by(code, variables):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if code != RECIPE:
            exec(compile(code, "example", "exec"), variables)
    return printed.getvalue()


def words_and_numbers(text):
    """Processors round differently, which can also change a count of iterations."""
    text = re.sub(r"\d+ iterations?", "iterations", text)
    return re.sub(r"\s", "", NUMBER.sub("#", text)), list(map(float, NUMBER.findall(text)))


@pytest.fixture(autouse=True)
def print_options():
    with np.printoptions():
        yield


@pytest.mark.parametrize("name", PAGES)
@pytest.mark.slow
def test_examples_run_without_a_warning_and_print_what_is_shown(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {"__name__": "__main__"}
    for example in EXAMPLE.finditer(PAGES[name].read_text("utf-8")):
        code, shown = example.groups()
        words, numbers = words_and_numbers(printed_by(code, variables))
        if shown is not None:
            shown_words, shown_numbers = words_and_numbers(shown)
            assert words == shown_words
            assert numbers == pytest.approx(shown_numbers, rel=0.02, abs=0.011)


def support_table():
    headings = ["model", "learns from", "weights", "sparse input", "missing cells"]
    headings += ["derivative of the fit", "hand-derived gradient", "streams"]
    targets = {"NONE": "rows alone", "BY_TASK": "labels or values", "OTHER": "any solutions"}
    targets["CONCEPT"] = "yes or no"
    rows = [headings, ["---"] * len(headings)]
    for name in models.__all__:
        model = getattr(models, name)
        spec = model.SPEC
        flags = [
            "weights" in model.fit.__kwdefaults__,
            spec.takes_sparse,
            spec.cells.takes_gaps,
            spec.has_derivative,
            hasattr(model, "gradient"),
        ]
        streams = [f"`{way}`" for way in ("fit_stream", "update", "retain") if hasattr(model, way)]
        target = targets.get(spec.target.name, spec.target.name.lower())
        rows.append([f"`{name}`", target, *("yes" if x else "" for x in flags), ", ".join(streams)])
    return "".join(f"| {' | '.join(row)} |\n".replace("  ", " ") for row in rows) + "\n"


def test_the_table_of_models_is_what_they_declare():
    assert SUPPORT.search(MODELS_PAGE.read_text("utf-8"))[0] == support_table()


def rewrite(page):
    variables = {"__name__": "__main__"}

    def with_output(example):
        code, shown = example.groups()
        printed = printed_by(code, variables)
        return example[0] if shown is None else f"```python\n{code}```\n\n```text\n{printed}```\n"

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), np.printoptions():
        page.write_text(EXAMPLE.sub(with_output, page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    MODELS_PAGE.write_text(SUPPORT.sub(support_table(), MODELS_PAGE.read_text("utf-8")), "utf-8")
    for path in sys.argv[1:]:
        rewrite(Path(path).resolve())
