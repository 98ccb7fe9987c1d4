"""Standard errors, p-values and intervals for the parameters of a fit."""

from jaxml.inference._result import Summary
from jaxml.inference._summary import summary

__all__ = ["Summary", "summary"]
