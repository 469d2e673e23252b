"""Every kind of covariance, the request for one, and what ``cluster=`` chooses by default."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from esl_linear._checks import check_choice, check_flag, check_textbook, listing, suggestion
from esl_linear._data.frame import as_pandas, package_of
from esl_linear._data.sample import Sample
from esl_linear._inference.covariance.base import Covariance, FixedScale
from esl_linear._inference.covariance.cluster_sums import scores_and_leverage, sum_by_cluster
from esl_linear._inference.covariance.clustered import Clustered, TwoWay, usual_cluster_covariance
from esl_linear._inference.covariance.cosine import AdjustedCosine
from esl_linear._inference.covariance.cr2 import BiasReduced, EffectiveClusters, TooLargeError
from esl_linear._inference.covariance.hac import NeweyWest, refuse_disorder
from esl_linear._inference.covariance.heteroscedastic import Heteroscedastic, Robust
from esl_linear._inference.covariance.sandwich import Sandwich
from esl_linear._inference.covariance.scores import Scores
from esl_linear._types import RowValues
from esl_linear.errors import EslLinearError

_ALWAYS_CR2 = 500  # clusters
_SMALL_LEVERAGE = 0.02  # if no cluster has more leverage, every contrast depends on 50 or more


class AnyClusters(Clustered):
    """What ``cluster=`` gives by default: CR2, or as good where that is needless or too large."""

    @classmethod
    def estimate(  # type: ignore[override]
        cls, scores: Scores, kind: str, groups: Sequence[RowValues] = (), **options: Any
    ) -> Covariance:
        ways = [_default_one_way(scores, given) for given in groups]
        return replace(
            ways[0] if len(ways) == 1 else TwoWay.of(scores, groups, ways), automatic=True
        )


def _default_one_way(scores: Scores, given: RowValues) -> Clustered:
    """Return the default covariance for one way of clustering, chosen by the fit's size."""
    (way,) = sum_by_cluster(scores, [given], None)
    if way.count <= _ALWAYS_CR2:
        with contextlib.suppress(TooLargeError):
            return BiasReduced.of(scores, way)
    (way,) = sum_by_cluster(scores, [given], scores_and_leverage)
    if way.count > _ALWAYS_CR2 and way.sums[-1].max() <= _SMALL_LEVERAGE:
        return usual_cluster_covariance(scores, [way])
    try:
        return BiasReduced.of(scores, way)
    except TooLargeError:
        usual = usual_cluster_covariance(scores, [way], spare_dummies=True)
        return EffectiveClusters.from_usual(usual, scores, way)


# The values of ``cov_type``.
KINDS: dict[str, type[Covariance]] = {
    "nonrobust": Covariance,
    "robust": Robust,
    **dict.fromkeys(["HC0", "HC1", "HC2", "HC3"], Heteroscedastic),
    "cluster": Clustered,
    "CR2": BiasReduced,
    "HAC": NeweyWest,
    "fixed scale": FixedScale,
}
# With the kinds that ``Request`` chooses by default.
ESTIMATORS: dict[str, type[Covariance]] = {
    **KINDS,
    "any clusters": AnyClusters,
    "adjusted cosine": AdjustedCosine,
}

_Class = TypeVar("_Class", bound=type[Covariance])


def register_kind(kind: str) -> Callable[[_Class], _Class]:
    """Return a class decorator by which a method supplies a covariance that a formula asks for."""

    def register(covariance: _Class) -> _Class:
        """Return the class, once it is listed."""
        ESTIMATORS[kind] = covariance
        return covariance

    return register


class FormulaRule(NamedTuple):
    """How a method's own term in a formula changes a fit. Without that term it changes nothing."""

    rows: Callable[[Sample, Request], Sample]
    request: Callable[[Sample, Request], Request]


FORMULA_RULES: list[FormulaRule] = []  # a method adds its rule when it is imported


