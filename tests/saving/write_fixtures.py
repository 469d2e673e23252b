"""Write fixtures with the installed release: python -m tests.saving.write_fixtures FOLDER

Run it once for each new version. The files of a released version must never be rewritten.
version_1_more was written with commit 32373ef first on the path, and the option --unusual.
version_4_more was written with the option --newer.
"""

import json
import sys
from pathlib import Path

from tests.saving.cases import figures, fits, newer_fits, printed, unusual_fits
from tests.support import save_whole

if __name__ == "__main__":
    folder = Path(__file__).with_name(sys.argv[1])
    folder.mkdir()
    if "--unusual" in sys.argv:
        kinds, record, listing = unusual_fits(), printed, "summaries.json"
    elif "--newer" in sys.argv:
        kinds, record, listing = newer_fits(), lambda fit: [str(fit.summary())], "summaries.json"
    else:
        kinds, record, listing = fits(), figures, "figures.json"
    expected = {}
    for name, fit in kinds.items():
        save_whole(fit, folder / f"{name}.fit")
        expected[name] = record(fit)
    (folder / listing).write_text(json.dumps(expected, indent=0) + "\n", encoding="utf-8")
