"""Frequency weights give every figure of the data with each row repeated."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import esl_linear.api as sm
from esl_linear import (
    OLS,
    WLS,
    EslLinearError,
    EslLinearWarning,
    anova,
    cross_validate,
    load,
    ols,
    summary_col,
    wls,
)
from esl_linear._inference.residual_shape import residual_shape
from tests.support import save_whole


def table(seed=0, size=48):
    random, place = np.random.default_rng(seed), np.arange(size)
    data = pd.DataFrame(random.normal(size=(size, 3)), columns=["x", "z", "y"])
    return data.assign(
        y=data.y + data.x,
        z=data.z.where(place != 7),
        g=np.array(list("abc"))[place % 3],
        cl=place % 7,
        firm=np.where(place < 4, 10 + place, place % 5),  # four levels with one row each
        w=random.uniform(0.5, 2, size),
        n=np.r_[1, 2, 3, 0, random.integers(0 if seed % 2 else 1, 5, size - 4)],
    )


def repeated(data):
    return data.loc[data.index.repeat(data.n)]


def fields(answer, *names):
    return np.hstack([np.ravel(getattr(answer, name)) for name in names])


def numbers(estimates):
    return estimates.summary_frame().select_dtypes("number")


def smaller(fit, refit):
    return refit("y ~ z" + "".join(fit.model.formula.partition(" |")[1:]))


def influence(fit):
    found = fit.get_influence()
    more = [found.resid_press, found.cov_ratio, found.cooks_distance[1]]
    return np.column_stack([found.summary_frame(), *more])


ATTRIBUTES = """
    params bse tvalues zscores pvalues nobs rss ssr ess rsquared rsquared_adj sigma2 scale
    mse_resid mse_model mse_total rank df_model df_resid fvalue f_pvalue llf aic aicc bic use_t
    HC0_se HC1_se HC2_se HC3_se k_constant centered_tss uncentered_tss normalized_cov_params
    condition_number rsquared_within loocv""".split()  # noqa: SIM905
NEW = table(99).dropna().assign(x=lambda d: d.x / 9, firm=1)
WHOLE = {
    "inverse_predict": lambda fit, _: fit.inverse_predict(1, at={"g": "a"}).summary_frame(),
    **{name: lambda fit, _, name=name: getattr(fit, name, 0) for name in ATTRIBUTES},
    "aliased": lambda fit, _: len(fit.aliased),
    "conf_int": lambda fit, _: fit.conf_int(),
    "cov_params": lambda fit, _: fit.cov_params(),
    "coef_table": lambda fit, _: fit.coef_table(standardized=True),
    "t_test": lambda fit, _: fields(fit.t_test("z = 1"), "effect", "sd", "pvalue"),
    "f_test": lambda fit, _: fields(fit.f_test("g"), "fvalue", "pvalue", "df_denom"),
    "wald_test": lambda fit, _: fit.wald_test("g", use_f=False).pvalue,
    "predict": lambda fit, _: fit.predict(NEW),
    "design_matrix": lambda fit, _: fit.design_matrix(NEW),
    "get_prediction": lambda fit, _: fit.get_prediction(NEW).summary_frame(),
    "vif": lambda fit, _: fit.vif(),
    "fixed_effects": lambda fit, _: fit.fixed_effects()["firm"],
    "marginal_means": lambda fit, _: numbers(fit.marginal_means("g")),
    "marginal_effects": lambda fit, _: numbers(fit.marginal_effects("x", by="g")),
    "observed means": lambda fit, _: numbers(fit.marginal_means("g", weights="observed")),
    "delta_method": lambda fit, _: numbers(fit.delta_method(lambda b: b["z"] ** 2)),
    "breusch_pagan": lambda fit, _: fields(fit.breusch_pagan(), "statistic", "pvalue"),
    "reset": lambda fit, _: fields(fit.reset(), "fvalue", "pvalue"),
    "get_robustcov_results": lambda fit, _: fit.get_robustcov_results("HC2").bse,
    "compare_f_test": lambda fit, refit: fit.compare_f_test(smaller(fit, refit)),
    "compare_lr_test": lambda fit, refit: fit.compare_lr_test(smaller(fit, refit)),
    "anova": lambda fit, _: anova(fit, typ=2).select_dtypes("number"),
    "summary": lambda fit, _: np.delete(
        residual_shape(fit._fit), [3, 4]
    ),  # all but serial correlation
}
BY_ROW = {
    **{
        name: lambda fit, name=name: getattr(fit, name)
        for name in ("resid", "fittedvalues", "wresid", "resid_pearson", "leverage")
    },
    "model": lambda fit: np.column_stack([fit.model.weights, fit.model.endog, fit.model.exog]),
    "get_influence": influence,
    "outlier_test": lambda fit: fit.outlier_test(),
    "intervals": lambda fit: fit.get_prediction().summary_frame(),
}
REFUSED = {
    "hat_matrix": lambda fit: fit.hat_matrix(),
    "resid_cov": lambda fit: fit.resid_cov(),
    "breusch_godfrey": lambda fit: fit.breusch_godfrey(),
    "HAC": lambda fit: fit.get_robustcov_results("HAC", maxlags=1),
    "random folds": lambda fit: cross_validate(fit.model),
}
TESTED_BELOW = {
    "bootstrap",
    "evaluate",
    "save",
    "wild_bootstrap",
    "n_dropped",
    "cov_type",
    "plot_diagnostics",
}
DRAWN_FROM_THE_ABOVE = {"plot_coefficients", "plot_effect", "plot_partial"}

FORMULAS = [
    "y ~ x * g + z",
    "y ~ 0 + standardize(x) + z + g",
    "y ~ poly(x, 2) + z + g",
    "y ~ x + z + g | firm",
    "y ~ center(x) + z + g | firm + cl",
]
COVARIANCES = [
    {},
    *({"cov_type": kind} for kind in ("HC1", "HC3")),
    *({"cov_type": "cluster", "cov_kwds": {"groups": by}} for by in ("cl", ["cl", "firm"])),
]


def outcome(ask, *args):
    try:
        return np.asarray(ask(*args), float)
    except EslLinearError as error:
        return str(error)[:25]


def assert_same(found, expected, name):
    if isinstance(found, str) or isinstance(expected, str):
        assert str(found) == str(expected), name
    else:
        assert_allclose(found, expected, rtol=1e-6, atol=1e-9, err_msg=name)


def held(data, where):
    if where == "dask":
        return pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=2)
    return (lambda: [data[:3], data[3:4], data[4:]]) if where == "chunks" else data


@pytest.mark.filterwarnings("ignore::esl_linear.EslLinearWarning")
@pytest.mark.parametrize("where", ["memory", "chunks", "dask", "file"])
def test_every_result_equals_that_of_the_repeated_rows(where, tmp_path):
    @settings(max_examples={"memory": 12, "dask": 1}.get(where, 4), deadline=None, derandomize=True)
    @given(
        st.integers(0, 50),
        st.sampled_from(FORMULAS),
        st.sampled_from(COVARIANCES),
        st.sampled_from(["w", None]),
    )
    def check(seed, formula, covariance, weights):
        data = table(seed)

        def fitter(rows, **options):
            def fitted(text):
                fit = ols(text, held(rows, where), weights=weights, **options).fit(**covariance)
                if where == "file":
                    save_whole(fit, tmp_path / "fit")
                return load(tmp_path / "fit") if where == "file" else fit

            return fitted

        fitters = fitter(data, freq_weights="n"), fitter(repeated(data))
        counted, plain = (fitted(formula) for fitted in fitters)
        for name, ask in WHOLE.items():
            assert_same(outcome(ask, counted, fitters[0]), outcome(ask, plain, fitters[1]), name)
        errors = counted.evaluate(held(NEW, where)), plain.evaluate(repeated(NEW))
        assert_allclose(*(fields(error, "mse", "se", "nobs") for error in errors))
        for name, ask in BY_ROW.items() if where == "memory" else ():
            found = outcome(ask, counted)
            if not isinstance(found, str):
                found = found.repeat(data.n[counted.resid.index], axis=0)
            assert_same(found, outcome(ask, plain), name)

    check()


def test_no_public_member_is_overlooked():
    fit = ols("y ~ x", table(), freq_weights="n").fit()
    known = {*WHOLE, *BY_ROW, *REFUSED, *TESTED_BELOW, *DRAWN_FROM_THE_ABOVE}
    known |= {"sphericity", "variance_components"}  # they need Error(), which takes no counts
    assert [name for name in dir(fit) if not name.startswith("_") and name not in known] == []


@pytest.mark.parametrize("name", REFUSED)
def test_what_tells_copies_apart_is_refused(name):
    with pytest.raises(EslLinearError, match="cannot be used with freq_weights"):
        REFUSED[name](ols("y ~ x", table(), freq_weights="n").fit())


@pytest.mark.parametrize(
    "term",
    [
        "bs(x, df=6)",
        "ns(x, df=4, lower_bound=-1)",
        "cr(x, df=4, constraints='center')",
        "te(cr(x, df=3), cc(w, df=3), constraints='center')",
        "scale(x, ddof=1)",
    ],
)
def test_transforms_count_the_copies(term):
    data = table(1)
    counted, plain = ols(f"y ~ {term}", data, freq_weights="n"), ols(f"y ~ {term}", repeated(data))
    assert_allclose(counted.fit().coef_table(), plain.fit().coef_table(), rtol=1e-7)


@pytest.mark.parametrize("term", ["I(x - x.mean())", "x.rank()", "x.shift()"])
def test_other_terms_that_look_across_rows_are_refused(term):
    with pytest.raises(EslLinearError, match="whatever its freq_weights"):
        ols(f"y ~ {term}", table(), freq_weights="n")


@pytest.mark.parametrize("count", [1.5, -1, np.inf])
def test_counts_are_whole(count):
    with pytest.raises(EslLinearError, match=r"whole number.*use weights="):
        OLS([1, 2, 4], [1, 1, 1], freq_weights=[1, count, 2])


def test_every_way_to_make_a_model_takes_counts():
    data = table()[["y", "x", "n"]]
    x, expected = sm.add_constant(data.x), ols("y ~ x", repeated(data)).fit().bse
    models = [
        *(kind(data.y, x, freq_weights=data.n) for kind in (OLS, WLS, sm.OLS, sm.WLS)),
        *(make("y ~ .", data, freq_weights="n") for make in (OLS.from_formula, sm.formula.ols)),
        wls("y ~ .", data, 1, freq_weights=data.n),
    ]
    for model in models:
        assert_allclose(model.fit().bse, expected)


def test_the_summary_gives_n_and_the_rows():
    data = table()
    fit = ols("y ~ x", data, freq_weights="n").fit()
    text = " ".join(str(fit.summary()).split())
    assert f"N (sum of counts) {data.n.sum()}" in text
    assert "Rows used 47" in text
    assert "Durbin" not in text
    assert (fit.n_dropped, fit.cov_type) == (1, "nonrobust")
    assert "counts of 47 rows" in str(summary_col([fit]))


def test_counts_are_not_precisions_to_anova():
    small = ols("y ~ 1", table(), weights="n").fit()
    with pytest.raises(EslLinearError, match="different freq_weights"):
        anova(small, ols("y ~ x", table(), freq_weights="n").fit())


def test_named_folds_and_constraints():
    counted, plain = (
        ols("y ~ x + w", table(), freq_weights="n"),
        ols("y ~ x + w", repeated(table())),
    )
    errors = (cross_validate(model, folds="cl") for model in (counted, plain))
    assert_allclose(*(fields(error, "mse", "se", "nobs") for error in errors))
    assert_allclose(*(m.fit_constrained("x = w", cov_type="HC3").bse for m in (counted, plain)))


def test_held_out_rows_without_counts_draw_a_warning():
    fit = ols("y ~ x", table(), freq_weights="n").fit()
    with pytest.warns(EslLinearWarning, match="each counts once"):
        assert fit.evaluate(NEW[["x", "y"]]).nobs == len(NEW)


def test_huge_counts_and_fewer_rows_than_columns():
    cells = pd.DataFrame(
        {"x": [0, 0, 1, 1], "y": [0, 1, 0, 1], "n": np.array([3, 1, 1, 1]) * 10**11}
    )
    fit = ols("y ~ x", cells, freq_weights="n").fit(cov_type="HC0")
    assert_allclose(fit.bse["x"] ** 2, 3 / 16 / 4e11 + 1 / 4 / 2e11)  # two binomial shares
    assert "600,000,000,000" in str(fit.summary())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert ols("y ~ x", cells[1:3], freq_weights="n").fit().pvalues.isna().all()
    assert "perfect" in str(caught[0].message)


def test_the_quantile_plot_has_every_copy():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    models = ols("y ~ x", table(), freq_weights="n"), ols("y ~ x", repeated(table()))
    figures = [model.fit().plot_diagnostics() for model in models]
    drawn = [[*f.axes[1].collections, *f.axes[1].lines][0] for f in figures]
    assert_allclose(
        *(a.get_offsets() if hasattr(a, "get_offsets") else a.get_xydata() for a in drawn)
    )
    pyplot.close("all")


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x | firm"])
def test_the_wild_bootstrap(formula):
    models = ols(formula, table(), freq_weights="n"), ols(formula, repeated(table()))
    tests = [model.fit(cluster="cl").wild_bootstrap("x = 1", reps=199) for model in models]
    assert_allclose(*(np.append(test.conf_int(), test.pvalue) for test in tests), rtol=1e-6)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + z | cl + h"])
def test_few_clusters_are_judged_as_with_the_repeated_rows(d, formula, weights):
    data = d.assign(n=1 + np.arange(24) ** 2 % 7)
    counted = ols(formula, data, weights=weights, freq_weights="n")
    repeated = ols(formula, data.loc[data.index.repeat(data["n"])], weights=weights)
    fits = [model.fit(cov_type="CR2", cluster="cl") for model in (counted, repeated)]
    np.testing.assert_allclose(*(fit.coef_table() for fit in fits), rtol=1e-8)
    np.testing.assert_allclose(*(fit.f_pvalue for fit in fits), rtol=1e-8)
    notes = [
        str(model.fit(cov_type="cluster", cluster="cl").summary(slim=True))
        for model in (counted, repeated)
    ]
    found = [re.findall(r"Few clusters inform.*narrow", " ".join(text.split())) for text in notes]
    assert found[0] == found[1] != []
