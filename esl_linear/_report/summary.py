"""The printable result of ``summary()``."""

from esl_linear._report import markup, text
from esl_linear._report.document import Document
from esl_linear._types import ReadOnly


class Summary(ReadOnly):
    """Tables and notes that print themselves, as text in a terminal and as HTML in a notebook.

    Examples
    --------
    >>> from esl_linear import datasets, ols
    >>> summary = ols("target ~ bmi", datasets.load("diabetes")).fit().summary()
    >>> print(summary.as_text().splitlines()[0])
    Least squares: target ~ bmi
    """

    def __init__(self, document: Document) -> None:
        self._document = document

    def as_text(self) -> str:
        """Plain text, within 80 columns for ordinary names."""
        return text.as_text(self._document)

    def as_markdown(self) -> str:
        """Markdown with pipe tables."""
        return markup.as_markdown(self._document)

    def as_html(self) -> str:
        """An HTML fragment."""
        return markup.as_html(self._document)

    def as_latex(self) -> str:
        """A LaTeX fragment that needs no package."""
        return markup.as_latex(self._document)

    def as_csv(self) -> str:
        """CSV, with every figure at full precision."""
        return markup.as_csv(self._document)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Summary) and self._document == other._document

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()
