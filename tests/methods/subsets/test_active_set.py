"""Each move of an active set, and each forecast of a move, beside a fresh fit by NumPy."""

import numpy as np
import pytest

from esl_linear._linalg.triangle import noise_of
from esl_linear._methods.subsets.active_set import ActiveSet, Terms
from tests.linalg.exact import moments_of, rational, rss_of, solve, table
from tests.support import assert_close

# Term 2 has two columns, term 3 needs terms 0 and 2, and term 5 is the sum of terms 0 and 1.
COLUMNS = [[1], [2], [3, 4], [5, 6], [7], [8]]
PARENTS = [frozenset({0, 2} if term == 3 else ()) for term in range(6)]


def start(z, columns=COLUMNS, parents=PARENTS, keep=(), max_size=99):
    moments = moments_of(z).about(np.zeros(z.shape[1]))
    terms = Terms(columns, parents, frozenset(keep), True, max_size)
    return ActiveSet(moments.r, noise_of(moments), terms)


def refit(z, chosen):
    """The RSS and the size."""
    x = z[:, [0, *(column for term in chosen for column in COLUMNS[term])]]
    return rss_of(x, z[:, -1]), np.linalg.matrix_rank(x) - 1


@pytest.mark.parametrize("seed", range(4))
def test_any_sequence_of_moves(seed):
    z = table(25, 8, seed)
    z[:, 8] = z[:, 1] + z[:, 2]
    active, chosen = start(z), set()
    for moved in np.random.default_rng(seed).integers(0, 6, 20).tolist():
        if moved not in chosen:
            active.add(moved)
            chosen |= {moved, *PARENTS[moved]}
        elif not (3 in chosen and moved in PARENTS[3]):
            active.drop(moved)
            chosen.remove(moved)
        subset, (rss, size) = active.subset(), refit(z, chosen)
        resid = z[:, -1] - z[:, subset.columns] @ subset.coef
        assert subset.terms == chosen
        assert_close([subset.rss, resid @ resid, subset.size], [rss, rss, size], rtol=1e-11)

        additions, removals = np.transpose(active.additions()), np.transpose(active.removals())
        for term in range(6):
            after = refit(z, chosen ^ {term})
            if term in chosen and not (3 in chosen and term in PARENTS[3]):
                assert_close(removals[term], after, rtol=1e-11)
            else:
                assert removals[term, 0] == np.inf
            # A missing parent bars a term only if the parent would add something.
            if refit(z, chosen | PARENTS[term])[1] == size < after[1]:
                assert_close(additions[term], after, rtol=1e-11)
                assert active.adds_rank(term)
            else:
                assert additions[term, 0] == np.inf or not active.adds_rank(term)


def test_kept_terms_stay_and_the_size_is_limited():
    active = start(table(25, 8), keep=[1], max_size=2)
    assert np.isinf(active.removals()[0]).all()
    assert np.flatnonzero(np.isfinite(active.additions()[0])).tolist() == [0, 4, 5]


def test_a_copy_moves_alone():
    z = table(25, 8)
    active = start(z).add(0)
    other = active.copy().add(2).drop(0)
    assert_close([active.rss, other.rss], [refit(z, [0])[0], refit(z, [2])[0]], rtol=1e-11)


def test_a_wide_term_enters_at_once():
    z = table(60, 40)
    active = start(z, [list(range(1, 41))], [frozenset()]).add(0)
    assert_close(active.subset().coef, np.linalg.lstsq(z[:, :-1], z[:, -1], rcond=None)[0])


def test_the_forecast_keeps_its_digits_when_a_column_explains_nearly_everything():
    z = table(25, 8)
    z[:, -1] = z[:, 7] + 1e-7 * z[:, -1]
    x, y = rational(z[:, [0, 7]]), rational(z[:, -1])
    resid = y - x @ solve(x.T @ x, x.T @ y)[:, 0]
    assert_close(start(z).additions()[0][4], resid @ resid, rtol=1e-6)
