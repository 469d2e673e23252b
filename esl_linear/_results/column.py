"""What a result hands to ``summary_col``, so that the table need know no method."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import pandas as pd

from esl_linear._formula.design.design import Design
from esl_linear._inference.fit import Fit, PointFit
from esl_linear._report.coefficients import Mark
from esl_linear._results.model import Model
from esl_linear._results.naming import Coefficient, Piece


class Source(Protocol):
    """The results that a column's statistics, such as N and R², are read from."""

    @property
    def model(self) -> Model:
        """The model that was fitted."""

    @property
    def _fit(self) -> PointFit:
        """The sample and the estimate."""


class Column(NamedTuple):
    """One column of the table: a fit, or some estimates from one."""

    source: Source
    coefficients: Sequence[Coefficient]  # one for each row of ``figures``
    figures: pd.DataFrame  # as ``coef_table`` names them; "coef" alone if there are no tests
    marks: Sequence[Mark | None]  # for each row
    terms: Sequence[Coefficient]  # those that get a row of yes and no, unless they are shown
    absorbed: Sequence[tuple[Piece, ...]]  # the fixed effects, which always get such a row
    notes: Callable[[Sequence[Coefficient]], list[str]]  # on its method, given the rows shown
    name: str = ""  # its heading

    @property
    def has_tests(self) -> bool:
        """Whether the figures include standard errors and p-values."""
        return "std err" in self.figures

    @property
    def design(self) -> Design:
        """The design of the fit."""
        return self.source._fit.sample.design

    @property
    def cluster_columns(self) -> list[str]:
        """The names of the columns that the fit is clustered by."""
        fit = self.source._fit
        return list(filter(None, fit.covariance.cluster_columns)) if isinstance(fit, Fit) else []


@runtime_checkable
class HasColumn(Protocol):
    """A result that can stand in the table."""

    def _column(self) -> Column:
        """Return this result's column in the table of ``summary_col``."""


@runtime_checkable
class HasManyFits(Protocol):
    """A result that holds several fits, each of which gets a column."""

    def _side_by_side(self) -> Mapping[str, HasColumn]:
        """Return the fits, under their headings."""
