"""Transforms that learn something from the fitted rows, and keep it as plain data.

Each is made from the arguments of its call. ``learn`` sees the kept rows, ``merge`` joins what
two chunks learned, and ``apply`` computes the columns for any rows.
"""

import inspect
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import patsy
from numpy.typing import ArrayLike

from esl_linear._checks import check_count, listing
from esl_linear._formula.expressions.operations import power
from esl_linear._types import Array
from esl_linear.errors import EslLinearError

State = dict[str, Any]
_Counted = tuple[Array, Array | None]  # values, and the repeats of each

_EXHAUSTED = 1e-12  # of the largest |x|: what is left of a further degree is only rounding


class Transform:
    """The interface. ``inputs`` are the arguments that have a value for each row."""

    inputs: Sequence[ArrayLike]
    mergeable = True
    least_width = 1  # it gives at least this many columns, whatever it learns
    r_options: ClassVar[dict[str, str]] = {}  # what to write for the options that only R has

    def __new__(cls, *args: object, **options: object) -> Self:
        known = list(inspect.signature(cls.__init__).parameters)[1:]
        for name in options.keys() - known:
            ours = cls.r_options.get(name)
            remedy = f"Write {ours}" if ours else f"Its options are {listing(known[1:]) or 'none'}"
            raise EslLinearError(f"it has no option {name!r}. {remedy}")
        if cls is not Tensor and (len(args) > len(known) or options.keys() & known[: len(args)]):
            raise EslLinearError(
                f"it takes one variable, and at most the arguments {listing(known)}"
            )
        return super().__new__(cls)

    def learn(self, *x: Array, repeats: Array | None = None) -> State:
        """What the transform needs to know about these rows, each counted ``repeats`` times."""
        raise NotImplementedError

    def merge(self, a: State, b: State) -> State:
        """The state for the rows of both states."""
        raise NotImplementedError

    def apply(self, state: State, *x: Array) -> Array:
        """The transformed columns."""
        raise NotImplementedError

    def domain(self, state: State) -> tuple[float, float]:
        """The range of inputs on which the transform is defined."""
        return -np.inf, np.inf


class Standardize(Transform):
    """(x − mean) / sd, with patsy's arguments."""

    r_options: ClassVar = {"scale": "center(x) for scale=False, or standardize(x, ddof=1)"}

    def __init__(
        self, x: ArrayLike, center: bool = True, rescale: bool = True, ddof: int = 0
    ) -> None:
        self.inputs = [x]
        self.center = center
        self.rescale = rescale
        self.ddof = ddof

    def learn(self, *x: Array, repeats: Array | None = None) -> State:
        """Return the count, the mean and the sum of squared deviations."""
        origin = np.average(x[0], 0, repeats)  # rounded; ``mean`` keeps the rest
        mean = np.average(x[0] - origin, 0, repeats)
        deviations = np.square(x[0] - origin - mean)
        squares = deviations.sum(axis=0) if repeats is None else repeats @ deviations
        count = len(x[0]) if repeats is None else int(repeats.sum())
        return {"count": count, "origin": origin, "mean": mean, "squares": squares}

    def merge(self, a: State, b: State) -> State:
        """Return the figures of both sets of rows, by Chan, Golub and LeVeque's update."""
        count = a["count"] + b["count"]
        gap = (b["origin"] - a["origin"]) + (b["mean"] - a["mean"])
        share = b["count"] / count
        squares = a["squares"] + b["squares"] + gap**2 * a["count"] * share
        return {**a, "count": count, "mean": a["mean"] + gap * share, "squares": squares}

    def apply(self, state: State, *x: Array) -> Array:
        """Return x centred and scaled as the fitted rows were."""
        centred = x[0] - state["origin"] - state["mean"] if self.center else x[0]
        if not self.rescale:
            return centred
        if not np.all(state["squares"]):
            raise EslLinearError("its values are constant, and cannot be scaled. Remove the term")
        return centred / np.sqrt(state["squares"] / (state["count"] - self.ddof))


