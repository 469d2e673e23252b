"""A real cluster of worker processes on loopback, which these tests start and stop."""

import contextlib
import os
import pickle
import re
import sys
import threading

import dask
import dask.dataframe as dd
import numpy as np
import patsy
import pytest
from distributed import Client, LocalCluster

from esl_linear import EslLinearError, _progress, cross_validate, ols
from tests.data.support import ANALYSES, as_dask, assert_same, awkward, cut
from tests.support import assert_close, correlated

pytestmark = pytest.mark.one_job


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, **options)
    with cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def on_cluster(client):
    """The default client, as one in Dask's config would have to be pickled to restart a worker."""
    return client


@contextlib.contextmanager
def terminal(monkeypatch):
    """Send stderr to a pseudo-terminal. Yields a list that gets what was drawn there."""
    termios = pytest.importorskip("termios")
    reader, writer = os.openpty()
    termios.tcsetwinsize(writer, (24, 80))
    drawn = []

    def drain():
        with contextlib.suppress(OSError):
            while text := os.read(reader, 4096):
                drawn.append(text.decode(errors="replace"))

    thread = threading.Thread(target=drain)
    thread.start()
    try:
        with open(writer, "w", encoding="utf-8") as stream, monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", stream)
            patch.setattr(_progress, "_DELAY", 0)
            yield drawn
    finally:
        thread.join()
        os.close(reader)


@pytest.mark.parametrize("name", ["least_squares", "diagnostics", "held_out"])
def test_workers_give_the_figures_of_the_whole(on_cluster, name):
    data = as_dask(cut(awkward(), [0, 40, 50, 90]))
    assert_same(ANALYSES[name](data), ANALYSES[name](awkward()))


def test_contrasts_and_local_functions_reach_the_workers(on_cluster, d):
    def doubled(x):
        return 2 * x

    names = dict.fromkeys("vu")  # noqa: F841
    formula = "y ~ C(g, Treatment('b')) + doubled(x) + C(h, levels=names.keys())"
    options = {"cov_type": "cluster", "cov_kwds": {"groups": "cl"}}
    fit, whole = ols(formula, dd.from_pandas(d, 3)).fit(**options), ols(formula, d).fit(**options)
    assert_same([fit.params, fit.bse], [whole.params, whole.bse])


def test_a_subclass_of_a_contrast_reaches_the_workers(on_cluster, d):
    class Mine(patsy.Sum):
        pass

    for formula in ("y ~ C(g, Mine)", "y ~ C(g, Mine())"):
        fit = ols(formula, dd.from_pandas(d, 3)).fit()
        assert_close(fit.params, ols("y ~ C(g, Sum)", d).fit().params)


def test_a_result_that_cannot_be_pickled_is_an_error(on_cluster, d):
    def locked():
        contrast = patsy.Sum()
        contrast.lock = threading.Lock()
        return contrast

    with pytest.raises(EslLinearError, match="cannot be sent"):
        ols("y ~ C(g, locked())", dd.from_pandas(d, 3))


def test_rows_stay_on_the_workers(on_cluster, monkeypatch):
    received, gather = [], Client.gather

    def spy(self, *args, **options):
        received.append(gather(self, *args, **options))
        return received[-1]

    monkeypatch.setattr(Client, "gather", spy)
    data = dd.from_map(lambda seed: correlated(40_000, 6, seed), range(3))
    assert "120,000" in str(ols("y ~ .", data).fit().summary())
    assert len(received) >= 2 and len(pickle.dumps(received)) < 10_000


@pytest.mark.parametrize("watched", [False, True])
def test_a_data_error_on_a_worker_is_our_error(on_cluster, d, monkeypatch, watched):
    data = dd.from_pandas(d.assign(x=d.x.mask(d.index == 20, np.inf)), npartitions=3)
    with terminal(monkeypatch) if watched else contextlib.nullcontext():
        with pytest.raises(EslLinearError, match="x is infinite in row 20 of chunk 2"):
            ols("y ~ x", data)
        with pytest.raises(EslLinearError, match="Cannot compute"):
            ols("y ~ bs(z, knots=[1000])", data)


@pytest.mark.parametrize("scheduler", ["function", "threads", "cluster"])
def test_a_long_pass_shows_progress_in_a_terminal(client, d, monkeypatch, capsys, scheduler):
    def slowly(start):
        threading.Event().wait(0.12)  # tqdm draws ten times a second at most
        return d[start : start + 8]

    data = dd.from_map(slowly, [0, 8, 16], meta=d[:0])
    data = (lambda: map(slowly, [0, 8, 16])) if scheduler == "function" else data
    with dask.config.set(scheduler=client if scheduler == "cluster" else "threads", num_workers=1):
        with terminal(monkeypatch) as drawn:
            fit = ols("y ~ x", data).fit()
        ols("y ~ x", data)
    assert "Reading" in (text := "".join(drawn)) and text.endswith("\r")
    assert re.search("(16|24).0 rows" if scheduler == "function" else "[123]/3", text)
    assert_close(fit.params, ols("y ~ x", d).fit().params, rtol=1e-10)
    assert "Reading" not in capsys.readouterr().err


def test_killing_a_worker_changes_nothing(on_cluster, tmp_path, monkeypatch):
    chunks, fuse, parent = cut(awkward(), range(10, 120, 10)), tmp_path / "fuse", os.getpid()

    def read(number):
        if number == 6 and fuse.exists() and os.getpid() != parent:
            fuse.unlink()
            os._exit(1)  # this worker dies at once, with the results that it holds
        return chunks[number]

    def figures():
        model = ols("y ~ x + z", dd.from_map(read, range(12), meta=awkward()[:0]))
        return [*model.fit().params, *model.fit().bse, cross_validate(model).mse]

    calm = figures()
    fuse.touch()
    with terminal(monkeypatch):  # so that the progress bar must survive it too
        assert figures() == calm
    assert not fuse.exists()
    on_cluster.wait_for_workers(2, timeout=60)
    assert figures() == calm
