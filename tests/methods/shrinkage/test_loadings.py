"""The components of PCR and PLS, against scikit-learn's."""

import numpy as np
import pytest

import esl_linear as el

decomposition = pytest.importorskip("sklearn.decomposition")
cross = pytest.importorskip("sklearn.cross_decomposition")
DATA = el.datasets.load("diabetes")
X = DATA.drop(columns="target")
Z = (X - X.mean()) / X.std(ddof=0)


@pytest.mark.parametrize("count", [3, 10])
@pytest.mark.parametrize("method", [el.pcr, el.pls])
def test_loadings_and_shares(method, count, tmp_path):
    if method is el.pcr:
        peer = decomposition.PCA(count).fit(Z)
        loadings, shares = peer.components_.T, peer.explained_variance_ratio_
    else:
        peer = cross.PLSRegression(count).fit(Z, DATA.target)
        loadings = peer.x_loadings_
        shares = (loadings**2).sum(0) * peer.x_scores_.var(0, ddof=1) / X.shape[1]
    fit = method("target ~ .", DATA).fit(n_components=count)
    fit.save(tmp_path / "fit")
    for ours in (fit, el.load(tmp_path / "fit")):
        assert list(ours.loadings.index) == list(X)
        signs = np.sign((ours.loadings.to_numpy() * loadings).sum(0))
        np.testing.assert_allclose(ours.loadings, loadings * signs, atol=1e-8)
        np.testing.assert_allclose(ours.explained_variance, shares, rtol=1e-8)


@pytest.mark.parametrize("method", [el.pcr, el.pls])
def test_max_components_cuts_the_path(method):
    whole = method("target ~ .", DATA).path(folds=5).table
    cut = method("target ~ .", DATA, max_components=3)
    np.testing.assert_allclose(cut.path(folds=5).table, whole[:4])
    assert cut.fit(n_components=0).loadings.shape == (10, 0)
    with pytest.warns(el.EslLinearWarning, match="Raise max_components"):
        method("target ~ .", DATA, max_components=1).fit()
