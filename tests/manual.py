"""The Python in the manual's pages."""

import re
import sys
import types
from pathlib import Path

ROOT = Path(__file__).parents[1]


def blocks_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def _recipe():
    """The model that the manual builds in one file, importable under the name that it gives."""
    source = blocks_of(ROOT / "docs" / "architecture.md")[0]
    module = sys.modules["centroid"] = types.ModuleType("centroid")
    exec(compile(source, "centroid.py", "exec"), vars(module))
    return module, source


centroid, RECIPE = _recipe()
