"""Files that are damaged, foreign or edited, and saves that fail."""

import io
import os
import pickle
import re
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

from esl_linear import EslLinearError, load, ols
from tests.saving.editing import edit, npy, unpack


@pytest.fixture
def fit(d):
    return ols("y ~ I(x + 1)", d).fit()


@pytest.fixture
def path(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit.save("model.fit")
    return tmp_path / "model.fit"


def rewrite(path, code, **scope):
    def change(index, design):
        design["variables"][0]["code"] = code
        design["scope"].update(scope)

    edit(path, change)


def test_a_failed_save_leaves_the_old_file(d, path, monkeypatch):
    def full(*args, **options):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(np, "save", full)
    with pytest.raises(OSError, match="No space left.*model.fit"):
        ols("y ~ z", d).fit().save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs links, modes and pipes")
def test_saving_keeps_a_link_and_a_mode_and_spares_a_pipe(d, fit, path):
    path.chmod(0o600)
    Path("link").symlink_to(path)
    ols("y ~ z", d).fit().save("link")
    assert Path("link").is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert load(path).model.formula == "y ~ z"
    os.mkfifo("pipe")
    with pytest.raises(EslLinearError, match="folder or a device"):
        fit.save("pipe")


def test_bad_arguments(fit, path):
    with pytest.raises(FileNotFoundError, match="absent.model.fit"):
        fit.save(path.parent / "absent" / "model.fit")
    with pytest.raises(FileNotFoundError):
        load("absent.fit")
    with pytest.raises(EslLinearError, match="string or a Path"):
        fit.save(io.BytesIO())
    with pytest.raises(EslLinearError, match="must be a dict"):
        load(path, namespace=[np])


def test_truncated_and_foreign_files_are_refused(fit, path):
    whole, npz = path.read_bytes(), io.BytesIO()
    np.savez(npz, x=[1])
    for data in (*(whole[:n] for n in range(0, len(whole), 97)), pickle.dumps(fit), npz.getvalue()):
        path.write_bytes(data)
        with pytest.raises(EslLinearError, match="not a fit saved by esl_linear, or it is damaged"):
            load(path)


def test_a_changed_byte_is_refused_or_harmless(fit, path):
    whole, refused = path.read_bytes(), 0
    for place in range(0, len(whole), 13):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x10]) + whole[place + 1 :])
        try:
            assert load(path).coef_table().equals(fit.coef_table())
        except EslLinearError:
            refused += 1
    assert refused > len(whole) // 13 // 2


def test_a_newer_file_says_to_upgrade(path):
    edit(path, lambda index, _: index.update(version=99, content="anything"))
    with pytest.raises(EslLinearError, match="version 99.*Upgrade"):
        load(path)


def test_an_allowed_edit_is_evaluated(d, fit, path):
    """So the edits below are refused for what they ask, and not because they are edits."""
    rewrite(path, "np.abs(x + 1) * 0")
    assert np.allclose(load(path).predict(d), fit.params["Intercept"])


@pytest.mark.parametrize(
    "code",
    [
        *("x.to_csv('marker')", "np.savetxt('marker', x)", "x.values.tofile('marker')"),
        *("open('marker', 'w')", 'eval(\'open("marker", "w")\')', "__import__('pathlib')"),
        *("x.apply('to_csv', path_or_buf='marker')", "x.map(open)", "x.map(np.save)"),
        *("(lambda: open('marker', 'w'))()", "[open('marker', 'w') for _ in x]"),
        *('f\'{open("marker", "w")}\'', "I(*[x.to_csv('marker')])", "x if x else x"),
        *("bs(x, knots=x.to_csv('marker'))", "I(**{'value': x.to_csv('marker')})"),
        *("x[x.to_csv('marker'):]", "[np.savetxt][0]('marker', x)", "I(np).savetxt('marker', x)"),
        *("x.__class__", "I.__globals__", "np.lib", "Q('np').savetxt('marker', x)"),
        *("C(data=x, levels=x.to_csv('marker'))", "x.rolling(2, win_type='marker')"),
    ],
)
def test_an_edited_formula_runs_nothing_else(d, path, code):
    rewrite(path, code)
    with pytest.raises(EslLinearError, match="cannot be loaded safely"):
        load(path).predict(d)
    assert not Path("marker").exists()