class Center(Standardize):
    """x − mean."""

    def __init__(self, x: ArrayLike) -> None:
        super().__init__(x, rescale=False)


class Polynomial(Transform):
    """R's orthonormal polynomials, by their three-term recurrence."""

    def __init__(self, x: ArrayLike, degree: int = 1, raw: bool = False) -> None:
        if np.ndim(degree):
            raise EslLinearError(
                "poly takes one variable. For a surface write poly(x, 2) + poly(z, 2) + x:z"
            )
        self.inputs = [x]
        self.degree = check_count("the degree", degree, 1, 50)
        self.raw = raw
        self.least_width = self.degree

    def learn(self, *x: Array, repeats: Array | None = None) -> State:
        """Return the recurrence of the polynomials that are orthonormal on these rows."""
        origin = np.average(x[0], weights=repeats)
        masses = np.ones(len(x[0])) if repeats is None else repeats
        return self._learn_recurrence(x[0] - origin, masses, origin)

    def _learn_recurrence(self, x: Array, masses: Array, origin: float) -> State:
        """Return the recurrence for points ``x`` with these masses, by the Stieltjes procedure.

        Each polynomial is (x − shift) times the last, less a multiple of the one before, over a
        norm.
        """
        count = masses.sum()
        basis = [np.sqrt(masses / count)]
        shifts = []
        norms: list[np.floating] = []
        while True:
            step = x * basis[-1]
            shifts.append(step @ basis[-1])
            for earlier in basis * 2:  # twice, to stay orthogonal at high degrees
                step -= (step @ earlier) * earlier
            norm = np.linalg.norm(step)
            if len(norms) == self.degree or norm <= _EXHAUSTED * np.abs(x).max():
                break
            norms.append(norm)
            basis.append(step / norm)
        return {
            "count": count,
            "origin": origin,
            "shifts": np.array(shifts),
            "norms": np.array(norms),
        }

    def merge(self, a: State, b: State) -> State:
        """Return the recurrence for both sets of rows."""
        # The Gauss quadrature of a recurrence is a few point masses with the same moments.
        points = []
        masses = []
        for state in (a, b):
            nodes, vectors = np.linalg.eigh(np.diag(state["shifts"]) + np.diag(state["norms"], -1))
            points.append(nodes + (state["origin"] - a["origin"]))
            masses.append(state["count"] * vectors[0] ** 2)
        return self._learn_recurrence(np.concatenate(points), np.concatenate(masses), a["origin"])

    def apply(self, state: State, *x: Array) -> Array:
        """Return a column for each degree from 1 up."""
        if self.raw:
            return power(x[0][:, None], np.arange(1, self.degree + 1))
        norms = state["norms"]
        if len(norms) < self.degree:
            raise EslLinearError(
                f"it has only {len(norms) + 1} distinct values. Use a degree below that"
            )
        z = x[0] - state["origin"]
        columns = [np.zeros_like(z), np.full_like(z, state["count"] ** -0.5)]
        for shift, norm, before in zip(state["shifts"], norms, [0, *norms]):
            columns.append(((z - shift) * columns[-1] - before * columns[-2]) / norm)
        return np.column_stack(columns[2:])


