"""Many fits at once: each is the separate fit, and the pooled tests are limma's and car's."""

import copy
import tracemalloc
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot as plt

import esl_linear as esl
from esl_linear import EslLinearError, EslLinearWarning, ols, ols_many
from tests.support import assert_close, real, reference, words

R = reference("many")
RESPONSES = [f"y{j}" for j in range(5)]
TERMS = ["x + z", "x + g", "x * g", "0 + g + x", "0 + x + z", "x + z + I(x + z) + g", "1"]
COVARIANCES = [{}, {}, *({"cov_type": f"HC{j}"} for j in range(4)), {"cluster": "cl"}]
COVARIANCES += [{"cov_type": "robust"}]
SCALARS = ("nobs", "df_resid", "sigma2", "rsquared")


def table(seed=0, rows=60, offset=0.0, gaps=0.0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(rows, 7)).round(3), columns=["x", "z", *RESPONSES])
    data[RESPONSES] = data[RESPONSES].add(data.x, axis=0).mask(rng.random((rows, 5)) < gaps)
    data[["x", "y0"]] = (data[["x", "y0"]] * 1024).round() / 1024 + offset
    return data.assign(
        g=rng.choice(list("abc"), rows),
        w=rng.uniform(0.5, 2, rows),
        cl=rng.integers(8, size=rows),
        shop=rng.choice(5, rows, p=[0.45, 0.3, 0.15, 0.07, 0.03]),
    ).set_axis(np.arange(rows) * 2)


def assert_each_is_separate(fits, terms, data, parts, weights, options):
    """The separate fits have the columns that all the rows give."""
    whole = ols(f"w ~ {terms}", data.dropna(subset="x")).fit()
    columns = whole.design_matrix(data)
    for key, (rows, response) in parts.items():
        y, w = data.loc[rows, response], data.w[rows] if weights else None
        own = {"cluster": data.cl[rows]} if "cluster" in options else options
        try:
            one = esl.OLS(y, columns.loc[rows], weights=w).fit(**own)
        except EslLinearError:
            one = None
        if one is None or (not one.df_resid and one.nobs < whole.rank):
            assert fits.params.loc[key].isna().all()
            continue
        spread = np.nan_to_num(one.HC0_se.to_numpy()) * 1e-7 if one.df_resid else 1e-7
        found = fits.params.loc[key].to_numpy()
        assert np.isnan(found).tolist() == one.params.isna().tolist()
        assert not ((found - one.params).abs() > 1e-7 * one.params.abs() + 1e-10 + spread).any()
        if y.nunique() == 1 and not terms.startswith("0 + x"):
            assert fits.pvalues.loc[key].isna().all()
            continue
        assert_close(fits.bse.loc[key], one.bse, 1e-6)
        assert_close(fits.pvalues.loc[key], one.pvalues, 1e-5, 1e-9)
        for name in SCALARS[: 3 if terms.startswith("0 + x") else 4]:
            assert_close(getattr(fits, name)[key], getattr(one, name), 1e-7, 1e-14)


settings_of_a_fit = given(
    seed=st.integers(0, 10**6),
    terms=st.sampled_from(TERMS),
    offset=st.sampled_from([0.0, 0.0, 1e9]),
    weights=st.sampled_from([None, "w"]),
    options=st.sampled_from(COVARIANCES),
)
quiet = pytest.mark.filterwarnings("ignore::esl_linear.errors.EslLinearWarning")


def safe_offset(terms, offset):
    """Without an intercept to take it, or in a product, an offset makes the columns collinear."""
    return offset * (terms in ("x + z", "x + g", "1"))


@quiet
@settings(max_examples=30)
@settings_of_a_fit
def test_each_response_is_its_own_fit(seed, terms, offset, weights, options):
    data = table(seed, 30, safe_offset(terms, offset), gaps=seed % 3 * 0.3)
    data["y4"] = 2.5
    fits = ols_many(f"~ {terms}", data, responses=RESPONSES, weights=weights).fit(**options)
    parts = {name: (data.index, name) for name in RESPONSES}
    assert_each_is_separate(fits, terms, data, parts, weights, options)


@quiet
@settings(max_examples=30)
@settings_of_a_fit
def test_each_group_is_its_own_fit(seed, terms, offset, weights, options):
    data = table(seed, 80, safe_offset(terms, offset))
    data.loc[data.index[::9], "y0"] = np.nan
    fits = ols_many(f"y0 ~ {terms}", data, by="shop", weights=weights).fit(**options)
    parts = {key: (rows, "y0") for key, rows in data.groupby("shop").groups.items()}
    assert list(fits) == list(parts)
    assert_each_is_separate(fits, terms, data, parts, weights, options)