@dataclass(frozen=True)
class Request:
    """A kind of covariance with its options, for any fit on the same rows."""

    kind: str = "nonrobust"
    options: Mapping[str, Any] = field(default_factory=dict)
    use_t: bool = True
    textbook: bool = False  # inference="textbook": the usual formulas, with nothing withheld
    by_units: bool = False  # the clusters are the model's units, as nothing else was asked for
    as_statsmodels: bool = False  # from esl_linear.api, which keeps statsmodels' figures

    @property
    def usual_diagnostics(self) -> bool:
        """Whether diagnostic tests keep their usual p-values, even where those are too small."""
        return self.textbook or self.as_statsmodels

    @property
    def is_hac(self) -> bool:
        """Whether the covariance allows for correlation over time."""
        return self.kind in ("HAC", "adjusted cosine")

    @property
    def allows_dependence(self) -> bool:
        """Whether the user has said that errors may be correlated, in groups or over time."""
        return bool(self.groups) or self.is_hac

    @classmethod
    def of(
        cls,
        kind: Any,
        options: object,
        use_t: object = True,
        cluster: object = None,
        inference: object = None,
        unit: str | None = None,
    ) -> Request:
        """Return the request that the arguments of ``fit`` make, once checked and with defaults
        settled.

        The model's ``unit`` gives the clusters, unless others or another kind are asked for.
        """
        if not isinstance(options, Mapping | None):
            raise EslLinearError("cov_kwds must be a dict, such as {'groups': 'firm'}.")
        textbook = check_textbook(inference)
        if isinstance(kind, str):
            kind = {name.lower(): name for name in KINDS}.get(kind.lower(), kind)
        options = dict(options or {})
        by_units = False
        if unit and cluster is None and "groups" not in options:
            by_units = kind is None or (isinstance(kind, str) and kind in ("cluster", "CR2"))
        cluster = unit if by_units else cluster
        kind = "nonrobust" if kind is None else kind
        check_choice("cov_type", kind, tuple(KINDS))
        automatic = cluster is not None and kind == "nonrobust"
        if cluster is not None:
            kind = "cluster" if automatic else kind
            _check_cluster_option(kind, options)
            options["groups"] = cluster
        _check_options(kind, options)
        if "groups" in options:
            options["groups"] = _labels_by_way(options["groups"])
        if not textbook and "use_correction" not in options:  # only the usual formulas take that
            if automatic:
                kind = "any clusters"
            elif kind == "HAC" and options.get("maxlags") is None:
                kind = "adjusted cosine"
        return cls(kind, options, use_t is None or check_flag("use_t", use_t), textbook, by_units)

    @property
    def groups(self) -> tuple[RowValues, ...]:
        """The labels of each way of clustering."""
        return self.options.get("groups", ())

    def rows_to_fit(self, sample: Sample) -> Sample:
        """Return the sample to fit, once every ``FormulaRule`` has been applied to it."""
        for rule in FORMULA_RULES:
            sample = rule.rows(sample, self)
        return sample

    def settled_by(self, sample: Sample) -> Request:
        """Return the request, once every ``FormulaRule`` has been applied to it."""
        request = self
        for rule in FORMULA_RULES:
            request = rule.request(sample, request)
        return request

    def estimate(self, scores: Scores) -> Covariance:
        """Return the covariance that is asked for, estimated from these scores."""
        if self.is_hac and not self.textbook:
            refuse_disorder(scores.sample)
        covariance = ESTIMATORS[self.kind].estimate(scores, self.kind, **self.options)
        if self.textbook and isinstance(covariance, Sandwich):
            covariance = replace(covariance, exact_parts=())
        return replace(covariance, reference=replace(covariance.reference, use_t=self.use_t))


def _check_cluster_option(kind: str, options: Mapping[str, object]) -> None:
    """Raise if ``cluster=`` does not go with this ``cov_type`` and these ``cov_kwds``."""
    if "groups" not in KINDS[kind].options:
        raise EslLinearError(
            f"cluster= does not go with cov_type={kind!r}. Leave out cov_type, or use 'CR2'."
        )
    if "groups" in options:
        raise EslLinearError("cluster= and cov_kwds both give the groups. Leave out one.")


def _check_options(kind: str, options: Mapping[str, object]) -> None:
    """Raise unless ``cov_kwds`` has what this ``cov_type`` needs, and nothing else."""
    allowed = KINDS[kind].options
    for name in options:
        if name not in allowed:
            owner = next((k for k in KINDS if KINDS[k].options[:1] == (name,)), None)
            remedy = f" Use cov_type={owner!r}." if owner else suggestion(str(name), allowed)
            raise EslLinearError(
                f"cov_type={kind!r} has no option {name!r}.{remedy} "
                f"Its cov_kwds are: {listing(allowed) or 'none'}."
            )
    if "groups" in allowed and options.get("groups") is None:
        raise EslLinearError(f"cov_type={kind!r} needs cov_kwds={{'groups': ...}}, or cluster=.")
    check_flag("use_correction", options.get("use_correction", True))


def _labels_by_way(given: Any) -> tuple[RowValues, ...]:
    """Return each way of clustering as a column's name, or a copy of the user's labels."""
    ways: list[Any]
    if isinstance(given, pd.DataFrame):
        ways = [given.iloc[:, j] for j in range(given.shape[1])]
    elif isinstance(given, np.ndarray) and given.ndim == 2:
        ways = list(given.T)
    elif isinstance(given, list | tuple) and _is_list_of_ways(given):
        ways = list(given)
    else:
        ways = [given]
    if not 1 <= len(ways) <= 2:
        raise EslLinearError(f"Clusters may be one-way or two-way, but groups has {len(ways)}.")
    ways = [as_pandas(w).array if _is_foreign_vector(w) else w for w in ways]
    return tuple(way.copy() if hasattr(way, "copy") else way for way in ways)


def _is_foreign_vector(way: object) -> bool:
    """Return whether this is a single column from polars or Arrow."""
    return package_of(way) in ("polars", "pyarrow") and not hasattr(way, "columns")


def _is_list_of_ways(given: Sequence[Any]) -> bool:
    """Return whether a list holds several ways of clustering, and not a label for each row."""
    return len(given) <= 3 and all(isinstance(g, str) or np.ndim(g) == 1 for g in given)
