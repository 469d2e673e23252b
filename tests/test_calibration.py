"""A short, seeded run of each row of benchmarks/calibration.py."""

import importlib
import sys

import pytest
from scipy import stats

from tests.support import ROOT

sys.path.append(str(ROOT / "benchmarks"))
calibration = importlib.import_module("calibration")

pytestmark = pytest.mark.one_job
SAMPLES = 100
# A true size of 6% gives more rejections in one run of a hundred.
MOST = stats.binom.ppf(0.99, SAMPLES, 0.06) / SAMPLES


@pytest.mark.parametrize("name", [name for name, row in calibration.ROWS.items() if not row.limit])
def test_a_true_null_is_seldom_rejected_and_a_false_one_often(name):
    row = calibration.ROWS[name]
    size, withheld = calibration.rate(row.draw, row.ours, 0, 3 if row.withheld else SAMPLES)
    if row.withheld:
        assert withheld == 1
    else:
        assert size <= MOST and withheld < 0.02
        assert calibration.rate(row.draw, row.ours, row.effect, 20)[0] > MOST


@pytest.mark.parametrize("name", ["Best subset, slopes none", "Forward by ten folds, slopes none"])
def test_noise_seldom_gives_a_finding_after_selection(name):
    line, _ = calibration.covered(name, 40)
    assert float(line["A finding"][:-1]) <= 7.5 and float(line["Textbook"][:-1]) < 50
