"""The manual's examples run. A page's blocks share their variables."""

import pytest

from tests.manual import RECIPE, ROOT, blocks_of

EXAMPLES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := [block for block in blocks_of(page) if block != RECIPE])
}


@pytest.mark.parametrize("page", EXAMPLES)
@pytest.mark.slow
def test_examples_run_without_a_warning(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(EXAMPLES[page]), page, "exec"), {"__name__": "__main__"})
