"""Map-reduce over rows: each device sums over its own, and ``psum`` adds up."""

from jaxml.parallel._gradient import value_and_grad
from jaxml.parallel._shard import shard

__all__ = ["shard", "value_and_grad"]
