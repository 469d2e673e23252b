"""A short, seeded run of one row for each mechanism in benchmarks/calibration.py."""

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


SIZED = [
    "5 clusters of 5 to 150 rows",
    "3 treated clusters of 50",
    "Two-way clusters, 10 × 10",
    "HC3, the error's sd in proportion to x",
    "HAC, AR(0.7), 200 rows",
    "Holm, two arms in ten segments: any finding",
    "Instruments: 3, with F near 2",
    "Two endogenous: 6 instruments, F near 25 and 200",
    "Staggered adoption, cohorts of 1 or 2: mean effect",
    "Panel HAC: 30 units, 100 periods, common AR(0.5) shocks",
    "Repeated measures: group by time",
    "False discoveries among 2,000 responses, moderated",
]
WITHHELD = [name for name, row in calibration.ROWS.items() if row.withheld]


@pytest.mark.parametrize("name", SIZED + WITHHELD)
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
