import numpy as np
import pytest


@pytest.fixture
def d(d):
    """The small frame as a panel: units cl, periods t, and a treatment."""
    t = np.arange(len(d)) % 4
    return d.assign(t=t, treated=(d.cl < 3).astype(int), post=(t > 1).astype(int))
