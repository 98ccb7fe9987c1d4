"""Compiled programs, on disk and in memory."""

import functools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxml
from jaxml.core import padding, programs
from jaxml.core.linalg import or_one
from jaxml.core.programs import _executable, _memory, disk, environment
from jaxml.models import bernoulli_nb, linear, multinomial_nb

ROOT = Path(__file__).parents[1]
X = np.float32([0, 2, 3])


@pytest.fixture
def cache(tmp_path, monkeypatch):
    folder = tmp_path / "programs"
    monkeypatch.setenv("JAXML_CACHE_DIR", str(folder))
    programs.forget()
    return folder


@pytest.fixture
def compiles(compilations):
    """Run a small program as a new process would, and say whether it had to be compiled."""

    def run(x=X):
        programs.forget()
        with compilations() as seen:
            np.testing.assert_array_equal(programs.run(or_one, x), np.where(x > 0, x, 1))
        return len(seen) > 0

    return run


def only_entry(folder):
    [path] = disk.entries(folder)
    return path


def test_a_program_is_compiled_once_and_kept_privately(cache, compiles):
    settings = dict(jax.config.values)
    assert compiles()
    assert not compiles()
    assert cache.stat().st_mode & 0o077 == only_entry(cache).stat().st_mode & 0o077 == 0
    assert jax.config.values == settings


def test_an_empty_variable_turns_the_cache_off(monkeypatch, compiles):
    monkeypatch.setenv("JAXML_CACHE_DIR", "")
    assert disk.directory() is None
    assert compiles()
    assert compiles()


def test_the_tests_stay_out_of_the_users_cache(monkeypatch):
    ours = disk.directory()
    monkeypatch.delenv("JAXML_CACHE_DIR")
    assert disk.directory().name in ("jaxml", "Cache")
    assert ours != disk.directory()


def flip_a_byte(path):
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 1
    path.write_bytes(contents)


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-100]),
    "flipped": flip_a_byte,
    "writable by others": lambda path: path.chmod(0o666),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_entry_costs_one_compilation(damage, cache, compiles):
    compiles()
    DAMAGE[damage](only_entry(cache))
    assert compiles()
    assert not compiles()


def test_an_entry_for_another_program_is_not_used(cache, compiles):
    compiles()
    ours = only_entry(cache)
    programs.run(jnp.negative, X)
    [other] = disk.entries(cache).keys() - {ours}
    shutil.copy(other, ours)
    assert compiles()


def test_a_whole_entry_that_cannot_be_loaded_is_mended(cache, compiles, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_executable.Executable, "to_bytes", lambda _: b"no pickle")
        compiles()
    assert compiles()
    assert not compiles()


def test_a_directory_that_cannot_be_made_or_written_costs_only_time(cache, compiles, monkeypatch):
    cache.write_text("a file is in the way")
    assert compiles()
    cache.unlink()

    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert compiles()
    assert list(cache.iterdir()) == []


def test_a_directory_that_others_can_write_to_is_not_read(cache, compiles):
    compiles()
    cache.chmod(0o777)
    with pytest.warns(UserWarning, match="others can write"):
        assert compiles()


def test_another_instruction_set_or_setting_has_its_own_programs(cache, compiles, monkeypatch):
    compiles()
    with jax.default_matmul_precision("bfloat16"):
        assert compiles()
    monkeypatch.setattr(environment, "processor", lambda: "flags: sse2")
    monkeypatch.setattr(environment, "machine", environment.machine.__wrapped__)
    assert compiles()
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_max_isa=SSE4_2")
    assert compiles()
    assert not compiles()


def test_the_least_recently_used_entry_is_dropped_and_no_other_file(cache, compiles, monkeypatch):
    first, second, third = (np.ones(size, np.float32) for size in (1, 2, 3))
    compiles(first)
    monkeypatch.setattr(disk, "MOST_BYTES", 2.7 * only_entry(cache).stat().st_size)
    (cache / "notes.txt").write_text("mine")
    compiles(second)
    for path in disk.entries(cache):
        os.utime(path, (1, 1))
    assert not compiles(first)
    compiles(third)
    assert not compiles(first)
    assert compiles(second)
    disk.clear(cache)
    assert [path.name for path in cache.iterdir()] == ["notes.txt"]


