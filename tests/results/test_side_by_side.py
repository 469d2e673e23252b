"""summary_col."""

import csv
import io

import pandas as pd
import pytest

from esl_linear import EslLinearError, EslLinearWarning, best_subset, lasso, ols, ridge, summary_col


def cells(summary):
    return {row[0]: row[1:] for row in csv.reader(io.StringIO(summary.as_csv()))}


def prose(summary):
    return " ".join(str(summary).split())


def test_each_column_holds_its_own_fit(d):
    small, large = ols("y ~ z", d).fit(), ols("y ~ x + z", d).fit(cov_type="HC3")
    summary = summary_col([small, large], model_names=iter(["small", "large"]))
    table = cells(summary)
    assert table["x"] == ["", str(large.params["x"])]
    assert table["std err of z"] == [str(small.bse["z"]), str(large.bse["z"])]
    assert table["AIC"] == [str(small.aic), str(large.aic)]
    assert "large: The covariance is heteroscedasticity-robust (HC3)." in prose(summary)
    assert "different" not in prose(summary)
    assert "*" not in prose(summary)


def test_stars_follow_the_p_values(d):
    fit = ols("y ~ x + z + k + h", d).fit(cov_type="HC0")
    table = cells(summary_col([fit], stars=True))
    marks = {name: table[name][0].count("*") for name in fit.params.index}
    assert marks == {name: sum(p < a for a in (0.1, 0.05, 0.01)) for name, p in fit.pvalues.items()}
    assert len(set(marks.values())) > 2


def test_shrunken_and_selected_fits_show_only_what_is_true_of_them(d):
    fits = {
        "ridge": ridge("y ~ x + z", d).fit(lam=5),
        "subset": best_subset("y ~ x + z", d).fit(size=1),
        "lasso": lasso("y ~ x + z", d).fit(fraction=0.9),
    }
    summary = summary_col(fits, stars=True)
    table, slopes = cells(summary), [str(fit.params["x"]) for fit in fits.values()]
    assert table["x"] == [slopes[0], slopes[1] + "***", slopes[2]]
    assert table["std err of z"] == [str(fits["ridge"].bse["z"]), "", ""]
    assert "ridge: The estimates are biased" in prose(summary)
    assert "allow for the choice of terms" in prose(summary)
    assert "different" not in prose(summary)


def test_it_says_which_fits_share_their_rows(d):
    fits = [ols("y ~ x", rows).fit() for rows in (d, d[1:], d[:-1], d[1:].iloc[::-1])]
    text = prose(summary_col(fits))
    assert "(1) and (2) were fitted on different rows" in text
    assert "can be compared only among (2), (4)." in text
    assert "different rows" in prose(summary_col(fits[1:3]))


def test_differing_responses_head_their_columns(d):
    fits = [ols("y ~ x", d).fit(), ols("z ~ x", d[1:], weights="w").fit()]
    text = prose(summary_col(fits))
    assert "(1) y (2) z" in text
    assert "(2): The fit is weighted." in text
    assert "A: Yield B: z" in prose(summary_col(dict(zip("AB", fits)), labels={"y": "Yield"}))


@pytest.mark.parametrize("names", [["a"], "ab", 2])
def test_it_needs_a_name_for_each_fit(d, names):
    with pytest.raises(EslLinearError, match="list of 2 names"):
        summary_col([ols("y ~ x", d).fit()] * 2, model_names=names)


def test_it_needs_fits(d):
    with pytest.raises(EslLinearError, match="at least one fit"):
        summary_col([])
    with pytest.raises(EslLinearError, match=r"Call \.fit\(\)"):
        summary_col([ols("y ~ x", d)])


def stubs(summary):
    """The names of the rows, less those of the standard errors."""
    rows = list(csv.reader(io.StringIO(summary.as_csv())))
    start = next(i for i, row in enumerate(rows) if any(row[1:])) + 1
    return [row[0] for row in rows[start:] if any(row[1:]) and not row[0].startswith("std err")]


@pytest.fixture
def fits(d):
    return [ols(f, d).fit() for f in ("y ~ x", "y ~ x * z + g", "y ~ z * x + C(g) + C(cl)")]


def test_a_hidden_factor_gets_one_row_however_it_is_spelt(fits):
    summary = summary_col(fits, drop=["Intercept", "g", "C(cl)"], stats=["nobs"])
    assert stubs(summary) == ["x", "z", "x:z", "g", "C(cl)", "N"]
    assert cells(summary)["g"] == ["no", "yes", "yes"]
    assert cells(summary)["C(cl)"] == ["no", "no", "yes"]
    assert summary == summary_col(fits, keep=["z : x", "x", "z"], stats=["nobs"])


