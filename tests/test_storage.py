import dataclasses
import json
import os
import stat
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import jaxml
from jaxml.core.containers import CONTAINERS, Learned, pytree
from jaxml.models import linear, logistic
from jaxml.preprocessing import scale
from jaxml.storage.fingerprint import fingerprint
from tests.cases import CASES, NAMED
from tests.saved import VERSION_1
from tests.truth import assert_identical


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.npz"


def reloaded(path, tree, like=None):
    jaxml.save(path, tree)
    return jaxml.load(path, like)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_fit_comes_back_bit_for_bit(case, path):
    data = case.data()
    fit = case.fit(*data)
    found = reloaded(path, fit)
    assert_identical(found, fit)
    assert_identical(*(case.apply(each.params, data[0]) for each in (found, fit)))


@pytest.mark.slow
def test_a_sweep_with_mixed_shapes_and_a_failed_lane(path):
    X, y = NAMED["logistic"].data()
    grid = {"lam": [1, float("nan"), np.ones(3)], "n_classes": [2, 3]}
    result = jaxml.sweep(logistic, X, y, grid=grid, cv=2, keep_params=True)
    found = reloaded(path, result)
    assert repr(found) == repr(result)
    assert_identical(found, result)


@pytest.mark.parametrize("model", [linear, jaxml.pipeline(scale, linear)], ids=["alone", "chained"])
@pytest.mark.parametrize("names", [("age", "dose", "mass"), (7, "7", 0)], ids=["text", "mixed"])
def test_column_names_come_back(model, names, path, r):
    X = r.normal(size=(40, 3))
    frame = pd.DataFrame(X, columns=list(names))
    found = reloaded(path, model.fit(frame, 5 * X[:, 1]))
    assert found.params.column_names == names
    predicted = model.predict(found, frame.iloc[:, [2, 0, 1]])
    np.testing.assert_allclose(predicted, 5 * X[:, 1], atol=1e-4)


def test_column_names_come_back_in_a_class_of_ones_own(path):
    @pytree
    @dataclasses.dataclass(frozen=True)
    class Slopes(Learned):
        values: np.ndarray

    found = reloaded(path, Slopes(np.ones(2), column_names=("a", "b")), like=Slopes(0))
    assert found.column_names == ("a", "b")


def test_parameters_have_the_fingerprint_that_released_checkpoints_hold():
    params = linear.Params(np.float32([1, 2]), np.float32(3), column_names=("a", "b"))
    assert fingerprint(params) == "5816bdb6700739e536c8eed8e8cb0d56d69bc12139ac5fe063529aeea5bb48ac"


@pytest.mark.parametrize("name", VERSION_1)
def test_version_1_files_open_whole(name):
    assert_identical(jaxml.load(Path(__file__).parent / "saved" / f"{name}.npz"), VERSION_1[name]())


def test_every_container_has_a_fixture():
    files = (Path(__file__).parent / "saved").glob("*.npz")
    text = "".join(bytes(dict(np.load(file))["manifest"]).decode() for file in files)
    own = [name for name, kind in CONTAINERS.items() if kind.__module__.startswith("jaxml.")]
    # A family holds the user's functions, so it is read with like=, and test_glm does that.
    assert [name for name in own if f'"name": "{name}"' not in text] == ["glm.Family"]


def test_random_bits_of_every_dtype_survive(path, r):
    names = [
        "bool",
        "int8",
        "uint16",
        "int32",
        "float16",
        "bfloat16",
        "float8_e4m3fn",
        "float32",
        "complex64",
    ]
    raw = r.integers(256, size=(3, 8), dtype=np.uint8)
    tree = {n: jnp.asarray((raw % 2 if n == "bool" else raw).view(jnp.dtype(n))) for n in names}
    tree["scalar"] = jnp.bfloat16(1.5)
    assert_identical(reloaded(path, tree), tree)


def test_float64_is_never_narrowed(path):
    with jax.enable_x64():
        fit = linear.fit(*NAMED["linear"].data(np.float64))
        assert_identical(reloaded(path, fit), fit)
    with pytest.warns(UserWarning, match="x64 is off"):
        coef = jaxml.load(path).params.coef
    assert_identical(coef, np.asarray(fit.params.coef))


class Pair(NamedTuple):
    left: jax.Array
    right: object


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Mine:
    pair: Pair


def test_like_supplies_classes_and_functions_but_no_array(path):
    def tree(x):
        return {"own": [Mine(Pair(jnp.full(2, x), jnp.tanh))], "adam": optax.adam(1).init(x)}

    assert_identical(reloaded(path, tree(jnp.ones(())), like=tree(0.0)), tree(jnp.ones(())))
    with pytest.raises(ValueError, match=r"tree\['own'\]\[0\] is the class Mine.*like="):
        jaxml.load(path)
    with pytest.raises(ValueError, match=r"\.pair\.right is the function tanh.*like="):
        jaxml.load(path, like={"own": [Mine(Pair(0, 0))]})
    other = NamedTuple("Pair", [("first", int), ("second", int)])  # noqa: UP014
    with pytest.raises(ValueError, match="saved with the fields"):
        jaxml.load(path, like={"own": [Mine(other(0, 0))]})


