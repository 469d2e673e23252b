"""The projection on dummies, against dense linear algebra, with each solver forced in turn."""

import pickle
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from esl_linear._absorption import projection as rank
from esl_linear._absorption.crossings import Crossings
from esl_linear._absorption.projection import Projection, rank_of
from esl_linear.errors import EslLinearError

NO_TRIAL = {"solvers.ConjugateGradients._converges_quickly": lambda *_: False}
SOLVERS = {
    "dense": {},
    "diagonal": {"solvers.MOST_DENSE_LEVELS": 0, "crossings.Schur.can_be_formed": lambda _: False},
    "sparse": {"solvers.MOST_DENSE_LEVELS": 0, **NO_TRIAL},
    "multigrid": {"solvers.MOST_DENSE_LEVELS": 0, "solvers._MOST_ENTRIES": 2, **NO_TRIAL},
}
each_solver = pytest.mark.parametrize("solver", SOLVERS)


@contextmanager
def forced(solver):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in SOLVERS[solver].items():
            patch.setattr(f"esl_linear._absorption.{name}", value)
        yield


def coded(factors):
    return [np.unique(factor, return_inverse=True)[1] for factor in factors]


def crossed(codes, weights=None, rows=slice(None)):
    sizes = [code.max() + 1 for code in codes]
    return Crossings.of([c[rows] for c in codes], sizes, None if weights is None else weights[rows])


def dummies(codes):
    return np.hstack([np.eye(code.max() + 1)[code] for code in codes])


def fitted(projection, codes, weights, columns):
    sums = [(columns * weights) @ dummies([code]) for code in codes]
    effects = projection.solve(sums, np.sqrt(columns**2 @ weights))
    return sum(effect[:, code] for effect, code in zip(effects, codes))


def assert_projects(projection, codes, weights):
    columns = np.random.default_rng(1).normal(size=(3, len(weights))) * [[1], [1e9], [0]]
    root = np.sqrt(weights)
    effects = np.linalg.lstsq(dummies(codes) * root[:, None], (columns * root).T, rcond=1e-11)[0]
    errors = fitted(projection, codes, weights, columns) - (dummies(codes) @ effects).T
    assert (np.sqrt(errors**2 @ weights) <= 1e-11 * np.sqrt(columns**2 @ weights)).all()


