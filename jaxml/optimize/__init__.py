"""Minimisers that stay fast under ``vmap``.

``ravel_pytree(params)`` gives the parameters as one vector, and a function that rolls one back.
"""

from jax.flatten_util import ravel_pytree

from jaxml.optimize._minimize import minimize

__all__ = ["minimize", "ravel_pytree"]
