"""The centred and scaled predictors that every shrinkage method starts from."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from esl_linear._linalg.estimate import Estimate
from esl_linear._linalg.family import Candidates, LazyMatrix
from esl_linear._linalg.least_squares import SLIGHT_SHARE
from esl_linear._linalg.moments import (
    NUMPY_SIZES,
    Moments,
    column_norms,
    triangular,
    triangular_inverse,
)
from esl_linear._linalg.triangle import Triangle, double_noise_of, noise_of
from esl_linear._types import Array

# The usual SVD finds singular values to an absolute accuracy. Past this ratio of column lengths,
# the small ones need sorting and a pivoted QR first, as in LAPACK's gesvdq.
_GRADED = 1e4
_TALL = 10  # rows for each column, from which matrix products are much faster than reflections
_MILD = 100  # a condition number that costs the products four digits at most
_CACHED_COLUMNS = 1024  # this many short columns stay in the cache between scaling and multiplying
_EXACT_FIT = 1e-14  # an RSS above this share of the explained squares is never rounding error


class Spectrum(NamedTuple):
    """X = U diag(d) Vᵀ without the directions that are only rounding error.

    It holds either V or, if the data are very wide and their rows independent, the much smaller U.
    ``Standardized.directions`` gives V in both cases.
    """

    d: Array
    effects: Array  # Uᵀy
    rss: float  # of least squares
    v: Array | None = None
    u: Array | None = None


class Kept(NamedTuple):
    """The independent columns that are not penalised, and the others' regression on them."""

    columns: Array  # among X
    root: Array  # R⁻¹: it makes them orthonormal
    effects: Array  # the coordinates of [X, y] in the span of the kept columns

    @property
    def shares(self) -> Array:
        """The coefficients of each column of [X, y] in its regression on the kept columns."""
        return self.root @ self.effects


