"""Ordinary and weighted least squares."""

from collections.abc import Mapping
from typing import Any, Literal, Self, get_args

from numpy.typing import ArrayLike

from esl_linear._checks import check_choice, check_flag, explains_options
from esl_linear._data.arrays import array_sample, with_constant
from esl_linear._data.learning import ReadOptions
from esl_linear._data.sample import Sample, read_sample
from esl_linear._inference.covariance.kinds import Request
from esl_linear._inference.fit import Fit, least_squares_fit
from esl_linear._methods.least_squares.constrained import constrained_fit
from esl_linear._methods.least_squares.results import OLSResults
from esl_linear._methods.least_squares.statsmodels_names import StatsmodelsModel
from esl_linear._results.model import Model
from esl_linear._results.warnings import with_warnings
from esl_linear._types import Constraints, CovType, Missing, RowValues, Singletons
from esl_linear.errors import EslLinearError


class OLS(StatsmodelsModel):
    """A linear regression from arrays, as in statsmodels. No intercept is added.

    It minimises Σ w (y − Xβ)². Call ``fit()`` for the results. For a formula, use ``ols``.

    Parameters
    ----------
    endog : vector
        The response y. A Series is matched to a DataFrame's rows by index.
    exog : matrix or table
        The design X. See ``add_constant``.
    weights : vector, optional
        Precision weights.
    freq_weights : vector, optional
        Whole counts. Every figure is that of the data with each row repeated so many times.
    missing : {"drop", "raise", "none"}
        What to do with incomplete rows. statsmodels' "none" is the same as "raise".
    hasconst : bool, optional
        Whether X spans a constant. That is found from X, and the other answer is an error.

    Examples
    --------
    >>> from esl_linear import OLS, add_constant
    >>> OLS([1, 3, 2, 5], add_constant([0, 1, 2, 3])).fit().params.round(2).to_dict()
    {'const': 1.1, 'x1': 1.1}
    """

    def __init__(
        self,
        endog: ArrayLike,
        exog: object,
        *,
        weights: RowValues | None = None,
        freq_weights: RowValues | None = None,
        missing: Missing = "drop",
        hasconst: bool | None = None,
    ) -> None:
        sample = array_sample(endog, exog, weights, missing, freq_weights)
        super().__init__(_checked_for_constant(sample, hasconst))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: object,
        subset: object = None,
        *,
        hasconst: bool | None = None,
        **options: Any,
    ) -> Self:
        """Make the model from a formula, as statsmodels spells ``ols(formula, data)``.

        Parameters
        ----------
        formula, data, subset, **options
            As for ``ols``.
        hasconst : bool, optional
            As for ``OLS``.

        Returns
        -------
        OLS
        """
        model = cls.__new__(cls)
        sample = ols(formula, data, subset=subset, **options)._sample
        Model.__init__(model, _checked_for_constant(sample, hasconst))
        return model

    def fit(
        self,
        *,
        cov_type: CovType | None = None,
        cov_kwds: Mapping[str, object] | None = None,
        use_t: bool = True,
        cluster: object = None,
        inference: Literal["textbook"] | None = None,
    ) -> OLSResults:
        """Estimate the coefficients and their standard errors.

        Parameters
        ----------
        cov_type : {"nonrobust", "robust", "HC0", "HC1", "HC2", "HC3", "cluster", "CR2", "HAC"}
            The covariance that every test and interval of the fit will use. The default is
            "nonrobust", the classical one. With ``unit=``, it is clustered by unit. Use "robust"
            if the errors' variance may differ between rows, and "HAC" for a time series.
        cov_kwds : dict, optional
            For "cluster", ``groups``: a column's name, a Series, an array, or two of them.
            For "HAC", ``maxlags`` gives Newey–West in place of the cosine estimator. Both take
            ``use_correction``.
        use_t : bool
            Take p-values from Student's t. If False, take them from the normal distribution.
        cluster : str, Series, array or a list of two, optional
            The clusters, which may be a combination such as ``"state:year"``. Without ``cov_type``
            the standard errors are CR2, which suits few clusters as well as many.
        inference : "textbook", optional
            Give the usual tests wherever the default differs, with none withheld. They may reject
            true null hypotheses too often.

        Returns
        -------
        OLSResults
            Call its ``summary()`` for the table of coefficients.
        """
        request = Request.of(cov_type, cov_kwds, use_t, cluster, inference, self._sample.unit)
        return self._results(least_squares_fit(request.rows_to_fit(self._sample)), request)

    def fit_constrained(
        self,
        constraints: Constraints,
        *,
        cov_type: CovType | None = None,
        cov_kwds: Mapping[str, object] | None = None,
        use_t: bool = True,
        cluster: object = None,
        inference: Literal["textbook"] | None = None,
    ) -> OLSResults:
        """Fit by least squares, subject to linear constraints Cβ = d on the coefficients.

        Each independent constraint adds one to ``df_resid``.

        Parameters
        ----------
        constraints : str, matrix or (matrix, values)
            Such as ``"x1 = 0, x2 + x3 = 1"``.
        cov_type, cov_kwds, use_t, cluster, inference
            As for ``fit``.

        Returns
        -------
        OLSResults

        Examples
        --------
        >>> from esl_linear import datasets, ols
        >>> fit = ols("target ~ s1 + s2", datasets.load("diabetes")).fit_constrained("s1 = s2")
        >>> fit.df_resid
        440
        """
        request = Request.of(cov_type, cov_kwds, use_t, cluster, inference, self._sample.unit)
        return self._results(
            constrained_fit(request.rows_to_fit(self._sample), constraints), request
        )

    def _results(self, fit: Fit, request: Request) -> OLSResults:
        """Return the results of this fit with the requested covariance, after any warning."""
        model = self if fit.sample.source is self._sample.source else ols_model(fit.sample)
        return OLSResults(model, with_warnings(fit.with_covariance(request)))


