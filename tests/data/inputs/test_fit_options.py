"""Mistaken options of ``fit``, missing cluster labels, and notes that must not mislead."""

import inspect

import numpy as np
import pandas as pd
import polars as pl
import pytest

import esl_linear as esl
from esl_linear import EslLinearError, ols

TUNED = ["ridge", "lasso", "elastic_net", "pcr", "pls", "best_subset", "stepwise"]


@pytest.fixture
def panel():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(360, 4)), columns=list("yxzw"))
    data["firm"], data["year"] = np.divmod(np.arange(360), 9)
    return data.assign(x=data.x + data.z)


def model_of(name, data):
    if name == "iv":
        return esl.iv("y ~ w | x ~ z", data)
    if name == "ols_many":
        return esl.ols_many("y ~ x", data, by="year")
    return getattr(esl, name)("y ~ x + z + w", data)


def printed(fit):
    return " ".join(str(fit.summary()).split())


@pytest.mark.parametrize("name", ["ols", "iv", "ols_many", "lasso", "best_subset"])
@pytest.mark.parametrize("value", [np.array([1, 2]), pd.Series([1, 2]), np.array("HC3"), 10**400])
def test_a_vector_or_a_huge_number_as_any_option_gets_our_own_error(panel, name, value):
    model = model_of(name, panel)
    for option in set(inspect.signature(model.fit).parameters) - {"lam"}:
        with pytest.raises(EslLinearError):
            model.fit(**{option: value})


@pytest.mark.parametrize("name", ["ols", "iv", "ols_many", *TUNED])
def test_every_fit_accepts_textbook_inference(panel, name):
    model = model_of(name, panel)
    assert np.allclose(model.fit(inference="textbook").params, model.fit().params)
    with pytest.raises(EslLinearError, match="textbook"):
        model.fit(inference="usual")


def test_textbook_inference_leaves_classical_tests_as_they_are(panel):
    model = ols("y ~ x", panel)
    assert printed(model.fit(inference="textbook")) == printed(model.fit())


def test_the_error_for_missing_cluster_labels_shows_a_call_that_works(panel):
    data = panel.assign(firm=panel.firm.where(panel.index > 4))
    expected = ols("y ~ x", panel[5:]).fit(cluster="firm").bse
    series, array = data.firm.dropna(), data.firm.to_numpy()
    polars = pl.from_pandas(data)
    for labels, call, rows, subset in [
        ("firm", "subset=pd.notna(data['firm'])", data, pd.notna(data["firm"])),
        ("firm", "subset=pd.notna(data['firm'])", polars, pd.notna(polars["firm"])),
        (series, "subset=labels.dropna().index", data, series.dropna().index),
        (array, "subset=pd.notna(labels)", data, pd.notna(array)),
    ]:
        with pytest.raises(EslLinearError, match="missing for 5 rows") as error:
            ols("y ~ x", data).fit(cluster=labels)
        assert call in str(error.value)
        assert np.allclose(ols("y ~ x", rows, subset=subset).fit(cluster=labels).bse, expected)


def test_a_short_panel_is_told_to_cluster(panel):
    data = panel.assign(y=panel.groupby("firm").y.cumsum())
    declared = ols("y ~ x", data, unit="firm", time="year").fit(cov_type="nonrobust")
    for fit in (declared, ols("y ~ x | firm", data).fit()):
        assert "cluster='firm'" in printed(fit) and "HAC" not in printed(fit)
    text = printed(ols("y ~ x", data).fit())
    assert text.index("cluster=") < text.index("HAC")


@pytest.mark.parametrize("terms", ["g + x", "far + I(far**2)", "far * z", "far * h", "g * x"])
def test_coding_alone_gives_no_note_on_collinearity(panel, terms):
    halves = np.where(panel.index % 2, "b", "c")
    data = pd.concat([panel.assign(g=halves, h=halves, far=panel.w + 100)] * 5, ignore_index=True)
    data.loc[:2, "g"] = "a"  # a rare reference level
    assert "collinear" not in printed(ols(f"y ~ {terms}", data).fit())


def test_the_note_on_collinearity_agrees_with_vif(panel):
    data = panel.assign(near=panel.x + panel.w / 100)
    fit = ols("y ~ x + near + C(year)", data).fit()
    largest = fit.vif().gvif.max()
    assert f"'x', 'near' (variance inflation up to {largest:,.0f})" in printed(fit)
    assert "columns: 'x', 'near'" in printed(ols("y ~ x * z + near", data).fit())