class Standardized:
    """[X, y] in the coordinates of R: centred given an intercept, with X scaled if asked.

    The columns ``keep`` of [1, X] are projected out as the intercept is, after the scaling.
    """

    def __init__(
        self, moments: Moments, intercept: bool, standardize: bool, keep: Sequence[int] = ()
    ) -> None:
        self.moments = moments if intercept else moments.about(np.zeros(moments.width))
        self.intercept = intercept
        rows = self.moments.r[int(intercept) :, 1:]
        noise = double_noise_of(self.moments)[1:]
        rank_noise = noise_of(self.moments)[1:]  # it allows for columns rounded to float32
        lengths = self.moments.spreads[1:] if intercept else column_norms(rows)
        varying = lengths > noise
        self.constant = ~varying[:-1]
        scale = np.where(varying & standardize, lengths / np.sqrt(moments.weight), 1)
        scale[-1] = 1
        self.kept = Kept(np.empty(0, int), np.empty((0, 0)), np.empty((0, len(noise))))
        if len(keep):
            triangle = Triangle(rows, rank_noise)
            triangle.extend(column - 1 for column in keep)
            self.kept = Kept(
                np.array(triangle.active, int), triangle.inverse.copy(), triangle.explained
            )
            noise, rank_noise = (triangle.tolerance(slice(None), n) for n in (noise, rank_noise))
            rows = triangle.residual
            varying = column_norms(rows) > noise
            varying[np.subtract(keep, 1)] = False
        self._rows = rows if len(rows) else np.zeros((1, len(noise)))
        self._multipliers = varying / scale
        self.noise = noise / scale
        self.rank_noise = rank_noise / scale
        self.scale = scale[:-1]
        self.unscale = varying[:-1] / self.scale  # 0 for a column that has no penalised slope

    @property
    def unpenalised(self) -> int:
        """The degrees of freedom of the intercept and the kept columns."""
        return self.intercept + len(self.kept.columns)

    @property
    def matrix(self) -> Array:
        """The columns. They are made on each use, as wide data have no memory for a spare copy."""
        return np.multiply(self._rows, self._multipliers, order="F")

    @cached_property
    def spectrum(self) -> Spectrum:
        """The singular value decomposition, with rank judged as in least squares."""
        if spectrum := self._spectrum_of_independent_rows():
            return spectrum
        triangle = self._independent_columns()
        x = triangle.explained[:, :-1]
        y = triangle.explained[:, -1]
        rss = float(np.square(triangle.residual[:, -1]).sum())
        # Huge least-squares slopes make the tolerance huge, but shrunken fits do not have them.
        if rss <= min(triangle.tolerance(-1, self.noise) ** 2, _EXACT_FIT * (y @ y)):
            rss = 0.0
        aliased = len(triangle.residual) and triangle.rank < np.count_nonzero(self.unscale)
        if aliased and _has_unequal_lengths(x):
            basis = _row_space(triangle)
            v, d, u = _svd((x @ basis).T)
            v = basis @ v
        else:
            v, d, u = _svd(x.T)
        return Spectrum(d, y @ u, rss, v=v)

    def _spectrum_of_independent_rows(self) -> Spectrum | None:
        """Return the spectrum of very wide columns whose rows are clearly independent, or None."""
        if not _is_very_tall(self._rows.T):
            return None
        x = self._rows[:, :-1]
        multipliers = self._multipliers[:-1]
        gram = np.zeros((len(x), len(x)))
        for start in range(0, x.shape[1], _CACHED_COLUMNS):
            part = slice(start, start + _CACHED_COLUMNS)
            scaled = x[:, part] * multipliers[part]
            gram += scaled @ scaled.T
        if (found := _mild_spectrum(gram)) is None:
            return None
        d, u = found
        # By Weyl's inequality, rounding moves no singular value by more than the noise's norm.
        if d[-1] <= np.linalg.norm(self.rank_noise[:-1]):
            return None
        return Spectrum(d, self._rows[:, -1] * self._multipliers[-1] @ u, 0.0, u=u)

    @property
    def directions(self) -> Array:
        """V, with a column for each principal direction of the scaled predictors."""
        v = self.spectrum.v
        return self.slopes_along(np.eye(len(self.spectrum.d))) if v is None else v

    def slopes_along(self, coordinates: Array, out: Array | None = None) -> Array:
        """Return V @ coordinates: columns of slopes on the penalised scale, in ``out`` if given."""
        d, _, _, v, u = self.spectrum
        if v is not None:
            return np.matmul(v, coordinates, out=out)
        slopes = np.matmul(self._rows[:, :-1].T, u / d @ coordinates, out=out)  # as V = XᵀU / d
        slopes *= self._multipliers[:-1, None]
        return slopes

    def left_vectors(self) -> Array | None:
        """Return [1, X]'s orthonormal basis as a row for each vector, if no pass is needed for it.

        The vectors are those of the intercept and then U, with a value for each weighted data row.
        """
        u = self.spectrum.u
        if u is None or len(self.kept.columns):
            return None
        basis = linalg.block_diag(1.0, u) if self.intercept else u
        rows = self.moments.in_data_rows(basis)
        return None if rows is None else rows.T

    def _independent_columns(self) -> Triangle:
        """Return a triangle whose active columns span all the others, to within rounding."""
        noise = self.rank_noise[:-1]
        triangle = Triangle.in_order(self.matrix, self.rank_noise, len(noise))
        if (column_norms(triangle.residual[:, :-1]) > noise).any():
            # In order, near neighbours (as in spectra) make real directions look like rounding.
            clarity = self.matrix[:, :-1] / np.where(noise > 0, noise, 1)
            triangle = Triangle(self.matrix, self.rank_noise)
            triangle.extend(linalg.qr(clarity, mode="r", pivoting=True, overwrite_a=True)[1])
        return triangle

    def _fill_working_coefs(self, coordinates: Array, coefs: Array, response: bool) -> None:
        """Fill ``coefs``, for [1, X], from columns of coordinates along the principal directions.

        The intercept and the kept columns get their least-squares values given the other slopes:
        for y if ``response``, and otherwise for a response of zero.
        """
        slopes = self.slopes_along(coordinates, out=coefs[1:])
        slopes *= self.unscale[:, None]
        if len(self.kept.columns):
            shares = self.kept.shares
            slopes[self.kept.columns] = shares[:, -1:] * response - shares[:, :-1] @ slopes
        self._fill_intercept(coefs, self.moments.offsets[-1] * response)

    def _fill_intercept(self, coefs: Array, mean: float) -> None:
        """Set row 0 of ``coefs`` so that each fit has this ``mean``."""
        coefs[0] = (mean - self.moments.offsets[1:-1] @ coefs[1:]) * self.intercept

    def root(self, lengths: Array) -> Array:
        """Return a bread: the unpenalised columns made orthonormal, and then V / ``lengths``.

        Each is a column of working coefficients for [1, X].
        """
        root = np.zeros((len(self.scale) + 1, self.unpenalised + len(lengths)))
        constant, kept, rest = np.hsplit(root, [int(self.intercept), self.unpenalised])
        constant[0] = 1 / np.sqrt(self.moments.weight)
        kept[self.kept.columns + 1] = self.kept.root
        self._fill_intercept(kept, 0.0)
        self._fill_working_coefs(np.diag(1 / lengths), rest, response=False)
        return root

    def _working_coefs(self, coordinates: Array) -> Array:
        """Return the coefficients of [1, X] for each column of ``coordinates``."""
        coefs = np.empty((len(self.scale) + 1, coordinates.shape[1]), order="F")
        self._fill_working_coefs(coordinates, coefs, response=True)
        return coefs

    def candidates(self, coordinates: Array, rss: Array, edf: Array) -> Candidates:
        """Return a model for each column of ``coordinates`` along the principal directions.

        ``edf`` must not count the kept columns.
        """
        coefs = LazyMatrix(len(self.scale) + 1, partial(self._working_coefs, coordinates))
        edf = edf + len(self.kept.columns)
        trace = edf + self.intercept
        df_resid = self.moments.df_resid(trace)
        return Candidates(self.moments.origin, coefs, rss, edf, trace, df_resid)

    def sparse_candidates(self, used: Array, slopes: Array, rss: Array, edf: Array) -> Candidates:
        """Return a model for each column of ``slopes`` of the ``used`` columns. The rest are 0."""
        slopes = slopes * self.unscale[used, None]
        shares = self.kept.shares
        slopes = np.vstack([slopes, shares[:, -1:] - shares[:, used] @ slopes])
        used = 1 + np.append(used, self.kept.columns)
        offsets = self.moments.offsets
        coefs = np.vstack([(offsets[-1] - offsets[used] @ slopes) * self.intercept, slopes])
        edf = edf + len(self.kept.columns)
        trace = edf + self.intercept
        df_resid = self.moments.df_resid(trace)
        return Candidates(
            self.moments.origin, coefs, rss, edf, trace, df_resid, used=np.append(0, used)
        )

    def estimate(self, model: Candidates, root: Callable[[], Array] | None = None) -> Estimate:
        """Return the estimate of a single candidate. ``root`` computes its bread, if any."""
        size = len(model.origin) - 1
        return Estimate(
            origin=model.origin,
            coef=model.working()[0],
            params=model.params()[0],
            constant=np.eye(1, size)[0] * self.intercept,
            bread=np.zeros((size, 0)) if root is None else root,  # type: ignore[arg-type]
            null=np.zeros((size, 0)),
            rss=float(model.rss[0]),
            trace=float(model.trace[0]),
            df_resid=float(model.df_resid[0]),
            perfect=not model.rss[0],
        )


