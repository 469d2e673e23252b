"""What importing the package costs and exposes."""

import inspect
import subprocess
import sys

import esl_linear
from tests.support import ROOT


def test_import_and_a_summary_load_no_heavy_module():
    script = """
import sys
import esl_linear
data = esl_linear.datasets.load("diabetes")
str(esl_linear.ols("target ~ .", data).fit().summary())
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert "esl_linear" in loaded
    heavy = {"scipy.optimize", "scipy.stats", "matplotlib", "dask", "statsmodels", "sklearn"}
    assert not heavy & set(loaded)


def test_every_public_name_is_documented():
    assert not [
        name for name in esl_linear.__all__ if not inspect.getdoc(getattr(esl_linear, name))
    ]