def test_the_options_of_c_are_never_evaluated(d, fit, path):
    rewrite(path, "C(x, x.to_csv('marker'))")
    with pytest.raises(EslLinearError, match="fitted on numbers"):
        load(path).predict(d)
    assert not Path("marker").exists()


@pytest.mark.parametrize(
    "scope",
    [
        {"functions": {"f": "np.savetxt"}},
        {"functions": {"f": "open"}},
        {"objects": {"f": "pathlib"}},
        {"constants": {"f": {"eval": "open('marker', 'w')"}}},
    ],
)
def test_a_file_cannot_name_other_functions_or_classes(path, scope):
    rewrite(path, "f('marker', x)", **scope)
    with pytest.raises(EslLinearError, match="damaged"):
        load(path)


@pytest.mark.parametrize("name", ["np", "helper"])
def test_trust_in_one_name_does_not_pass_to_numpy(path, name):
    rewrite(path, f"{name}.savetxt('marker', x)", objects={name: "np"})
    with pytest.raises(EslLinearError, match="cannot be loaded safely"):
        load(path, namespace={name: abs})


def test_a_stored_figure_does_not_hide_code(d, path):
    code = "x.to_csv('marker') + x + x"
    rewrite(path, code)
    learned = {f"0:{len(code) - 4}": {"value": 1}}
    edit(path, lambda _, design: design["variables"][0].update(learned=learned))
    with pytest.raises(EslLinearError, match=re.escape("x.to_csv is not among")):
        load(path)


class Marker:
    def __reduce__(self):
        return Path.touch, (Path("marker"),)


def test_a_pickle_inside_an_array_is_not_opened(path):
    np.save(member := io.BytesIO(), np.array([Marker()]), allow_pickle=True)
    edit(path, lambda *_: None, {"1.npy": member.getvalue()})
    with pytest.raises(EslLinearError, match="damaged"):
        load(path)
    assert not Path("marker").exists()


def test_an_unknown_field_is_not_ignored(path):
    edit(path, lambda index, _: index["content"].update(absorbed=["firm"]))
    with pytest.raises(EslLinearError, match="newer release wrote it, upgrade"):
        load(path)


def assert_refused_in_little_memory(path):
    tracemalloc.start()
    try:
        with pytest.raises(EslLinearError, match="damaged"):
            load(path)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(10**6,), (2, 10**6), (10**6, 3), (10**12, 0)])
def test_an_oversized_array_is_never_inflated(fit, path, shape):
    large = npy(np.zeros(shape))
    for name in unpack(path)[1]:
        fit.save(path)
        edit(path, lambda *_: None, {name: large}, zipfile.ZIP_DEFLATED)
        assert_refused_in_little_memory(path)


def test_a_header_cannot_claim_more_than_the_member_holds(path):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**9,)}
    np.lib.format.write_array_header_1_0(member := io.BytesIO(), header)
    rewrite(path, "x.isin(some)", constants={"some": {"array": "some.npy"}})
    edit(path, lambda *_: None, {"some.npy": member.getvalue()})
    assert_refused_in_little_memory(path)


@pytest.mark.parametrize("compression", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_a_padded_index_is_never_inflated(path, compression):
    edit(path, lambda index, _: index.update(padding=" " * 10**7), None, compression)
    assert_refused_in_little_memory(path)


@pytest.mark.parametrize("value", [{"range": [0, 10**7, 1]}, [{"array": "1.npy"}] * 100])
def test_a_short_constant_cannot_stand_for_a_long_one(path, value):
    rewrite(path, "x.isin(some)", constants={"some": value})
    assert_refused_in_little_memory(path)


def test_a_transform_that_has_learned_nothing_is_refused(path):
    rewrite(path, "center(x)")
    with pytest.raises(EslLinearError, match="damaged"):
        load(path)
