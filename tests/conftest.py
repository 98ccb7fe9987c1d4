import collections
import contextlib
import gc
import json
import os
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxml.core import programs

REFERENCE = Path(__file__).parents[2] / "shared" / "reference"

# Test processes share one accelerator.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Never the user's own cache.
os.environ["JAXML_CACHE_DIR"] = str(Path(__file__).parents[1] / "build" / "test-programs")
os.environ["MPLBACKEND"] = "agg"
jax.config.update("jax_num_cpu_devices", 4)


def pytest_addoption(parser):
    parser.addoption("--optimised", action="store_true", help="compile as XLA does for users")
    parser.addoption("--every-case", action="store_true", help="do not sample the costliest tests")


def pytest_configure(config):
    if config.getoption("--optimised"):
        return
    # Nearly all of the suite's time is compilation, and each core already has a process.
    flags = [os.environ.get("XLA_FLAGS", ""), "--xla_cpu_parallel_codegen_split_count=1"]
    if jax.__version_info__ < (0, 11):
        flags.append("--xla_cpu_use_fusion_emitters=false")
    os.environ["XLA_FLAGS"] = " ".join(flags)


def sampled(items):
    """Of a test marked ``sampled(n, by)``, every nth case; or every nth value of one parameter."""
    places = collections.defaultdict(dict)
    for item in items:
        if marker := item.get_closest_marker("sampled"):
            stride, *by = marker.args
            case = repr(item.callspec.params[by[0]]) if by else item.name
            seen = places[item.function]
            if seen.setdefault(case, len(seen)) % stride:
                continue
        yield item


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("--every-case"):
        items[:] = list(sampled(items))
    for item in items:
        if item.path.parent.name == "ecosystem":
            item.add_marker("slow")


def pytest_collection_finish():
    # Tracing makes many objects, and each collection would walk all of JAX, pandas and SciPy.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def optimisation(request):
    wanted = request.config.getoption("--optimised") or request.node.get_closest_marker("heavy")
    jax.config.update("jax_disable_most_optimizations", not wanted)


@pytest.fixture(autouse=True)
def room_to_compile():
    # Each kernel takes memory mappings, and XLA crashes at Linux's limit of 65,530.
    mappings = Path("/proc/self/maps")
    if mappings.exists() and mappings.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        programs.forget()
        gc.collect()


@pytest.fixture
def fresh_programs(monkeypatch):
    """For a test that patches jaxml, whose programs must neither be reused nor outlive it."""
    monkeypatch.setenv("JAXML_CACHE_DIR", "")
    programs.forget()
    yield
    programs.forget()


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture(
    params=[np.float32, pytest.param(np.float64, marks=pytest.mark.slow)],
    ids=["float32", "float64"],
)
def dtype(request):
    with jax.enable_x64(request.param == np.float64):
        yield request.param


@pytest.fixture
def r():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def reference():
    if not REFERENCE.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no reference data at {REFERENCE}")
    return REFERENCE


@pytest.fixture(scope="session")
def published(reference):
    """Assert that a value matches an entry of expected.json, to its tolerance plus ``rounding``."""
    entries = {
        entry["id"]: entry for entry in json.loads((reference / "expected.json").read_text())
    }

    def check(name, value, rounding=0.0):
        tolerance = entries[name]["tolerance"]
        rtol, atol = tolerance.get("rel", 0) + rounding, tolerance.get("abs", 0)
        np.testing.assert_allclose(value, entries[name]["value"], rtol, atol, err_msg=name)

    check.entries = entries
    return check


@pytest.fixture
def compilations():
    """A context that lists the programs compiled inside it."""

    @contextlib.contextmanager
    def watch():
        seen = []

        def listen(event, _, **details):
            if event.endswith("backend_compile_duration"):
                seen.append(details.get("fun_name"))

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield seen
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return watch
