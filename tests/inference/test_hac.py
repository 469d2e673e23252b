"""The default HAC test, against its definition with dense matrices."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import linalg, signal, stats

from esl_linear import EslLinearWarning, anova, iv, load, ols
from tests.support import assert_close, words


def rows(units, periods, rho=0.6):
    rng = np.random.default_rng(0)
    y, x, z = signal.lfilter([1], [1, -rho], rng.normal(size=(3, units, periods))).reshape(3, -1)
    unit, t = np.divmod(np.arange(units * periods), periods)
    step = (t >= 0.8 * periods) & (unit % 2 == 0)
    return pd.DataFrame({"y": y, "x": x + z, "z": z, "step": step * 1.0, "unit": unit, "t": t})


def by_definition(data, x, terms):
    """ρ by restricted likelihood on a grid; then each coefficient's standard error and df."""
    y, t, unit = (data[name].to_numpy() for name in ("y", "t", "unit"))

    def correlations(rho):
        return rho ** np.abs(t[:, None] - t) * (unit[:, None] == unit)

    def deviance(rho):
        root = np.linalg.cholesky(correlations(rho))
        white = linalg.solve_triangular(root, np.column_stack([x, y]), lower=True)
        r = np.log(np.abs(np.diag(np.linalg.qr(white, mode="r"))))
        return np.log(np.diag(root)).sum() + r[:-1].sum() + (len(y) - x.shape[1]) * r[-1]

    rho = min(np.arange(20, 95) / 100, key=deviance)
    sigma, m = correlations(rho), np.eye(len(y)) - x @ np.linalg.pinv(x)
    waves = np.sqrt(2 / terms) * np.cos(
        np.pi * np.outer(t + 0.5, range(1, terms + 1)) / (t.max() + 1)
    )
    found = []
    for a in np.linalg.pinv(x)[:2]:
        w = m @ (waves * a[:, None])
        omega = w.T @ sigma @ w
        variance = np.square(y @ w).sum() * (a @ sigma @ a) / np.trace(omega)
        found.append((variance**0.5, np.trace(omega) ** 2 / np.square(omega).sum()))
    return rho, *np.transpose(found)


@pytest.mark.parametrize(("units", "periods", "terms"), [(1, 100, 8), (8, 11, 3)])
def test_it_is_the_corrected_cosine_estimator(units, periods, terms, tmp_path):
    data = rows(units, periods).drop(index=[13, 14] if units > 1 else [])
    x = np.column_stack([data.x, data.step, pd.get_dummies(data.unit)]).astype(float)
    rho, errors, df = by_definition(data, x, terms)
    formula, clock = "y ~ x + step", {}
    if units > 1:
        formula, clock = "y ~ x + step | unit", {"unit": "unit", "time": "t"}
    for source in (data, lambda: [data[:33], data[33:]], dd.from_pandas(data, npartitions=3)):
        fit = ols(formula, source, **clock).fit(cov_type="HAC")
        assert f"correlation {rho:g}" in words(fit.summary())
        assert_close(fit.bse[-2:], errors)
        assert_close(fit.pvalues[-2:], 2 * stats.t.sf(np.abs(fit.tvalues[-2:]), df))
    assert_close(np.diag(fit.cov_params()), fit.bse**2)
    assert_close(fit.f_test("step = 0").pvalue, fit.pvalues["step"])
    fit.save(tmp_path / "fit")
    assert words(load(tmp_path / "fit").summary()) == words(fit.summary())


def test_a_joint_test_does_not_depend_on_how_it_is_written():
    data = rows(1, 300)
    fit = ols("y ~ x + t", data).fit(cov_type="HAC")
    assert_close(fit.f_test("x + t = 0, x = 3 * t").pvalue, fit.f_pvalue)
    assert_close(anova(ols("y ~ 1", data).fit(cov_type="HAC"), fit)["Pr(>F)"][1], fit.f_pvalue)


def test_many_predictions_have_the_degrees_of_freedom_of_single_ones():
    data = rows(1, 60)
    fit = ols("y ~ t", data).fit(cov_type="HAC")
    assert_close(fit.get_prediction(data).conf_int()[:2], fit.get_prediction(data[:2]).conf_int())