@quiet
@settings(max_examples=20)
@settings_of_a_fit
def test_each_window_is_its_own_fit(seed, terms, offset, weights, options):
    data, size = table(seed, 40, safe_offset(terms, offset)), [12, "expanding"][seed % 2]
    data.loc[data.index[3::9], "y0"] = np.nan
    fits = ols_many(f"y0 ~ {terms}", data, window=size, weights=weights).fit(**options)
    first = 11 if size == 12 else 0
    rows = {j: data.index[(j - first) * (size == 12) : j + 1] for j in range(first, 40, 3)}
    parts = {data.index[j]: (own, "y0") for j, own in rows.items()}
    assert fits.params.index.equals(data.index) and fits.params[:first].isna().all(axis=None)
    assert_each_is_separate(fits, terms, data, parts, weights, options)


@pytest.mark.parametrize("column", ["x", "y0"])
def test_an_outlier_that_has_left_the_window_leaves_no_trace(column):
    clean = table(rows=100)
    spoilt = clean.assign(**{column: clean[column].mask(clean.index == 40, 1e12)})
    first, second = (ols_many("y0 ~ x + z", own, window=15).fit() for own in (clean, spoilt))
    assert_close(second.tvalues[35:], first.tvalues[35:], 1e-11)
    assert_close(second.tvalues.loc[50], ols("y0 ~ x + z", spoilt[11:26]).fit().tvalues, 1e-7)


@pytest.mark.parametrize("window", [700, "expanding"])
def test_windows_go_by_time_within_groups_across_slabs(window, monkeypatch):
    monkeypatch.setattr("esl_linear._methods.many.batch.SLAB_CELLS", 16 * 500)
    data = table(rows=6000).assign(t=np.arange(6000), shop=lambda own: own.shop.clip(0, 2))
    fits = ols_many(
        "y0 ~ x + z", data.sample(frac=1, random_state=0), by="shop", window=window, time="t"
    ).fit()
    for _, own in data.groupby("shop"):
        for end in (700, 1001, len(own)):
            rows = own[0 if window == "expanding" else end - 700 : end]
            assert_close(fits.bse.loc[rows.index[-1]], ols("y0 ~ x + z", rows).fit().bse, 1e-10)


