"""The text of a least-squares summary."""

import re

import numpy as np
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.stattools import durbin_watson, jarque_bera

from esl_linear import OLS, EslLinearError, EslLinearWarning, add_constant, lasso, ols, ridge
from tests.support import assert_close


def numbers(text):
    found = re.findall(r"-?\d[\d,]*\.?\d*(?:e[-+]?\d+)?", text)
    return np.array([float(number.replace(",", "")) for number in found])


def row(fit, name, **options):
    lines = str(fit.summary(**options)).splitlines()
    return numbers(next(line for line in lines if line.startswith(f"{name} "))[len(name) :])


def labelled(text, label):
    """The figure that follows a label, which must head exactly one cell."""
    (figure,) = re.findall(rf"(?:^|  ){re.escape(label)}  +(\S+)", text, re.MULTILINE)
    return float(figure.replace(",", ""))


@pytest.mark.parametrize("scale", [1e-12, 1e-3, 1, 1e5, 1e15])
def test_estimates_keep_four_digits_at_any_scale(d, scale):
    fit = ols("y ~ x + z", d.assign(x=d["x"] * scale)).fit()
    shown, exact = row(fit, "x", alpha=0.1), fit.coef_table(alpha=0.1).loc["x"].to_numpy()
    assert_close(shown[[0, 1, 4, 5]], exact[[0, 1, 4, 5]], rtol=5e-4)
    assert_close(shown[2:4], exact[2:4], rtol=0.05)


def test_a_tiny_p_value_is_not_printed_as_zero(penguins):
    fit = ols("body_mass_g ~ flipper_length_mm", penguins).fit()
    assert_close(row(fit, "flipper_length_mm")[3], 4.37e-107, rtol=0.05)


def test_the_fit_and_its_residuals_are_described(penguins):
    fit = ols("body_mass_g ~ flipper_length_mm + species + sex", penguins).fit()
    text = str(fit.summary())
    assert text == fit.summary().as_text()
    assert fit.model.formula in text
    assert max(map(len, text.splitlines())) <= 80
    peer = smf.ols(fit.model.formula, penguins).fit()
    statistic, pvalue, skew, kurtosis = jarque_bera(peer.resid)
    expected = {
        "Rows used": 333,
        "Rows dropped": 11,
        "Residual df": 328,
        "Residual sd": np.sqrt(peer.scale),
        "R-squared": peer.rsquared,
        "Adj. R-squared": peer.rsquared_adj,
        "F(4, 328)": peer.fvalue,
        "Log-likelihood": peer.llf,
        "AIC": peer.aic,
        "BIC": peer.bic,
        "Residual skew": skew,
        "Residual kurtosis": kurtosis,
        "Jarque-Bera": statistic,
        "p-value of JB": pvalue,
        "Durbin-Watson": durbin_watson(peer.resid),
    }
    assert {label: labelled(text, label) for label in expected} == pytest.approx(expected, rel=5e-4)
    assert_close(labelled(text, "AIC"), peer.aic, rtol=0, atol=0.005)
    assert_close(labelled(text, "p-value of F"), peer.f_pvalue, rtol=0.05)


def test_each_coefficient_is_in_its_row_and_under_its_heading(d):
    text = str(ols("y ~ x + z + g", d).fit().summary(alpha=0.1))
    peer = smf.ols("y ~ x + z + g", d).fit()
    lower, upper = peer.conf_int(0.1).T.to_numpy()
    expected = {"coef": peer.params, "std err": peer.bse, "z-score": peer.tvalues}
    expected |= {"p-value": peer.pvalues, "[0.05": lower, "0.95]": upper}
    lines = text.splitlines()
    header = next(line for line in lines if "std err" in line)
    rows = [next(line for line in lines if line.startswith(f"{n} ")) for n in peer.params.index]
    for heading, values in expected.items():
        edge = header.index(heading) + len(heading)  # figures align on the right
        shown = [float(line[:edge].split()[-1]) for line in rows]
        assert_close(shown, values, rtol=0.05 if heading == "p-value" else 5e-4)


def test_no_name_is_cut(d):
    name = "a_very_long_name_" * 6
    fit = ols(f"y ~ {name}", d.rename(columns={"x": name})).fit()
    assert any(line.startswith(name) for line in str(fit.summary()).splitlines())


def test_near_collinearity_is_noted_however_the_constant_is_written(d):
    d["near"] = d["x"] + d["w"] / 100
    fits = [ols(formula, d).fit() for formula in ("y ~ x + near", "y ~ 0 + g + x + near")]
    for fit in (*fits, OLS(d["y"], add_constant(d[["x", "near"]])).fit()):
        assert "Nearly collinear columns: 'x', 'near' (" in str(fit.summary())


def test_the_notes_name_an_aliased_column(d):
    with pytest.warns(EslLinearWarning):
        fit = ols("y ~ x + z + total", d.assign(total=d["x"] + d["z"])).fit()
    assert "total" in str(fit.summary()).partition("Notes")[2]


def test_the_tables_hold_the_figures(d):
    fit = ols("y ~ x + g", d).fit()
    facts, table, residuals = fit.summary().tables
    assert table.to_frame().to_numpy().tolist() == fit.coef_table().to_numpy().tolist()
    assert [line[0] for line in table.data] == ["", *fit.params.index]
    assert str(table) in str(fit.summary())
    assert table._repr_html_().count("<table") == 1
    assert table.as_csv().startswith(",coef,std err")
    assert facts.to_frame().loc["AIC", "value"] == fit.aic
    assert_close(residuals.to_frame().loc["Durbin-Watson", "value"], durbin_watson(fit.resid))


@pytest.mark.parametrize("method", ["ols", "lasso"])
def test_the_names_and_the_title_can_be_replaced(d, method):
    fit = ols("y ~ x", d).fit() if method == "ols" else lasso("y ~ x", d).fit(fraction=0.5)
    summary = fit.summary(yname="Yield", xname=["Constant", "Dose"])
    assert str(summary).splitlines()[0].endswith(": Yield ~ x")
    assert summary.tables[1].to_frame().index.tolist() == ["Constant", "Dose"]
    assert str(fit.summary(title="Trial")).startswith("Trial\n")
    with pytest.raises(EslLinearError, match="each of the 2 coefficients"):
        fit.summary(xname=["Dose"])


def test_a_slim_summary_does_not_read_the_rows_again(d):
    passes = []

    def chunks():
        passes.append(1)
        return [d[:10], d[10:]]

    fits = [ols("y ~ x + z", chunks).fit(), ridge("y ~ x + z", chunks).fit(lam=1)]
    passes.clear()
    assert [len(fit.summary(slim=True).tables) for fit in fits] == [2, 2]
    assert not passes


def test_rounding_error_prints_as_zero():
    y = [0.1, 0.7, 0.2, 0.8, 0.3, 0.9, 0.2, 0.8]  # b has no effect, and the errors are symmetric
    data = {"a": [-1, 1] * 4, "b": [-1, -1, 1, 1] * 2, "y": y}
    fit = ols("y ~ a * b", data).fit()
    assert row(fit, "b")[[0, 2]].tolist() == row(fit, "a:b")[[0, 2]].tolist() == [0, 0]
    assert labelled(str(fit.summary()), "Residual skew") == 0


def test_the_cluster_variable_is_named(d):
    fit = ols("y ~ x", d).fit(cov_type="cluster", cov_kwds={"groups": "cl"})
    assert "(by cl)" in " ".join(str(fit.summary()).split())