def test_a_long_series_is_corrected_from_a_sample_that_keeps_a_short_spell(monkeypatch):
    data = rows(1, 5000).assign(step=lambda d: (d.t >= 4900) * 1.0)
    whole = ols("y ~ x + step", data).fit(cov_type="HAC")
    monkeypatch.setattr("esl_linear._inference.covariance.cosine._USUAL_CELLS", 300_000)
    sampled = ols("y ~ x + step", data).fit(cov_type="HAC")
    chunked = ols("y ~ x + step", lambda: [data[:777], data[777:]]).fit(cov_type="HAC")
    assert_close(sampled.bse, whole.bse, rtol=0.1)
    assert_close(chunked.conf_int(), sampled.conf_int())
    assert sampled.f_test("step = 0").df_denom < 3


def test_with_instruments_the_interval_inverts_the_test():
    data = rows(1, 100)
    fit = iv("y ~ 1 | x ~ z", data).fit(cov_type="HAC")
    low, high = fit.conf_int().loc["x"]
    assert low < fit.params["x"] < high
    assert_close([fit.anderson_rubin(end).pvalue for end in (low, high)], [0.05, 0.05], 1e-6)


@pytest.mark.parametrize("effects", ["", "| unit", "| unit + t"])
def test_a_few_long_units_are_all_in_the_sample(effects, monkeypatch):
    model = ols(f"y ~ x + z {effects}", rows(3, 1500), unit="unit", time="t")
    whole = model.fit(cov_type="HAC").coef_table()
    monkeypatch.setattr("esl_linear._inference.covariance.cosine._USUAL_CELLS", 150_000)
    sampled = model.fit(cov_type="HAC").coef_table()
    assert_close(sampled["std err"], whole["std err"], rtol=0.02)
    assert_close(sampled["df"], whole["df"], rtol=0.25)


@pytest.mark.parametrize("options", [None, {"maxlags": 3}])
@pytest.mark.parametrize("units", [1, 4])
def test_a_dummy_for_one_period_gets_a_remedy_that_allows_autocorrelation(units, options):
    model = ols("y ~ x + I(t == 30)", rows(units, 60), time="t", unit="unit")
    with pytest.warns(EslLinearWarning, match="dummy for one period.*placebo"):
        fit = model.fit(cov_type="HAC", cov_kwds=options)
    assert "nonrobust" not in str(fit.summary())
    assert fit.f_test("x = 0").pvalue == pytest.approx(fit.pvalues["x"])


@pytest.mark.filterwarnings("ignore:.*standard error.*NaN")
def test_a_t_test_without_a_standard_error_has_no_df_as_in_the_summary():
    fit = ols("y ~ x + I(t == 30)", rows(1, 60), time="t").fit(cov_type="HAC")
    assert_close(fit.t_test(np.eye(3)).summary_frame()["df"], fit.coef_table()["df"])


@pytest.mark.parametrize(("formula", "noted"), [("y ~ x", True), ("diff(y) ~ diff(x)", False)])
def test_random_walks_get_a_note_and_their_changes_do_not(formula, noted):
    fit = ols(formula, rows(1, 400, rho=1), time="t").fit(cov_type="HAC")
    assert ("spurious" in str(fit.summary())) == noted


def test_a_response_that_always_rises_in_time_is_not_taken_for_sorted_rows():
    data = rows(1, 60).assign(y=lambda d: d.y.abs().cumsum())
    assert "Neighbouring" in str(ols("y ~ x", data, time="t").fit().summary())


def test_diagnostics_say_how_they_differ_from_the_usual_ones():
    formula = "y ~ x + z + step + t + I(x**2) + I(z**2)"
    fit = ols(formula, rows(1, 60), time="t").fit(cov_type="HAC")
    assert "leaves out 'I(z ** 2)'" in words(fit.breusch_pagan())
    assert "robust covariance" in words(fit.reset())


@pytest.mark.filterwarnings("ignore:Aliased")
def test_anova_and_the_bootstrap_say_why_an_aliased_term_has_no_figures():
    fit = ols("y ~ x + size | unit", rows(8, 10).eval("size = unit**2"), unit="unit").fit()
    assert "There is no test of 'size'" in words(anova(fit, typ=2))
    assert "The figures of 'size' are NaN" in words(fit.bootstrap(reps=20))
