"""The settings of benchmarks/calibration.py, in a file for each method.

Each file has a dict ``ROWS`` of settings by name, and a list ``QUICK`` of those that the tests run.
A setting is a ``common.Row``, or anything else with ``measure(name, samples)``.
"""

import importlib
import pkgutil


def methods():
    """Return each file that has settings, under its name."""
    names = [found.name for found in pkgutil.iter_modules(__path__)]
    modules = {name: importlib.import_module(f"{__name__}.{name}") for name in names}
    return {name: module for name, module in modules.items() if hasattr(module, "ROWS")}
