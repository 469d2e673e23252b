"""The distribution that z-scores are referred to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from esl_linear._checks import check_alpha
from esl_linear._types import Array

_CAPPED = 1e100  # SciPy's search for a quantile gives up here, as for a tiny fraction of a df


@dataclass(frozen=True)
class Reference:
    """Student's t, or the normal curve. ``df`` is one number, or one for each contrast."""

    df: Any
    use_t: bool = True

    def pvalues(self, scores: Array) -> Array:
        """Two-sided tail probabilities."""
        tail = -np.abs(scores)
        return 2 * (special.stdtr(self.df, tail) if self.use_t else special.ndtr(tail))

    def critical(self, alpha: float) -> Any:
        """The half-width of a 1 − α interval, in standard errors."""
        return _t_critical(self.df, alpha) if self.use_t else -special.ndtri(alpha / 2)

    def interval(self, centre: Array, sd: Array, alpha: float) -> Array:
        """Columns of lower and upper limits."""
        with np.errstate(all="ignore"):  # with almost no degrees of freedom, t* is infinite
            half = self.critical(check_alpha(alpha)) * sd
        return np.column_stack([centre - half, centre + half])


def _t_critical(df: Any, alpha: float) -> Array:
    df = np.where(np.greater(df, 0), df, np.nan)
    t = -special.stdtrit(df, alpha / 2)
    # Older SciPy stops at about 9 digits. One Newton step gives the rest.
    log_density = -(df + 1) / 2 * np.log1p(t * t / df) - special.betaln(df / 2, 0.5)
    density = np.exp(log_density) / np.sqrt(df)
    step = np.where(density > 0, (special.stdtr(df, -t) - alpha / 2) / density, 0)
    return np.where(t >= _CAPPED, np.inf, t + step)
