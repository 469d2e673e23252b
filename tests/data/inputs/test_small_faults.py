"""Work that must end, other libraries' conventions, and small faults."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as their_smf
from markdown_it import MarkdownIt
from sklearn.feature_selection import RFE
from sklearn.model_selection import cross_val_score

import esl_linear.api as sm
from esl_linear import cross_validate, ols, split, summary_col
from esl_linear.sklearn import LinearModel
from tests.formula.design.support import refused, warned
from tests.support import assert_close


def test_cr2_approximates_the_df_of_an_f_that_costs_too_much(monkeypatch):
    rng = np.random.default_rng(0)
    data = {
        "y": rng.normal(size=3000),
        "f": np.arange(3000) % 40,
        "c": rng.integers(200, size=3000),
    }
    exact = ols("y ~ C(f)", data).fit(cov_type="CR2", cluster="c").f_test("C(f)")
    monkeypatch.setattr("esl_linear._inference.covariance.satterthwaite._MOST_WORK", 0)
    quick = ols("y ~ C(f)", data).fit(cov_type="CR2", cluster="c").f_test("C(f)")
    assert quick.df_denom != exact.df_denom
    assert quick.df_denom == pytest.approx(exact.df_denom, rel=0.05)


def test_too_much_work_is_refused(d):
    fit = ols("y ~ x + z", d).fit(cluster="cl")
    with refused("reps must be"):
        fit.wild_bootstrap("x = 0", reps=10**9)
    with refused("comparisons are too many"):
        fit.marginal_means("x", at={"x": np.arange(500)}).compare()
    with refused("cov() would have"):
        fit.marginal_means(["x", "z"], at={"x": np.arange(101), "z": np.arange(100)}).cov()


@pytest.mark.filterwarnings("ignore:Aliased")
def test_dummies_in_scikit_learn(d):
    x = pd.get_dummies(d[["x", "g"]].assign(g=d.g.mask(d.index == 0, "rare")), drop_first=True)
    model = LinearModel().fit(x[1:], d.y[1:])
    assert_close(model.predict(x), model.intercept_ + x.to_numpy(float) @ model.coef_)
    assert np.isfinite(cross_val_score(LinearModel(), x, d.y, cv=3)).all()
    assert RFE(LinearModel(), n_features_to_select=2).fit(x, d.y).support_.sum() == 2
    assert len(LinearModel("I(g_b | g_c)").fit(x, d.y).results_.params) == 2


def test_an_address_in_a_markdown_note(d):
    address = "https://example.org/a_b_c?x=1&y=2#part_1"
    table = summary_col([ols("y ~ x", d).fit()], notes=f"See {address}. *Not* <b>bold</b>")
    html = MarkdownIt().render(table.as_markdown())
    assert f'href="{address.replace("&", "&amp;")}"' in html
    assert "*Not* &lt;b&gt;" in html


def test_what_statsmodels_tutorials_read(d):
    ours, theirs = (api.ols("y ~ x + g", d) for api in (sm.formula, their_smf))
    pd.testing.assert_frame_equal(ours.data.frame, theirs.data.frame)
    pd.testing.assert_frame_equal(ours.data.orig_exog, theirs.data.orig_exog)
    options = {"cov_type": "fixed scale", "cov_kwds": {"scale": 2}}
    for name in ("bse", "pvalues", "fvalue"):
        assert_close(*(getattr(model.fit(**options), name) for model in (ours, theirs)))
    table = ours.fit().get_influence().summary_table().to_frame()
    assert_close(table["hat diag"], theirs.fit().get_influence().hat_matrix_diag)


@pytest.mark.parametrize("name", ["GLS", "RLM", "graphics", "Logit"])
def test_names_that_we_lack_say_where_to_go(name):
    with pytest.raises(AttributeError, match="import statsmodels"):
        getattr(sm, name)


def test_tables(d):
    fits = [ols(formula, d).fit() for formula in ("y ~ x", "z ~ x")]
    info = {"p": lambda fit: fit.t_test("x = 1").pvalue}
    text = " ".join(str(summary_col(fits, info_dict=info, float_format="%.2f", test=d)).split())
    assert f"p {float(fits[0].t_test('x = 1').pvalue):.2f} " in text
    assert "Test error cannot be compared" in text


def test_groups_are_dealt_alike_in_any_order_of_the_rows(d):
    shuffled = d.sample(frac=1, random_state=1)
    errors = [
        cross_validate(ols("y ~ x", rows), folds=3, groups="cl").mse for rows in (d, shuffled)
    ]
    assert errors[0] == pytest.approx(errors[1], rel=1e-12)
    assert set(split(d, groups="cl")[0].cl) == set(split(shuffled, groups="cl")[0].cl)


def test_a_note_advises_nothing_that_is_refused(d):
    with warned("Aliased"):
        fit = ols("y ~ x + near + I(2 * x)", d.assign(near=d.x + d.z / 100)).fit()
    assert "Nearly collinear" in str(fit.summary()) and "vif()" not in str(fit.summary())


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda d, fit: fit.f_test(""), "empty"),
        (lambda d, fit: fit.marginal_means("g").compare(reference=np.array(["a", "b"])), "level"),
        (lambda d, fit: fit.marginal_means("g").compare(adjust=np.array([1, 2])), "adjust"),
        (lambda d, fit: fit.t_test("x = 0", adjust=np.array([1, 2])), "adjust"),
        (lambda d, fit: fit.model.fit(cluster=d.cl.map(lambda c: [c])), "hold lists"),
        (lambda d, fit: ols("y ~ x", d, subset=np.ones((24, 2), bool)), "subset takes"),
        (lambda d, fit: ols("y ~ x", d, freq_weights=True), "names no weights"),
        (lambda d, fit: ols("y ~ fit.fittedvalues", d), "assign(new=fit.fittedvalues)"),
        (lambda d, fit: fit.model.fit_constrained("x >= 0"), "inequality"),
        (lambda d, fit: ols("y ~ i(t, x)", d), "C(year):x"),
    ],
)
def test_errors_name_the_cause(d, call, words):
    with refused(words):
        call(d, ols("y ~ x + g", d).fit())
