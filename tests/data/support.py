"""An awkward table, ways to cut it up, and the figures of every method."""

import warnings
from itertools import pairwise

import dask.dataframe as dd
import numpy as np
import pandas as pd

from esl_linear import anova, best_subset, cross_validate, lasso, ols, pcr, pls, ridge, stepwise
from esl_linear._inference.residual_shape import residual_shape
from tests.support import assert_close

ROWS = 120
FORMULA = "y ~ center(x) + t + g + C(k)"


def awkward(rows=ROWS):
    """The level "a" comes late, rows 40 to 49 are blank, t has a large offset, and k a gap."""
    rng = np.random.default_rng(7)
    frame = pd.DataFrame(
        {
            "x": rng.normal(5, 2, rows),
            "z": rng.normal(size=rows),
            "t": 1e9 + rng.permutation(rows),
            "w": rng.uniform(0.5, 2, rows),
            "k": rng.integers(3, size=rows).astype(float),
            "firm": rng.integers(15, size=rows).astype(float),
            "year": rng.choice(list("pqrstuvw"), rows),
            "g": np.where(np.arange(rows) < 0.7 * rows, rng.choice(["b", "c"], rows), "a"),
        }
    )
    frame["y"] = 2 * frame.x + frame.k + (frame.g == "c") + rng.normal(size=rows) * frame.x / 3
    frame.loc[40:49] = np.nan
    frame.loc[7, "k"], frame.loc[60, "w"] = np.nan, 0
    return frame


def as_read(chunk):
    """The types that read_csv gives: integers unless there is a gap, and floats for a blank."""
    whole = [name for name in ("k", "firm", "t") if chunk[name].notna().all()]
    blank = [name for name in ("g", "year") if chunk[name].isna().all()]
    return chunk.astype(dict.fromkeys(whole, "int64") | dict.fromkeys(blank, float))


def cut(frame, ends):
    return [as_read(frame.iloc[a:b]) for a, b in pairwise([0, *sorted(ends), len(frame)])]


def as_dask(chunks):
    return dd.from_map(pd.DataFrame, chunks, meta=chunks[0].iloc[:0], enforce_metadata=False)


def _least_squares(data):
    fit = ols(FORMULA, data, weights="w").fit()
    shape = residual_shape(fit._fit)
    facts = [fit.nobs, fit.n_dropped, fit.rsquared, fit.llf, fit.fvalue, *shape]
    return [fit.params, fit.bse, facts, str(fit.summary())]


def _transforms(data):
    formula = "y ~ bs(x, knots=[4, 6]) + poly(standardize(z), 2) + I(t > 1e9 + 50):np.log(w + 1)"
    fit = ols(formula, data).fit()
    return [fit.params, fit.bse]


def _anova(data):
    small, large = ols("y ~ x", data).fit(), ols("y ~ x * g + z", data).fit()
    spline = ols("y ~ bs(x, knots=[5])", data).fit()
    nested = [anova(small, fit).drop(columns="formula") for fit in (large, spline)]
    return [*nested, *(anova(large, typ=typ) for typ in (1, 2, 3)), large.vif()]


def _robust(data):
    model = ols("y ~ x + g", data, weights="w")
    options = [("cluster", {"groups": groups}) for groups in ("firm", "year", ["firm", "year"])]
    options += [("HC1", None), ("HC3", None), ("HAC", {"maxlags": 7})]
    fits = [model.fit(cov_type=kind, cov_kwds=kwds) for kind, kwds in options]
    return [figure for fit in fits for figure in (fit.cov_params(), fit.conf_int())]


def _diagnostics(data):
    model = ols("y ~ x + z + g", data)
    fit, tied = model.fit(cov_type="HC1"), model.fit_constrained("x + z = 2", cov_type="HC2")
    return [tied.params, tied.bse, fit.breusch_pagan().statistic, fit.reset().statistic]


def _ridge(data):
    model = ridge(FORMULA, data, weights="w")
    fit, table = model.fit(lam=3), model.path(lam=[0.1, 1, 30], folds=5, seed=2).table
    chosen = model.fit(select="loocv")
    return [fit.params, fit.bse, fit.loocv, table, chosen.loocv]


def _subsets(data):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Dropped 11 validation rows")
        validated = stepwise(FORMULA, data).fit(select="validation", validation=data)
    fits = [best_subset(FORMULA, data).fit(select="cv", folds=4), validated]
    tables = [fit.path.table.drop(columns="terms") for fit in fits]
    return [*tables, *(fit.params for fit in fits), *(str(fit.summary()) for fit in fits)]


def _shrunken(data):
    fits = [method(FORMULA, data).fit(folds="year") for method in (lasso, pcr, pls)]
    return [figure for fit in fits for figure in (fit.params, fit.path.table.cv_mse.min())]


def _held_out(data):
    model = ols(FORMULA, data, weights="w")
    errors = [cross_validate(model, folds=folds) for folds in (7, "firm")]
    errors.append(model.fit().evaluate(data))
    predicted = model.fit().predict(data)
    predicted = predicted.compute() if isinstance(predicted, dd.Series) else predicted
    predicted = predicted if isinstance(predicted, pd.Series) else pd.concat(list(predicted))
    return [[(e.mse, e.se, e.nobs) for e in errors], predicted]


ANALYSES = {
    analysis.__name__[1:]: analysis
    for analysis in (
        *(_least_squares, _transforms, _anova, _robust, _diagnostics),
        *(_ridge, _subsets, _shrunken, _held_out),
    )
}


def assert_same(actual, expected):
    """Equal text and labels, and figures equal to 1e-10."""
    for ours, theirs in zip(actual, expected, strict=True):
        if isinstance(theirs, str):
            assert ours == theirs
            continue
        if isinstance(theirs, pd.Series | pd.DataFrame):
            assert ours.index.tolist() == theirs.index.tolist()
        assert_close(ours, theirs, rtol=1e-10)
