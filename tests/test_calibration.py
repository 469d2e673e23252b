"""A short, seeded run of one row for each mechanism in benchmarks/calibration.py."""

import importlib
import sys

import pytest
from scipy import stats

from tests.support import ROOT

sys.path.append(str(ROOT / "benchmarks"))
calibrations = importlib.import_module("calibrations")
common = importlib.import_module("calibrations.common")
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


@pytest.mark.parametrize("name", ["Best subset, slopes none", "Forward by ten folds, slopes none"])
def test_noise_seldom_gives_a_finding_after_selection(name):
    line, _ = selection.covered(name, 40)
    assert float(line["A finding"][:-1]) <= 7.5 and float(line["Textbook"][:-1]) < 50
