"""The manual shows what its code prints today, and every example runs."""

import re
import runpy

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from docs.refresh import PAGES, refreshed_text
from tests.support import ROOT

pytestmark = pytest.mark.one_job

BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))
SEARCHES = {
    "linear regression": "tutorial.md",
    "ordinary least squares": "tutorial.md",
    "confidence interval": "inference.md",
    "null hypothesis": "inference.md",
    "heteroskedasticity": "inference.md",
    "heteroscedasticity": "inference.md",
    "t-test": "anova.md",
    "ANCOVA": "anova.md",
    "post hoc": "anova.md",
    "crossover": "experiments.md",
    "dummy variable": "formulas.md",
    "multicollinearity": "diagnostics.md",
    "autocorrelation": "time-series.md",
    "difference-in-differences": "difference-in-differences.md",
    "2SLS": "instruments.md",
    "rolling regression": "many.md",
}


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def read(path):
    return path.read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.fixture
def prostate_file(shared_data, _scratch_folder):
    """The file that the book's web site has, in the current folder."""
    data = pd.read_csv(shared_data / "prostate.csv")
    data.assign(train=data["train"].map({True: "T", False: "F"})).to_csv("prostate.data", sep="\t")


@each([page for page in PAGES if BLOCK.search(read(page))])
def test_the_page_shows_what_its_examples_print(path, request):
    if "prostate.data" in read(path):
        request.getfixturevalue("shared_data")
    assert read(path) == refreshed_text(path), (
        f"Run: python docs/refresh.py {path.relative_to(ROOT)}"
    )


@pytest.mark.parametrize(("words", "page"), SEARCHES.items())
def test_a_search_for_a_standard_term_finds_its_page(words, page):
    assert words.casefold() in " ".join(read(ROOT / "docs" / page).casefold().split())


@each(PAGES)
def test_links_to_files_lead_somewhere(path):
    prose = re.sub(r"```.*?```|`.*?`", "", read(path), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert not [target for target in targets if not (path.parent / target).exists()]


@each(EXAMPLES)
def test_the_example_runs(path, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [str(path)])
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out


def test_the_chapter_gives_the_books_figures_on_its_own_data(prostate_file):
    namespace = {}
    for block in BLOCK.findall(read(ROOT / "docs" / "chapter.md"))[:3]:
        exec(block, namespace)
    full, test = namespace["full"], namespace["test"]
    assert round(full.zscores["lcavol"], 2) == 5.37 and round(full.evaluate(test).mse, 3) == 0.521
