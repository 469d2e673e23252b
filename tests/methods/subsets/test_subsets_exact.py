"""Selection beside brute force."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from esl_linear import best_subset, stepwise
from esl_linear._methods.subsets import active_set, drop_tree
from esl_linear._methods.subsets import branch_and_bound as search
from tests.methods.subsets.subset_problems import QUIRKS, generate
from tests.support import assert_close, correlated

# Cut paths, perfect fits and aliased columns draw warnings, which test_subsets.py checks.
pytestmark = pytest.mark.filterwarnings("ignore::esl_linear.errors.EslLinearWarning")
seeds = st.integers(0, 2**32)


def assert_rss(problem, actual, expected):
    assert_close(actual, expected, atol=1e-14 * (problem.y @ problem.y))


def assert_rows_are_real(problem, table):
    """Each row is an allowed subset, and has the size and RSS stated."""
    sizes, rss = zip(*(problem.subsets[frozenset(terms)] for terms in table["terms"]))
    assert list(table["size"]) == list(sizes)
    assert_rss(problem, table["rss"], rss)


def assert_exact(problem):
    table = problem.model(best_subset).path().table
    assert list(table["size"]) == list(problem.best)
    assert_rss(problem, table["rss"], list(problem.best.values()))
    assert_rows_are_real(problem, table)
    assert table["optimal"].all()
    for terms, size in zip(map(frozenset, table["terms"]), table["size"]):
        assert all(problem.subsets.get(terms - {t}, [-1])[0] < size for t in terms), "idle term"


@pytest.mark.parametrize("quirk", ["none", *QUIRKS])
def test_best_subset_is_exact(quirk):
    for seed in range(6):
        assert_exact(generate(seed, [quirk], plain=seed < 2))


@settings(max_examples=25)
@given(seeds, st.sets(st.sampled_from(QUIRKS), max_size=4), st.booleans())
def test_best_subset_is_exact_when_troubles_combine(seed, quirks, plain):
    assert_exact(generate(seed, quirks, plain))


@pytest.mark.parametrize(
    "changes",
    [
        [(search, "FEW", 0)],
        [(search, "FEW", 0), (search, "MAX_COLUMNS", 0)],
        [(search, "MAX_COLUMNS", 4), (active_set, "_BLOCK", 0)],
        [(drop_tree, "_LARGE", 0), (drop_tree, "_POOLED_CELLS", 2**11)],
    ],
    ids=["no tables", "splitting alone", "small trees", "tiny batches"],
)
def test_the_methods_of_large_searches_are_exact(changes, monkeypatch):
    for change in changes:
        monkeypatch.setattr(*change)
    # With no good records to start from, the search itself must find every winner.
    monkeypatch.setattr(search, "swap_search", lambda r: [])
    monkeypatch.setattr(search, "backward", lambda active, price: [])
    monkeypatch.setattr(search, "forward", lambda active, price: iter([active.subset()]))
    for seed, quirk in enumerate([*QUIRKS, *["none"] * 9]):
        assert_exact(generate(seed, [quirk], plain=seed % 3 == 0))


def least_rss(x, y, subsets):
    """The least RSS among subsets of columns, all of one size, with an intercept."""
    x, y = x - x.mean(axis=0), y - y.mean()
    subsets, gram, products = np.array(list(subsets)), x.T @ x, x.T @ y
    coef = np.linalg.solve(gram[subsets[:, :, None], subsets[:, None]], products[subsets, None])
    best = subsets[np.argmax(np.sum(coef[..., 0] * products[subsets], axis=1))]
    return np.linalg.lstsq(x[:, best], y, rcond=None)[1][0]


@pytest.mark.parametrize(
    ("rows", "count", "max_size"),
    [(40, 17, 17), (12, 17, 9), (100, 70, 3), (20, 70, 3), (9, 400, 2)],
)
def test_many_columns(rows, count, max_size):
    data = correlated(rows, count)
    x, y = data.drop(columns="y").to_numpy(), data["y"].to_numpy()
    every = (itertools.combinations(range(count), k) for k in range(1, max_size + 1))
    table = best_subset("y ~ .", data, max_size=max_size).path().table
    assert_close(table["rss"][1:], [least_rss(x, y, subsets) for subsets in every])


def test_over_64_terms_with_factors_and_interactions():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 11)), columns=list("abcdefghijk"))
    terms = {name: [data[name]] for name in data}
    terms |= {f"{a}:{b}": [data[a] * data[b]] for a, b in itertools.combinations(data, 2)}
    for name in "uv":
        data[name] = pd.Categorical(rng.integers(3, size=60))
        terms[name] = [data[name] == 1, data[name] == 2]
    data["y"] = y = rng.normal(size=60) + 2 * data["a"] * data["b"] + 3 * terms["u"][0]
    table = best_subset("y ~ " + " + ".join(terms), data, max_size=4).path().table

    x = np.column_stack([column for columns in terms.values() for column in columns])
    owners = [name for name, columns in terms.items() for _ in columns]
    mains, allowed = [name for name in terms if ":" not in name], {k: [] for k in range(1, 5)}
    for chosen in itertools.chain(*(itertools.combinations(mains, k) for k in range(1, 5))):
        pairs = [f"{a}:{b}" for a, b in itertools.combinations(chosen, 2)]
        for pair in [None, *pairs]:  # there is no room for two
            columns = [j for j, owner in enumerate(owners) if owner in (*chosen, pair)]
            allowed.get(len(columns), []).append(columns)
    assert_close(table["rss"][1:], [least_rss(x, y.to_numpy(), s) for s in allowed.values()])


@settings(max_examples=15)
@given(seeds, st.sets(st.sampled_from(QUIRKS), max_size=2), st.integers(0, 6))
def test_the_fit_is_the_best_model_within_the_size(seed, quirks, extra):
    problem = generate(seed, quirks)
    size = min(min(problem.best) + extra, max(problem.best))
    fit = problem.model(best_subset).fit(size=size)
    best = min(rss for k, rss in problem.best.items() if k <= size)
    assert fit.size == fit.rank - problem.intercept <= size
    weights = problem.data["w"] if problem.weights else 1
    errors = weights * (problem.y - fit.predict(problem.data)) ** 2
    assert_rss(problem, [fit.rss, errors.sum()], [best, best])


def score(problem, terms, penalty=2):
    size, rss = problem.subsets[terms]
    return len(problem.y) * math.log(rss) + penalty * size


@settings(max_examples=20)
@given(seeds, st.sets(st.sampled_from(["near", "ties", "empty cell"]), max_size=1))
def test_each_step_is_the_best_move(seed, quirks):
    problem = generate(seed, quirks)
    problem.max_size = None
    for direction, changes in {"forward": [1], "backward": [-1], "both": [-1, 1]}.items():
        table = problem.model(stepwise, direction=direction).fit(select="aic").path.table
        assert_rows_are_real(problem, table)
        if any(problem.subsets[a][0] == problem.subsets[b][0] for a, b in moves(problem)):
            continue  # a term may be wholly aliased, and then it moves with another
        models = list(map(frozenset, table["terms"]))[:: -1 if direction == "backward" else 1]
        for before, after in itertools.zip_longest(models, models[1:]):
            near = [t for t in problem.subsets if len(t ^ before) == 1]
            scores = [score(problem, t) for t in near if len(t) - len(before) in changes]
            if after is not None:
                assert score(problem, after) == pytest.approx(min(scores), abs=1e-6)
            elif direction == "both":
                assert min(scores, default=math.inf) > score(problem, before) - 1e-6
            else:
                assert not scores


def moves(problem):
    pairs = ((terms, terms - {term}) for terms in problem.subsets for term in terms)
    return [(terms, fewer) for terms, fewer in pairs if fewer in problem.subsets]


@pytest.mark.parametrize("quirk", ["sum", "twin", "constant", "nested", "perfect", "wide"])
def test_one_way_paths_span_every_rank_despite_aliasing(quirk):
    for seed in range(4):
        problem = generate(seed, [quirk])
        problem.max_size = None
        for direction in ["forward"] if quirk == "wide" else ["forward", "backward"]:
            table = problem.model(stepwise, direction=direction).path().table
            assert_rows_are_real(problem, table)
            assert table["size"].iloc[[0, -1]].tolist() == [min(problem.best), max(problem.best)]


@pytest.mark.parametrize("seed", range(6))
def test_cross_validation_repeats_the_search_in_each_fold(seed):
    problem = generate(seed, plain=seed < 2)
    data, labels = problem.data, np.arange(32) % 4
    table = problem.model(best_subset).path(folds=labels).table
    weights, squares = data["w"].to_numpy() if problem.weights else np.ones(32), []
    for held in labels == np.arange(4)[:, None]:
        training = replace(problem, data=data[~held])
        ranked = sorted(training.subsets, key=training.subsets.get)
        winners = {training.subsets[terms][0]: terms for terms in reversed(ranked)}
        root, errors = np.sqrt(weights), []
        for size in table["size"]:
            ones = np.ones((32, int(problem.intercept)))
            x = np.hstack([ones, *(problem.cells[t] for t in winners[size])]) * root[:, None]
            coef = np.linalg.lstsq(x[~held], (problem.y * root)[~held], rcond=1e-10)[0]
            errors.append(np.sum((problem.y * root - x @ coef)[held] ** 2))
        squares.append(errors)
    assert_close(table["cv_mse"], np.sum(squares, axis=0) / weights.sum())
    means = np.array(squares) / np.bincount(labels, weights)[:, None]
    assert_close(table["cv_se"], means.std(axis=0, ddof=1) / 2)