def test_memory_holds_the_programs_used_last():
    held = _memory.LeastRecentlyUsed(limit=5)
    held.put("a", 1, size=2)
    held.put("b", 2, size=2)
    held.get("a")
    held.put("c", 3, size=2)
    assert [held.get(key) for key in "abc"] == [1, None, 3]


def test_names_tell_values_apart_and_a_users_code_has_none():
    def values():
        plain = [1, 1.0, True, "1", None, (1,), [1], {"a": 1}, {"a": 2}, np.ones(2), np.zeros(2)]
        code = [linear, linear.fit, linear.loss, linear.SPEC, optax.adam, optax.sgd]
        bound = [optax.sgd(0.1), optax.sgd(0.2), functools.partial(linear.fit, lam=1)]
        recipes = [jax.tree.structure(model.Recipe(0)) for model in (bernoulli_nb, multinomial_nb)]
        return [*plain, *code, *bound, *recipes]

    names = list(map(programs.name_of, values()))
    assert names == list(map(programs.name_of, values()))
    assert None not in names
    assert len(set(names)) == len(names)
    disguised = functools.wraps(linear.fit)(lambda: 0)
    for users in (disguised, (1, values), optax.sgd(lambda step: 0.1), object(), pytest):
        assert programs.name_of(users) is None


def test_classes_with_the_same_fields_have_different_structures():
    one, other = (jax.tree.structure(model.Recipe(0)) for model in (bernoulli_nb, multinomial_nb))
    assert one != other


def test_callbacks_are_told_apart_and_never_kept_on_disk(cache):
    def calling(function):
        return lambda x: jax.pure_callback(function, x, x)

    assert programs.run(calling(np.negative), X).tolist() == [0, -2, -3]
    assert programs.run(calling(np.square), X).tolist() == [0, 4, 9]
    assert not cache.exists() or not disk.entries(cache)


def test_buckets_are_few_when_small_and_tight_when_large():
    assert len({padding.bucket(rows, width=100) for rows in range(60, 3001)}) == 7
    for rows in np.geomspace(4097, 1e9, 500).astype(int).tolist():
        assert rows <= padding.bucket(rows) <= 1.045 * rows
        assert padding.bucket(padding.bucket(rows) - 1) == padding.bucket(rows)


def test_padding_neither_copies_a_large_table_again_nor_touches_the_users():
    table = np.ones((70_000, 40), np.float32)
    for given in (table, table[:60_000], table.astype(np.float64)):
        read = jaxml.core.inputs.as_matrix(given)
        padded = padding.pad(read, padding.padded_size(read), fill=0)
        assert len(padded) > len(read)
        # Which step makes the one copy depends on where malloc put the table.
        assert np.shares_memory(padded, read) or np.shares_memory(read, table)
    assert table.all()
    assert padding.padded_size(jax.device_put(table)) == len(table)


def test_a_result_from_disk_has_the_type_of_any_other_array(cache, compilations):
    compiled_here = programs.run(or_one, X)
    programs.forget()
    with compilations() as seen:
        from_disk = programs.run(or_one, X)
    assert seen == []
    assert jax.typeof(from_disk) == jax.typeof(compiled_here)


def test_a_brief_call_gives_the_same_answer_and_is_kept(fresh_programs, compilations):
    with compilations() as seen:
        for _ in range(2):
            np.testing.assert_array_equal(programs.run_brief(or_one, X), np.where(X > 0, X, 1))
    assert len(seen) == 1


def test_a_long_compilation_is_announced_only_to_a_person(fresh_programs, monkeypatch, capsys):
    monkeypatch.setattr(_executable, "_QUIET_SECONDS", 0)
    programs.run(or_one, X)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    programs.run(or_one, X[:2])
    assert "compiling" in capsys.readouterr().err


FIT = """
import jax, numpy as np
from jaxml.models import linear
compiled = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compiled.append(event))
slope = linear.fit(np.arange(9.0)[:, None], 2 * np.arange(9.0)).params.coef.tolist()[0]
print(round(slope, 3), any("backend_compile" in event for event in compiled))
"""


