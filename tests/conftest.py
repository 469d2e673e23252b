"""Shared fixtures. Each frame is fresh, so a test may change it."""

import os

import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

from esl_linear import datasets
from tests.support import ROOT, SHARED_DATA

os.environ["MPLBACKEND"] = "Agg"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def d():
    """24 rows: floats y x z w, integers k cl, text g h."""
    return pd.read_csv(ROOT / "tests" / "data" / "small.csv")


@pytest.fixture
def penguins():
    return datasets.load("penguins")


@pytest.fixture
def diabetes():
    return datasets.load("diabetes")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of data that the repository does not hold. CI must not pass without it."""
    if not SHARED_DATA.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("the NIST and prostate data are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def nist(shared_data):
    """The folder with a CSV for each NIST problem, and certified.json."""
    return shared_data / "nist"


@pytest.fixture
def prostate(shared_data):
    """(train, test) as in ESL: the 8 predictors, scaled over all 97 rows, and lpsa."""
    frame = pd.read_csv(shared_data / "prostate.csv")
    train = frame.pop("train")
    x = frame.drop(columns="lpsa")
    frame = ((x - x.mean()) / x.std()).assign(lpsa=frame["lpsa"])
    return frame[train].copy(), frame[~train].copy()
