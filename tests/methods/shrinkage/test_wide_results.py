"""Predictions, summaries and plots of fits that use few of their many columns."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from esl_linear import best_subset, lasso, load, pcr, pls, ridge
from esl_linear.errors import EslLinearError


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def narrow():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(90, 2)), columns=["x", "z"])
    frame = frame.assign(g=list("abc") * 30, h=list("uv") * 45)
    return frame.assign(y=5 * frame.x * (frame.g == "b") + rng.normal(size=90) / 10)


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(70, 60))).add_prefix("x")
    return frame.assign(y=3 * frame.x7 - 2 * frame.x50 + rng.normal(size=70), x7=frame.x7 * 1e4)


@pytest.mark.parametrize("formula", ["y ~ z + h + x * g", "y ~ 0 + h + z + x:g"])
@pytest.mark.parametrize("lam", [30, 1e6])
def test_a_sparse_fit_reads_only_its_own_terms(narrow, formula, lam, tmp_path):
    fit = lasso(formula, narrow).fit(lam=lam)
    expected = fit.design_matrix(narrow).to_numpy() @ fit.params.to_numpy()
    fit.save(tmp_path / "fit")
    for new in narrow.assign(z=np.nan, h="new"), narrow.drop(columns=["z", "h"]):

        def chunks(new=new):
            return [new[:40], new[40:]]

        for one in fit, load(tmp_path / "fit"):
            for values in one.predict(new), pd.concat(one.predict(chunks)):
                np.testing.assert_allclose(values, expected, atol=1e-12)
            for rows in new, chunks:
                assert one.evaluate(rows).mse == pytest.approx(np.mean((new.y - expected) ** 2))


def test_a_sparse_fit_still_needs_its_own_terms(narrow):
    fit = lasso("y ~ z + x * g", narrow).fit(lam=30)
    assert fit.predict(narrow.assign(x=np.nan)).isna().all()
    with pytest.raises(EslLinearError, match="needs 'g'"):
        fit.predict(narrow.drop(columns="g"))


@pytest.mark.parametrize("method", [ridge, lasso, pcr, pls, best_subset])
def test_a_summary_leads_with_the_held_out_error(narrow, method):
    model = method("y ~ x + z", narrow)
    fit = model.fit(select="cv")
    row = fit.path.table.loc[fit.path.table["cv_mse"].idxmin()]
    first, second = fit.summary().tables[0].data[:2]
    assert first[0] == "CV score of choice"
    printed = [float(first[1]), float(second[1])]
    assert printed == pytest.approx([row["cv_mse"], row["cv_se"]], rel=1e-3)
    first = model.fit(select="validation", validation=narrow).summary().tables[0].data[0]
    assert first[0] == "Validation score"


@pytest.mark.parametrize(
    ("method", "value"),
    [
        (ridge, {"lam": 5}),
        (lasso, {"lam": 0.1}),
        (pcr, {"n_components": 55}),
        (pls, {"n_components": 5}),
    ],
)
def test_a_wide_summary_lists_the_largest_slopes(wide, method, value):
    fit = method("y ~ .", wide).fit(**value)
    largest = (fit.params * wide.std()).abs().nlargest(20).index
    summary = fit.summary()
    assert {row[0] for row in summary.tables[1].data[1:]} == {"Intercept", *largest}
    assert "The 20 largest slopes" in str(summary)
    assert "MSE" not in str(summary)


def test_the_plot_names_the_chosen_terms_and_gives_them_room(wide):
    fit = lasso("y ~ .", wide).fit(select="cv", rule="1se")
    profiles, errors = fit.path.plot().axes
    sizes = (fit.params * wide.std()).abs().nlargest(10)
    names = [text.get_text().strip() for text in profiles.get_legend().get_texts()]
    assert names == list(sizes.index[sizes > 0])
    best = fit.path.table["fraction"][fit.path.table["cv_mse"].idxmin()]
    assert 0.25 < best / errors.get_xlim()[1] < 1


def test_the_plot_takes_an_axis_and_axes(narrow):
    path = lasso("y ~ x + z", narrow).fit(select="bic").path
    figure, axes = plt.subplots(2)
    assert path.plot(x="log_lam", axes=axes) is figure
    table = path.table.query("lam > 0")
    np.testing.assert_allclose(axes[1].lines[0].get_xdata(), np.log(table["lam"]))
    with pytest.raises(EslLinearError, match="axes must be 2"):
        path.plot(axes=axes[0])
    with pytest.raises(EslLinearError, match="log_lam"):
        path.plot(x="lambda")