def start(script, folder, cwd=ROOT, **variables):
    inherited = {k: x for k, x in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    ours = {"JAXML_CACHE_DIR": str(folder), "PYTHONPATH": str(cwd), **variables}
    ours["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    command = [sys.executable, "-c", script] if isinstance(script, str) else script
    return subprocess.Popen(
        command, cwd=cwd, env=inherited | ours, stdout=subprocess.PIPE, text=True
    )


def output(process):
    text, _ = process.communicate(timeout=300)
    assert process.returncode == 0
    return text.strip()


@pytest.mark.slow
def test_processes_share_a_cache_though_one_is_killed_while_writing(cache):
    dying = "import os; os.replace = lambda *_: os.kill(os.getpid(), 9)\n" + FIT
    with start(dying, cache) as killed:
        assert killed.wait(300) == -signal.SIGKILL
    assert not disk.entries(cache)
    assert list(cache.iterdir())
    together = [start(FIT, cache) for _ in range(3)]
    assert {output(process).split()[0] for process in together} == {"2.0"}
    assert output(start(FIT, cache)) == "2.0 False"

    report = output(start([sys.executable, "-m", "jaxml"], cache))
    assert f"kept in {cache}: 1 of them" in report
    assert "0 of them" in output(start([sys.executable, "-m", "jaxml", "--clear-cache"], cache))
    assert list(cache.iterdir()) == []


@pytest.mark.slow
def test_edited_source_is_not_answered_by_an_old_program(cache, tmp_path):
    shutil.copytree(ROOT / "jaxml", tmp_path / "jaxml")
    assert output(start(FIT, cache, cwd=tmp_path)) == "2.0 True"
    source = tmp_path / "jaxml" / "models" / "linear" / "_fitting.py"
    source.write_text(source.read_text().replace("Params(coef[0],", "Params(-coef[0],"))
    assert output(start(FIT, cache, cwd=tmp_path)) == "-2.0 True"


@pytest.mark.slow
def test_jaxs_own_cache_does_not_spoil_ours(cache, tmp_path):
    theirs = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax")}
    theirs["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    assert output(start(FIT, "", **theirs)) == "2.0 True"
    assert output(start(FIT, cache, **theirs)).startswith("2.0")
    assert not disk.entries(cache)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_many_programs_leave_the_memory_mappings_level(fresh_programs, monkeypatch):
    monkeypatch.setattr(_memory.PROGRAMS, "limit", 500)
    mappings = []
    for size in range(1, 301):
        programs.run(or_one, np.ones(size, np.float32))
        if size % 150 == 0:
            mappings.append(Path("/proc/self/maps").read_bytes().count(b"\n"))
    # Unbounded, the second half would add at least 450.
    assert mappings[1] - mappings[0] < 150


ENDLESS = """
import os, signal, threading, time, jax, jaxml, numpy as np
from jaxml.models import logistic
signal.signal(signal.SIGINT, signal.default_int_handler)
X = np.random.default_rng(0).normal(size=(200, 3))
y = np.arange(200) % 2
steps = dict(method="gd", learning_rate=1e-3, stop=None)
call = lambda n: {call}
call(1)
threading.Timer(2, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    call(2e9)
except KeyboardInterrupt:
    print("interrupted", flush=True)
os._exit(0)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        "logistic.fit(X, y, max_iter=n, **steps)",
        "jax.vmap(lambda lam: logistic.fit(X, y, lam=lam, max_iter=n, **steps))(np.ones(2))",
        "jaxml.sweep(logistic, X, y, grid={'lam': [1, 2]}, options=steps | {'max_iter': 1.0 * n})",
    ],
    ids=["fit", "vmap", "sweep"],
)
def test_ctrl_c_ends_the_wait_for_a_fit_that_would_take_hours(call):
    with start(ENDLESS.replace("{call}", call), "") as process:
        try:
            assert process.communicate(timeout=120)[0].strip() == "interrupted"
        finally:
            process.kill()