def test_a_factor_that_shows_a_level_has_no_row_of_its_own(fits):
    assert stubs(summary_col(fits[1], keep="g", drop="g[T.b]", stats=[])) == [
        "g[T.c]",
        "x and 2 more",
    ]


def test_a_column_names_both_its_trend_and_its_factor(d):
    fits = [ols("y ~ x + cl", d).fit(), ols("y ~ x + C(cl)", d).fit()]
    assert stubs(summary_col(fits, keep=["cl"], stats=[]))[:3] == ["cl", "C(cl)[T.1]", "C(cl)[T.2]"]
    hidden = summary_col(fits, drop="cl", stats=[])
    assert not [stub for stub in stubs(hidden) if "[T." in stub]
    assert cells(hidden)["C(cl)"] == ["no", "yes"]


def test_either_order_of_an_interaction_is_one_row(d):
    fits = [ols(f, d).fit() for f in ("y ~ g * h * x", "y ~ x * h * g")]
    summary = summary_col(fits, stats=[])
    assert stubs(summary) == list(fits[0].params.index)
    for name, value in fits[0].params.items():
        assert list(map(float, cells(summary)[name])) == pytest.approx([value] * 2)


def test_either_order_of_an_interaction_works_in_a_hypothesis(d):
    fit = ols("y ~ x * z + C(g, Treatment('b')) * x", d.assign(g=d["g"].replace("c", "c:d"))).fit()
    dummy = "C(g, Treatment('b'))[T.c:d]"
    expected = 2 * fit.params["x:z"] - fit.params[f"{dummy}:x"]
    for given in (f"2*z:x - x:{dummy} = 0", pd.Series({"z:x": 2, f"x:{dummy}": -1})):
        assert fit.t_test(given).effect.tolist() == pytest.approx([expected])
    with pytest.raises(EslLinearError, match="named twice"):
        fit.t_test(pd.Series({"z:x": 1, "x:z": 1}))


def test_regressor_order(fits):
    order = {"regressor_order": ["z", "g[T.c]"], "stats": []}
    rest = ["Intercept", "g[T.b]", "x", "x:z"]
    assert stubs(summary_col(fits[1], **order)) == ["z", "g[T.c]", *rest]
    assert stubs(summary_col(fits[1], **order, drop_omitted=True)) == ["z", "g[T.c]", "x, x:z"]
    with pytest.warns(EslLinearWarning, match="'zz', which is no term"):
        assert stubs(summary_col(fits[0], regressor_order=["zz", "x"]))[0] == "x"


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"x": "Dose"}, {"Dose", "I(Dose ** 2)", "Dose × C(g)[T.b]", "C(g)[T.b]"}),
        ({"g": "Group"}, {"Group: b", "x × Group: c", "I(x ** 2)"}),
        ({"C(g)[T.b]": "B", "g": "Group"}, {"B", "x × B", "Group: c"}),
        ({"C(g):x": "Slope", "C(g)[T.c]:x": "Steep"}, {"Slope: b", "Steep"}),
        ({"I(x**2)": "Square", "big": "Big", "nobs": "Rows"}, {"Square", "x", "Big", "Rows"}),
    ],
)
def test_labels(d, labels, expected):
    fit = ols("y ~ x * C(g) + I(x**2) + big", d.assign(big=d["k"] > d["k"].median())).fit()
    assert expected <= set(stubs(summary_col(fit, labels=labels)))


def test_each_statistic_is_the_fits_own(fits):
    fit = fits[1]
    low, high = fit.conf_int().loc["z"]
    expected = {
        "se": f"({fit.bse['z']:.2f})",
        "t": f"({fit.tvalues['z']:.2f})",
        "p": "(<0.01)",
        "ci": f"[{low:.2f}, {high:.2f}]",
        None: "---",
    }
    for statistic, under in expected.items():
        text = prose(summary_col(fit, keep="z", statistic=statistic, float_format="%.2f"))
        assert f"z {fit.params['z']:.2f} {under}" in text
        assert f"R-squared {fit.rsquared:.2f} " in text
        assert "N 24 " in text
    pvalue = cells(summary_col(fit, statistic="p"))["p-value of z"]
    assert pvalue == [str(fit.pvalues["z"])]


def test_a_column_has_one_notation(d):
    summary = summary_col(ols("y ~ I(x * 1e9)", d).fit(), stats=[], title=False, notes=False)
    assert prose(summary).count("e+") + prose(summary).count("e-") == 4
    text = prose(summary_col(ols("y ~ I(x * 1e6)", d).fit()))
    assert " 0.000001292 " in text
    assert "e+" not in text


