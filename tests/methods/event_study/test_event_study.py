"""Event studies against fixest's sunab and did, and their tables and figures."""

import pickle

import numpy as np
import pytest

import esl_linear as esl
from esl_linear import EslLinearError, EslLinearWarning, Raw, ols, summary_col
from tests.data.test_time import PANEL, gappy
from tests.support import assert_close, real, reference, words

CASTLE = real("causaldata/castle")
FIRST = CASTLE["year"].where(CASTLE["post"] == 1, 9999).groupby(CASTLE["sid"]).transform("min")
STUDIES = {
    "balanced": ("1", CASTLE, {}),
    "gappy": ("poverty", gappy(), {}),
    "weighted": ("1", CASTLE, {"weights": "popwt"}),
    "single": ("1", CASTLE, {"subset": FIRST.isin([2007, 9999])}),
    "all_treated": ("1", CASTLE[FIRST < 9999], {}),
}


def study(terms="1", data=CASTLE, **options):
    return esl.event_study(f"l_homicide ~ {terms}", data, **PANEL, treated="post", **options)


def cells(summary):
    return {row[0]: row[1:] for row in summary.tables[0].data}


@pytest.mark.parametrize("name", STUDIES)
def test_the_estimates_are_sunabs(name):
    terms, data, options = STUDIES[name]
    fit, expected = (
        study(terms, data, **options).fit(inference="textbook"),
        reference("panels")["studies"][name],
    )
    assert_close(
        fit.att.summary_frame().loc[0, ["estimate", "std err"]].tolist(), expected["att"], 1e-5
    )
    assert_close(fit.by_period().summary_frame()["estimate"], expected["periods"], 1e-5)
    assert_close(fit.by_cohort().summary_frame()["estimate"], np.ravel(expected["cohorts"]), 1e-5)


@pytest.mark.filterwarnings("ignore:There is no confidence interval")
def test_the_errors_are_near_dids():
    fit, did = pickle.loads(pickle.dumps(study().fit())), reference("panels")["did"]
    assert 1 < fit.att.summary_frame()["std err"][0] / did["att"] < 1.03
    ours = fit.by_period().summary_frame().set_index("period")["std err"]
    theirs = dict(zip(did["periods"], did["se"]))
    assert_close(ours.loc[-7:3], [theirs[period] for period in ours.loc[-7:3].index], 0.04)
    assert ours.index[ours.isna()].tolist() == [-10, 4]  # which have one state each
    assert fit.pretrend_test().periods == tuple(range(-9, -1))


def test_units_treated_throughout_are_dropped_and_counted():
    late = CASTLE[CASTLE["year"] >= 2006]
    fit = study(data=late).fit()
    assert "Dropped 1 unit treated throughout" in words(fit.summary())
    assert_close(
        fit.att.cov(), study(data=late.assign(first=FIRST).query("first > 2006")).fit().att.cov()
    )


def test_another_reference_shifts_one_cohorts_effects():
    first, second = (
        study(**STUDIES["single"][2], reference=r)
        .fit()
        .by_period()
        .summary_frame()
        .set_index("period")["estimate"]
        for r in (-1, -3)
    )
    assert_close(second.drop(-1), first.drop(-3) - first[-3])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: study(data=CASTLE.assign(post=CASTLE.post * (CASTLE.year < 2010))),
            "switches off",
        ),
        (lambda: study(data=CASTLE[FIRST == 2007]), "later or never"),
        (lambda: study(data=CASTLE.assign(post=FIRST)), "must hold 0"),
        (lambda: study("post"), "without it"),
        (lambda: study(reference=0), "before adoption"),
        (lambda: study().fit(cov_type="HC1"), "clustered"),
    ],
)
def test_errors_have_a_remedy(call, message):
    with pytest.raises(EslLinearError, match=message):
        call()


def test_one_coefficient_for_staggered_adoption_gets_a_note(tmp_path):
    fit = ols("l_homicide ~ post | sid + year", CASTLE).fit()
    fit.save(tmp_path / "fit")
    assert all(
        "Use event_study" in words(own.summary()) for own in (fit, esl.load(tmp_path / "fit"))
    )
    single = ols("l_homicide ~ post | sid + year", CASTLE[FIRST.isin([2007, 9999])]).fit()
    assert "event_study" not in words(single.summary())


