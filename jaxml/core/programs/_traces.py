"""A digest of a trace: equal only for traces that compute the same."""

import hashlib
import weakref
from typing import NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

# These hold Python rules for derivatives or for vmap, which a compiled program never calls.
_WITH_RULES = ("custom_jvp_call", "custom_vjp_call", "custom_vmap_call", "checkpoint", "remat")


class Digest(NamedTuple):
    """``text`` holds in any process. It leaves out ``objects``, such as a callback's function."""

    text: str
    objects: tuple[object, ...] = ()

    @property
    def name(self) -> str:
        """The text with the objects' addresses, which holds only while they live."""
        return " ".join([self.text, *(str(_identity(each)) for each in self.objects)])


# jit hands back the same trace of jaxml's own functions each time, and they are most of the work.
_DIGESTS: weakref.WeakKeyDictionary[Jaxpr, Digest] = weakref.WeakKeyDictionary()


def digest_of(jaxpr: Jaxpr) -> Digest:
    """Covers every equation, and the constants of the traces nested in them."""
    if jaxpr not in _DIGESTS:
        _DIGESTS[jaxpr] = _Reader().read(jaxpr)
    return _DIGESTS[jaxpr]


def constant_text(value: object) -> str:
    """Equal for equal arrays, random keys and numbers."""
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    return f"{array.dtype}{array.shape}{hashlib.sha256(array.tobytes()).hexdigest()}"


class _Reader:
    def __init__(self) -> None:
        self.objects: list[object] = []
        self.numbers: dict[object, int] = {}

    def read(self, jaxpr: Jaxpr) -> Digest:
        lines = [self._variables(jaxpr.constvars), self._variables(jaxpr.invars)]
        lines += [self._equation(equation) for equation in jaxpr.eqns]
        lines.append(self._variables(jaxpr.outvars))
        return Digest(hashlib.sha256("\n".join(lines).encode()).hexdigest(), tuple(self.objects))

    def _variables(self, variables: list) -> str:
        return " ".join(map(self._variable, variables))

    def _variable(self, variable: object) -> str:
        if isinstance(variable, Literal):
            return f"{constant_text(variable.val)}:{variable.aval}"
        if variable in self.numbers:
            return str(self.numbers[variable])
        self.numbers[variable] = len(self.numbers)
        return f"{self.numbers[variable]}:{variable.aval}"  # type: ignore[attr-defined]

    def _equation(self, equation: JaxprEqn) -> str:
        name = equation.primitive.name
        parameters = equation.params
        if name.startswith(_WITH_RULES):
            parameters = {k: x for k, x in parameters.items() if isinstance(x, Jaxpr | ClosedJaxpr)}
        settings = [f"{key}={self._parameter(parameters[key])}" for key in sorted(parameters)]
        inputs = self._variables(equation.invars)
        return f"{self._variables(equation.outvars)} = {name}{settings} {inputs}"

    def _parameter(self, value: object) -> str:
        if isinstance(value, Jaxpr | ClosedJaxpr):
            digest = digest_of(value if isinstance(value, Jaxpr) else value.jaxpr)
            self.objects += digest.objects
            return digest.text + self._parameter(tuple(getattr(value, "consts", ())))
        if isinstance(value, tuple | list):
            return f"{type(value).__name__}({','.join(map(self._parameter, value))})"
        if isinstance(value, np.ndarray | jax.Array):
            return constant_text(value)
        text = repr(value)
        if " at 0x" in text or (callable(value) and not isinstance(value, type) and _acts(value)):
            self.objects.append(value)
            return type(value).__name__
        return text


def _acts(value: object) -> bool:
    """Whether a callable is code to run. A mesh is callable only as a decorator."""
    return not isinstance(value, jax.sharding.Mesh | jax.sharding.AbstractMesh)


def _identity(value: object) -> int:
    """JAX wraps a callback anew in each trace, but its wrappers compare equal."""
    try:
        return hash(value)
    except TypeError:
        return id(value)
