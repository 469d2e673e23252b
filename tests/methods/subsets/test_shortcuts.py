"""The search by a criterion, and long backward searches, beside brute force."""

import itertools
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from esl_linear import best_subset, stepwise
from esl_linear._methods.subsets.branch_and_bound import BestSubsets
from tests.methods.subsets.subset_problems import generate

pytestmark = pytest.mark.filterwarnings("ignore::esl_linear.errors.EslLinearWarning")


def frame(rows, columns, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) @ (np.eye(columns) + rng.normal(size=(columns,) * 2) / 3)
    y = x @ (rng.normal(size=columns) * (rng.random(columns) < 0.5)) + 4 * rng.normal(size=rows)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


@pytest.mark.parametrize("quirk", ["none", "near", "ties", "perfect", "sum"])
@pytest.mark.parametrize("seed", range(4))
def test_a_criterion_chooses_as_brute_force_does(seed, quirk):
    problem = replace(generate(seed, [quirk], plain=seed % 2), max_size=None)
    n, floor = len(problem.y), 1e-18 * (problem.y @ problem.y)
    for select, penalty in ("aic", 2), ("bic", np.log(n)):
        scores = {
            terms: n * np.log(max(rss, floor)) + penalty * size
            for terms, (size, rss) in problem.subsets.items()
        }
        fit = problem.model(best_subset).fit(select=select)
        assert scores[frozenset(fit.terms)] == pytest.approx(min(scores.values()), abs=1e-6)
        assert list(fit.path.table["size"]) == list(problem.best)
        assert list(fit.path.table["terms"][fit.path.chosen]) == fit.terms


@pytest.mark.parametrize("swaps", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_the_pruned_choice_lies_on_the_whole_path(seed, swaps, monkeypatch):
    if not swaps:  # they often find the answer, and leave the tree only to prove it
        monkeypatch.setattr(BestSubsets, "_swap", lambda *_: iter(()))
    data = frame(60, 22, seed)
    table = best_subset("y ~ .", data).path().table
    for select in "aic", "bic":
        fit = best_subset("y ~ .", data).fit(select=select)
        assert fit.terms == list(table["terms"][table[select].idxmin()])
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).path.table, table)


@pytest.mark.parametrize("gap", [1, 1e-9])
def test_a_long_backward_search_drops_the_cheapest_column(gap):
    data = frame(120, 44, 0)
    # A column that explains nothing of y, so that it or its near twin leaves first.
    noise = np.linalg.qr(np.column_stack([np.ones(120), data]), mode="complete")[0][:, -1]
    data["x1"] = data["x0"] + gap * noise
    path = stepwise("y ~ .", data, direction="backward").path()
    terms, y = list(path.table["terms"]), data["y"].to_numpy()

    def solve(names):
        x = np.column_stack([np.ones(len(y)), data[list(names)]])
        coef = np.linalg.lstsq(x, y, rcond=None)[0]
        return np.sum((y - x @ coef) ** 2), coef

    for size in range(28, 44):
        rss, coef = solve(terms[size])
        least = min(solve(sorted(set(terms[size + 1]) - {t}))[0] for t in terms[size + 1])
        assert rss == pytest.approx(least, rel=1e-7)
        assert path.table["rss"][size] == pytest.approx(rss, rel=1e-11)
        np.testing.assert_allclose(
            path.coefs.loc[size, ["Intercept", *terms[size]]], coef, rtol=1e-9
        )


def with_a_large_factor():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 6))).add_prefix("x")
    data["g"] = pd.Categorical(np.arange(200) % 20)
    return data.assign(y=data["x0"] + np.sin(data["g"].cat.codes) + rng.normal(size=200))


def test_a_large_factor_among_single_columns_gives_the_path_of_brute_force():
    data = with_a_large_factor()
    blocks = [data[[f"x{j}"]] for j in range(6)] + [pd.get_dummies(data["g"], drop_first=True)]
    least = {}
    for chosen in itertools.product([False, True], repeat=7):
        x = np.column_stack([np.ones(200), *itertools.compress(blocks, chosen)])
        rss = np.linalg.lstsq(x, data["y"], rcond=None)[1].item()
        least[x.shape[1] - 1] = min(rss, least.get(x.shape[1] - 1, np.inf))
    table = best_subset("y ~ .", data).path().table
    assert dict(zip(table["size"], table["rss"])) == pytest.approx(least, rel=1e-10)


@pytest.mark.parametrize("size", [0, 2, 10, 21, 99])
def test_a_given_size_is_found_without_the_whole_path_and_lies_on_it(size):
    model = best_subset("y ~ .", with_a_large_factor())
    fit = model.fit(size=size, inference="textbook")
    table = model.path().table
    assert fit.rss == pytest.approx(table["rss"][table["size"] <= size].min(), rel=1e-10)
    assert list(fit.path.table.loc[fit.path.chosen, "terms"]) == fit.terms
    assert len(fit.path.table) == len(table)