def _has_unequal_lengths(x: Array) -> bool:
    """Return whether the columns' lengths differ so much that the usual SVD would lose digits."""
    lengths = column_norms(x)
    return bool(x.size and lengths.max() > _GRADED * lengths[lengths > 0].min())


def _row_space(triangle: Triangle) -> Array:
    """An orthonormal basis of the slopes that the data can tell apart.

    The rounding error in a long aliased column would otherwise pass for a share of a short
    column, and take part of its coefficient. So shares within their own error are zero.
    """
    shares = triangle.inverse @ triangle.explained[:, :-1]
    error = np.outer(column_norms(triangle.inverse.T), triangle.tolerance(slice(-1)))
    lengths = column_norms(triangle.explained[:, :-1])
    slight = SLIGHT_SHARE * lengths / lengths[triangle.active][:, None]
    shares[np.abs(shares) <= np.minimum(error, slight)] = 0
    shares[:, triangle.active] = np.eye(triangle.rank)
    basis = shares.T
    order = [*triangle.active, *np.setdiff1d(np.arange(len(basis)), triangle.active)]
    for _ in range(2):  # unlike Householder's Q, this keeps zeros and the digits of small entries
        basis = basis @ triangular_inverse(triangular(basis[order]))
    return basis


def _is_very_tall(matrix: Array) -> bool:
    """Return whether a matrix has so many rows that products are much faster than reflections."""
    return len(matrix) > _TALL * max(matrix.shape[1], 100)


def _svd(tall: Array) -> tuple[Array, Array, Array]:
    """Return A, d and B with tall = A diag(d) Bᵀ. It may overwrite ``tall``."""
    if not tall.size:
        return tall, np.empty(0), np.empty((0, 0))
    if _is_very_tall(tall) and (found := _mild_spectrum(tall.T @ tall)):
        d, axes = found
        return tall @ (axes / d), d, axes
    if not _has_unequal_lengths(tall.T):
        svd = np.linalg.svd if len(tall) in NUMPY_SIZES else partial(linalg.svd, overwrite_a=True)
        left, d, right = svd(tall, full_matrices=False)
        return left, d, right.T
    order = np.argsort(-column_norms(tall.T))
    q, r, pivots = linalg.qr(tall[order], overwrite_a=True, mode="economic", pivoting=True)
    left, d, right = linalg.svd(r, lapack_driver="gesvd")
    return (q @ left)[np.argsort(order)], d, right.T[np.argsort(pivots)]


def _mild_spectrum(gram: Array) -> tuple[Array, Array] | None:
    """Return A's singular values and right vectors from AᵀA, or None unless 12 digits survive."""
    squares, axes = np.linalg.eigh(gram)
    if not squares[0] * _MILD**2 > squares[-1]:
        return None
    return np.sqrt(squares[::-1]), np.ascontiguousarray(axes[:, ::-1])