def test_stars_take_thresholds(fits):
    summary, levels = summary_col(fits[1], stars=(0.001, 0.2)), (0.2, 0.001)
    for name, p in fits[1].pvalues.items():
        assert cells(summary)[name][0].count("*") == sum(p < level for level in levels)
    assert "* p < 0.2, ** p < 0.001." in prose(summary)


def test_extra_rows(d):
    fits = [ols("y ~ x", d[:16]).fit(), lasso("y ~ x + z", d[:16]).fit(fraction=0.5)]
    info = {"N": lambda fit: f"{fit.nobs} rows", "F": lambda fit: fit.fvalue, "Z": [False, True]}
    summary = summary_col(fits, stats=["nobs", "llf"], info_dict=info, test=d[16:])
    table = cells(summary)
    assert stubs(summary).count("N") == 1
    assert table["N"] == ["16 rows"] * 2
    assert table["F"] == [str(fits[0].fvalue), ""]
    assert table["Z"] == ["no", "yes"]
    for i, fit in enumerate(fits):
        squares = (d["y"][16:] - fit.predict(d[16:])) ** 2
        assert float(table["Test error"][i]) == pytest.approx(squares.mean())
        assert float(table["Std err of test error"][i]) == pytest.approx(squares.sem())
    assert "on 8 held-out rows" in prose(summary)


def test_test_errors_on_different_rows_are_noted(d, fits):
    assert "(24, 23 of them)" in prose(summary_col(fits[:2], test=d.assign(z=d["z"][1:])))


def test_info_dict_by_class_of_model(d):
    fits = [ols("y ~ x", d).fit(), lasso("y ~ x + z", d).fit(fraction=0.5)]
    info = {"A": lambda fit: 1, type(fits[0].model).__name__: {"B": lambda fit: 2}}
    table = cells(summary_col(fits, info_dict=info))
    assert (table["A"], table["B"]) == (["", "1"], ["2", ""])


def test_the_users_text_stays_text(fits):
    text = "=<b>&_"
    options = {"labels": {"x": text}, "info_dict": {text + "!": [text]}}
    summary = summary_col(fits[0], **options, title=text, notes=text)
    assert summary.as_html().count("=&lt;b&gt;&amp;_") == 5
    assert summary.as_latex().count(r"=\textless{}b\textgreater{}\&\_") == 5
    assert summary.as_markdown().count(r"=&lt;b&gt;&amp;\_") == 5
    assert summary.as_csv().count("'" + text) == 5


def test_a_note_for_all_columns_appears_once_and_names_the_clusters(d):
    cluster = {"cov_type": "cluster", "cov_kwds": {"groups": "cl"}}
    fits = [ols(f, d).fit(**cluster) for f in ("y ~ x", "y ~ x + C(cl)")]
    text = prose(summary_col(fits, keep="x", labels={"cl": "Class effects"}))
    assert "by class (" in prose(summary_col(fits[0], labels={"cl": "class"}))
    assert f"2. Standard errors are clustered by cl ({d.cl.nunique()} clusters)." in text
    assert text.count("clustered by") == 1 and "are the clusters" not in text
    assert "(2): The standard error of 'Intercept'" in prose(summary_col(fits))


def test_a_row_with_different_reference_levels_is_noted(d):
    turned = d.assign(g=pd.Categorical(d["g"], ["b", "a", "c"]))
    fits = [ols("y ~ x + g", rows).fit() for rows in (d, turned, d)]
    assert "reference level of g differs: a in (1), (3); b in (2)." in prose(summary_col(fits))
    assert "reference" not in prose(summary_col(fits, drop="g"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": ["C(cll)"]}, r"keep has 'C\(cll\)'.*Did you mean 'C\(cl\)'"),
        ({"drop": "intercept"}, "Did you mean 'Intercept'"),
        ({"drop": [1]}, "list of names"),
        ({"labels": {"X": "Dose"}}, "Did you mean 'x'"),
        ({"labels": ["Dose"]}, "must be a dict"),
        ({"stats": ["rsqared"]}, "Did you mean 'rsquared'"),
        ({"stats": ["params"]}, "not a number"),
        ({"stars": (5, 1)}, "between 0 and 1"),
        ({"stars": "no"}, "True or False"),
        ({"statistic": "z"}, "not valid"),
        ({"float_format": "{:.3f}"}, "float_format"),
        ({"drop_omitted": True}, "needs regressor_order"),
        ({"info_dict": {"A": ["yes"]}}, "list of 3 values"),
        ({"info_dict": {"A": "yes"}}, "list of 3 values"),
        ({"title": 1}, "title must be text"),
        ({"notes": [1]}, "notes must be text"),
    ],
)
def test_bad_options(fits, options, message):
    with pytest.raises(EslLinearError, match=message):
        summary_col(fits, **options)
