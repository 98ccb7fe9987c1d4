"""A pytest plugin that swaps jaxml in, and writes down how each test that calls it ends."""

import ast
import collections
import contextlib
import functools
import hashlib
import inspect
import json
import os
import sys
import textwrap
from unittest import mock

import jax
import pytest
import sklearn.calibration
import sklearn.metrics
from sklearn.utils import all_estimators

import jaxml.sklearn

# Tests are small, so nearly all of their time is compilation.
jax.config.update("jax_disable_most_optimizations", True)
# They expect float64, which the estimators choose for themselves and the metrics do not.
jax.config.update("jax_enable_x64", True)

CALLS = collections.Counter()
# Those that make data or compare arrays are no part of what is tested.
_TEST_TOOLS = ("sklearn.utils", "sklearn.datasets", "sklearn.exceptions")


def _counted(function):
    @functools.wraps(function)
    def counting(*args, **kwargs):
        CALLS["any"] += 1
        return function(*args, **kwargs)

    return counting


def _swaps():
    """Each of scikit-learn's objects, with jaxml's of the same name."""
    theirs = dict(all_estimators()) | vars(sklearn.calibration) | vars(sklearn.metrics)
    ours = {name: getattr(jaxml.sklearn, name) for name in jaxml.sklearn.__all__}
    metrics = dict(inspect.getmembers(jaxml.metrics, inspect.isfunction))
    ours |= {name: _counted(function) for name, function in metrics.items()}
    return {name: (theirs[name], ours[name]) for name in ours.keys() & theirs.keys()}


SWAPS = _swaps()
_BASE = jaxml.sklearn._base.Estimator
_BASE._validation_options = _counted(_BASE._validation_options)
_BASE.fit = _counted(_BASE.fit)


def pytest_addoption(parser):
    parser.addoption("--cases", type=int, help="the most cases of one test function")
    parser.addoption("--outcomes", help="a directory for the results")
    parser.addoption("--wording", action="store_true", help="require scikit-learn's own messages")


def _in_any_words(expecting):
    def without_match(*args, match=None, **kwargs):
        return expecting(*args, **kwargs)

    return without_match


def pytest_configure(config):
    """An error's or a warning's class is public behaviour, and its wording is not."""
    if not config.getoption("--wording"):
        pytest.raises = _in_any_words(pytest.raises)
        pytest.warns = _in_any_words(pytest.warns)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """Only a test module's own imports get jaxml's objects. scikit-learn's code keeps its own."""
    if not isinstance(collector, pytest.Module):
        return (yield)
    modules = [module for name, module in sys.modules.items() if name.startswith("sklearn")]
    with contextlib.ExitStack() as patches:
        for module in modules:
            for name, (theirs, ours) in SWAPS.items():
                if vars(module).get(name) is theirs:
                    patches.enter_context(mock.patch.object(module, name, ours))
        report = yield
    # A test may also reach them through a package, as in svm.SVC().
    for name, value in list(vars(collector.obj).items()) if report.passed else ():
        if inspect.ismodule(value) and value.__name__.startswith("sklearn."):
            setattr(collector.obj, name, _SwappedPackage(value))
    return report


class _SwappedPackage:
    def __init__(self, package):
        self._package = package

    def __getattr__(self, name):
        value = getattr(self._package, name)
        return SWAPS[name][1] if name in SWAPS else value


@functools.cache
def _names_used(function):
    """The names and attributes in a test, and in the helpers of its own file that it calls."""
    names = set()
    waiting = [function]
    while waiting:
        source = textwrap.dedent(inspect.getsource(waiting.pop()))
        for node in (x for line in ast.parse(source).body[0].body for x in ast.walk(line)):
            name = f".{node.attr}" if isinstance(node, ast.Attribute) else getattr(node, "id", "")
            helper = function.__globals__.get(name)
            is_helper = inspect.isfunction(helper) and helper.__module__ == function.__module__
            if is_helper and name not in names:
                waiting.append(helper)
            names.add(name)
    return names


def _is_private(name, function):
    if name.startswith("."):
        return name.startswith("._") and not name.endswith("__")
    value = function.__globals__.get(name)
    home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")
    is_internal = str(home).startswith("sklearn.") and home != function.__module__
    if not is_internal or home.startswith(_TEST_TOOLS) or name in SWAPS:
        return name == "monkeypatch"
    package = sys.modules[".".join(home.split(".")[:2])]
    return name.startswith("_") or name not in getattr(package, "__all__", [name])


def _swapped_in(item):
    """The swapped names that a test mentions, itself or through its parameters or a global."""
    function = inspect.unwrap(item.function)
    names = {name.lstrip(".") for name in _names_used(function)}
    values = [*getattr(item, "callspec", mock.Mock(params={})).params.values()]
    values += [function.__globals__.get(name) for name in names]
    for value in values:
        if isinstance(value, dict | list | tuple):
            values += value.values() if isinstance(value, dict) else value[:50]
        else:
            names.add(getattr(value, "__name__", type(value).__name__))
    return names & SWAPS.keys()


def pytest_collection_modifyitems(config, items):
    by_function = collections.defaultdict(list)
    for item in items:
        function = inspect.unwrap(item.function)
        is_private = any(_is_private(name, function) for name in _names_used(function))
        is_skipped = item.get_closest_marker("skip") or "array_api" in item.name
        if _swapped_in(item) and not is_private and not is_skipped:
            by_function[function].append(item)

    def draw(item):
        return hashlib.sha256(item.name.encode()).digest()

    most = config.getoption("--cases")
    items[:] = [item for cases in by_function.values() for item in sorted(cases, key=draw)[:most]]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "setup":
        CALLS.clear()
    # A failure counts even if it came before jaxml was called, as with an unknown argument.
    if call.when == "call" and (report.failed or (report.passed and CALLS)):
        error = call.excinfo
        outcome = {
            "test": f"{item.path.name}::{item.name}",
            "error": error and f"{error.typename}: {error.value}"[:2000],
        }
        path = os.path.join(item.config.getoption("--outcomes"), f"{os.getpid()}.jsonl")
        with open(path, "a", encoding="utf-8") as file:
            print(json.dumps(outcome), file=file)
    return report
