"""Sphinx's settings, and a reference page for each public module."""

import types
from pathlib import Path

import jaxml
import jaxml.plot
import jaxml.sklearn

project = "jaxml"
html_theme = "furo"
html_title = "jaxml"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_ivar = True
suppress_warnings = ["ref.python"]  # Many classes have an attribute of one name.


def with_submodules(module):
    yield module
    for name in module.__all__:
        if isinstance(getattr(module, name), types.ModuleType):
            yield from with_submodules(getattr(module, name))


def page_of(module):
    name = module.__name__
    lines = [name, "=" * len(name), "", f".. automodule:: {name}", ""]
    for member in module.__all__:
        value = getattr(module, member)
        if isinstance(value, type):
            options = ["members", "inherited-members"] if module is jaxml.sklearn else ["members"]
            if module is not jaxml and getattr(jaxml, member, None) is value:
                options.append("no-index")  # Links go to its shorter name.
            lines += [f".. autoclass:: {member}", *(f"   :{option}:" for option in options), ""]
        elif callable(value):
            lines += [f".. autofunction:: {member}", ""]
    return "\n".join(lines)


def write_reference(app):
    folder = Path(app.srcdir, "api")
    folder.mkdir(exist_ok=True)
    modules = [*with_submodules(jaxml), jaxml.plot, jaxml.sklearn]
    for module in modules:
        (folder / f"{module.__name__}.rst").write_text(page_of(module), "utf-8")
    index = ["API reference", "=============", "", ".. toctree::", "   :maxdepth: 1", ""]
    index += sorted({f"   {module.__name__}" for module in modules})
    (folder / "index.rst").write_text("\n".join(index), "utf-8")


def is_scikit_learns(app, kind, name, member, skip, options):
    """Their own manual describes the methods that the estimators inherit."""
    return skip or str(getattr(member, "__module__", "")).startswith("sklearn")


def setup(app):
    app.connect("autodoc-skip-member", is_scikit_learns)
    app.connect("builder-inited", write_reference)
