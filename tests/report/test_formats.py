"""Every format keeps the user's text as text, and the figures as figures."""

import csv
import io
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from wcwidth import wcswidth

from esl_linear import EslLinearError, ols, summary_col
from esl_linear._report import numbers
from esl_linear._report.document import Document, Grid, text_of
from esl_linear._report.summary import Summary

NAMES = ["a_b", "50%", "x|y", "<b>", "=1+1"]
AWKWARD = st.text("ab1 .-+=@_%|<>&*$#~^\\`{}[]()\"',;\n\t\x1b价", min_size=1, max_size=12).filter(
    lambda text: text == text.strip()
)


def summary_with(name):
    grid = Grid(["", name], [[name, numbers.number(-1.5)]])
    return Summary(Document(name, [grid], [name]))


@pytest.fixture
def summaries(d):
    frame = d[["x", "z", "k", "w", "cl", "y"]].set_axis([*NAMES, "y"], axis=1)
    fit = ols("y ~ .", frame).fit()
    return [fit.summary(), summary_col([fit], stars=True)]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts += [data] if data.strip() else []


def test_the_usual_suspects_in_every_format(summaries):
    latex = [r"a\_b", r"50\%", r"x\textbar{}y", r"\textless{}b\textgreater{}", "=1+1"]
    for summary in summaries:
        assert all(f"\n{name} " in summary.as_text() for name in NAMES)
        assert all(f"\n{name} & " in summary.as_latex() for name in latex)
        for name in (r"a\_b", "50%", r"x\|y", "&lt;b&gt;", "=1+1"):
            assert f"\n| {name} " in summary.as_markdown()
        assert set(NAMES) <= set(Page(summary._repr_html_()).texts)
        stubs = {row[0] for row in csv.reader(io.StringIO(summary.as_csv()))}
        assert {*NAMES[:4], "'=1+1"} <= stubs


@given(AWKWARD)
def test_html_reads_back_as_the_text(name):
    page = Page(summary_with(name).as_html())
    assert page.texts == [text_of(name)] * 3 + ["-1.500", text_of(name)]
    assert page.tags == Page(summary_with("x").as_html()).tags


@given(AWKWARD)
def test_markdown_renders_as_the_text(name):
    markdown = pytest.importorskip("markdown_it").MarkdownIt().enable(["table", "strikethrough"])
    page, plain = (Page(markdown.render(summary_with(text).as_markdown())) for text in (name, "x"))
    assert page.texts == [text_of(name)] * 3 + ["-1.500", text_of(name)]
    assert page.tags == plain.tags


@given(AWKWARD)
def test_csv_reads_back_as_the_text_and_holds_no_formula(name):
    rows = list(csv.reader(io.StringIO(summary_with(name).as_csv())))
    shown = "'" * (name[0] in "=+-@") + text_of(name)
    assert [row for row in rows if any(row)] == [
        [shown, ""], ["", shown], [shown, "-1.5"], [shown, ""]
    ]  # fmt: skip


@given(AWKWARD)
def test_latex_has_no_live_character_of_the_text(name):
    title = summary_with(name).as_latex().partition("\n")[0].removeprefix(r"\noindent\textbf")
    known = r"\\[&%$#_{}]|\\text[a-z]+\{\}|\\ensuremath\{\\sim\}|\\texttt\{\\char34\}|\{[][*]?\}"
    assert not set(re.sub(known, "", title[1:-1])) & set("\\&%$#_{}~^<>|[]*`\"'")


def test_latex_sets_figures_and_greek_as_mathematics(d):
    fit = ols("y ~ β", d.assign(β=d["x"] * 1e9)).fit()
    row = r"\ensuremath{\beta} & \rlap{$1.292{\times}10^{-9}$\rlap{$^{***}$}}\hphantom{"
    assert row in summary_col([fit], stars=True).as_latex()


def test_csv_has_every_digit(d):
    fit = ols("y ~ x + g", d).fit()
    rows = {row[0]: row[1:] for row in csv.reader(io.StringIO(fit.summary().as_csv()))}
    for name, figures in fit.coef_table().iterrows():
        assert list(map(float, rows[name])) == figures.tolist()


def test_chinese_names_keep_the_columns_aligned(d):
    fit = ols(
        "y ~ 价格 + 地区", d.assign(价格=d["x"], 地区=d["h"].map({"u": "北", "v": "南方"}))
    ).fit()
    table = fit.summary().as_text().split("\n\n")[2].splitlines()
    assert len({wcswidth(line) for line in table}) == 1
    lines = str(summary_col({"模型一": fit, "二": fit})).splitlines()
    rows = [line for line in lines if line.startswith(("价格", "地区", "N "))]
    assert len({wcswidth(re.sub(r"\.\d+$", "", line)) for line in rows}) == 1  # up to the point


