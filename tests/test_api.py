"""The public names and signatures, which released programs depend on.

``python -m tests.test_api`` rewrites the snapshot. Only additions may show in its diff.
"""

import enum
import functools
import inspect
import re
import types
from pathlib import Path

import jaxml
import jaxml.plot
import jaxml.sklearn

SNAPSHOT = Path(__file__).with_name("api.txt")

SHAPES = (
    r"``\([^`()]+,\)``",  # one axis
    r"``\(([a-z], [^`()]+|[^`()]+, [a-z])\)``",  # an axis named by a letter, as in (n, classes)
    # Words in brackets could be a tuple of results, so the sentence must call them a shape.
    r"\b[Ss]hapes?\b[^.]*``\([^`()]+, [^`()]+\)``",
    r"\b[Ss]haped like ``params``",
    r"\b[Ss]hapes? ``\(\)``",
    r"\bShapes( and options)?: :func:`\w+`",
)
OF_ANY_PYTREE = (
    jaxml.save,
    jaxml.load,
    jaxml.check_gradient,
    jaxml.optimize.minimize,
    jaxml.sgd.init,
)


def public(module):
    for name in module.__all__:
        value = getattr(module, name)
        if isinstance(value, types.ModuleType):
            yield from public(value)
        else:
            yield f"{module.__name__}.{name}", value


def signature(function):
    given = inspect.signature(function)
    bare = [parameter.replace(annotation=given.empty) for parameter in given.parameters.values()]
    return given.replace(parameters=bare, return_annotation=given.empty)


def described(name, value):
    if not callable(value):
        yield f"{name} = {value!r}"
    elif isinstance(value, enum.EnumType):
        yield from (f"{name}.{member.name} = {member.value}" for member in value)
    elif inspect.isclass(value) and issubclass(value, Warning | dict):
        yield name
    else:
        yield f"{name}{signature(value)}"
        for member, attribute in vars(value).items() if inspect.isclass(value) else ():
            if member.startswith("_"):
                continue
            if isinstance(attribute, property | functools.cached_property):
                yield f"{name}.{member}"
            elif inspect.isroutine(attribute):
                yield f"{name}.{member}{signature(getattr(value, member))}"


PUBLIC = dict([*public(jaxml), *public(jaxml.plot)])


def snapshot():
    lines = [line for entry in PUBLIC.items() for line in described(*entry)]
    # The estimators' signatures are scikit-learn's.
    return [*lines, *(name for name, _ in public(jaxml.sklearn))]


def test_names_and_signatures_are_as_pinned():
    assert snapshot() == SNAPSHOT.read_text("utf-8").splitlines()


def takes_arrays(name, value):
    return not (inspect.isclass(value) or ".to_" in name or value in OF_ANY_PYTREE)


def gives_a_shape(docstring):
    """Whether it spells a shape out, or names the argument or the function that does."""
    text = " ".join(docstring.split())
    return any(re.search(pattern, text) for pattern in SHAPES)


def test_everything_has_a_docstring_and_functions_of_arrays_give_shapes():
    own = {n: v for n, v in PUBLIC.items() if getattr(v, "__module__", "").startswith("jaxml")}
    assert [name for name, value in own.items() if not value.__doc__] == []
    shapeless = [
        name
        for name, value in own.items()
        if takes_arrays(name, value) and not gives_a_shape(value.__doc__)
    ]
    assert shapeless == []


def test_only_a_real_shape_counts():
    for text in ("``(n,)``", "``(n, d)``", "``(max_iter + 1,)``", "Shaped like ``params``."):
        assert gives_a_shape(text)
    for text in ("It changes shapes.", "``shape``", "``(a + b) / 2``", "``(distances, indices)``"):
        assert not gives_a_shape(text)


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(snapshot()) + "\n", "utf-8")
