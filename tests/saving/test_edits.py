"""Any edit of one field gives our error, or a fit that works."""

import contextlib
import copy
import io
import os
import random
import warnings
from pathlib import Path

import numpy as np
import pytest

from esl_linear import EslLinearError, anova, load
from tests.saving.cases import NAMESPACE, printed, unusual_rows
from tests.saving.editing import npy, pack, unpack

FILES = sorted(Path(__file__).parent.glob("version_*/*.fit"))
# For each file. Raise it after a change to the schema; 100000 tries every edit, slowly.
EDITS = int(os.environ.get("ESL_LINEAR_EDITS", "12"))
REMOVED = object()
STRANGERS = (REMOVED, None, True, 0, -1, 1.5, 10**9, 10**400, "nan", "inf", "", "x", [], {}, [[]])
WORDS = ("factor", "date", "HC3", "cluster", "posterior", "ridge", "pcr", "both", "cv", "size")


def places(node, route=()):
    """Each value in the index, with the keys that lead to it."""
    items = node.items() if isinstance(node, dict) else enumerate(node)
    for key, item in items:
        yield (*route, key), item
        if isinstance(item, dict | list):
            yield from places(item, (*route, key))


def neighbours(value):
    """Values of the same type, which only a check against other fields can refuse."""
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [0, value + 1, value - 1, -value, float(value), 10**9, 1e300, "nan"]
    if isinstance(value, list):
        return [value[1:], value + value[:1], value[::-1]]
    return [*WORDS, "bmi", "band", value + "2"] if isinstance(value, str) else []


def arrays_like(array):
    yield from (array[None], array.ravel()[:0], np.zeros_like(array), array.astype(str), array.T)
    if array.dtype.kind in "if":
        yield from (-array, array + 1, array * np.nan, array + 1e300, (array > 0).astype(int))
    for axis in range(array.ndim):
        yield np.concatenate([array, array], axis)
        yield array.take(range(1, array.shape[axis]), axis)


def with_edit(index, route, value):
    index = parent = copy.deepcopy(index)
    for key in route[:-1]:
        parent = parent[key]
    if value is REMOVED:
        del parent[route[-1]]
    else:
        parent[route[-1]] = value
    return index


def edits(file):
    """What was changed, the index and the members, for a seeded sample of the edits."""
    index, members = unpack(file)
    found = list(places(index))
    strange = [(route, new) for route, _ in found for new in STRANGERS]
    near = [(route, new) for route, old in found for new in neighbours(old)]
    arrays = [(n, a) for n, old in members.items() for a in arrays_like(np.load(io.BytesIO(old)))]
    choose = random.Random(file.stem).sample
    strange, near, arrays = (choose(e, min(len(e), EDITS // 3)) for e in (strange, near, arrays))
    for route, new in strange + near:
        yield f"{route} = {new!r:.40}", with_edit(index, route, new), members
    for name, array in arrays:
        yield f"{name} = {array!r:.80}", index, members | {name: npy(array)}


def use(fit, new, path):
    calls = [lambda: printed(fit), lambda: fit.predict(new), lambda: fit.evaluate(new)]
    if hasattr(fit, "by_period"):
        calls = [fit.summary, fit.by_cohort, fit.pretrend_test, lambda: str(fit.by_period())]
    calls.append(lambda: fit.save(path))
    if hasattr(fit, "bse"):
        last = np.eye(len(fit.params))[-1:]
        calls += [lambda: fit.t_test(last), lambda: fit.f_test(last), lambda: anova(fit, typ=2)]
        calls += [lambda: fit.get_prediction(new).summary_frame(), fit.cov_params]
        calls.append(getattr(fit, "vif", None) or fit.anderson_rubin)
    for call in calls:
        with contextlib.suppress(EslLinearError):
            call()


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_an_edit_is_refused_or_harmless(file, tmp_path):
    new, path, raw = unusual_rows()[:3].assign(const=1.0), tmp_path / "fit", []
    for change, index, members in edits(file):
        pack(path, index, members)
        try:
            with warnings.catch_warnings(action="ignore"), contextlib.suppress(EslLinearError):
                use(load(path, namespace=NAMESPACE), new, path)
        except Exception as error:
            raw.append(f"{change}: {error!r}")
    assert not raw, "\n".join(raw)
