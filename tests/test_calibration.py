"""A short, seeded run of one row for each mechanism in benchmarks/calibration.py."""

import importlib
import sys
from dataclasses import replace

import pytest
from scipy import stats

from tests.support import ROOT

sys.path.append(str(ROOT / "benchmarks"))
calibrations = importlib.import_module("calibrations")
common = importlib.import_module("calibrations.common")
sweep = importlib.import_module("calibrations.sweep")
selection = importlib.import_module("calibrations.selection")

pytestmark = pytest.mark.one_job
SAMPLES = 100
# A true size of 6% gives more rejections in one run of a hundred.
MOST = stats.binom.ppf(0.99, SAMPLES, 0.06) / SAMPLES
METHODS = calibrations.methods().values()
ROWS = {name: row for method in METHODS for name, row in method.ROWS.items()}
SIZED = [name for method in METHODS for name in method.QUICK]
WITHHELD = [name for name, row in ROWS.items() if getattr(row, "withheld", False)]


@pytest.mark.parametrize("name", SIZED + WITHHELD)
def test_a_true_null_is_seldom_rejected_and_a_false_one_often(name):
    row = ROWS[name]
    size, withheld = common.rate(row.draw, row.ours, 0, 3 if row.withheld else SAMPLES)
    if row.withheld:
        assert withheld == 1
    else:
        assert size <= MOST and withheld < 0.02
        assert common.rate(row.draw, row.ours, row.effect, 20)[0] > MOST


@pytest.mark.filterwarnings("ignore:The response is constant")  # the fit to the true mean of 0
@pytest.mark.parametrize("name", ["Best subset", "Forward by ten folds", "One of ten, HC3"])
def test_noise_seldom_gives_a_finding_after_selection(name):
    _, rates = selection.ROWS[name].rates(0, 40)
    assert float(rates["default"][:-1]) <= 7.5 < float(rates["textbook"][:-1])


@pytest.mark.parametrize(
    ("design", "calls"),
    [
        ("jtrain, three periods", ["pvalues", "breusch_pagan"]),
        ("USMacroG, 40 quarters", ["conf_int", "breusch_godfrey"]),
        ("Grunfeld, pooled", ["pvalues", "bootstrap"]),
    ],
)
def test_a_short_sweep_finds_no_fault(design, calls):
    figures = sweep.swept(design, ((25, 1),), 5, calls)
    assert not sweep.broken(figures) and not figures["NaN"].any()
    assert figures["Power"].mean() > MOST


def test_the_sweep_finds_a_test_that_rejects_too_often(monkeypatch):
    textbook = replace(sweep.DESIGNS["jtrain, three periods"], fit={"inference": "textbook"})
    monkeypatch.setitem(sweep.DESIGNS, "textbook", textbook)
    figures = sweep.swept("textbook", ((5, 1),), 0, ["pvalues", "breusch_pagan"])
    assert sweep.broken(figures) == ["textbook: breusch_pagan"]