class WLS(OLS):
    """A weighted linear regression from arrays: ``OLS(endog, exog, weights=weights)``.

    Parameters
    ----------
    endog, exog
        As for ``OLS``.
    weights : vector
        Each row's precision: a number in proportion to 1 / the variance of its error.
    freq_weights, missing, hasconst
        As for ``OLS``.

    Examples
    --------
    >>> from esl_linear import WLS
    >>> WLS([1, 2, 4], [1, 1, 1], [1, 1, 2]).fit().params.round(2).tolist()
    [2.75]
    """

    def __init__(
        self,
        endog: ArrayLike,
        exog: object,
        weights: RowValues = 1.0,
        *,
        freq_weights: RowValues | None = None,
        missing: Missing = "drop",
        hasconst: bool | None = None,
    ) -> None:
        super().__init__(
            endog,
            exog,
            weights=weights,
            freq_weights=freq_weights,
            missing=missing,
            hasconst=hasconst,
        )


def _checked_for_constant(sample: Sample, hasconst: bool | None) -> Sample:
    """Return the sample, or raise if ``hasconst`` is wrong about its constant."""
    if hasconst is None or check_flag("hasconst", hasconst) == sample.has_constant:
        return sample
    if hasconst:
        raise EslLinearError(
            "hasconst=True, but no combination of the columns is constant. Use add_constant(X), "
            "or leave out hasconst; the centred R-squared is then 1 - ssr / centered_tss."
        )
    raise EslLinearError(
        "hasconst=False, but the columns span a constant. Remove it, or leave out hasconst; "
        "the uncentred R-squared is then 1 - ssr / uncentered_tss."
    )


def ols_model(sample: Sample) -> OLS:
    """Return the least-squares model of a sample that is already read."""
    model = OLS.__new__(OLS)
    Model.__init__(model, sample)
    return model


