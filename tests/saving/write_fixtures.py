"""Write fixtures with the installed release: python -m tests.saving.write_fixtures FOLDER

Run it once for each new version. The files of a released version must never be rewritten.
version_1_more was written with commit 32373ef first on the path, and the option --unusual.
"""

import json
import sys
from pathlib import Path

from tests.saving.cases import figures, fits, printed, unusual_fits
from tests.support import save_whole

if __name__ == "__main__":
    folder = Path(__file__).with_name(sys.argv[1])
    folder.mkdir()
    expected = {}
    for name, fit in (unusual_fits() if "--unusual" in sys.argv else fits()).items():
        save_whole(fit, folder / f"{name}.fit")
        expected[name] = printed(fit) if "--unusual" in sys.argv else figures(fit)
    listing = folder / ("summaries.json" if "--unusual" in sys.argv else "figures.json")
    listing.write_text(json.dumps(expected, indent=0) + "\n", encoding="utf-8")
