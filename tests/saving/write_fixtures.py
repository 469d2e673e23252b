"""Write the files of the current format version: python -m tests.saving.write_fixtures

Run it once for each new version. The files of a released version must never be rewritten.
"""

import json
from pathlib import Path

from esl_linear._saving.archive import VERSION
from tests.saving.cases import figures, fits

if __name__ == "__main__":
    folder = Path(__file__).with_name(f"version_{VERSION}")
    folder.mkdir(exist_ok=True)
    expected = {}
    for name, fit in fits().items():
        fit.save(folder / f"{name}.fit")
        expected[name] = figures(fit)
    (folder / "figures.json").write_text(json.dumps(expected) + "\n", encoding="utf-8")