class _Spline(Transform):
    """Knots are placed as patsy places them; patsy then computes the basis."""

    def __init__(
        self,
        x: ArrayLike,
        count: int | None,
        knots: ArrayLike | None,
        lower: float | None,
        upper: float | None,
    ) -> None:
        if count is None and knots is None:
            raise EslLinearError("a spline needs df= or knots=. Give one of them")
        if count is not None and count < 0:
            raise EslLinearError(f"df is too small for this spline. Raise it by {-count}")
        if knots is not None and count not in (None, np.size(knots)):
            raise EslLinearError(f"this df implies {count} knots. Give df= or knots=, not both")
        self.inputs = [x]
        self.count = count or 0
        self.knots = knots
        self.lower = lower
        self.upper = upper
        self.mergeable = knots is not None or not count

    def learn(self, *x: Array, repeats: Array | None = None) -> State:
        """Return the bounds and the inner knots, which are at evenly spaced quantiles."""
        lower = float(x[0].min() if self.lower is None else self.lower)
        upper = float(x[0].max() if self.upper is None else self.upper)
        knots = self.knots
        if knots is None:
            shares = np.linspace(0, 1, self.count + 2)[1:-1]
            knots = []
            if self.count:
                knots = _weighted_quantiles(
                    *self._knot_candidates(x[0], repeats, lower, upper), shares
                )
        return {
            "knots": np.array(knots, float, ndmin=1),
            "lower_bound": lower,
            "upper_bound": upper,
        }

    def _knot_candidates(
        self, x: Array, repeats: Array | None, lower: float, upper: float
    ) -> _Counted:
        """Return the values whose quantiles become knots, and their repeats: here, all of them."""
        return x, repeats

    def merge(self, a: State, b: State) -> State:
        """Return the same knots, with bounds that cover both sets of rows."""
        lower, upper = zip(*((state["lower_bound"], state["upper_bound"]) for state in (a, b)))
        return {**a, "lower_bound": min(lower), "upper_bound": max(upper)}


def _weighted_quantiles(x: Array, repeats: Array | None, shares: Array) -> Array:
    """NumPy's quantiles of the repeated values, without repeating them."""
    if repeats is None or not len(x):
        return np.quantile(x, shares)
    order = np.argsort(x)
    ends = np.cumsum(repeats[order])
    part, rank = np.modf(shares * (ends[-1] - 1))
    ranks = np.minimum([rank, rank + 1], ends[-1] - 1)
    below, above = x[order[np.searchsorted(ends, ranks, "right")]]
    return below + part * (above - below)


def _checked_df(df: int) -> int:
    """Return a spline's ``df``, or raise an error unless it is a whole number within limits."""
    return check_count("df", df, 1, 5_000)


class BSpline(_Spline):
    """patsy's ``bs``."""

    def __init__(
        self,
        x: ArrayLike,
        df: int | None = None,
        knots: ArrayLike | None = None,
        degree: int = 3,
        include_intercept: bool = False,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
    ) -> None:
        self.degree = check_count("degree", degree, 0, 19)
        self.intercept = bool(include_intercept)
        count = None if df is None else _checked_df(df) - self.degree - self.intercept
        super().__init__(x, count, knots, lower_bound, upper_bound)
        self.least_width = df or 1

    def apply(self, state: State, *x: Array) -> Array:
        """Return the B-spline basis at x."""
        return patsy.bs(x[0], degree=self.degree, include_intercept=self.intercept, **state)

    def domain(self, state: State) -> tuple[float, float]:
        """Return the bounds, beyond which the basis is undefined."""
        return state["lower_bound"], state["upper_bound"]