@pytest.mark.parametrize("value", [{1}, pd.DataFrame({"a": [1]}), np.ma.masked_all(2)], ids=type)
def test_what_would_be_lost_is_refused_and_the_old_file_kept(path, value):
    jaxml.save(path, 1)
    with pytest.raises(ValueError, match=r"tree\['x'\] is a \w+, which cannot be saved"):
        jaxml.save(path, {"x": value})
    with pytest.raises(ValueError, match="being traced"):
        jax.jit(lambda x: jaxml.save(path, x))(1.0)
    assert jaxml.load(path) == 1


def test_a_write_that_fails_leaves_the_old_file_and_no_other(path, monkeypatch):
    def full(_):
        raise OSError("no space left")

    jaxml.save(path, "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="no space"):
        jaxml.save(path, "new")
    assert jaxml.load(path) == "old"
    assert list(path.parent.iterdir()) == [path]


def test_no_cut_or_changed_byte_goes_unnoticed(path):
    tree = {"x": np.arange(5.0)}
    jaxml.save(path, tree)
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(whole[:place])
        with pytest.raises(ValueError, match="cut short"):
            jaxml.load(path)
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            found = jaxml.load(path)
        except ValueError as error:
            found = tree if str(path) in str(error) else None
        assert_identical(found, tree)


@pytest.mark.parametrize(
    ("old", "new"),
    [(b"(8000,)", b"(4000,)"), (b"(8000,)", b"(9000,)"), (b"<f8", b"<f4"), (b"0,), }", b"0,(, }")],
)
def test_a_changed_header_of_a_large_array_is_noticed(path, old, new):
    # A small array would not do: it is read in one piece, checksum and all.
    jaxml.save(path, np.arange(8000.0))
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(ValueError, match="is damaged"):
        jaxml.load(path)


def test_the_file_is_a_plain_archive_and_nothing_is_pickled(path):
    jaxml.save(path, np.arange(3))
    with pytest.raises(ValueError, match="allow_pickle"):
        jaxml.save(path, np.zeros(1, [("cell", object)]))
    with np.load(path) as archive:
        assert archive.files == ["manifest", "array0"]
        assert archive["array0"].tolist() == [0, 1, 2]


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666, 0o400], ids=oct)
def test_a_file_keeps_its_permissions_even_while_it_is_written(path, mode, monkeypatch):
    write_array, seen = np.lib.format.write_array, []

    def watch(*arguments, **options):
        seen.extend(map(mode_of, path.parent.iterdir()))
        write_array(*arguments, **options)

    jaxml.save(path, "old")
    path.chmod(mode)
    os.utime(path, (0, 0))
    monkeypatch.setattr(np.lib.format, "write_array", watch)
    assert reloaded(path, "new") == "new"
    assert [*seen, mode_of(path)] == [mode] * 3
    assert path.stat().st_mtime > 0


def test_a_new_file_has_the_usual_permissions(path):
    jaxml.save(path, 1)
    path.with_name("other").touch()
    assert mode_of(path) == mode_of(path.with_name("other"))


def test_a_groups_rights_go_to_no_other_group(path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    jaxml.save(path, 1)
    groups = {1, 2} if os.geteuid() == 0 else set(os.getgroups())
    others = groups - {path.stat().st_gid}
    if not others:
        pytest.skip("this user is in one group only")
    os.chown(path, -1, min(others))
    path.chmod(0o664)
    jaxml.save(path, 2)
    assert (path.stat().st_gid, mode_of(path)) == (min(others), 0o664)
    monkeypatch.setattr(os, "chown", refuse)
    jaxml.save(path, 3)
    assert mode_of(path) == 0o644


def test_foreign_and_newer_files(path):
    def write(**manifest):
        text = json.dumps({"format": "jaxml", "version": 1} | manifest)
        np.savez(path, manifest=np.frombuffer(text.encode(), np.uint8))

    for make, message in [
        (lambda: path.write_text("a,b\n1,2\n"), "not a jaxml file"),
        (lambda: np.savez(path, x=np.array([{}])), "not a jaxml file"),
        (lambda: np.savez(path, x=np.ones(3)), "not one that jaxml.save wrote"),
        (lambda: write(format="other"), "not one that jaxml.save wrote"),
        (lambda: write(version=2), "version 2.*Upgrade"),
        (lambda: write(tree={"type": "container", "name": "new", "fields": {}}), "newer jaxml"),
        (lambda: write(tree={"type": "jax", "entry": "array0"}), "damaged"),
    ]:
        make()
        with pytest.raises(ValueError, match=message):
            jaxml.load(path)
