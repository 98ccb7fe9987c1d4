"""Reading a traced program, and rewriting it so that it computes in float64.

Calling the user's function under ``jax.enable_x64`` would be simpler, but it is not the same
function: it draws other random numbers, and a float32 carry no longer fits its loop. It is not
safe either. JAX remembers one conversion of each NumPy array for as long as any trace holds it,
whatever the setting, so a trace made in one precision breaks calls in the other.
"""

import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxml.gradcheck._layout import is_inexact, narrowest, widest

# These work on the bits of a number, or draw as many bits as it has, so they keep the dtype that
# they were traced with.
_BITWISE = {"bitcast_convert_type", "nextafter", "random_gamma"}
_DRAWS = {"random_bits", "random_gamma"}
# These run code that was written for the traced dtypes.
_FOREIGN = {"pure_callback", "io_callback", "buffer_callback", "ffi_call", "pallas_call"}
_DTYPE_PARAMETERS = {"dtype", "new_dtype", "preferred_element_type"}


def equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """Every equation, including those inside loops and calls."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from equations(inner)


def has_rules(jaxpr: core.Jaxpr) -> bool:
    """Whether its derivatives depend on anything other than JAX's own primitives."""
    names = {equation.primitive.name for equation in equations(jaxpr)}
    return any(name.startswith("custom_") or name not in _own_primitives() for name in names)


def iterates_to_a_tolerance(jaxpr: core.Jaxpr) -> bool:
    """Whether it has a loop that is ended by something other than a counter."""
    for equation in equations(jaxpr):
        if equation.primitive.name != "while":
            continue
        condition = equation.params["cond_jaxpr"].jaxpr
        operands = [atom for step in equations(condition) for atom in step.invars]
        are_integers = [jnp.issubdtype(_dtype(atom), jnp.integer) for atom in operands]
        if not (operands and all(are_integers)):
            return True
    return False


def random_bit_widths(jaxpr: core.Jaxpr) -> set[int]:
    """The sizes of the random numbers that it draws."""
    draws = [each for each in equations(jaxpr) if each.primitive.name in _DRAWS]
    return {8 * _dtype(draw.outvars[0]).itemsize for draw in draws}


def has_constants(jaxpr: core.Jaxpr) -> bool:
    """Whether it holds arrays that the function read from outside."""
    return bool(jaxpr.constvars)


def has_foreign_code(jaxpr: core.Jaxpr) -> bool:
    """Whether it calls out to Python or to a kernel."""
    return any(equation.primitive.name in _FOREIGN for equation in equations(jaxpr))


def narrowest_dtype(jaxpr: core.Jaxpr) -> np.dtype:
    """The least precision in which it computes anything."""
    dtypes = {np.dtype(np.float64)}
    for equation in equations(jaxpr):
        dtypes.update(_dtype(var) for var in equation.outvars if _holds_floats(var))
        if equation.primitive.name == "reduce_precision":
            dtypes.add(_dtype_with_mantissa(equation.params["mantissa_bits"]))
    return narrowest(*dtypes)


def in_float64(closed: core.ClosedJaxpr) -> core.ClosedJaxpr:
    """The same operations on the same constants, with every cast between floats made exact.

    Call it with x64 on.
    """
    jaxpr = closed.jaxpr
    constants = zip(closed.consts, jaxpr.constvars, strict=True)
    return core.ClosedJaxpr(_widen_jaxpr(jaxpr), [_widen_value(*pair) for pair in constants])


@functools.cache
def _own_primitives() -> frozenset[str]:
    exported = [*vars(core.primitives).values(), *vars(jax.lax).values()]
    names = {each.name for each in exported if isinstance(each, core.Primitive)}
    return frozenset(names - _FOREIGN - {"linear_call", "stop_gradient"})


def _dtype_with_mantissa(bits: int) -> np.dtype:
    for dtype in (jnp.float64, jnp.float32, jnp.float16):
        if jnp.finfo(dtype).nmant <= bits:
            return np.dtype(dtype)
    return np.dtype(jnp.bfloat16)


