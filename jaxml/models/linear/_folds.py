"""Fitting and scoring disjoint folds from their moments, which take one pass over the rows."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxml.core import checks
from jaxml.core.fit import Fit, failed, nan_where
from jaxml.core.inputs import Data
from jaxml.core.lanes import if_any_lane
from jaxml.core.linalg import diagonal_of
from jaxml.core.reading import Job, job_checks
from jaxml.core.spec import FoldFits, Spec
from jaxml.models._engine.problem import FAR_FROM_SHIFT
from jaxml.models.linear import _fitting, _gram, _lasso, _solver


class _FoldFit(NamedTuple):
    """``estimate`` is in terms of the shifted rows, and has the training error."""

    fit: Fit
    estimate: _gram.Estimate
    trusted: Array


def can_share(job: Job) -> bool:
    """Whether the moments are all that this fit needs."""
    if lasso := job.planned.get("lasso"):
        return lasso.uses_moments(job.data.X)
    return not _solver.is_wide(job.data.X)


def fit_folds(spec: Spec, job: Job, train: Array, test: Array, members: Array) -> FoldFits:
    """``linear.fit_folds``, once its arguments are read."""
    data = job.data
    lasso = job.planned.get("lasso")
    fit_intercept = lasso.fit_intercept if lasso else job.planned["fit_intercept"]
    rows, y_shift = _solver.prepare(data, fit_intercept)
    kept, held_out = _gram.fold_moments(rows, y_shift, members, len(train))

    def passes(fold: Data) -> Array:
        return checks.passes(job_checks(spec, dataclasses.replace(job, data=fold)))

    def one_fold(
        train: Array, test: Array, kept: _gram.Moments, held_out: _gram.Moments
    ) -> FoldFits:
        training = data._replace(weights=train)
        testing = data._replace(weights=test)
        valid = passes(training)
        if lasso:
            found = _by_lasso(training, rows.shift, kept, lasso, valid)
        else:
            found = _exactly(training, rows.shift, kept, job.planned["lam"], valid, fit_intercept)
        coef, offset, train_error = found.estimate

        def by_a_pass() -> Array:
            no_penalty = jnp.zeros((), coef.dtype)
            value, _ = _fitting.value_and_gradient(found.fit.params, testing, no_penalty)
            return value

        # The held-out error comes from the fold's moments, unless they cancel too far.
        error, accurate = _gram.squared_error(held_out, coef, offset)
        needs_a_pass = ~failed(found.fit.status) & test.any() & ~accurate
        test_loss = if_any_lane(needs_a_pass, by_a_pass, error.sum() / 2)
        test_loss = nan_where(~passes(testing), test_loss)
        return FoldFits(found.fit, train_error.sum() / 2, test_loss, found.trusted)

    return jax.vmap(one_fold)(train, test, kept, held_out)


def _exactly(
    data: Data, shift: Array, moments: _gram.Moments, lam: Array, valid: Array, fit_intercept: bool
) -> _FoldFit:
    found = _solver.solve_fold(data, shift, moments, lam.T, valid, fit_intercept)
    estimate = _gram.Estimate(found.coef, found.offset, found.error)
    return _FoldFit(_fitting.as_fit(found, data.y, valid), estimate, ~found.used_qr)


def _by_lasso(
    data: Data, shift: Array, moments: _gram.Moments, lasso: _lasso.Lasso, valid: Array
) -> _FoldFit:
    rows, _ = _solver.prepare(data, fit_intercept=False)
    found, error, offset = _lasso.from_moments(rows._replace(shift=shift), moments, lasso, valid)
    estimate = _gram.Estimate(found.coefficients.coef[:, 0], offset, error)
    # Centring a fold that lies far from the shift that all folds share would cost digits.
    centred = moments.centred(lasso.fit_intercept)
    means = jnp.append(centred.mean_x, centred.mean_y)
    squares = jnp.append(diagonal_of(moments.design)[:-1], moments.squares)
    is_far = jnp.any(means**2 > FAR_FROM_SHIFT * squares)
    return _FoldFit(_fitting.lasso_fit(found, data.y), estimate, ~(valid & is_far))
