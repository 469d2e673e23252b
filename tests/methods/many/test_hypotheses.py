"""One hypothesis in every fit, against limma and against the separate fits."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt

import esl_linear as esl
from esl_linear import EslLinearError, EslLinearWarning, ols, ols_many
from tests.methods.many.test_many import RESPONSES, quiet, table
from tests.support import assert_close, real, reference, words

BRAIN = "y[cerebellum] - y[hippocampus] = 0"


@pytest.fixture(scope="module")
def genes():
    samples = real("dslabs/tissue_gene_expression")
    return ols_many("~ 0 + y", samples, responses=samples.drop(columns="y")).fit(moderated=True)


def test_contrasts_of_tissues_are_limmas(genes):
    expected = reference("contrasts")
    found = genes.table(BRAIN)
    assert (found["adjusted"] < 0.05).sum() == expected["discoveries"][0]
    found = found.iloc[expected["positions"]]
    assert_close(found["estimate"], expected["estimate"])
    assert_close(found["estimate"] / found["std err"], expected["t"], 1e-7)
    assert_close(found[["p-value", "adjusted"]].T, [expected["p"], expected["adjusted"]], 1e-6)
    joint = genes.table(f"{BRAIN}, y[colon] = 0.5 * y[kidney] + 0.5 * y[liver]")
    joint = joint.iloc[expected["positions"]]
    assert_close(joint[["F", "p-value"]].T, [expected["F"], expected["F_p"]], 1e-6)


def test_a_contrast_has_a_volcano_plot(genes):
    ax = genes.plot(BRAIN)
    assert ax.get_xlabel() == "y[cerebellum] - y[hippocampus]"
    assert len(ax.collections[1].get_offsets()) == reference("contrasts")["discoveries"][0]
    plt.close("all")
    with pytest.raises(EslLinearError, match="no single estimate"):
        genes.plot("y")


def test_one_moderated_fit_has_the_tests_of_the_table(tmp_path):
    fits = ols_many("~ x + g", table(rows=12), responses=RESPONSES).fit(moderated=True)
    one = fits["y1"]
    assert_close(one.conf_int().stack(), fits.conf_int().loc["y1"])
    assert_close(one.f_test("g").pvalue, fits.table("g")["p-value"]["y1"])
    assert_close(esl.anova(one, typ=2)["PR(>F)"]["g"], fits.table("g")["p-value"]["y1"])
    one.save(tmp_path / "fit")
    assert words(esl.load(tmp_path / "fit").summary()) == words(one.summary())
    for printed in (one.summary(), one.t_test("x = 1"), esl.summary_col(fits)):
        assert "moderated" in words(printed)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"cov_type": "HC3"},
        {"cov_type": "robust"},
        {"cluster": "cl"},
        {"cov_type": "HAC"},
        {"cov_type": "fixed scale", "cov_kwds": {"scale": 2}},
    ],
    ids=str,
)
@pytest.mark.parametrize(
    ("formula", "kind", "key"),
    [
        ("~ x * g", {"responses": RESPONSES[:2]}, "y1"),
        ("y0 ~ x * g", {"by": "half"}, 1),
        ("y0 ~ x * g", {"window": 149}, 298),
    ],
)
def test_each_test_is_that_of_the_separate_fit(formula, kind, key, options):
    data = table(rows=150, gaps=0.05).assign(half=np.arange(150) % 2)
    fits = ols_many(formula, data, weights="w", **kind).fit(**options)
    one = fits[key]
    assert_close([fits.bse.loc[key], fits.pvalues.loc[key]], [one.bse, one.pvalues])
    for single in ("g[T.b] - 2 * x = 0.3", ([1, 0, 1, 2, 0, 2], 1)):
        found = fits.table(single).loc[key]
        test = one.t_test(single)
        expected = [test.effect[0], test.sd[0], test.pvalue]
        assert_close(found[["estimate", "std err", "p-value"]], expected)
    for joint in ("g[T.b] = 1, x = g[T.c], x - g[T.b] = g[T.c] - 1", ["x:g"]):
        assert_close(fits.table(joint).loc[key, ["F", "p-value"]], [*one.f_test(joint)])


@quiet
@pytest.mark.parametrize("options", [{}, {"cluster": "cl"}])
def test_a_group_that_lacks_a_level_has_only_the_contrasts_that_it_can_estimate(options):
    data = table(rows=300).assign(lacks=np.resize([*"abcd"], 300)).query("g != lacks")
    fits = ols_many("y0 ~ x + g", data, by="lacks").fit(**options)
    for hypothesis, unknown in {"g[T.b] = g[T.c]": "bc", "g[T.b] = 0.1": "ab"}.items():
        with pytest.warns(EslLinearWarning, match="For 2 of 4 groups"):
            found = fits.table(hypothesis)["p-value"]
        assert "".join(found.index[found.isna()]) == unknown
    separate = ols("y0 ~ x + g", data[data.lacks == "a"]).fit(**options)
    assert_close(fits.table("g[T.b] = g[T.c]")["p-value"]["a"], separate.pvalues["g[T.c]"])


def test_hypotheses_work_on_chunks():
    data = table(rows=100)
    found, expected = (
        ols_many("~ x + z", rows, responses=RESPONSES).fit().table("x = z")
        for rows in (lambda: [data[:30], data[30:]], data)
    )
    pd.testing.assert_frame_equal(found, expected)


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(EslLinearError, match=r"g\[T.b\]"):
        ols_many("~ x + g", table(), responses=RESPONSES).fit().table("g[T.bb]")


@pytest.mark.parametrize("weights", [None, "w"])
def test_complete_responses_share_the_robust_degrees_of_freedom(weights):
    data = table(rows=40)
    fits = ols_many("~ x + g", data, responses=RESPONSES, weights=weights).fit(cov_type="robust")
    one = ols("y3 ~ x + g", data, weights=weights).fit(cov_type="robust")
    assert_close(fits.conf_int().loc["y3"], one.conf_int().stack())
    for hypothesis in ("g", "x = g[T.b]"):
        assert_close(fits.table(hypothesis)["p-value"]["y3"], one.f_test(hypothesis).pvalue)


@quiet
@pytest.mark.parametrize("options", [{}, {"cov_type": "HC1"}])
def test_a_group_without_the_reference_level_has_the_fit_of_ols(options):
    data = table(rows=300, offset=1e6).assign(lacks=np.resize([*"abcd"], 300)).query("g != lacks")
    fits = ols_many("y0 ~ x + g", data, by="lacks").fit(**options)
    for key in fits:
        one = fits[key]
        assert_close([fits.params.loc[key], fits.bse.loc[key]], [one.params, one.bse])
        assert_close([fits.rsquared[key], fits.df_resid[key]], [one.rsquared, one.df_resid])
        assert_close(fits.predict()[one.resid.index], one.fittedvalues)
    separate = ols("y0 ~ x + g", data[data.lacks == "a"]).fit(**options)
    assert_close(fits.table("g")["p-value"]["a"], separate.f_test("g").pvalue)