def _dtype(atom: jax.core.Atom) -> np.dtype:
    return atom.aval.dtype  # type: ignore[attr-defined]


def _holds_floats(atom: jax.core.Atom) -> bool:
    return hasattr(atom.aval, "dtype") and is_inexact(_dtype(atom))


def _widen_value(value: jax.typing.ArrayLike, atom: jax.core.Atom) -> jax.typing.ArrayLike:
    if not _holds_floats(atom):
        return value
    as_traced = np.asarray(value).astype(_dtype(atom))
    return as_traced.astype(widest(_dtype(atom)))


def _widen_jaxpr(jaxpr: core.Jaxpr) -> core.Jaxpr:
    variables: dict[jax.core.Atom, jax.core.Atom] = {}

    def widen(atom: jax.core.Atom) -> jax.core.Atom:
        if not _holds_floats(atom):
            return atom
        aval = atom.aval.update(dtype=widest(_dtype(atom)))
        if isinstance(atom, core.Literal):
            return core.Literal(_widen_value(atom.val, atom), aval)
        return variables.setdefault(atom, type(atom)(aval))

    widened = []
    for equation in jaxpr.eqns:
        inputs = [widen(atom) for atom in equation.invars]
        outputs = [widen(atom) for atom in equation.outvars]
        if equation.primitive.name in _BITWISE:
            template = _between_casts(equation)
        else:
            template = equation.replace(params=_widen_parameters(equation))
        widened.append(template.replace(invars=inputs, outvars=outputs))  # type: ignore[arg-type]
    return jaxpr.replace(
        constvars=[widen(atom) for atom in jaxpr.constvars],
        invars=[widen(atom) for atom in jaxpr.invars],
        outvars=[widen(atom) for atom in jaxpr.outvars],
        eqns=widened,
    )


def _widen_parameters(equation: core.JaxprEqn) -> dict[str, object]:
    parameters = {name: _widen_nested(value) for name, value in equation.params.items()}
    for name in _DTYPE_PARAMETERS & parameters.keys():
        dtype = equation.params[name]
        if dtype is not None and is_inexact(dtype):
            parameters[name] = widest(dtype)
    if "precision" in parameters:
        parameters["precision"] = None  # It may name an algorithm for narrow operands.
    if equation.primitive.name == "reduce_precision":
        double = np.finfo(np.float64)
        parameters.update(exponent_bits=double.nexp, mantissa_bits=double.nmant)
    return parameters


def _widen_nested(value: object) -> object:
    """A parameter of an equation, with any programs in it widened."""
    if isinstance(value, core.ClosedJaxpr):
        return in_float64(value)
    if isinstance(value, core.Jaxpr):
        return _widen_jaxpr(value)
    if isinstance(value, tuple) and any(isinstance(each, core.ClosedJaxpr) for each in value):
        rebuild = getattr(value, "_make", tuple)  # It may be a named tuple.
        return rebuild(map(_widen_nested, value))
    return value


def _between_casts(equation: core.JaxprEqn) -> core.JaxprEqn:
    """One equation that narrows its operands, applies ``equation``, and widens the result."""

    def apply(*operands: jax.Array) -> jax.Array:
        pairs = zip(operands, equation.invars, strict=True)
        narrow = [x.astype(_dtype(atom)) if _holds_floats(atom) else x for x, atom in pairs]
        result = equation.primitive.bind(*narrow, **equation.params)
        return result.astype(widest(result.dtype))

    def widened(atom: jax.core.Atom) -> jax.ShapeDtypeStruct:
        dtype = widest(_dtype(atom)) if _holds_floats(atom) else _dtype(atom)
        return jax.ShapeDtypeStruct(atom.aval.shape, dtype)  # type: ignore[attr-defined]

    operands = map(widened, equation.invars)
    return jax.make_jaxpr(jax.jit(apply))(*operands).eqns[0]
