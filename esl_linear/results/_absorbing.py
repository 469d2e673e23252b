"""What the results of a method that can absorb factors have."""

from __future__ import annotations

import pandas as pd

from esl_linear.errors import EslLinearError
from esl_linear.results._inference import InferenceResults


class AbsorbingResults(InferenceResults):
    """A fit whose formula may have factors after a bar."""

    @property
    def rsquared_within(self) -> float:
        """1 − RSS / RSS₀, with RSS₀ from the absorbed factors alone; only if there are some."""
        if not self._design.absorbed:
            raise AttributeError(
                "rsquared_within needs absorbed factors, as in 'y ~ x | firm'. Use rsquared."
            )
        return self._fit.rsquared_within

    def fixed_effects(self) -> dict[str, pd.Series]:
        """The effect of each level of each absorbed factor, so that ŷ = xᵀβ̂ + their sum.

        Only sums and some differences are determined. So the first factor has the intercept, and
        each later one is 0 at its first level in each part of the data that it and the first
        factor connect. Compare levels only within one part.

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("body_mass_g ~ bill_depth_mm | species", datasets.load("penguins")).fit()
        >>> fit.fixed_effects()["species"].round().to_dict()
        {'Adelie': -1007.0, 'Chinstrap': -994.0, 'Gentoo': 1231.0}
        """
        design, estimate = self._design, self._fit.estimate
        if (within := design.level_effects) is None:
            raise EslLinearError(
                "The fit absorbs no factor. Name some after a bar, as in 'y ~ x | firm + year'; "
                "the coefficients of dummies are in params."
            )
        within.require_effects("fixed_effects()")
        effects = within.of(estimate.residual_coef)
        effects = within.normalised(effects, estimate.params[0])
        return {
            factor.name: pd.Series(own, factor.levels.copy(), name=factor.name)
            for factor, own in zip(design.absorbed, effects)
        }
