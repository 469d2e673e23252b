"""Experiments as their data come: trials in cells, spellings of a design, and remedies."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from matplotlib import pyplot as plt
from matplotlib.text import Text

import esl_linear as esl
from esl_linear import anova, ols
from esl_linear._inference.residual_shape import residual_shape
from esl_linear.errors import EslLinearError, EslLinearWarning
from tests.methods.experiments.test_strata import assert_figures, assert_table
from tests.support import assert_close, real, reference, words

R = reference("experiments")
# With fewer subjects than doses, afex leaves the p-values uncorrected.
RABBITS = {name: R["rabbits"]["afex"][name] for name in ("term", "df", "df_denom", "F")}
OBRIEN = "score ~ treatment * gender * phase * C(hour) + Error(id)"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def texts(ax):
    return words(" ".join(text.get_text() for text in ax.figure.findobj(Text)))


def remedy(formula, data):
    """The message of a refusal, and the fit that its suggested call makes."""
    with pytest.raises(EslLinearError) as caught:
        ols(formula, data).fit()
    call = re.search(r"ols\(.*, data\)\.fit\(.*?\)", str(caught.value))[0]
    return str(caught.value), eval(call, {"ols": ols, "data": data})


@pytest.mark.parametrize("error", ["Worker", "Worker/Machine"])
@pytest.mark.parametrize("rows", ["whole", "uneven"])
def test_trials_are_averaged_as_afex_does(rows, error, tmp_path):
    data = real("nlme/Machines").drop(R["machines"]["lost"] if rows == "uneven" else [])
    fit = ols(f"score ~ Machine + Error({error})", data).fit()
    fit.save(tmp_path / "fit")
    expected = R["machines"][rows]
    for same in (fit, esl.load(tmp_path / "fit")):
        table = anova(same, effect_size=True)
        assert list(table.index) == ["Machine"]
        assert_table(table, expected["table"])
        assert_table(same.sphericity().rename(columns={"p-value": "p"}), expected["sphericity"])
        assert_figures(same.marginal_means("Machine"), expected["means"])
        assert_figures(same.marginal_means("Machine").compare(), expected["pairs"])
        assert f"18 means of the {len(data)} rows" in words(table)
        assert "Dropped" not in words(same.summary())
        assert same.variance_components().equals(fit.variance_components())


@settings(max_examples=10, deadline=None)
@example(5)  # the averaged ages differ by rounding
@given(st.integers(0, 10**6))
def test_the_figures_are_those_of_the_averaged_data(seed):
    rng = np.random.default_rng(seed)
    cells = pd.MultiIndex.from_product([range(7), [*"abc"]], names=["s", "t"]).to_frame(index=False)
    cells["age"] = rng.normal(size=7)[cells.s]
    data = cells.loc[cells.index.repeat(rng.integers(2, 5, 21))].reset_index(drop=True)
    data["y"] = rng.normal(size=len(data))
    data.loc[0, "y"] = np.nan
    averaged = data.groupby(["s", "t"], as_index=False).mean()
    shuffled = data.sample(frac=1, random_state=seed)
    fits = [ols("y ~ age * t + Error(s)", rows).fit() for rows in (shuffled, averaged)]
    assert_close(*(anova(fit, typ=3, effect_size=True) for fit in fits), 1e-6)
    assert_close(*(fit.marginal_means("t").cov() for fit in fits), atol=1e-12)
    assert_close(*(np.sort(fit.resid) for fit in fits), atol=1e-12)
    assert "Dropped 1 row with missing" in words(anova(fits[0]))


def test_the_textbook_keeps_equal_trials_and_averages_unequal_ones():
    data, formula = real("nlme/Machines"), "score ~ Machine + Error(Worker/Machine)"
    assert_table(anova(ols(formula, data).fit(inference="textbook")), R["machines"]["aov"])
    uneven = anova(ols(formula, data.drop(R["machines"]["lost"])).fit(inference="textbook"))
    assert_close(uneven["F"][:1], R["machines"]["uneven"]["table"]["F"])


def test_fits_that_average_different_cells_are_not_compared():
    data = real("nlme/Machines")
    small, larger = (ols(f"score ~ {x} + Error(Worker)", data).fit() for x in ("1", "Machine"))
    with pytest.raises(EslLinearError, match=r"larger\.f_test\(term\)"):
        anova(small, larger)
    assert_close([larger.f_test("Machine").pvalue], R["machines"]["whole"]["table"]["p"])


def test_a_table_for_a_paper():
    fit = ols(OBRIEN, real("carData/OBrienKaiserLong")).fit()
    table = anova(fit, typ=3, effect_size=True)
    assert_table(table, R["obrien"]["paper"])
    assert_close(table["F"], table.eval("(sum_sq / df) / (sum_sq_error / df_denom)"))
    assert "Residual" not in table.index and "df_denom_corrected" in str(table)
    spherical = fit.sphericity()
    assert len(spherical) == 12
    assert_table(spherical.rename(columns={"p-value": "p"}), R["obrien"]["sphericity"])


def test_sphericity_says_why_it_has_no_test():
    rabbits = real("MASS/Rabbit")
    fit = ols("BPchange ~ Treatment * C(Dose) + Error(Animal)", rabbits).fit()
    assert_table(anova(fit), RABBITS)
    with pytest.warns(EslLinearWarning, match="leave 4 degrees of freedom"):
        table = fit.sphericity()
    assert table["p-value"].isna().all() and "Treatment has one contrast" in words(table)
    assert_close(table["epsilon_gg"], anova(fit)["epsilon"])
    with pytest.raises(EslLinearError, match="is for repeated measures"):
        fit.model.fit(inference="textbook").sphericity()
    for method in ("sphericity", "variance_components"):
        with pytest.raises(EslLinearError, match=r"Error\(subject\)"):
            getattr(ols("BPchange ~ Treatment", rabbits).fit(), method)()


@pytest.mark.parametrize("inference", [None, "textbook"])
@pytest.mark.parametrize(
    ("name", "data", "formula"),
    [
        ("pastes", "lme4/Pastes", "strength ~ 1 + Error(batch/cask)"),
        ("penicillin", "lme4/Penicillin", "diameter ~ 1 + Error(plate + sample)"),
        ("oats", "MASS/oats", "Y ~ N * V + Error(B/V)"),
        ("machines", "nlme/Machines", "score ~ Machine + Error(Worker/Machine)"),
        ("teeth", "nlme/Orthodont", "distance ~ Sex * C(age) + Error(Subject)"),
        ("teeth", "nlme/Orthodont", "distance ~ Sex * C(age) + Error(Subject/age)"),
    ],
)
def test_variance_components_match_lme4(name, data, formula, inference):
    table = ols(formula, real(data)).fit(inference=inference).variance_components()
    expected = pd.DataFrame(R["components"][name]).iloc[0]
    assert sorted(table.index) == sorted(expected.index) and table.index[-1] == "Residual"
    assert_close(table["variance"], expected[table.index], 1e-5)
    assert_close(table["share"], expected[table.index] / expected.sum(), 1e-5)


def test_variance_components_that_are_negative_or_unknown():
    table = ols("Yield ~ 1 + Error(Batch)", real("lme4/Dyestuff2")).fit().variance_components()
    assert table["variance"]["Batch"] == 0 and "negative, -1.322" in words(table)
    with pytest.warns(EslLinearWarning):
        fit = ols("Y ~ B + N * V + Error(B/V)", real("MASS/oats")).fit()
        table = fit.variance_components()
    assert_close(table["variance"], [np.nan, 106.0618, 177.0833], 1e-6)
    assert "The variance of 'B' is NaN" in words(table)


def test_the_spellings_of_a_split_plot_agree_or_say_how_they_were_read():
    oats = real("MASS/oats").assign(plot=lambda data: data.B + data.V)
    for error in ("B/V", "B + plot", "plot + B", "B:V + B"):
        table = anova(ols(f"Y ~ N * V + Error({error})", oats).fit())
        assert_table(table, R["oats"]["table"])
        assert "read as randomised" in words(table)
    model = ols("Y ~ B + N * V + Error(B:V)", oats)
    assert "read as repeated measures" in words(anova(model.fit()))
    assert "fit(inference='textbook')" in words(anova(model.fit()))
    assert_table(anova(model.fit(inference="textbook")), R["oats"]["table"])


def test_the_spellings_of_a_strip_plot():
    assay, formula = real("nlme/Assay"), "logDens ~ sample * C(dilut) + Error(Block/({}))"
    assert_table(anova(ols(formula.format("sample + dilut"), assay).fit()), R["assay"])
    crossed = ols(formula.format("sample * dilut"), assay)
    assert "strip plot too, fit(inference='textbook')" in words(anova(crossed.fit()))
    assert_table(anova(crossed.fit(inference="textbook")), R["assay"])


def test_the_note_on_a_hierarchy_gives_a_call_for_repeated_measures():
    rabbits, start = real("MASS/Rabbit"), "BPchange ~ Treatment * C(Dose) + "
    table = anova(ols(start + "Error(Animal/Treatment)", rabbits).fit())
    assert_table(table, R["rabbits"]["aov"])
    error = re.search(r"repeated measures, write (\S+),", words(table))[1]
    assert_table(anova(ols(start + error, rabbits).fit()), RABBITS)


def test_a_crossover_with_unequal_sequences():
    data = pd.DataFrame(R["crossover"]["data"])
    for terms in ("C(period) + drug", "order + C(period) + drug"):
        fit = ols(f"y ~ {terms} + Error(subject)", data).fit()
        assert_figures(fit.marginal_means("drug").compare(), R["crossover"]["drugs"])


@pytest.mark.parametrize("lost", [[], [0, 1]])
def test_trials_in_a_crossover_are_no_further_evidence(lost):
    data = pd.DataFrame(R["crossover"]["data"])
    trials = pd.concat([data.assign(y=data.y + d) for d in (-1, 0, 1)], ignore_index=True)
    trials = trials.drop([len(data) + row for row in lost])
    fit = ols("y ~ C(period) + drug + Error(subject)", trials).fit()
    assert_figures(fit.marginal_means("drug").compare(), R["crossover"]["drugs"])
    assert "averaged first" in words(anova(fit))


def test_a_crossover_with_set_times_must_name_its_periods():
    data = pd.DataFrame(R["crossover"]["data"])
    signs = (-1) ** (data.index // 3)
    times = pd.concat([data.assign(y=data.y + t * signs, t=t) for t in (-1, 1)], ignore_index=True)
    terms = "y ~ C(period) + drug + C(t)"
    with pytest.raises(EslLinearError, match=re.escape("Write Error(subject/period).")):
        ols(f"{terms} + Error(subject)", times).fit()
    fit = ols(f"{terms} + Error(subject/period)", times).fit()
    assert_figures(fit.marginal_means("drug").compare(), R["crossover"]["drugs"])
    randomised = ols(f"{terms} + Error(subject)", times).fit(inference="textbook")
    assert anova(randomised).loc["drug", "df_denom"] == len(times) - data.subject.nunique() - 3


def test_the_summary_has_the_residual_of_the_anova_table():
    summary = words(ols("Y ~ N * V + Error(B/V)", real("MASS/oats")).fit().summary())
    assert "Residual df 45 " in summary and "Residual sd 13.31 " in summary  # as in R's aov
    summary = words(ols("effort ~ Type + Error(Subject)", real("nlme/ergoStool")).fit().summary())
    assert "Residual df" not in summary and "Residual sd" not in summary
    assert "Adj. R-squared" not in summary and "Durbin-Watson" not in summary


def test_a_table_of_fits_does_not_pool_the_strata():
    oats = real("MASS/oats")
    split = ols("Y ~ N * V + Error(B/V)", oats).fit()
    repeated = ols("Y ~ N * V + Error(B/(N*V))", oats).fit()
    assert "Adj." not in str(esl.summary_col([split, repeated]))
    fits = [split, repeated, ols("Y ~ N * V", oats).fit()]
    table = words(esl.summary_col(fits, stats=["df_resid", "rsquared_adj"]))
    assert re.search(r"Residual df 45 60 Adj. R-squared [.\d]+ Notes", table)
    assert "would pool the errors" in table
    with pytest.raises(EslLinearError, match="needs a single error term"):
        esl.summary_col([split], stats=["rsquared_adj"])


def test_a_saved_fit_keeps_the_durbin_watson_statistic_that_it_stored(tmp_path):
    fit = ols("Y ~ N * V + Error(B/V)", real("MASS/oats")).fit()
    fit.save(tmp_path / "new.fit")
    assert str(esl.load(tmp_path / "new.fit").summary()) == str(fit.summary())
    earlier = ols("Y ~ N * V + Error(B/V)", real("MASS/oats")).fit()
    earlier._fit.cache.get("shape", lambda: residual_shape(fit._fit)._replace(durbin_watson=1.25))
    earlier.save(tmp_path / "old.fit")
    assert "Durbin-Watson 1.25" in words(esl.load(tmp_path / "old.fit").summary())


def test_sphericity_says_which_type_of_test_its_epsilons_are_for():
    cells = itertools.product(range(12), "abc", "xyz")
    data = pd.DataFrame(cells, columns=["id", "a", "b"])
    data["y"] = np.random.default_rng(0).normal(size=len(data))
    formula = "y ~ a + b + Error(id)"
    assert "typ=2" not in words(ols(formula, data).fit().sphericity())
    fit = ols(formula, data.query("a != 'a' or b != 'x'")).fit()
    assert "those of anova(typ=2)" in words(fit.sphericity())
    assert_close(fit.sphericity()["epsilon_gg"], anova(fit, typ=2)["epsilon"])


def test_a_reading_near_a_plateau_has_one_limit_and_every_standard_that_fits():
    data = real("Stat2Data/Fluorescence")
    x = data["Calcium"]
    fit = ols("ProteinProp ~ cr(Calcium, df=4, constraints='center')", data).fit()
    readings = [0.3, 0.5, 0.9]
    found = fit.inverse_predict(readings).summary_frame()
    band = fit.get_prediction(data).summary_frame()
    for reading, lower, upper in zip(readings, found["lower"], found["upper"]):
        fitting = x[(band["obs_ci_lower"] <= reading) & (reading <= band["obs_ci_upper"])]
        assert lower <= fitting.min() and fitting.max() <= upper
    assert np.isfinite(found["lower"]).tolist() == [False, True, True]
    assert np.isfinite(found["upper"]).tolist() == [True, True, False]


@pytest.mark.parametrize("random", ["(1|B/V)", "(1 | B) + (1 | B:V)", "(1 + N || B/V)"])
def test_the_spelling_of_lme4_points_to_an_error_term(random):
    oats = real("MASS/oats")
    with pytest.raises(EslLinearError, match="lme4") as caught:
        ols(f"Y ~ N * V + {random}", oats)
    error = re.search(r"Error\(.*?\)", str(caught.value))[0]
    assert list(anova(ols(f"Y ~ N * V + {error}", oats).fit())["df_denom"][:3]) == [45, 10, 45]


def test_a_refusal_says_which_dropped_rows_upset_the_balance():
    oats = real("MASS/oats")
    message, _ = remedy("Y ~ N * V + Error(B/V)", oats.assign(Y=oats.Y.drop(5)))
    assert "Dropped 1 row with missing values (Y: 1)." in message


def test_blocks_use_holm_unless_they_are_randomised():
    model = ols("effort ~ Type + Error(Subject)", real("nlme/ergoStool"))
    means = model.fit().marginal_means("Type")
    for options in ({}, {"reference": "T1"}, {"alternative": "less"}):
        holm = means.compare(adjust="holm", **options)
        assert means.compare(**options).summary_frame().equals(holm.summary_frame())
    assert "fit(inference='textbook') gives a more powerful test" in words(means.compare())
    assert "alpha = 0.1, by Holm's method" in words(means.letters(0.1))
    letters = model.fit(inference="textbook").marginal_means("Type").letters()
    assert "Tukey" in letters.summary().as_latex() and type(letters[:2]) is pd.DataFrame


@pytest.mark.parametrize("terms", ["N * V + Error(B/V)", "B + N * V + Error(B:V)"])
def test_the_remedy_for_a_missing_plot(terms):
    oats = real("MASS/oats").drop(5)
    _, fit = remedy(f"Y ~ {terms}", oats)
    expected = ols("Y ~ N * V + B", oats).fit(cluster="B:V")
    assert_close(*(anova(one, typ=2).loc[["N", "V", "N:V"]] for one in (fit, expected)))


@pytest.mark.parametrize("lost", [[], [0]])
def test_the_remedy_for_incomplete_blocks(lost):
    data = pd.DataFrame({"block": np.repeat(range(6), 2), "t": [*"abacbc" * 2]})
    data = data.assign(y=np.sin(np.arange(12))).drop(lost)
    _, fit = remedy("y ~ t + Error(block)", data)
    assert_close(fit.pvalues["t[T.b]"], ols("y ~ C(block) + t", data).fit().pvalues["t[T.b]"])


def test_the_remedy_for_a_lost_plot_in_a_latin_square():
    data = real("datasets/OrchardSprays").drop(0)
    _, fit = remedy("decrease ~ Error(rowpos + colpos) + treatment", data)
    assert list(anova(fit).index) == ["C(rowpos)", "C(colpos)", "treatment", "Residual"]


def test_the_remedy_has_the_smallest_blocks():
    meat = real("nlme/Meat")
    _, fit = remedy("score ~ C(Storage) + Error(Block/Pair)", meat)
    assert_close(fit.ssr, ols("score ~ C(Storage) + Pair", meat).fit().ssr)


def test_the_remedy_does_not_take_the_samples_of_a_plot_for_replicates():
    vines, formula = real("DAAG/kiwishade"), "`yield` ~ shade + Error(block/plot)"
    vines["shade"] = vines["shade"].fillna("none")
    whole = anova(ols(formula, vines).fit())
    assert whole["df_denom"]["shade"] == 6 and "read as randomised" in words(whole)
    message, fit = remedy(formula, vines.drop(0))
    assert "cluster='block:shade'" in message and fit.cov_type == "CR2"


def test_the_remedy_for_unequal_litters():
    _, fit = remedy("weight ~ Treatment + Error(Litter)", real("nlme/RatPupWeight"))
    assert fit.cov_type == "CR2"


def test_dropouts_are_sent_to_a_mixed_model():
    message, _ = remedy("weight ~ C(Diet) * C(Time) + Error(Chick)", real("datasets/ChickWeight"))
    assert "likelihood-based mixed model" in message
    assert "valid only if dropout is unrelated to their responses" in message


def test_only_the_subject_who_lacks_a_cell_is_named():
    data = real("nlme/Machines").drop(R["machines"]["lost"]).query("Worker != 4 or Machine != 'C'")
    message, _ = remedy("score ~ Machine + Error(Worker)", data)
    assert "has 3 conditions" in message and "but not Worker 4." in message


def test_a_plot_says_what_its_points_and_letters_are():
    fit = ols("Y ~ N * V + Error(B/V)", real("MASS/oats")).fit()
    assert "partial residuals, not observed values: each is adjusted for V" in texts(
        fit.plot_effect("N")
    )
    said = texts(fit.plot_effect("N", by="V", letters=True))
    assert "observed responses" in said and "only within one colour" in said


def test_the_names_of_56_varieties_do_not_touch():
    ax = ols("`yield` ~ C(Block) + variety", real("nlme/Wheat2")).fit().plot_effect("variety")
    ax.figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert len(boxes) == 56 and not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))
    assert ax.get_xticklabels()[0].get_fontsize() >= 8


@pytest.fixture
def mixed():
    """Seven subjects in two groups of unequal size, each measured three times."""
    subject = np.repeat(range(7), 3)
    noise = np.random.default_rng(0).normal(size=21) * np.tile([1, 1, 5], 7)
    group = np.where(subject < 4, "a", "b")
    return pd.DataFrame({"id": subject, "group": group, "time": [*"xyz"] * 7, "y": subject + noise})


@pytest.mark.parametrize("error", ["id/group", "id/(group*time)", "id/group/time"])
def test_a_factor_between_subjects_in_error_changes_nothing(mixed, error):
    expected = anova(ols("y ~ group * time + Error(id)", mixed).fit(), typ=3)
    found = anova(ols(f"y ~ group * time + Error({error})", mixed).fit(), typ=3)
    assert expected.loc["time", "epsilon"] < 1
    assert_close(found.to_numpy(), expected.to_numpy())


def test_groups_written_as_a_stratum_get_the_spelling_that_works(mixed):
    formula = "y ~ group * time + Error(group/id)"
    with pytest.raises(EslLinearError, match=r"write Error\(group:id\)\.$"):
        ols(formula, mixed).fit()
    found = anova(ols(formula.replace("/", ":"), mixed).fit())
    assert_close(found["F"], anova(ols("y ~ group * time + Error(id)", mixed).fit())["F"])
    with pytest.warns(EslLinearWarning, match="use up an error stratum"):
        table = anova(ols(formula, mixed.query("id > 0")).fit())
    assert table.loc["group", "df_denom"] == 0
    assert "write Error(group:id)" in words(str(table))


@pytest.mark.parametrize("name", ["Residual", "Intercept"])
@pytest.mark.parametrize("error", ["", " + Error(id)"])
def test_a_term_may_have_the_name_of_a_row_of_the_table(mixed, name, error):
    def table(column):
        fit = ols(f"y ~ {column}{error}", mixed.rename(columns={"group": column})).fit()
        return anova(fit, typ=3, effect_size=True)

    assert f"({name})" in table(name).index
    np.testing.assert_allclose(table(name).to_numpy(), table("group").to_numpy())


def test_units_may_be_called_residual(mixed):
    renamed = ols("y ~ time + Error(Residual)", mixed.rename(columns={"id": "Residual"})).fit()
    expected = ols("y ~ time + Error(id)", mixed).fit().variance_components()
    assert_close(renamed.variance_components().to_numpy(), expected.to_numpy())


def test_the_summary_says_that_trials_were_averaged(mixed):
    trials = pd.concat([mixed, mixed.assign(y=mixed.y + np.sin(mixed.y))], ignore_index=True)
    summary = ols("y ~ time + Error(id)", trials).fit().summary()
    assert words(str(summary)).count("21 means of the 42 rows") == 1


def test_differences_on_the_modelled_scale_have_it_in_their_title(mixed):
    fit = ols("I(1 / t) ~ group", mixed.assign(t=mixed.y + 20)).fit()
    found = fit.marginal_means("group", scale="response").compare()
    assert str(found) == str(fit.marginal_means("group").compare())


def test_a_lost_reading_costs_only_its_own_row():
    x = np.arange(1.0, 9)
    fit = ols("log(y) ~ x", {"x": x, "y": np.exp(x + np.sin(5 * x) / 9)}).fit()
    with pytest.warns(EslLinearWarning, match="3 readings"):
        found = fit.inverse_predict([20, np.nan, -1, 0])
    table = found.summary_frame().iloc[:, 1:]
    assert_close(table.iloc[0], fit.inverse_predict(20).summary_frame().iloc[0, 1:])
    assert table["estimate"].iloc[1:].isna().all()
    assert "x is NaN for 3 readings for which log(y) is missing" in words(str(found))
    with pytest.raises(EslLinearError, match="must be readings"):
        fit.inverse_predict([-1])


def test_a_reading_below_the_blank_costs_only_its_own_row():
    x = np.arange(1.0, 9)
    fit = ols("y ~ x", {"x": x, "y": 2 + x + np.sin(5 * x) / 9}, weights=1 / x).fit()
    with pytest.warns(EslLinearWarning, match="reaches 1 where weights"):
        found = fit.inverse_predict([5, 1], weights=lambda x: 1 / x)
    table = found.summary_frame().iloc[:, 1:]
    alone = fit.inverse_predict(5, weights=lambda x: 1 / x).summary_frame()
    assert_close(table.iloc[0], alone.iloc[0, 1:])
    assert table.iloc[1].isna().all()
    remedy = fit.inverse_predict([5, 1], weights=[1 / 3, 1]).summary_frame()
    assert_close(remedy["estimate"], (np.array([5, 1]) - fit.params.iloc[0]) / fit.params["x"])


def test_anova_of_an_unreplicated_factorial_says_why_it_has_no_tests():
    data = {"a": list("ppqq"), "b": list("rsrs"), "y": [1.0, 3, 4, 9]}
    with pytest.warns(EslLinearWarning, match="fits exactly"):
        full = ols("y ~ a * b", data).fit()
    for table in (anova(full), anova(ols("y ~ a + b", data).fit(), full)):
        assert words(str(table)).count("as many coefficients as rows") == 1


def test_an_unbounded_inverse_prediction_says_why():
    fit = ols("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 0, 2.5]}).fit()
    assert "An interval is unbounded" in words(str(fit.inverse_predict(1.6)))


def test_a_table_of_fits_has_no_likelihood_under_error(mixed):
    fit = ols("y ~ time + Error(id)", mixed).fit()
    assert "AIC" not in str(esl.summary_col([fit]))
    both = str(esl.summary_col([fit, ols("y ~ time", mixed).fit()]))
    assert "AIC" in both
    assert "NaN" not in both