def test_two_estimators_stand_side_by_side_with_the_reference_at_zero():
    data = CASTLE.assign(rel=np.where(FIRST < 9999, CASTLE["year"] - FIRST, -1))
    ax = study().fit().plot(label="Cohorts")
    ols("l_homicide ~ C(rel, Treatment(-1)) | sid + year", data).fit().plot_coefficients(
        vertical=True, label="Dummies", color="k", ax=ax
    )
    lines = {line.get_label(): line for line in ax.lines}
    assert [tick.get_text() for tick in ax.get_xticklabels()] == [str(p) for p in range(-10, 5)]
    assert_close(lines["reference"].get_xydata(), [[-0.8, 0]])
    assert 0 in lines["Cohorts"].get_xdata() and 0.2 in lines["Dummies"].get_xdata()
    assert [text.get_text() for text in ax.get_legend().get_texts()][:2] == ["Cohorts", "Dummies"]


def test_a_table_takes_estimates_and_shows_what_it_hides():
    fit = ols("l_homicide ~ post + poverty + unemployrt | sid + year", CASTLE).fit(cluster="sid")
    columns = [fit, study("poverty").fit(), fit.marginal_effects("poverty")]
    table = cells(summary_col(columns, keep=["post"], stats=["n_clusters", "mean_response"]))
    assert table["poverty"] == ["yes", "yes", "no"] and table["unemployrt"] == ["yes", "no", "no"]
    assert table["Clusters"] == ["50"] * 3 and table["year"] == ["yes"] * 3
    assert float(table["Mean of response"][1]) == pytest.approx(CASTLE["l_homicide"].mean(), 1e-3)
    hiding = {"Controls": ["poverty", "unemployrt"], "Effects": ["sid", "year"]}
    table = cells(summary_col(columns[:2], indicate=hiding))
    assert table["Controls"] == ["yes", "some"] and not {"poverty", "sid"} & {*table}


def test_raw_text_alone_is_not_escaped():
    fit = ols(
        "l_homicide ~ poverty * g", CASTLE.assign(g=np.where(FIRST < 9999, "a_b", "c$d"))
    ).fit()
    table = summary_col({Raw(r"$\beta$"): fit}, labels={"poverty": Raw("$t-1$"), "g": "G & H"})
    latex = table.as_latex()
    assert r"$\beta$" in latex and "\n$t-1$ & " in latex and r"G \& H: c\$d" in latex
    assert "$t-1$ × G &amp; H: c\\$d" in table.as_markdown()


def test_an_aliased_cell_is_blank_and_noted_only_if_shown():
    with pytest.warns(esl.EslLinearWarning):
        fit = ols("l_homicide ~ post + poverty + I(2 * poverty)", CASTLE).fit()
    assert cells(summary_col([fit]))["I(2 * poverty)"] == [""]
    assert "Aliased" not in words(summary_col([fit], keep=["post"]))


@pytest.mark.parametrize("labels", [("no", "yes"), ("pre", "post"), (1, 2)])
@pytest.mark.parametrize("dtype", [None, "category"])
def test_a_treatment_with_other_labels_gets_a_remedy_that_works(labels, dtype):
    column = CASTLE["post"].map(dict(enumerate(labels)))
    data = CASTLE.assign(post=column.astype(dtype or column.dtype))
    with pytest.raises(EslLinearError) as caught:
        study(data=data)
    assert f"data['post'].eq({labels[1]!r})" in str(caught.value)
    assert "adopted=" not in str(caught.value)
    mended = study(data=data.assign(post=data["post"].eq(labels[1])))
    assert mended.fit().att.summary_frame().equals(study().fit().att.summary_frame())


def test_a_missing_interval_has_its_reason_in_frames_and_plots():
    fit = study().fit()
    with pytest.warns(EslLinearWarning, match="interval for .*2006.*2010.*over half of the weight"):
        fit.by_cohort().summary_frame()
    assert fit.by_period(window=(-3, 3)).summary_frame().notna().all(axis=None)  # with no warning
    one_adopter = study(subset=FIRST.isin([2006, 9999])).fit()
    for ax in (fit.plot(), fit.by_cohort().plot(), one_adopter.plot()):
        key = ax.get_legend().get_texts()[0].get_text()
        assert key == "no interval: one cluster has over half the weight"


def test_the_summary_says_whether_there_are_weights():
    assert "is weighted" in words(study(weights="popwt").fit().summary())
    assert "is weighted" not in words(study().fit().summary())


def test_the_note_names_the_cluster_with_most_of_the_weight_and_its_remedies_work():
    heavy = CASTLE.sid[FIRST == 9999].iloc[0]
    weights = 1 + 1000 * (CASTLE.sid == heavy)
    note = words(study(weights=weights).fit().att)
    assert f"sid = {heavy} (among the controls)" in note and "subset=" in note
    for mended in (study(), study(weights=weights, subset=CASTLE.sid != heavy)):
        assert mended.fit().att.summary_frame().notna().all(axis=None)
