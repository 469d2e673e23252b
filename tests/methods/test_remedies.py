"""Degenerate fits say what is wrong, and their remedies keep the model when followed."""

import numpy as np
import pandas as pd
import pytest

from esl_linear import EslLinearError, EslLinearWarning, lasso, ols, pcr, pls, ridge
from tests.inference.cases import by_cluster
from tests.support import assert_close


@pytest.fixture
def panel():
    state, q = np.divmod(np.arange(48), 6)
    y = np.random.default_rng(0).normal(size=48)
    return pd.DataFrame({"state": state, "q": q + 1, "treated": (state < 4) * 1, "y": y})


def warned(formula, data):
    with pytest.warns(EslLinearWarning) as caught:
        fit = ols(formula, data).fit()
    return fit, str(caught[0].message)


@pytest.mark.parametrize(
    ("dtype", "level", "more"),
    [(int, 3, "+ treated"), (bool, False, "+ treated + C(q, Treatment(3))")],
)
def test_a_reference_level_that_is_not_one(panel, dtype, level, more):
    panel = panel.astype({"treated": dtype})
    formula = "y ~ C(q, Treatment(3)):treated + C(state) + C(q)"
    _, message = warned(formula, panel)
    assert f"level {level} is not the reference" in message and f"add {more} at" in message
    assert "Remove" not in message
    fit, message = warned(formula + more, panel)
    assert "Remove" not in message and "not the reference" not in message
    means = panel.groupby(["treated", "q"]).y.mean().to_numpy().reshape(2, 6)
    gaps = means[1] - means[0]
    assert_close(fit.params.filter(like=":"), np.delete(gaps - gaps[2], 2))


@pytest.mark.parametrize(
    ("term", "remedy", "mended"),
    [
        ("cr(x, df=4)", 'constraints="center"', "cr(x, df=3, constraints='center')"),
        ("cc(x, df=4)", 'constraints="center"', "cc(x, df=3, constraints='center')"),
        ("bs(x, df=5, include_intercept=True)", "Leave out include_intercept", "bs(x, df=4)"),
        (
            "te(cr(x, df=3), cr(z, df=3))",
            'constraints="center"',
            "te(cr(x, df=3), cr(z, df=3), constraints='center')",
        ),
        ("x + I(2 * x)", "'I(2 * x)' adds nothing to the fit. Remove it", "x"),
    ],
)
def test_a_remedy_for_aliasing_keeps_the_fit(d, term, remedy, mended):
    fit, message = warned(f"y ~ {term}", d)
    assert remedy in message and ("Remove" in message) == ("Remove" in remedy)
    assert_close(ols(f"y ~ {mended}", d).fit().fittedvalues, fit.fittedvalues)


def test_a_term_with_an_empty_cell_is_not_to_be_removed(d):
    assert "Remove" not in warned("y ~ g * h", d[(d.g != "b") | (d.h == "u")])[1]


def test_two_way_dummies_clustered_by_one_get_only_a_note(panel):
    fit = ols("y ~ C(state) + C(q)", panel).fit(**by_cluster("state"))
    text = " ".join(str(fit.summary()).split())
    assert "single clusters determine" in text and "'C(state)[T.1]'" in text
    assert "finer" not in text and fit.bse.filter(like="C(q)").notna().all()


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 1", "y ~ 0 + x + I(1 - x)"])
def test_reset_refuses_constant_fitted_values(formula):
    x = np.arange(-10, 11) / 7
    with pytest.raises(EslLinearError, match="fitted values are constant"):
        ols(formula, {"x": x + 0.3, "y": np.cos(x)}).fit().reset()


@pytest.mark.parametrize("method", [ridge, lasso, pcr, pls])
def test_a_constant_response(d, method):
    with pytest.warns(EslLinearWarning, match="The response is constant"):
        fit = method("y ~ x + z", d.assign(y=0.1)).fit()
    assert "The response is constant" in str(fit.summary())


def test_ridge_warns_where_leverage_misleads_gcv():
    # Rows that are repeated leave degrees of freedom with no residual, so GCV interpolates.
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(40, 40))).add_prefix("x").assign(y=rng.normal(size=40))
    model = ridge("y ~ .", pd.concat([data, data[:3]]))
    with pytest.warns(EslLinearWarning, match="mislead GCV. Use select='loocv'"):
        misled = model.fit(select="gcv")
    fit = model.fit()
    assert fit.lam == model.fit(select="loocv").lam and fit.loocv < misled.loocv / 2


def test_gcv_reads_ordinary_rows_no_further(diabetes):
    passes = []

    def chunks():
        passes.append(1)
        return [diabetes]

    model = ridge("target ~ .", chunks)
    passes.clear()
    assert model.fit(select="gcv").lam > 0
    assert not passes