@pytest.mark.parametrize("options", COVARIANCES[1:])
@pytest.mark.parametrize("terms", ["x + g", "z * g"])
def test_a_term_has_its_f_test(terms, options):
    data = table(rows=200, gaps=0.1)
    fits = ols_many(f"~ {terms}", data, responses=RESPONSES).fit(**options)
    term = terms.replace("z * g", "z:g").removeprefix("x + ")
    expected = [tuple(ols(f"{y} ~ {terms}", data).fit(**options).f_test(term)) for y in RESPONSES]
    assert_close(fits.table(term)[["F", "p-value"]], expected)


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC1"}, {"cluster": "cl"}])
def test_responses_with_a_bar(options):
    data = table(rows=70, offset=1e9).assign(firm=np.arange(70) // 3)
    data.loc[[0, 2, 30], "y1"] = np.nan
    fits = ols_many("~ x + z | firm + g", data, responses=RESPONSES, weights="w").fit(**options)
    for name in RESPONSES:
        one = ols(f"{name} ~ x + z | firm + g", data, weights="w").fit(**options)
        assert_close(fits.pvalues.loc[name], one.pvalues, 1e-7)
        assert_close([getattr(fits, n)[name] for n in SCALARS], [getattr(one, n) for n in SCALARS])
        assert_close(fits.predict()[name][one.resid.index], one.fittedvalues)


@quiet
@pytest.mark.parametrize("options", [{}, {"cov_type": "HC3"}])
@pytest.mark.parametrize(
    ("formula", "kind"),
    [
        ("~ x + g", {"responses": RESPONSES}),
        ("~ x | g", {"responses": ["z", "w"]}),
        ("y0 ~ x + g", {"by": "shop"}),
        ("y0 ~ x", {"by": ["shop", "g"]}),
    ],
)
def test_chunks_and_dask_give_the_fits_in_memory(formula, kind, options):
    data = table(rows=90, offset=1e9, gaps=0.1).sort_values("shop").reset_index(drop=True)
    whole = ols_many(formula, data, **kind).fit(**options)
    for source in (lambda: (data[j : j + 20] for j in range(0, 90, 20)), dd.from_pandas(data, 2)):
        fits = ols_many(formula, source, **kind).fit(**options)
        assert list(fits) == list(whole)
        assert_close(fits.tvalues, whole.tvalues, 1e-7)
        assert_close(fits[next(iter(fits))].bse, whole.bse.iloc[0])


@pytest.mark.parametrize(
    ("formula", "kind", "key", "rows"),
    [
        ("~ x + g", {"responses": RESPONSES}, "y0", lambda data: data),
        ("y0 ~ x + g", {"by": "shop"}, 1, lambda data: data[data.shop == 1]),
        ("y0 ~ x + g", {"window": 80}, 398, lambda data: data[119 + 1 : 200]),
    ],
)
def test_one_fit_is_like_any_other(formula, kind, key, rows, tmp_path):
    data = table(rows=600, gaps=0.1)
    fits = ols_many(formula, data, weights="w", **kind).fit()
    one, separate = fits[key], ols("y0 ~ x + g", rows(data), weights="w").fit()
    assert type(one) is esl.OLSResults and one.n_dropped == separate.n_dropped
    assert str(one.summary()).split("Notes")[0] == str(separate.summary()).split("Notes")[0]
    assert_close(one.resid, separate.resid)
    assert_close(fits.conf_int().loc[key], separate.conf_int().stack())
    one.save(tmp_path / "fit")
    assert_close(esl.load(tmp_path / "fit").evaluate(data).mse, separate.evaluate(data).mse)
    assert str(copy.deepcopy(fits)) == str(fits)
    with pytest.raises(KeyError, match="label of just one"):
        fits["none"]


def test_predictions():
    data, new = table(rows=400, offset=1e9), table(1, 20, 1e9)
    responses = ols_many("~ x + g", data, responses=RESPONSES).fit()
    assert_close(responses.predict(new)["y1"], responses["y1"].predict(new), 0, 1e-12)
    groups = ols_many("y1 ~ x + g", data, by="cl").fit()
    expected = [groups[cl].predict(new)[row] for row, cl in new.cl.items()]
    assert_close(groups.predict(new), expected, 0, 1e-12)
    with pytest.warns(EslLinearWarning, match="NaN for 20 rows"):
        assert groups.predict(new.assign(cl=99)).isna().all()
    windows = ols_many("y1 ~ x", data, window=30).fit()
    assert_close(windows.predict(new), windows[798].predict(new), 0, 1e-12)
    assert_close(windows.predict()[200], windows[200].fittedvalues[200], 0, 1e-12)


def test_responses_as_a_frame_or_a_matrix():
    data = table()
    expected = ols_many("~ .", data[["x", "z", *RESPONSES]], responses=RESPONSES).fit().params
    for given_ in (
        data[RESPONSES][::-1],
        data[RESPONSES].to_numpy(),
        data[RESPONSES].astype("Float64"),
    ):
        assert_close(ols_many("~ x + z", data, responses=given_).fit().params, expected)
    part = ols_many("~ x", data, responses=data[RESPONSES], subset=data.z > 0).fit()
    assert_close(part.params.loc["y2"], ols("y2 ~ x", data[data.z > 0]).fit().params)


@quiet
@pytest.mark.parametrize("case", ["complete", "gappy", "alike"])
def test_moderated_tests_are_limmas(case):
    data, own = pd.DataFrame({"x": R["x"], "g": [*"abc"] * 4}), R[case]
    fits = ols_many("~ x + g", data, responses=np.array(own["y"], float).T).fit(moderated=True)
    assert_close(fits.tvalues["x"], own["t"], 1e-7)
    assert_close(fits.pvalues["x"], own["p"], 1e-6)
    if case != "gappy":  # for which limma's F takes the complete design's correlations
        assert_close(fits.table("g")["F"], own["F"], 1e-7, 1e-12)
    for method, expected in own["adjusted"].items():
        assert_close(fits.table("x", adjust=method)["adjusted"], expected, 1e-6)


def test_manova_is_cars():
    soils = real("carData/Soils").drop([0, 1])
    soils.loc[19, "N"] = np.nan
    for data in (soils, lambda: [soils[:20], soils[20:]]):
        fits = ols_many(
            "~ Contour * Depth + Conduc", data, responses=["pH", "N", "Dens", "P"]
        ).fit()
        found = fits.manova().loc[R["terms"], ["pillai", "F", "df_num", "df_denom"]]
        assert_close(found, R["pillai"])


def test_one_warning_counts_the_impossible_fits():
    data = table(rows=200).assign(shop=np.minimum(np.arange(200), 3))
    with pytest.warns(EslLinearWarning, match="For 3 of 4 groups .0, 1, 2., no fit") as caught:
        fits = ols_many("y0 ~ x + z", data, by="shop").fit()
    assert len(caught) == 1 and fits.nobs.tolist() == [1, 1, 1, 197]
    assert "197" in words(esl.summary_col(fits))


@pytest.mark.parametrize(
    ("formula", "model", "fit", "message"),
    [
        ("y0 ~ x", {}, {}, "takes responses=, or else"),
        ("~ x", {"responses": RESPONSES, "by": "shop"}, {}, "takes responses=, or else"),
        ("y0 ~ x", {"responses": RESPONSES}, {}, "no left side: '~ x'"),
        ("~ x", {"responses": ["y0", "g"]}, {}, "'g' must be numeric"),
        ("~ x", {"responses": ["y0", "y9"]}, {}, "no column 'y9'"),
        ("~ x", {"responses": ["y0", "x"]}, {}, "a response and a predictor"),
        ("~ x", {"responses": np.ones((5, 60))}, {}, "each of the 60 rows"),
        ("~ x", {"responses": np.full((60, 2), np.inf)}, {}, "is infinite in row 0"),
        ("y0 ~ x | g", {"by": "shop"}, {}, "fixed effects only with responses"),
        ("y0 ~ x", {"by": "shops"}, {}, "Did you mean 'shop'"),
        ("y0 ~ x", {"window": 0}, {}, "window must be a whole number"),
        ("y0 ~ x", {"window": 61}, {}, "longer than"),
        ("y0 ~ x", {"by": "g"}, {"moderated": True}, "is for responses"),
        ("y0 ~ x", {"by": "g"}, {"cluster": "nothing"}, "no column 'nothing'"),
    ],
)
def test_mistakes_have_their_remedy(formula, model, fit, message):
    with pytest.raises(EslLinearError, match=message):
        ols_many(formula, table(), **model).fit(**fit)


def test_plots():
    data = table(rows=200).assign(day=pd.date_range("2020", periods=200))
    rolling = ols_many("y0 ~ x", data, window=30, time="day").fit()
    assert_close(rolling.plot("x").lines[0].get_ydata(), rolling.params["x"][29:])
    groups = ols_many("y0 ~ x", data, by="g").fit()
    assert [t.get_text() for t in groups.plot("x").get_yticklabels()] == ["a", "b", "c"]
    genes = np.random.default_rng(0).normal(size=(200, 300)) + np.outer(data.x, np.arange(300) < 9)
    fits = ols_many("~ x", data, responses=genes).fit()
    marked = fits.plot("x").collections[1].get_offsets()
    assert len(marked) == (fits.table("x")["adjusted"] < 0.05).sum() >= 9
    plt.close("all")


def test_no_matrix_of_responses_by_responses():
    y = np.random.default_rng(0).normal(size=(60, 20_000))
    tracemalloc.start()
    with warnings.catch_warnings(action="error"):
        ols_many("~ x + g", table(), responses=y).fit().table("g")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * y.nbytes


def test_a_factor_in_an_interaction_has_its_type_3_test(penguins):
    fits = ols_many("~ species * sex", penguins, responses=penguins.bill_length_mm).fit()
    expected = esl.anova(ols("bill_length_mm ~ species * sex", penguins).fit(), typ=3)["F"]
    assert_close([fits.table(term)["F"].iloc[0] for term in ("species", "sex")], expected[1:3])


def test_writing_to_the_data_changes_no_fit():
    y = np.random.default_rng(0).normal(size=(60, 3))
    data = pd.DataFrame(y, columns=[*"abc"], copy=False).assign(x=np.arange(60.0))
    models = [ols_many("~ x", data, responses=given_) for given_ in (y, [*"abc"])]
    before = models[0].fit().params.to_numpy()
    y[:], data.loc[:, ["a", "x"]] = 0, 1.0
    for model in models:
        assert_close(model.fit().params, before)


@quiet
@pytest.mark.parametrize("kind", ["groups", "responses"])
def test_one_fit_on_chunks_has_the_means_of_its_own_rows(kind):
    data = table(rows=200).sort_values("shop").eval("x = x + 3 * shop").reset_index(drop=True)
    data["y0"] = data.y0.where(data.shop == 1)
    formula, options, key = ("y1 ~ x * g", {"by": "shop"}, 1)
    if kind == "responses":
        formula, options, key = ("~ x * g", {"responses": ["y0", "y1"]}, "y0")
    separate = ols(f"{'y1' if key == 1 else key} ~ x * g", data[data.shop == 1]).fit()
    for source in (lambda: (data[j : j + 50] for j in range(0, 200, 50)), dd.from_pandas(data, 2)):
        one = ols_many(formula, source, **options).fit()[key]
        assert_close(esl.anova(one, typ=3)["F"], esl.anova(separate, typ=3)["F"])
        for method in ("marginal_means", "marginal_effects"):
            found, expected = (getattr(fit, method)("g").summary_frame() for fit in (one, separate))
            assert_close(found["estimate"], expected["estimate"])
