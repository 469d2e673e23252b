"""CR2 with its degrees of freedom, against clubSandwich and against identities."""

import numpy as np
import pandas as pd
import pytest

from esl_linear import EslLinearError, anova, datasets, load, ols, summary_col
from esl_linear._inference.covariance.cr2 import inverse_root_nodes
from tests.support import assert_close, reference

CASES = pytest.mark.parametrize(
    "case", reference("cr2"), ids=lambda case: f"{case['terms']}, {case['weights']}"
)


@pytest.fixture(scope="module")
def birds():
    d = datasets.load("penguins").dropna()
    site = d.species.astype(str) + " " + d.island.astype(str) + " " + d.year.astype(str)
    return d.assign(
        y=d.body_mass_g,
        x=d.bill_length_mm,
        z=d.flipper_length_mm,
        site=site,
        brood=site + d.sex.astype(str),
        varying=d.bill_depth_mm - 12,
        level=d.year - 2006,
        treated=(site == "Adelie Dream 2008") * 1.0,
    )


def cr2(formula, data, weights=None):
    model = ols(formula, data, weights=None if weights == "one" else weights)
    return model.fit(cov_type="CR2", inference="textbook", cluster="site")


def check(fit, case):
    table, joint = fit.coef_table().loc[["x", "z"]], fit.f_test("x = 0, z = 0")
    assert_close(table[["std err", "df", "p-value"]].T, [case["se"], case["df"], case["p"]])
    assert_close([joint.fvalue, joint.df_denom, joint.pvalue], case["joint"])


@CASES
@pytest.mark.filterwarnings("ignore:.*(aliased|robust variance)")
def test_it_equals_clubsandwich(birds, case):
    check(cr2(f"y ~ {case['terms']}", birds, case["weights"]), case)


@pytest.mark.parametrize("case", [c for c in reference("cr2") if c["terms"] != "x + z"])
@pytest.mark.parametrize("chunked", [False, True])
def test_absorbed_factors_equal_their_dummies(birds, case, chunked):
    rows = birds.sample(frac=1, random_state=0)
    data = (lambda: [rows[:100], rows[:0], rows[100:]]) if chunked else rows
    check(cr2("y ~ " + case["terms"].replace("z +", "z |"), data, case["weights"]), case)


def test_widely_varying_weights_equal_the_definition(birds):
    w = np.exp(birds.bill_depth_mm.to_numpy() - 17)  # the greatest is 4,000 times the least
    x = np.column_stack([birds.x, pd.get_dummies(birds.site)]) * np.sqrt(w)[:, None]
    solver = np.linalg.pinv(x)
    residual, adjusted = np.eye(len(w)) - x @ solver, np.zeros((15, len(w)))
    for row, own in zip(adjusted, birds.groupby("site").indices.values()):
        values, axes = np.linalg.eigh(residual[np.ix_(own, own)] / np.outer(w[own], w[own]))
        row[own] = axes[:, 1:] / np.sqrt(values[1:]) @ axes[:, 1:].T @ solver[0, own] / w[own]
    moments = adjusted @ residual @ adjusted.T
    sd = np.linalg.norm(adjusted @ residual @ (np.sqrt(w) * birds.y.to_numpy()))
    table = cr2("y ~ x | site", birds.assign(w=w), "w").coef_table()
    assert_close(table[["std err", "df"]], [[sd, np.trace(moments) ** 2 / (moments**2).sum()]])


def test_dask(birds):
    frame = pytest.importorskip("dask.dataframe").from_pandas(birds, npartitions=3)
    case = next(c for c in reference("cr2") if c["weights"] == "varying")
    check(cr2(f"y ~ {case['terms']}", frame, "varying"), case)


def test_a_dummy_for_two_groups_of_rows_is_welchs_test():
    data = pd.DataFrame({"y": np.sin(np.arange(20)), "x": np.arange(20) < 4, "site": range(20)})
    row = cr2("y ~ x", data).coef_table().iloc[1]
    assert_close(row["std err"] ** 2, (data.groupby("x").y.sem() ** 2).sum())
    assert_close(row["df"], (1 / 4 + 1 / 16) ** 2 / (1 / (4**2 * 3) + 1 / (16**2 * 15)))


