"""Error strata and repeated measures, against aov, afex and emmeans."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import esl_linear as esl
from esl_linear import anova, ols
from esl_linear.errors import EslLinearError, EslLinearWarning
from tests.support import assert_close, real, reference, words

R = reference("experiments")
TEETH = "distance ~ Sex * C(age) + Error(Subject)"


@pytest.fixture
def oats():
    return real("MASS/oats")


@pytest.fixture
def teeth():
    return real("nlme/Orthodont")


@pytest.fixture
def plots():
    index = pd.MultiIndex.from_product([range(n) for n in (4, 3, 3, 2)], names=["block", *"abc"])
    return index.to_frame(index=False).astype(str).assign(y=R["split_split"]["y"])


def assert_table(table, expected):
    rows = {
        frozenset(name.replace("C(", "").replace(")", "").split(":")): name for name in table.index
    }
    table = table.loc[[rows[frozenset(term.split(":"))] for term in expected["term"]]]
    table = table.rename(columns={"PR(>F)": "p", "eta_sq_partial": "eta"})
    for name in expected.keys() - {"term"}:
        assert_close(table[name], expected[name], 1e-7, 1e-14)


def assert_figures(estimates, expected):
    table = estimates.summary_frame().rename(columns={"std err": "se", "p-value": "p"})
    for name in expected:
        assert_close(table[name], expected[name], 1e-5, 1e-9)


@pytest.mark.parametrize("typ", [1, 2, 3])
def test_a_split_plot(oats, typ):
    fit = ols("Y ~ N * V + Error(B / V)", oats.sample(frac=1, random_state=0)).fit()
    table = anova(fit, typ=typ)
    assert_table(table, R["oats"]["table"])
    assert table["df"][-3:].to_dict() == {"Error(B)": 5, "Error(B:V)": 10, "Residual": 45}


def test_the_means_of_a_split_plot(oats):
    fit = ols("Y ~ N * V + Error(B / V)", oats).fit()
    assert_figures(fit.marginal_means("V"), R["oats"]["V"])
    assert_figures(fit.marginal_means(["N", "V"]), R["oats"]["cells"])
    assert_figures(fit.marginal_means("V", by="N").compare(), R["oats"]["V_by_N"])
    assert_figures(fit.marginal_means("N").contrast("poly"), R["oats"]["poly"])
    assert np.isnan(fit.aic) and "AIC" not in str(fit.summary())


@pytest.mark.parametrize(
    ("name", "formula", "cells"),
    [
        ("split_split", "y ~ a * b * c + Error(block / a / b)", [*"abc"]),
        ("strips", "y ~ a * b + Error(block / (a * b))", [*"ab"]),
    ],
)
def test_deeper_and_crossed_strata(plots, name, formula, cells):
    fit = ols(formula, plots).fit(inference="textbook" if name == "strips" else None)
    assert_table(anova(fit), R[name]["table"])
    assert_figures(fit.marginal_means(cells), R[name]["cells"])


def test_an_effect_confounded_with_blocks():
    fit = ols("`yield` ~ N * P * K + Error(block)", real("datasets/npk")).fit()
    assert_table(anova(fit), R["npk"])


@pytest.mark.parametrize("error", ["id / (phase * hour)", "id / (C(hour) * phase)"])
def test_two_factors_within_unequal_groups(error):
    formula = f"score ~ treatment * gender * phase * C(hour) + Error({error})"
    fit = ols(formula, real("carData/OBrienKaiserLong")).fit()
    assert_table(anova(fit, typ=3, effect_size=True), R["obrien"]["table"])
    assert_figures(fit.marginal_means("hour"), R["obrien"]["hour"])
    assert_figures(fit.marginal_means("treatment"), R["obrien"]["treatment"])
    assert_figures(
        fit.marginal_means("phase", by="treatment").compare(adjust="tukey"), R["obrien"]["phases"]
    )


def test_repeated_measures_and_the_textbook(teeth):
    fit = ols(TEETH, teeth).fit()
    assert_table(anova(fit, typ=3, effect_size=True), R["teeth"]["table"])
    assert_figures(fit.marginal_means(["age", "Sex"]), R["teeth"]["cells"])
    assert_figures(fit.marginal_means("Sex", by="age").compare(adjust="tukey"), R["teeth"]["sexes"])
    assert_table(anova(ols(TEETH, teeth).fit(inference="textbook")), R["teeth"]["aov"])


def test_every_way_to_a_test_has_the_correction(teeth):
    small = ols("distance ~ Sex + C(age) + Error(Subject)", teeth).fit()
    large = ols(TEETH, teeth).fit()
    expected, test = R["teeth"]["table"]["p"][-1], large.f_test("Sex:C(age)")
    assert_close([anova(small, large)["Pr(>F)"][1], test.pvalue], [expected] * 2)
    assert_close(stats.f.sf(test.fvalue, test.df_num, test.df_denom), expected)


def test_a_trend_is_tested_by_the_subjects_own_slopes(teeth):
    slopes = [np.polyfit(own.age, own.distance, 1)[0] for _, own in teeth.groupby("Subject")]
    fit = ols("distance ~ age + Error(Subject)", teeth).fit()
    assert_close(fit.pvalues["age"], stats.ttest_1samp(slopes, 0).pvalue)


def test_huge_differences_between_subjects_cost_no_digits(teeth):
    far = teeth.assign(distance=teeth.distance + 2**24 * pd.factorize(teeth.Subject)[0])
    for options in ({}, {"inference": "textbook"}):
        first, second = (anova(ols(TEETH, data).fit(**options))["F"][1:3] for data in (teeth, far))
        assert_close(second, first, 1e-6)


@pytest.mark.parametrize("options", [{}, {"inference": "textbook"}])
def test_a_saved_fit_keeps_its_strata(teeth, options, tmp_path):
    fit = ols(TEETH, teeth).fit(**options)
    fit.save(tmp_path / "fit")
    loaded = esl.load(tmp_path / "fit")
    assert str(anova(loaded, typ=3)) == str(anova(fit, typ=3))
    assert str(loaded.summary()) == str(fit.summary())


@pytest.mark.parametrize("equal", [False, True])
def test_subjects_numbered_afresh(teeth, equal):
    teeth["id"] = teeth.Subject.str[1:].astype(int)
    teeth = teeth[teeth.id <= 11] if equal else teeth
    model, advice = (
        ols("distance ~ Sex * C(age) + Error(id)", teeth),
        "within each Sex, write Error",
    )
    if equal:
        assert f"{advice}(Sex:id)" in words(anova(model.fit()))
    else:
        with pytest.raises(EslLinearError, match=advice):
            model.fit()
    afresh = anova(ols("distance ~ Sex * C(age) + Error(Sex:id)", teeth).fit())
    assert_close(afresh, anova(ols(TEETH, teeth).fit()))


@pytest.mark.parametrize(
    ("formula", "model", "fit", "message"),
    [
        (TEETH, {"subset": range(1, 108)}, {}, "but not Subject 'M01'.*cluster='Subject'"),
        ("distance ~ age + z + Error(Subject)", {}, {}, "not orthogonal: the effect of 'z' is"),
        ("distance ~ age + Error(subject)", {}, {}, "Did you mean 'Subject'"),
        ("distance ~ age + Error(Subject + 1 > 2)", {}, {}, "Error takes columns"),
        ("distance ~ age + Error()", {}, {}, "Error takes columns"),
        ("distance ~ age + Error(Subject) | Sex", {}, {}, "without fixed effects"),
        ("distance ~ age + Error(Subject/age)", {}, {"inference": "textbook"}, r"Write C\(age\)"),
        (TEETH, {"weights": "age"}, {}, "without weights"),
        (TEETH, {}, {"cluster": "Subject"}, "sets the covariance"),
    ],
)
def test_what_has_no_exact_analysis_is_refused(teeth, formula, model, fit, message):
    teeth["z"] = np.random.default_rng(0).normal(size=108)
    with pytest.raises(EslLinearError, match=message):
        ols(formula, teeth, **model).fit(**fit)


def test_other_methods_refuse_strata(teeth):
    with pytest.raises(EslLinearError, match="are for ols"):
        esl.ridge(TEETH, teeth)
    with pytest.raises(EslLinearError, match="rows in memory"):
        ols(TEETH, lambda: [teeth[:50], teeth[50:]]).fit()


def test_incomplete_blocks_are_refused():
    data = pd.DataFrame({"block": np.repeat(range(6), 2), "t": [*"abacbc" * 2]})
    with pytest.raises(EslLinearError, match="not orthogonal"):
        ols("y ~ t + Error(block)", data.assign(y=np.sin(np.arange(12)))).fit()


def test_a_stratum_that_the_terms_use_up(oats):
    with pytest.warns(EslLinearWarning, match="use up an error stratum"):
        table = anova(ols("Y ~ B + N * V + Error(B / V)", oats).fit())
    assert np.isnan(table.loc["B", "F"])
    assert_table(table, R["oats"]["table"])


def test_subjects_as_a_term_point_to_error(teeth):
    advice = r"Subject is nested in Sex.*Error\(Subject\)"
    with pytest.warns(EslLinearWarning, match=advice):
        fit = ols("distance ~ Sex + Subject + C(age)", teeth).fit()
    assert "write Error(Subject) in its place" in words(anova(fit))
    with pytest.raises(EslLinearError, match=advice):
        anova(fit, typ=3)


def test_a_bootstrap_draws_subjects(teeth):
    fit = ols("distance ~ Sex + age + Error(Subject)", teeth).fit()
    assert_close(fit.bootstrap(500).bse, fit.bse, 0.15)


def test_memory_is_linear_in_the_rows():
    subject, cell = np.divmod(np.arange(60_000), 12)
    data = pd.DataFrame({"s": subject, "cell": cell, "g": subject % 2})
    data["y"] = np.random.default_rng(0).normal(size=len(data))
    tracemalloc.start()
    table = anova(ols("y ~ g * C(cell) + Error(s)", data).fit())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table["df_denom"][:2].tolist() == [4998, 4998 * 11] and peak < 60_000 * 2000


def test_the_name_of_the_subjects_decides_nothing(tmp_path):
    rabbits = real("MASS/Rabbit").assign(rat=lambda data: data.Animal)
    formula = "BPchange ~ Treatment * C(Dose) + Error({})"
    for error in ("{}/Treatment", "{}"):
        fits = [
            ols(formula.format(error.format(name)), rabbits).fit() for name in ("Animal", "rat")
        ]
        assert (
            anova(fits[0]).fillna(0).to_numpy().tolist()
            == anova(fits[1]).fillna(0).to_numpy().tolist()
        )
        fits[0].save(tmp_path / "fit")
        assert "Each Animal is read as one unit" in words(anova(esl.load(tmp_path / "fit")))


@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize("options", [{}, {"inference": "textbook"}])
def test_shares_have_no_test_between_subjects(teeth, options, offset):
    shares = teeth.distance / teeth.groupby("Subject").distance.transform("sum")
    fit = ols(TEETH, teeth.assign(distance=shares + offset)).fit(**options)
    with pytest.warns(EslLinearWarning, match="the same total"):
        pvalues = anova(fit)["PR(>F)"]
    assert np.isnan(pvalues["Sex"]) and pvalues["C(age)"] < 1e-6
    gap = fit.marginal_means("Sex").compare()
    assert gap.summary_frame()["p-value"].isna().all() and "the same total" in words(gap)