def test_a_wide_table_is_split_and_loses_nothing(d):
    text = str(summary_col([ols("y ~ x", d).fit()] * 12))
    assert max(map(len, text.splitlines())) <= 80
    assert text.count("1.292") == 12


@given(st.floats(allow_nan=False, allow_infinity=False, min_value=-1e300, max_value=1e300))
def test_a_number_keeps_four_digits_at_any_scale(value):
    figure = numbers.number(value)
    assert abs(float(figure.text) - value) <= 5.0001e-4 * abs(value)
    assert float(figure.exact) == value


@pytest.mark.parametrize(
    ("figure", "text"),
    [
        (numbers.probability(1.5e-6), "1.5e-06"),
        (numbers.probability(0.0), "<1e-300"),
        (numbers.probability(float("nan")), "NaN"),
        (numbers.share(0.9999996), "0.99999960"),
        (numbers.number(9.99996), "10.00"),
        (numbers.number(-0.0), "0"),
        (numbers.number(1000.0004, resolve=1e-3), "1000.0004"),
        (numbers.criterion(1234567.891), "1234567.89"),
        (numbers.count(1234567), "1,234,567"),
    ],
)
def test_how_figures_are_written(figure, text):
    assert figure.text == text


@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=6))
def test_a_column_shares_a_notation_and_keeps_four_digits(values):
    figures = numbers.column(values)
    for figure, value in zip(figures, values):
        assert abs(float(figure.text) - value) <= 5.0001e-4 * abs(value)
    texts = [figure.text for figure in figures if figure.text != "0"]
    assert len({("e" in t, len(t.partition("e")[0].partition(".")[2])) for t in texts}) <= 1


def test_a_float_format_is_for_one_number():
    assert [numbers.formatted(x, "%.3f").text for x in (1.23456, -1e-9)] == ["1.235", "0.000"]
    for bad in ("{:.3f}", "%s", "%.3f%%", "<b>%.3f", 3):
        with pytest.raises(EslLinearError, match="float_format"):
            numbers.formatted(1.0, bad)


def test_decimal_points_line_up_in_every_format():
    texts = ["-12.5**", "(0.125)", "[1.25, 3.5]"]
    grid = Grid(["", "m"], [["a", numbers.Figure(text, "")] for text in texts])
    summary = Summary(Document("", [grid], []))
    assert len({line.index(".") for line in summary.as_text().splitlines()[2:]}) == 1
    cells = [line.split("|")[2].strip(" ") for line in summary.as_markdown().splitlines()[2:]]
    assert {len(cell.replace("\\", "").partition(".")[2]) for cell in cells} == {len("25, 3.5]")}
    assert re.findall(r"(\d)ch", summary.as_html()) == ["5", "4"]
    assert r"$-12.5$\rlap{$^{**}$}\hphantom{" in summary.as_latex()


def test_a_caption_is_text_and_a_label_is_a_key():
    latex = summary_with("x").as_latex(booktabs=True, caption="5% & up", label="tab:a_b")
    assert r"\caption{5\% \& up}\label{tab:a_b}" in latex
    assert r"\toprule" in latex
    assert r"\hline" not in latex
    with pytest.raises(EslLinearError, match="LaTeX key"):
        summary_with("x").as_latex(label="a}b")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_and_fits_an_article(penguins, tmp_path):
    fit = ols("body_mass_g ~ flipper_length_mm * species + species * sex", penguins).fit()
    body = fit.summary(title="CO₂ m⁻² σ̂ ϕ « Þ ą x̄").as_latex()
    page = rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "page.tex").write_text(page, encoding="utf-8")
    command = ["pdflatex", "-draftmode", "-interaction=nonstopmode", "page.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    assert b"Overfull" not in log


@pytest.mark.parametrize("form", ["latex", "markdown", "html", "csv"])
def test_an_export_keeps_each_finding_and_drops_advice_about_code(diabetes, form):
    spread = diabetes.assign(y=(diabetes["target"] - 152) * (diabetes["bmi"] - 18) ** 2)
    fit = ols("y ~ bmi", spread).fit()
    for table in (fit.summary(), summary_col([fit])):
        assert "cov_type='robust'" in table.as_text() and "cov_type" in table._repr_html_()
        exported = getattr(table, f"as_{form}")()
        assert "standard error is too small" in exported
        assert "robust" not in exported and "diagnostics" not in exported
    mine = summary_col([fit], notes="Use seed=1 to repeat this.")
    assert "Use seed=1 to repeat this." in getattr(mine, f"as_{form}")()


@pytest.mark.parametrize("length", range(5, 45, 3))
def test_the_ends_of_an_interval_stay_together(d, length):
    name = "x" * length
    printed = str(ols(f"y ~ {name}", d.assign(**{name: d.x})).fit(cov_type="robust").summary())
    assert re.search(r"\[0\.025 +0\.975\]", printed)
