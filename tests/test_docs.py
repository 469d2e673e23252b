"""Every Python block of the manual runs, and so does every example."""

import re
import runpy

import matplotlib.pyplot as plt
import pandas as pd
import pytest

from tests.support import ROOT

pytestmark = pytest.mark.one_job

BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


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
def test_the_python_blocks_run(path, request):
    text, namespace = read(path), {"__name__": "__main__"}
    if "prostate.data" in text:
        request.getfixturevalue("prostate_file")
    for block in BLOCK.finditer(text):
        # Padded, so that a traceback gives the page's own line number.
        padding = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(padding + block[1], path, "exec"), namespace)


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


def test_the_readme_shows_what_its_first_example_prints(capsys):
    text = read(PAGES[0])
    exec(BLOCK.search(text)[1], {})
    assert f"```text\n{capsys.readouterr().out}```" in text


def test_the_chapter_gives_the_books_figures_on_its_own_data(prostate_file):
    namespace = {}
    for block in BLOCK.findall(read(ROOT / "docs" / "chapter.md"))[:3]:
        exec(block, namespace)
    full, test = namespace["full"], namespace["test"]
    assert round(full.zscores["lcavol"], 2) == 5.37 and round(full.evaluate(test).mse, 3) == 0.521