class NaturalSpline(_Spline):
    """R's ``ns``: cubic between the knots, and straight beyond the bounds."""

    def __init__(
        self,
        x: ArrayLike,
        df: int | None = None,
        knots: ArrayLike | None = None,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
    ) -> None:
        super().__init__(
            x, None if df is None else _checked_df(df) - 1, knots, lower_bound, upper_bound
        )
        self.least_width = df or 1

    def _knot_candidates(
        self, x: Array, repeats: Array | None, lower: float, upper: float
    ) -> _Counted:
        """Return the values within the bounds, and their repeats."""
        inside = (lower <= x) & (x <= upper)
        return x[inside], None if repeats is None else repeats[inside]

    def apply(self, state: State, *x: Array) -> Array:
        """Return the natural spline basis at x."""
        from scipy import interpolate

        inner = np.sort(state["knots"])
        ends = [state["lower_bound"], state["upper_bound"]]
        if not ((ends[0] < inner) & (inner < ends[1])).all() or not ends[0] < ends[1]:
            raise EslLinearError(
                f"its knots, {listing(inner)}, must lie strictly between {ends[0]:g} and "
                f"{ends[1]:g}. With many tied values, lower df= or give knots="
            )
        knots = np.concatenate([ends[:1] * 4, inner, ends[1:] * 4])
        b_splines = np.eye(len(inner) + 4)[:, 1:]  # the first is left to the intercept
        bends = interpolate.BSpline(knots, b_splines, 3)(ends, 2)
        # A natural spline has no second derivative at either end: take the null space of those.
        straight = np.linalg.qr(bends.T, mode="complete")[0][:, 2:]
        spline = interpolate.BSpline(knots, b_splines @ straight, 3)
        within = np.clip(x[0], *ends)
        columns = spline(within)
        beyond = np.flatnonzero(within != x[0])
        columns[beyond] += spline(within[beyond], 1) * (x[0] - within)[beyond, None]
        return columns


class CubicRegressionSpline(_Spline):
    """patsy's ``cr``."""

    basis = staticmethod(patsy.cr)
    free_ends = 2

    def __init__(
        self,
        x: ArrayLike,
        df: int | None = None,
        knots: ArrayLike | None = None,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        constraints: ArrayLike | None = None,
    ) -> None:
        self.constraints = constraints
        tied = 0 if constraints is None else len(np.atleast_2d(constraints))
        count = None if df is None else _checked_df(df) - self.free_ends + tied
        super().__init__(x, count, knots, lower_bound, upper_bound)
        self.least_width = df or 1
        self.mergeable = self.mergeable and not _is_center(constraints)

    def learn(self, *x: Array, repeats: Array | None = None) -> State:
        """Return the knots and bounds, and the basis's mean if it is to be centred."""
        state = super().learn(*x, repeats=repeats)
        if _is_center(self.constraints):
            return {**state, "constraints": np.average(self.basis(x[0], **state), 0, repeats)}
        return state

    def _knot_candidates(
        self, x: Array, repeats: Array | None, lower: float, upper: float
    ) -> _Counted:
        """Return the distinct values within the bounds, each counted once."""
        return np.unique(x[(lower <= x) & (x <= upper)]), None

    def apply(self, state: State, *x: Array) -> Array:
        """Return the cubic regression spline basis at x."""
        return self.basis(x[0], **{"constraints": self.constraints, **state})


class CyclicSpline(CubicRegressionSpline):
    """patsy's ``cc``."""

    basis = staticmethod(patsy.cc)
    free_ends = 1


class Tensor(Transform):
    """patsy's ``te``."""

    def __init__(self, *margins: ArrayLike, constraints: ArrayLike | None = None) -> None:
        self.inputs = margins
        self.constraints = constraints
        self.mergeable = not _is_center(constraints)

    def learn(self, *x: Array, repeats: Array | None = None) -> State:
        """Return the basis's mean if it is to be centred, and otherwise nothing."""
        return {} if self.mergeable else {"constraints": np.average(patsy.te(*x), 0, repeats)}

    def merge(self, a: State, b: State) -> State:
        """Return either state, since one that can be merged is empty."""
        return a

    def apply(self, state: State, *x: Array) -> Array:
        """Return the products of the margins' columns."""
        return patsy.te(*x, **{"constraints": self.constraints, **state})


def _is_center(constraints: object) -> bool:
    """Return whether a spline's option is ``constraints="center"``."""
    return isinstance(constraints, str) and constraints == "center"


TRANSFORMS: dict[str, type[Transform]] = {
    "center": Center,
    "standardize": Standardize,
    "scale": Standardize,
    "poly": Polynomial,
    "bs": BSpline,
    "ns": NaturalSpline,
    "cr": CubicRegressionSpline,
    "cc": CyclicSpline,
    "te": Tensor,
}
