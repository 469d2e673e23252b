"""Several fits in one table, as a paper shows them."""

from esl_linear.results._side_by_side.table import summary_col

__all__ = ["summary_col"]
