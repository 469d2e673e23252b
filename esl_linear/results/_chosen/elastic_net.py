"""The results of the elastic net."""

import numpy as np

from esl_linear._report import numbers
from esl_linear._report.document import Fact
from esl_linear.results._chosen.shrunken import LassoResults


class ElasticNetResults(LassoResults):
    """An elastic net fit. ``edf`` is the trace of the ridge smoother on the active columns.

    Examples
    --------
    >>> from esl_linear import datasets, elastic_net
    >>> elastic_net("target ~ .", datasets.load("diabetes"), l1_ratio=0.9).fit(lam=50).l1_ratio
    0.9
    """

    _penalty_name = "The elastic net's lambda"

    @property
    def l1_ratio(self) -> float:
        """α in the penalty λ(α Σ |βⱼ| + ½(1 − α) Σ βⱼ²)."""
        assert self._tuning.l1_ratio is not None
        return self._tuning.l1_ratio

    def _penalty_facts(self) -> list[Fact]:
        """Return the summary's lines about the penalty and the size of the model."""
        nonzero = int(np.count_nonzero(self._fit.estimate.params[1:]))
        return [
            ("Lambda", numbers.number(self.lam)),
            ("L1 ratio", numbers.number(self.l1_ratio)),
            ("Fraction", numbers.number(self.fraction)),
            ("Non-zero slopes", numbers.count(nonzero)),
            ("Effective df", numbers.number(self.edf)),
        ]
