"""Files of every version open whole, and the current one loses nothing."""

import dataclasses
import json
import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from esl_linear import load
from esl_linear._formula.design.encoding import Plan
from esl_linear._saving import fields, schema
from tests.saving.cases import NAMESPACE, figures, fits, printed, unusual_fits
from tests.saving.editing import unpack
from tests.support import ROOT, assert_close, save_whole

HERE = Path(__file__).parent
USUAL = sorted(HERE.glob("version_?/*.fit"))
UNUSUAL = sorted(HERE.glob("version_1_more/*.fit"))
NEWER = sorted(HERE.glob("version_4_more/*.fit"))
FIGURE = re.compile(r"-?\d[\d,]*\.?\d*(?:e[-+]\d+)?")
NEEDS_ROWS = re.compile(
    r"Few\s+clusters\s.*?inference\.|The\s+residuals'\s+variance\s.*?response\."
    r"|Jarque-Bera|p-value of JB",  # which a new fit leaves out if its errors may be correlated
    re.S,
)
# Their summaries depend on the machine's rounding or speed.
UNREPEATABLE = ("perfect", "saturated", "negative_variance", "pcr_tie", "time_limit")
# This file holds a warning in the words of the release that wrote it.
REWORDED = ("warnings",)


@pytest.fixture(scope="module")
def fresh():
    return fits() | unusual_fits()


def words(fit):
    """Format 1 seldom knows which column had the clusters, and old formats lack two verdicts."""
    text = re.sub(r"\(by\s[^)]*\)", "", " ".join(printed(fit)))
    text = NEEDS_ROWS.sub("", text)
    return re.findall("[A-Za-z]+", FIGURE.sub("", text))


def missing_figures(old, new):
    """Those of the old text that the new one lacks. A column now shares its decimals."""
    before, after = ([Decimal(f.replace(",", "")) for f in FIGURE.findall(t)] for t in (old, new))

    def shown(figure, other):
        places = [x.as_tuple().exponent for x in (figure, other)]
        if places[0] == places[1] or places[1] > max(places[0], -3):
            return figure == other or (not other and abs(figure) < 1e-14)  # rounding error is 0
        return abs(figure - other) <= sum(Decimal(5).scaleb(place - 1) for place in places)

    return [figure for figure in before if not any(shown(figure, other) for other in after)]


def without_withheld(text, fit):
    """An old summary without its notes, and with no figures that the fit now withholds."""
    if not hasattr(fit, "bse") or fit.conf_int().notna().all(axis=None):
        return text
    kept = []
    for line in text.partition("\nNotes")[0].splitlines():
        name = next((name for name in fit.params.index if line.startswith(f"{name} ")), None)
        if name and np.isnan(fit.conf_int().loc[name, 0]):
            line = " ".join(line.removeprefix(name).split()[: 1 + fit.bse.notna()[name]])
        kept.append(re.split(r"Wald F|p-value of F|\[0\.025", line)[0])
    return "\n".join(kept)


@pytest.mark.parametrize("file", USUAL, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_files_of_every_version_still_open(file, fresh):
    fit, expected = load(file), json.loads(file.with_name("figures.json").read_text())[file.stem]
    found = figures(fit, by_cluster=file.parent.name == "version_2")
    for name, value in expected.items():
        if file.parent.name < "version_3":  # what is withheld of a fresh fit is withheld here too
            withheld = np.isnan(figures(fresh[file.stem], by_cluster=True)[name])
            value = np.where(withheld, np.nan, value)
        assert_close(found[name], value, rtol=1e-9)
    assert type(fit) is type(fresh[file.stem]) and words(fit) == words(fresh[file.stem])


@pytest.mark.parametrize("file", UNUSUAL, ids=lambda file: file.stem)
def test_version_1_keeps_the_figures_and_notes_of_its_summaries(file, fresh, tmp_path):
    fit = load(file, namespace=NAMESPACE)
    released = json.loads(file.with_name("summaries.json").read_text())[file.stem]
    for old, new in zip(released, printed(fit), strict=True):
        assert not missing_figures(without_withheld(old, fit), new)
    assert file.stem in UNREPEATABLE + REWORDED or words(fit) == words(fresh[file.stem])
    fit.save(tmp_path / "fit")
    assert printed(load(tmp_path / "fit", namespace=NAMESPACE)) == printed(fit)


@pytest.mark.parametrize("file", NEWER, ids=lambda file: file.stem)
def test_version_4_keeps_the_figures_of_its_newer_kinds(file):
    (released,) = json.loads(file.with_name("summaries.json").read_text())[file.stem]
    assert not missing_figures(released, str(load(file).summary()))


def assert_same(loaded, original, where):
    if dataclasses.is_dataclass(original):
        # Rows are not saved, and a recipe is cut down to what new rows need.
        skipped = (
            "source",
            "find_sets",
            "stages",
            "groups",
            "cache",
            "request",
            "degrees",
            "scope",
            "states",
            "described",
            "projection",
            "saved",
            "saved_shares",
            "saved_overall",
            "effects",
            "satterthwaite",
        )
        for name in {field.name for field in dataclasses.fields(original)}.difference(skipped):
            assert_same(getattr(loaded, name), getattr(original, name), f"{where}.{name}")
    elif isinstance(original, dict):
        assert list(loaded) == list(original), where
        for name, item in original.items():
            assert_same(loaded[name], item, f"{where}[{name}]")
    elif isinstance(original, Plan):  # a file lists its subterms one by one
        assert tuple(loaded) == tuple(original), where
    elif isinstance(original, pd.Index):
        assert loaded.equals(original), where
    elif isinstance(original, tuple) and any(map(dataclasses.is_dataclass, original)):
        for one, other in zip(loaded, original, strict=True):
            assert_same(one, other, where)
    else:
        np.testing.assert_equal(loaded, original, err_msg=where)


def test_the_schema_leaves_out_no_field(fresh, tmp_path):
    for name, fit in fresh.items():
        save_whole(fit, tmp_path / name)
        loaded = load(tmp_path / name, namespace=NAMESPACE)
        assert_same(loaded._fit, fit._fit, name)
        assert printed(loaded) == printed(fit)
        if hasattr(fit, "path"):
            assert loaded.path.table.equals(fit.path.table)
            assert loaded.path.coefs.equals(fit.path.coefs)


def test_the_manual_describes_the_format():
    manual = (ROOT / "docs" / "saving.md").read_text(encoding="utf-8")
    assert not [name for name in (*fields.TAGS, *schema.FIT.fields) if f"`{name}`" not in manual]
    assert unpack(USUAL[-1])[0]["version"] == schema.VERSION
    assert f'"version": {schema.VERSION}' in manual
