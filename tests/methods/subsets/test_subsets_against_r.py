"""Selection beside leaps and step, and the published figures."""

import itertools

import pandas as pd
import pytest

from esl_linear import best_subset, stepwise
from tests.support import assert_close, reference

R = reference("subsets")


@pytest.fixture
def frames(diabetes, penguins):
    x = diabetes.drop(columns="target")
    x = (x - x.mean()) / x.std()
    products = [x[a] * x[b] for a, b in itertools.combinations(x, 2)]
    quadratic = pd.concat([x, x.drop(columns="sex") ** 2, *products[:11]], axis=1)
    quadratic = quadratic.set_axis([f"x{j}" for j in range(30)], axis=1)
    return {
        "diabetes": diabetes,
        "penguins": penguins.dropna(),
        "quadratic": quadratic.assign(target=diabetes["target"]),
    }


@pytest.mark.parametrize("case", R["leaps"], ids=lambda case: f"{case['method']}-{case['data']}")
def test_each_search_equals_leaps(case, frames):
    data, formula = frames[case["data"]], f"target ~ {case['intercept']:d} + ."
    options = {"keep": case["keep"], "weights": case["weights"]}
    if case["method"] == "exhaustive":
        model = best_subset(formula, data, **options)
    else:
        model = stepwise(formula, data, direction=case["method"], **options)
    table = model.path().table.iloc[1:]  # leaps leaves out the smallest model
    names = [name for name in data if name not in ("target", case["weights"])]
    members = ["".join(str(int(name in terms)) for name in names) for terms in table["terms"]]
    assert members == case["members"]
    assert_close(table["rss"], case["rss"], rtol=1e-10)
    assert_close(table["cp"], case["cp"], atol=1e-8)
    assert_close(table["rsquared_adj"], case["rsquared_adj"])


def unordered(terms):
    return {frozenset(term.split(":")) for term in terms}


@pytest.mark.parametrize("case", R["step"], ids=lambda case: case["direction"])
def test_the_steps_equal_those_of_step(case, frames):
    options = {name: case[name] for name in ("direction", "keep", "weights")}
    fit = stepwise(case["formula"], frames[case["data"]], **options).fit(select=case["select"])
    table = fit.path.table
    if case["direction"] == "both":
        models = [unordered(terms) for terms in table["terms"]]
        changes = [before ^ after for before, after in itertools.pairwise(models)]
        assert changes == [unordered([step[2:]]) for step in case["steps"]]
        assert unordered(fit.terms) == unordered(case["terms"])
        assert_close(table["rss"], case["rss"], rtol=1e-10)
        return
    # step stops when AIC rises, and lists the dropping of aliased terms; we go on, by size.
    rss = list(dict.fromkeys(float(f"{value:.11g}") for value in case["rss"]))
    table = table.iloc[:: 1 if case["direction"] == "forward" else -1].head(len(rss))
    assert_close(table["rss"], rss, rtol=1e-10)
    assert unordered(table["terms"].iloc[-1]) == unordered(case["terms"])


def test_prostate(prostate):
    train, test = prostate
    fit = best_subset("lpsa ~ .", train).fit(size=2)
    rss = [44.52858, 37.09185, 34.90775, 32.81499, 32.06945, 30.53978, 29.43730, 29.42638]
    assert_close(fit.path.table["rss"][1:], rss, rtol=0, atol=5e-6)
    assert fit.terms == ["lcavol", "lweight"]
    assert_close(fit.params, [2.4773573, 0.7397137, 0.3163282], rtol=0, atol=5e-8)
    error = fit.evaluate(test)
    assert_close([error.mse, error.se], [0.4924823490, 0.1431234559])  # R's lm and predict


def test_a_column_that_is_the_sum_of_two_others(d):
    table = best_subset("y ~ x + z + s + k + w", d.assign(s=d.x + d.z)).path().table
    assert_close(table["rss"][1:], [169.947, 139.159, 134.942, 134.941], rtol=0, atol=5e-4)
    assert [len(terms) for terms in table["terms"]] == [0, 1, 2, 3, 4]