def test_a_cluster_of_extreme_leverage_keeps_the_digits_of_df():
    x = np.append(np.cos(np.arange(11)), 1e3)
    data = pd.DataFrame({"y": np.sin(np.arange(12)), "x": x, "site": range(12)})
    residual = np.eye(12) - np.outer(x, x) / (x @ x)
    adjusted = x / np.sqrt(np.diag(residual))
    moments = residual * np.outer(adjusted, adjusted)
    expected = np.trace(moments) ** 2 / np.square(moments).sum()
    assert_close(cr2("y ~ 0 + x", data).coef_table().df, [expected])


def test_every_test_of_a_contrast_has_its_df(birds):
    fit = cr2("y ~ x + z + sex", birds)
    table = fit.coef_table()
    assert_close(fit.t_test("x = 0").df_denom, table.df["x"])
    assert_close(fit.t_test("x, z").summary_frame().df, table.df[["x", "z"]])
    assert_close(fit.f_test("x = 0").pvalue, table["p-value"]["x"])
    assert_close(fit.marginal_effects("x").summary_frame().df, [table.df["x"]], rtol=1e-6)
    assert_close(fit.marginal_means("sex").compare().summary_frame().df, [table.df.iloc[1]])
    assert_close(anova(fit, typ=2).df_denom[["x", "z"]], table.df[["x", "z"]])
    new = pd.DataFrame({"x": [np.nan, 40], "z": 200, "sex": "female"})
    expected = fit.t_test("Intercept + 40 * x + 200 * z = 0").conf_int()
    assert_close(fit.get_prediction(new).conf_int(), [[np.nan] * 2, *expected])


def test_every_joint_test_is_htz(birds):
    small, fit = cr2("y ~ 1", birds), cr2("y ~ x + z", birds)
    joint, row = fit.f_test("x = 0, z = 0"), anova(small, fit).iloc[1]
    assert_close([fit.fvalue, fit.f_pvalue], list(joint))
    assert_close(fit.compare_f_test(small)[:2], list(joint))
    assert_close([row.F, row.df_denom], [joint.fvalue, joint.df_denom])
    slopes, variance = fit.params.iloc[1:], fit.cov_params().iloc[1:, 1:]
    chi2 = slopes @ np.linalg.solve(variance, slopes)
    assert_close(fit.wald_test("x = 0, z = 0", use_f=False).statistic, chi2)
    wider = cr2("y ~ x + z + I(f**2) + I(f**3)", birds.assign(f=fit.fittedvalues / 1000 - 4))
    added = wider.f_test(np.eye(5)[3:])
    assert_close([*fit.reset(), fit.reset().df_denom], [*added, added.df_denom])


def test_a_loaded_fit_gives_the_same_tests(birds, tmp_path):
    fit = cr2("y ~ x + z | site + sex", birds, "varying")
    fit.save(tmp_path / "fit")
    loaded = load(tmp_path / "fit")
    assert_close(loaded.coef_table(), fit.coef_table(), rtol=1e-14)
    assert_close(loaded.f_pvalue, fit.f_pvalue, rtol=1e-14)


def test_tables_name_the_method(birds):
    fit = cr2("y ~ x + z", birds)
    for table in (fit.summary(), summary_col([fit])):
        assert "CR2" in str(table)
        assert "Satterthwaite" in str(table)
    assert "HTZ F(2, " in str(fit.summary())


def test_what_it_refuses(birds):
    model = ols("y ~ x", birds)
    with pytest.raises(EslLinearError, match="one-way"):
        model.fit(cov_type="CR2", inference="textbook", cluster=["site", "sex"])
    with pytest.raises(EslLinearError, match="no option 'use_correction'"):
        model.fit(cov_type="CR2", cov_kwds={"groups": "site", "use_correction": False})
    i = np.arange(600)
    panel = pd.DataFrame({"y": np.sin(i), "x": np.cos(i), "site": i // 3, "w": 1 + i % 3})
    with pytest.raises(EslLinearError, match="200 are absorbed levels. Leave out cov_type"):
        cr2("y ~ x | site", panel, "w")


@pytest.mark.parametrize("least", [1, 1e-3, 1e-12, 1e-30])
def test_the_rational_inverse_root(least):
    shifts, shares = inverse_root_nodes(least)
    x = np.geomspace(least, 1, 200)
    assert_close((shares / (x[:, None] + shifts)).sum(axis=1), x**-0.5, rtol=1e-13)
