"""What a compiled program sends between devices."""

import math
import re

import jax


def exchanges(function, *args):
    """The bytes in the result of each of its collective operations."""
    text = jax.jit(function).lower(*args).compile().as_text()
    kinds = "all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter"
    results = re.findall(rf"= (.*?) (?:{kinds})(?:-start)?\(", text)
    return [
        int(bits or 8) // 8 * math.prod(map(int, filter(None, shape.split(","))))
        for bits, shape in re.findall(r"[a-z](\d*)\[([\d,]*)\]", " ".join(results))
    ]