@st.composite
def panels(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    rows = draw(st.integers(1, 120))
    worker, firm, year = (rng.integers(0, draw(st.integers(1, most)), rows) for most in (40, 15, 6))
    factors = {
        "worker": worker,
        "firm": firm,
        "year": year,
        "nested": worker // 3,
        "island": worker % 3 * 20 + firm,
        "firm:year": firm * 10 + year,
        "worker:year": worker // 4 * 10 + year,
        "cohort": worker % 7,
        "age": year - worker % 7,
    }
    names = draw(st.lists(st.sampled_from(list(factors)), min_size=1, max_size=4))
    weights = np.exp(rng.normal(0, 2, rows)) if draw(st.booleans()) else None
    return coded(factors[name] for name in names), weights


@each_solver
@given(panels(), st.integers(0, 120))
def test_merged_chunks_give_the_dense_fit_and_rank(solver, panel, cut):
    codes, weights = panel
    crossings = crossed(codes, weights, slice(cut)) + crossed(codes, weights, slice(cut, None))
    weights = np.ones(len(codes[0])) if weights is None else weights
    with forced(solver):
        projection = Projection(crossings)
        assert projection.rank_is_exact
        assert projection.rank == np.linalg.matrix_rank(dummies(codes))
        assert_projects(projection, codes, weights)
        assert_projects(pickle.loads(pickle.dumps(projection)), codes, weights)
        some = list(range(len(codes)))[:0:-1] or [0]
        expected = np.linalg.matrix_rank(dummies([codes[f] for f in some]))
        assert rank_of(crossings.select(some)) == expected


@each_solver
@given(panels())
def test_null_vectors_tell_which_levels_are_estimable_together(solver, panel):
    codes, weights = panel
    with forced(solver):
        null = np.hstack(Projection(crossed(codes, weights)).null())
    design, rng = dummies(codes), np.random.default_rng(0)
    new = dummies([rng.permutation(code) for code in codes])
    estimable = np.abs(new - new @ np.linalg.pinv(design, 1e-10) @ design).max(axis=1) < 1e-8
    assert np.abs(design @ null.T).max() < 1e-9
    assert ((np.abs(new @ null.T).max(axis=1) < 1e-7) == estimable).all()


@each_solver
@given(panels())
def test_rank_ignores_the_spread_of_the_weights(solver, panel):
    codes, _ = panel
    weights = 10 ** np.random.default_rng(0).uniform(-100, 100, len(codes[0]))
    with forced(solver):
        assert rank_of(crossed(codes, weights)) == np.linalg.matrix_rank(dummies(codes))


@given(panels())
def test_leverage_and_hat(panel):
    codes, weights = panel
    projection = Projection(crossed(codes, weights))
    root = np.ones(len(codes[0])) if weights is None else np.sqrt(weights)
    design = dummies(codes) * root[:, None]
    hat = design @ np.linalg.pinv(design, 1e-11)
    assert projection.has_leverage
    np.testing.assert_allclose(projection.hat(codes) * np.outer(root, root), hat, atol=1e-9)
    np.testing.assert_allclose(projection.leverage(codes) * root**2, hat.diagonal(), atol=1e-9)


@each_solver
@pytest.mark.parametrize("link", [1e-4, 1e-10, 1e-14, 1e-18, 1e-30])
def test_a_faint_link_is_solved_or_refused(solver, link):
    rng = np.random.default_rng(0)
    island = np.repeat([0, 1], 100)
    worker, firm = island * 20 + rng.integers(0, 20, 200), island * 5 + rng.integers(0, 5, 200)
    codes, weights = coded([np.append(worker, 0), np.append(firm, 9)]), rng.uniform(1, 2, 201)
    weights[-1] = link
    column = rng.normal(size=(1, 201))
    with forced(solver):
        try:
            fit = fitted(Projection(crossed(codes, weights)), codes, weights, column)
        except EslLinearError as error:
            assert link < 1e-8 and "ten digits" in str(error)
        else:  # the only row between two parts is fitted exactly
            assert abs(fit - column)[0, -1] * np.sqrt(link) < 1e-10 * np.linalg.norm(column)


@pytest.mark.parametrize("solver", ["diagonal", "sparse", "multigrid"])
def test_a_bounded_rank_still_gives_the_fit(solver, monkeypatch):
    monkeypatch.setattr(rank, "_MOST_DEPENDENCES", 0)
    rng = np.random.default_rng(0)
    cohort, period = rng.integers(0, 30, 400), rng.integers(0, 20, 400)
    codes = coded([cohort, period, period - cohort])
    with forced(solver):
        projection = Projection(crossed(codes))
        assert not projection.rank_is_exact
        assert projection.rank == np.linalg.matrix_rank(dummies(codes)) + 1
        assert_projects(projection, codes, np.ones(400))
        assert np.abs(dummies(codes) @ np.hstack(projection.null()).T).max() < 1e-8


def test_no_columns():
    codes = [np.array([0, 0, 1]), np.array([0, 1, 2])]
    effects = Projection(crossed(codes)).solve([np.empty((0, 2)), np.empty((0, 3))], np.empty(0))
    assert [effect.shape for effect in effects] == [(0, 2), (0, 3)]


def test_a_long_chain_is_not_taken_for_a_dependence():
    # Each worker links two firms of a path, and a repeated row in each year identifies the years.
    worker = np.repeat(np.arange(100_000), 2)
    firm, year = worker + np.tile([0, 1], 100_000), np.random.default_rng(0).integers(0, 3, 200_000)
    codes = [np.append(worker, [0, 0, 0]), np.append(firm, [0, 0, 0]), np.append(year, [0, 1, 2])]
    assert rank_of(crossed(codes)) == 100_000 + 100_001 + 3 - 2


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="needs floats wider than float64")
def test_effects_that_drift_along_a_chain_keep_their_digits():
    worker = np.repeat(np.arange(10_000), 3)
    codes = [worker, worker + np.tile([0, 1, 0], 10_000)]
    column = np.tile([0.0, 1.0, 0.0], 10_000)  # each firm pays 1 more than the last: a perfect fit
    sums = [np.bincount(code, column)[None] for code in codes]
    length = np.linalg.norm(column)
    first, second = Projection(crossed(codes)).solve(sums, np.array([length]))
    assert np.linalg.norm(column - first[0, codes[0]] - second[0, codes[1]]) < 1e-10 * length
