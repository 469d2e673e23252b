"""Every method as a scikit-learn regressor."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal, Self, get_args, get_type_hints

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import esl_linear
from esl_linear._checks import check_choice, listing, quoted, warn
from esl_linear._data.frame import Frame, is_foreign_table
from esl_linear._data.new_rows import new_table, unseen_rows
from esl_linear._formula.formula import parse
from esl_linear._formula.syntax import free_names, outline, spelling
from esl_linear._inference.prediction import predict_rows
from esl_linear._results.base import Results
from esl_linear._results.notes import unseen_note
from esl_linear._types import Array, CovType, Missing, Rule, Select, Unseen
from esl_linear.errors import EslLinearError

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
    )
except ImportError as error:
    raise ImportError(
        "esl_linear.sklearn needs scikit-learn. Install it with pip install scikit-learn, or with "
        "the extra: pip install 'esl_linear[sklearn]'."
    ) from error

__all__ = ["LinearModel"]

Method = Literal["ols", "ridge", "lasso", "elastic_net", "best_subset", "stepwise", "pcr", "pls"]


class LinearModel(RegressorMixin, BaseEstimator):
    """A linear model ``y ~ terms``, for pipelines, grid searches and cross-validation.

    An option left at None has the method's own default. One that the method lacks is an error.

    Parameters
    ----------
    terms : str
        The right side of a formula, in the columns of X. Those of an array are x0, x1, ….
    method : {"ols", "ridge", "lasso", "elastic_net", "best_subset", "stepwise", "pcr", "pls"}
        The function that makes the model.
    l1_ratio, keep, standardize, direction, max_size, time_limit, max_components : optional
        As for that function.
    lam, edf, bound, fraction, size, n_components : optional
        A tuning value, as for the model's ``fit``. Without one, ``select`` chooses.
    select, folds, seed, rule, cov_type, cov_kwds, cluster : optional
        As for the model's ``fit``.
    missing : {"raise", "drop"}
        What ``fit`` does with the incomplete rows of a table. An array must be complete.
    unseen : {"average", "nan", "raise"}
        What ``predict`` does with a level that ``fit`` has not seen. To average is a warning.
    namespace : dict, optional
        The names in ``terms`` that are neither columns nor built in.

    Attributes
    ----------
    results_ : Results
        The fit, with its ``summary()``, ``params`` and the rest.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : array of str
        Their names, if X had any.

    Examples
    --------
    >>> from esl_linear import datasets
    >>> X = datasets.load("diabetes")
    >>> y = X.pop("target")
    >>> LinearModel(method="stepwise", size=3).fit(X, y).results_.terms
    ['bmi', 'bp', 's5']
    """

    def __init__(
        self,
        terms: str = ".",
        *,
        method: Method = "ols",
        l1_ratio: float | None = None,
        keep: str | list[str] | None = None,
        standardize: bool | None = None,
        direction: Literal["forward", "backward", "both"] | None = None,
        max_size: int | None = None,
        time_limit: float | None = None,
        max_components: int | None = None,
        lam: ArrayLike | None = None,
        edf: float | None = None,
        bound: float | None = None,
        fraction: float | None = None,
        size: int | None = None,
        n_components: int | None = None,
        select: Select | None = None,
        folds: Any = None,
        seed: int | None = None,
        rule: Rule | None = None,
        cov_type: CovType | Literal["sampling", "posterior"] | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        cluster: str | list[str] | None = None,
        missing: Missing = "raise",
        unseen: Unseen = "average",
        namespace: Mapping[str, Any] | None = None,
    ) -> None:
        self.terms = terms
        self.method = method
        self.l1_ratio = l1_ratio
        self.keep = keep
        self.standardize = standardize
        self.direction = direction
        self.max_size = max_size
        self.time_limit = time_limit
        self.max_components = max_components
        self.lam = lam
        self.edf = edf
        self.bound = bound
        self.fraction = fraction
        self.size = size
        self.n_components = n_components
        self.select = select
        self.folds = folds
        self.seed = seed
        self.rule = rule
        self.cov_type = cov_type
        self.cov_kwds = cov_kwds
        self.cluster = cluster
        self.missing = missing
        self.unseen = unseen
        self.namespace = namespace

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the model. Rows are matched by position, as everywhere in scikit-learn.

        Parameters
        ----------
        X : table or matrix
            The predictors. A pandas, polars or Arrow table may have factors.
        y : vector
            The response.
        sample_weight : vector, optional
            Precision weights, as ``weights=``. They are not counts of rows.
        groups : vector, optional
            Labels of rows that the model's own cross-validation keeps in one fold.

        Returns
        -------
        LinearModel
            This estimator, with the fit in ``results_``.
        """
        self._check_parameters()
        weights = _drop_index(sample_weight)
        if weights is not None and not np.any(weights != 0):
            raise EslLinearError("Every sample_weight is zero, so no rows are left. Check them.")
        names, data = _read_predictors(X, min_rows=2)
        y = _response_series(y)
        check_consistent_length(data, y)
        self._flags = _plain_boolean_columns(self.terms, data)
        data = _convert_to_float(data, self._flags)
        response = _unused_name(y.name, data)
        data[response] = y.array
        options = {**self.get_params(deep=False), "groups": _drop_index(groups)}
        del options["unseen"]
        options.update(weights=weights, namespace=self.namespace or {})
        self.results_ = _fit_method(f"{spelling(response)} ~ {self.terms}", data, options)
        self._columns = list(data.columns[:-1])
        self.n_features_in_ = len(self._columns)
        if names is not None:
            self.feature_names_in_ = np.array(names, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Predict the response for each row of X.

        Columns are matched by name if they have names here and had names in ``fit``.

        Parameters
        ----------
        X : table or matrix
            The predictors. A row of a table that lacks a needed value gives NaN.

        Returns
        -------
        ndarray
            A prediction for each row.
        """
        check_is_fitted(self)
        names, data = _read_predictors(X, min_rows=1)
        if names is None or not hasattr(self, "feature_names_in_"):
            if data.shape[1] != self.n_features_in_:
                raise EslLinearError(
                    f"X has {data.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input. Pass the columns given to fit."
                )
            data.columns = pd.Index(self._columns)
        data = _convert_to_float(data, self._flags)
        fit = self.results_._for_new_rows(self.unseen)
        if hasattr(self, "coef_"):  # an aliased column, such as a dummy that a fold lacks, has 0
            fit = replace(fit, estimate=replace(fit.estimate, null=fit.estimate.null[:, :0]))
        table = new_table(fit.sample, data)
        if self.unseen == "average" and (count := int(unseen_rows(fit.sample.design, table).sum())):
            warn(unseen_note(count))
        return predict_rows(fit.sample.design, fit.estimate, table)

    @property
    def coef_(self) -> Array:
        """A slope for each column of X, 0 if unused, where ŷ = ``intercept_`` + X ``coef_``."""
        return self._intercept_and_slopes()[1]

    @property
    def intercept_(self) -> float:
        """The intercept that goes with ``coef_``; 0 if the terms have none."""
        return self._intercept_and_slopes()[0]

    def _intercept_and_slopes(self) -> tuple[float, Array]:
        """Return the intercept and a slope for each column of X, if the model has that form."""
        check_is_fitted(self)
        design = self.results_._design
        params = self.results_.params.fillna(0.0)  # NaN if aliased
        intercept = float(params.pop("Intercept")) if "Intercept" in params else 0.0
        if design.formula.absorbed or not params.index.isin(self._columns).all():
            raise AttributeError(
                "coef_ and intercept_ need one slope for each column of X, and this model has "
                "factors, transforms or interactions. Use results_.params."
            )
        return intercept, params.reindex(self._columns, fill_value=0.0).to_numpy(copy=True)

    def _check_parameters(self) -> None:
        """Raise an error if one of the estimator's own options is not valid."""
        check_choice("method", self.method, get_args(Method))
        check_choice("unseen", self.unseen, get_args(Unseen))
        if not isinstance(self.terms, str) or "~" in outline(self.terms):
            raise EslLinearError(
                f"terms must be the right side of a formula, such as 'x + z', not "
                f"{quoted(self.terms)}. The response is the y given to fit."
            )
        if self.select == "validation":
            raise EslLinearError(
                "LinearModel has no validation set. Use select='cv', or GridSearchCV with a "
                "PredefinedSplit."
            )


def _fit_method(formula: str, data: pd.DataFrame, options: Mapping[str, Any]) -> Results:
    """Fit the method that ``options`` names, and return its results.

    Each option that is not None goes to the method's function or to its model's ``fit``.
    """
    given = {name: value for name, value in options.items() if value is not None}
    method = given.pop("method")
    del given["terms"]
    make = getattr(esl_linear, method)
    model_class = get_type_hints(make)["return"]
    model_options = _keyword_names(make)
    fit_options = _keyword_names(model_class.fit)
    if unused := [name for name in given if name not in model_options + fit_options]:
        accepted = sorted(options.keys() & {*model_options, *fit_options} - {"weights"})
        raise EslLinearError(
            f"{listing(unused)} would have no effect with method={method!r}, whose options are "
            f"{listing(accepted, 20)}. Leave the others at None."
        )
    making = {name: given.pop(name) for name in model_options if name in given}
    return make(formula, data, **making).fit(**given)


def _keyword_names(function: Callable[..., Any]) -> list[str]:
    """Return the names of a function's keyword-only parameters."""
    return inspect.getfullargspec(inspect.unwrap(function)).kwonlyargs


def _read_predictors(X: ArrayLike, min_rows: int) -> tuple[list[str] | None, pd.DataFrame]:
    """Return the names of X's columns (None if it has none), and X as a frame of our own."""
    if is_foreign_table(X):
        frame = Frame(X)
        X = pd.DataFrame({name: frame.column(name) for name in frame.names})
    if isinstance(X, pd.DataFrame):
        data = X.copy(deep=False)
        if any(isinstance(label, str) for label in X.columns):
            names = list(map(str, X.columns))
            data.columns = pd.Index(names)
            return names, data
    else:
        data = pd.DataFrame(check_array(X, ensure_min_samples=min_rows, input_name="X"))
    data.columns = pd.Index([f"x{j}" for j in range(data.shape[1])])
    return None, data


def _plain_boolean_columns(terms: str, data: pd.DataFrame) -> list[str]:
    """Return the names of the boolean columns that no expression, such as ``I(a | b)``, reads."""
    flags = [name for name, dtype in data.dtypes.items() if dtype.kind == "b"]
    if not flags:
        return []
    formula = parse(f"{_unused_name('y', data)} ~ {terms}", data.columns, ())[0]
    expressions = (v.tree for v in formula.variables.values() if v.column is None)
    read = {name for tree in expressions for name in free_names(tree)[0]}
    return [str(name) for name in flags if name not in read]


def _convert_to_float(data: pd.DataFrame, flags: list[str]) -> pd.DataFrame:
    """Return the data with the boolean columns named in ``flags`` converted to 0.0 and 1.0."""
    present = data.columns.intersection(flags)
    return data.astype(dict.fromkeys(present, float)) if len(present) else data


def _response_series(y: ArrayLike) -> pd.Series:
    """Return the response as a Series, which keeps its name if it has one."""
    if y is None:
        raise EslLinearError("LinearModel requires y to be passed, but the target y is None.")
    if isinstance(y, pd.Series):
        return y
    return pd.Series(column_or_1d(y, warn=True)).infer_objects()


def _unused_name(name: object, data: pd.DataFrame) -> str:
    """Return a name for the response, like ``name``, that is not a column of the data."""
    name = name if isinstance(name, str) and name else "y"
    while name in data.columns or name in data.index.names:
        name += "_"
    return name


def _drop_index(vector: ArrayLike | None) -> ArrayLike | None:
    """Return a vector as an array, so that rows match by position. Scalars stay as they are."""
    return vector if vector is None or np.isscalar(vector) else np.asarray(vector)
