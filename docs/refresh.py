"""Run the manual's examples, and write what they print and draw into its pages.

``python docs/refresh.py`` refreshes every page. Name some pages to refresh only those.

The Python blocks of a page run in order, in one namespace. What a block prints, warnings
included, goes into a ``text`` block directly beneath it. If an image link comes next, the
figure that the block drew is saved under that name.
"""

import io
import re
import sys
import tempfile
import textwrap
import warnings
from contextlib import chdir, redirect_stdout
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from PIL import Image

from esl_linear import EslLinearWarning

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROSTATE = ROOT.parent / "shared" / "data" / "prostate.csv"  # the repository may not hold it
EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n.*?^```\n)?"
    r"(?P<link>\n!\[[^\]]*\]\((?P<picture>[^)]+)\)\n)?",
    re.MULTILINE | re.DOTALL,
)
# Without these, pandas fits its tables to the terminal of whoever refreshes the pages.
TABLE_LAYOUT = ("display.width", 100, "display.max_columns", 12)


def refreshed_text(page: Path, save_pictures: bool = False) -> str:
    """Return the text of a page, with today's output under each example."""
    text = page.read_text(encoding="utf-8")
    namespace = {"__name__": "__main__"}

    def with_output(example: re.Match[str]) -> str:
        # The padding makes a traceback give the page's own line number.
        padding = "\n" * text.count("\n", 0, example.start("code"))
        output = _run(padding + example["code"], page, namespace)
        if example["picture"] and not plt.get_fignums():
            raise RuntimeError(f"The example above {example['picture']} draws no figure.")
        if example["picture"] and save_pictures:
            _save_picture(page.parent / example["picture"])
        plt.close("all")
        printed = f"\n```text\n{output}\n```\n" if output else ""
        return f"```python\n{example['code']}```\n{printed}{example['link'] or ''}"

    # Some examples write files, which must not land in the repository.
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        if "prostate.data" in text:
            if not PROSTATE.exists():  # the page keeps the output that it has
                return text
            _write_prostate_data()
        return EXAMPLE.sub(with_output, text)


def _write_prostate_data() -> None:
    """Write the prostate data into the current folder, as the book's web site lays them out."""
    men = pd.read_csv(PROSTATE)
    men["train"] = men["train"].map({True: "T", False: "F"})
    men.to_csv("prostate.data", sep="\t")


def _run(code: str, page: Path, namespace: dict[str, object]) -> str:
    """Run one example, and return what it printed, without trailing spaces."""
    output = io.StringIO()
    with redirect_stdout(output), warnings.catch_warnings(), pd.option_context(*TABLE_LAYOUT):
        warnings.simplefilter("always", EslLinearWarning)
        warnings.showwarning = _print_warning
        exec(compile(code, page, "exec"), namespace)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines()).strip("\n")


def _print_warning(message: Warning | str, category: type[Warning], *_: object) -> None:
    """Print our own warnings. Those of other libraries depend on their versions."""
    if issubclass(category, EslLinearWarning):
        print(textwrap.fill(f"Warning: {message}", 80))


def _save_picture(path: Path) -> None:
    """Save the current figure in 64 colours, which keeps the file small."""
    full_colour = io.BytesIO()
    plt.gcf().savefig(full_colour, format="png", dpi=80, bbox_inches="tight")
    picture = Image.open(full_colour).convert("RGB").quantize(64, Image.Quantize.FASTOCTREE)
    path.parent.mkdir(exist_ok=True)
    picture.save(path, optimize=True)


if __name__ == "__main__":
    plt.switch_backend("Agg")
    for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        page.write_text(refreshed_text(page, save_pictures=True), encoding="utf-8")
