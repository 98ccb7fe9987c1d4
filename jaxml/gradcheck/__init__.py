"""Proving a derivative right: by hand, by autodiff and by finite differences."""

from jaxml.gradcheck._check import assert_gradient, check_gradient
from jaxml.gradcheck._numerical import NumericalGradient, numerical_gradient
from jaxml.gradcheck._report import Report

__all__ = ["NumericalGradient", "Report", "assert_gradient", "check_gradient", "numerical_gradient"]