@explains_options
def ols(
    formula: str,
    data: object,
    *,
    weights: RowValues | None = None,
    freq_weights: RowValues | None = None,
    missing: Missing = "drop",
    subset: object = None,
    namespace: Mapping[str, object] | None = None,
    singletons: Singletons = "drop",
    time: str | None = None,
    unit: str | None = None,
) -> OLS:
    """Make a linear regression model, to be fitted by ordinary least squares.

    The fit minimises the sum of squared residuals, Σ w (y − Xβ)², where the weights w are 1 unless
    you give some.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ x + np.log(z) * g"``. It is Python code: use only formulas that you trust.
        Factors after ``|``, as in ``"y ~ x | firm + year"``, are absorbed as fixed effects.
    data : table, Dask DataFrame or function
        A pandas, polars or Arrow table, or a mapping of columns. For more rows than memory
        holds, a Dask DataFrame or a function that returns a fresh iterable of frames.
    weights : str, Series or array, optional
        Each row's precision, in proportion to 1 / the variance of its error. Give a column's name,
        a Series (matched by index) or an array.
    freq_weights : str, Series or array, optional
        Whole counts. Every figure is that of the data with each row repeated so many times.
    missing : {"drop", "raise", "none"}
        What to do with incomplete rows. statsmodels' "none" is the same as "raise".
    subset : mask, index labels or str, optional
        Use only these rows, as ``data.loc[subset]`` would; or the name of a column of booleans.
    namespace : dict, optional
        The formula's names that are not columns. By default, the calling code's variables.
    singletons : {"drop", "keep"}
        What to do with rows that are alone in a level of an absorbed factor.
    time, unit : str, optional
        Columns or index levels. ``lag``, ``lead``, ``diff``, HAC and the tests of serial
        correlation go by ``time``, within each unit. The units are the independent observations:
        by default, standard errors are clustered by unit, the bootstrap draws whole units, and
        cross-validation keeps each unit in one fold. Either may be given alone.

    Returns
    -------
    OLS
        The model. Call its ``fit()`` for the results.

    See Also
    --------
    wls : The same, with the weights as the third argument.
    anova : F-tests of a fit's terms, or between fits.
    ols_many : A fit for each response, group or window.

    Examples
    --------
    >>> from esl_linear import datasets, ols
    >>> fit = ols("target ~ bmi", datasets.load("diabetes")).fit()
    >>> fit.params.round(2).to_dict()
    {'Intercept': -117.77, 'bmi': 10.23}
    """
    check_choice("singletons", singletons, get_args(Singletons))
    options = ReadOptions(
        weights,
        missing,
        subset,
        namespace,
        time,
        unit,
        freq_weights=freq_weights,
        singletons=singletons,
    )
    return ols_model(read_sample(formula, data, options))


@explains_options
def wls(
    formula: str,
    data: object,
    weights: RowValues,
    *,
    freq_weights: RowValues | None = None,
    missing: Missing = "drop",
    subset: object = None,
    namespace: Mapping[str, object] | None = None,
    singletons: Singletons = "drop",
    time: str | None = None,
    unit: str | None = None,
) -> OLS:
    """Make a linear regression model, to be fitted by weighted least squares.

    This is ``ols(formula, data, weights=weights)``.

    Parameters
    ----------
    formula, data
        As for ``ols``.
    weights : str, Series or array
        Each row's precision: a number in proportion to 1 / the variance of its error.
    freq_weights, missing, subset, namespace, singletons, time, unit
        As for ``ols``.

    Returns
    -------
    OLS
        The model. Call its ``fit()`` for the results.

    Examples
    --------
    >>> from esl_linear import wls
    >>> data = {"y": [1.0, 2.0, 4.0], "w": [1, 1, 2]}
    >>> wls("y ~ 1", data, "w").fit().params.round(2).tolist()
    [2.75]
    """
    return ols(
        formula,
        data,
        weights=weights,
        freq_weights=freq_weights,
        missing=missing,
        subset=subset,
        namespace=namespace,
        singletons=singletons,
        time=time,
        unit=unit,
    )


@explains_options
def add_constant(
    data: object, prepend: bool = True, has_constant: Literal["skip", "add", "raise"] = "skip"
) -> Any:
    """Add a column of ones to X, so that ``OLS`` fits an intercept.

    Parameters
    ----------
    data : matrix, vector, Series or table
        X. A polars or Arrow table comes back as a dict of columns.
    prepend : bool
        Put the column first, rather than last.
    has_constant : {"skip", "add", "raise"}
        What to do if X already has a constant column that is not zero.

    Returns
    -------
    array, DataFrame or dict
        A copy of X. In a table the new column is named ``const``.

    Examples
    --------
    >>> from esl_linear import add_constant
    >>> add_constant([2, 3]).tolist()
    [[1.0, 2.0], [1.0, 3.0]]
    """
    check_choice("has_constant", has_constant, ("skip", "add", "raise"))
    return with_constant(data, check_flag("prepend", prepend), has_constant)
