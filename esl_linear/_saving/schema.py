"""Format 4: every field of a saved fit, with its type and shape.

These names are the format, and stay when a class or an attribute is renamed. A new field must be
a ``Maybe``; any other change needs a new version. The dimensions are:

    width      the columns [1, X, y]
    columns    the columns [1, X]
    rank       the columns of the estimate's root
    models     the rows of a path
    names      the coefficients of a path
"""

import math

from esl_linear._saving.consistency import ALL_KINDS
from esl_linear._saving.fields import ByName, ListOf, Maybe, Numbers, Record, Scalar, Value, one_of

FORMAT = "esl_linear fit"
VERSION = 4

TEXT = Scalar((str,))
FLAG = Scalar((bool,))
COUNT = Scalar((int,), lambda count: count >= 0)
POSITIVE_COUNT = Scalar((int,), lambda count: count > 0)
NUMBER = Scalar((int, float))
FINITE = Scalar((int, float), math.isfinite)
SIZE = Scalar((int, float), lambda size: not size < 0)  # NaN if it is undefined
TEXTS = ListOf(TEXT)

CODING = Record(
    suffixes=TEXTS,
    matrix=Maybe(Numbers(None, None)),  # levels × suffixes; absent for indicators
    reference=Maybe(COUNT),
)
VARIABLE = Record(
    name=TEXT,
    code=TEXT,
    span=ListOf(COUNT),  # where it stands in the formula
    column=Maybe(TEXT),
    learned=ByName(ByName(Value())),  # by the place of a call in the code
    kind=one_of("number", "date", "duration", "factor"),
    width=POSITIVE_COUNT,
    levels=ListOf(Value()),
    reduced=Maybe(CODING),
    full=Maybe(CODING),
    reads=ByName(TEXT),  # the type of each column that it read
    portable=FLAG,
)
SPACING = Record(scale=TEXT, step=COUNT, gaps=Maybe(ListOf(FINITE)), categories=Maybe(TEXTS))
SCOPE = Record(
    columns=ByName(TEXT),
    constants=ByName(Value()),
    objects=ByName(Maybe(TEXT)),  # a built-in's name, or null for one that ``load`` must be given
    functions=ByName(Maybe(TEXT)),  # likewise
    clock=Maybe(Record(time=TEXT, unit=Maybe(TEXT), step=COUNT, spacing=Maybe(SPACING))),
)
ABSORBED_COLUMN = Record(
    name=TEXT,
    labels=Value(),  # an array
    codes=Maybe(Numbers(None, kinds="i")),  # in a combination, its label at each level
    period=Maybe(TEXT),  # the frequency, if the labels count periods
    zone=Maybe(TEXT),  # if they are times, in UTC
)
ABSORBED_LEVELS = Record(
    columns=ListOf(ABSORBED_COLUMN),
    effects=Numbers("width", None),
    null=Numbers("draws", None),
    parts=Maybe(ListOf(Numbers(None, kinds="i"))),  # of the first factor's levels and its own
)
ABSORBED = Record(
    factors=ListOf(
        Record(names=TEXTS, size=POSITIVE_COUNT, levels=Maybe(ABSORBED_LEVELS)), "factors"
    ),
    shares=Maybe(Numbers("factors", "aliased")),
    rank=POSITIVE_COUNT,
    rank_is_exact=FLAG,
    margins=ListOf(TEXTS),
)
DESIGN = Record(
    formula=TEXT,
    intercept=FLAG,
    response=VARIABLE,
    variables=ListOf(VARIABLE),
    terms=ListOf(TEXTS),
    subterms=ListOf(Record(term=COUNT, variables=ListOf(Record(name=TEXT, full=FLAG)))),
    dotted=TEXTS,
    ones_column=Maybe(TEXT),
    scope=SCOPE,
    absorbed=Maybe(ABSORBED),
    strata=Maybe(ListOf(TEXTS)),
)
ROWS = Record(
    total=POSITIVE_COUNT,
    used=POSITIVE_COUNT,
    zero_weight=COUNT,
    singletons=Maybe(COUNT),
    copies=Maybe(COUNT),  # N, if there are frequency weights
    log_weights=FINITE,
    missing=ByName(COUNT),
    undefined=ByName(COUNT),
)
MOMENTS = Record(
    r=Numbers("triangle", "width"),
    origin=Numbers("width"),
    gram=Maybe(Record(high=Numbers("width", "width"), low=Numbers("width", "width"))),
    precision=Maybe(Numbers("width", kinds="i")),
    absorbed=Maybe(Record(df=COUNT, between=Numbers(None, "width"))),
)
PREDICTOR = Record(
    kind=one_of("number", "date", "duration", "label"),
    levels=Maybe(ListOf(Value())),
    categories=Maybe(ListOf(Value())),
    count=COUNT,
    mean=NUMBER,
    low=NUMBER,
    high=NUMBER,
    binary=FLAG,
    zone=Maybe(TEXT),
    explained=Maybe(FLAG),
)
SAMPLE = Record(
    rows=ROWS,
    moments=MOMENTS,
    weighted=FLAG,
    weights_column=Maybe(TEXT),
    freq_column=Maybe(TEXT),
    from_arrays=FLAG,
    unpenalised=Maybe(ListOf(POSITIVE_COUNT)),
    predictors=Maybe(ByName(PREDICTOR)),  # by column
    warnings=TEXTS,  # only ever printed
)
ESTIMATE = Record(
    origin=Numbers("width"),
    coef=Numbers("columns"),
    params=Numbers("columns", finite=False),
    constant=Numbers("columns"),
    root=Numbers("columns", "rank"),
    null=Numbers("columns", "aliased"),
    rss=SIZE,
    trace=SIZE,
    df_resid=NUMBER,
    perfect=FLAG,
    null_slack=Maybe(Numbers("aliased")),
)
PRIOR = Record(
    offsets=Numbers("columns"),
    deviations=Numbers("columns", finite=False),
    seen=Numbers("columns", "seen"),
    kept=Maybe(Numbers("kept", kinds="i")),
    shares=Maybe(Numbers("kept", "columns")),
)
ONE_WAY = Record(
    kind=one_of(*ALL_KINDS),
    diagonal=Maybe(Numbers("rank", finite=False)),
    sandwich=Maybe(Numbers("rank", "rank", finite=False)),
    reference=Record(df=SIZE, use_t=FLAG),
    floor=SIZE,
    axes=Maybe(Numbers("rank", "rank")),
    unseen=Maybe(ListOf(Numbers(None, "rank"))),
    undefined=Maybe(Numbers("undefined", "rank")),  # only formats 1 and 2 wrote this
    automatic=Maybe(FLAG),
    order=Maybe(TEXT),
    rho=Maybe(FINITE),
    true_meat=Maybe(Numbers("rank", "rank")),
    prior=Maybe(PRIOR),
    corrected=FLAG,
    lags=Maybe(COUNT),
    clusters=Maybe(
        Record(
            columns=ListOf(Maybe(TEXT)),
            counts=ListOf(COUNT),
            fingerprints=TEXTS,
            few=Maybe(
                ListOf(Record(coefficient=TEXT, way=COUNT, effective=SIZE, single=Maybe(FLAG)))
            ),
        )
    ),
    df_bound=Maybe(
        Record(
            expected=Numbers("rank", "rank"),
            coefficients=Numbers("estimated", "rank"),
            exact=Numbers("estimated", finite=False),
            least=FINITE,
        )
    ),
    # Only format 2 wrote this.
    satterthwaite=Maybe(
        Record(own=Numbers("clusters", "rank", "rank"), overlaps=Numbers("clusters", None, "rank"))
    ),
)

SELECTED = Record(
    df_resid=COUNT,
    dimension=COUNT,
    scale=SIZE,
    ones=Maybe(Numbers("rank")),
    coefficients=Numbers("tested", "rank"),
    scores=Numbers("tested", finite=False),
    sets=Maybe(ListOf(Numbers(None, "ends", finite=False), "tested")),
    df=Maybe(SIZE),  # of Scheffé's bound; since format 4
    full=Maybe(
        Record(
            shifts=Numbers("tested", finite=False),
            sd=Numbers("tested", finite=False),
            df=Numbers("tested", finite=False),
            is_candidate=Numbers("tested", kinds="b"),
            candidates=POSITIVE_COUNT,
            untested=TEXTS,
        )
    ),
)
STRATA = Record(
    names=TEXTS,
    caution=Maybe(TEXT),
    sources=Maybe(ListOf(TEXT, "sources")),
    components=Maybe(Numbers("sources", finite=False)),
    parts=Numbers("parts", "rank", "rank"),
    expected=Numbers("parts", "strata"),
    squares=Numbers("strata"),
    freedom=Numbers("strata"),
)
REPEATED = Record(
    names=TEXTS,
    caution=Maybe(TEXT),
    sources=Maybe(ListOf(TEXT, "sources")),
    components=Maybe(Numbers("sources", finite=False)),
    within=TEXTS,
    profiles=Numbers(None, "conditions", "rank"),
    among_conditions=Numbers("conditions", "conditions"),
    freedom=Numbers("conditions", "conditions"),
)
COVARIANCE = Record(
    **ONE_WAY.fields,
    ways=Maybe(ListOf(ONE_WAY)),
    selected=Maybe(SELECTED),
    strata=Maybe(STRATA),
    repeated=Maybe(REPEATED),
)
TEST = Record(
    fvalue=SIZE,
    pvalue=SIZE,
    df=COUNT,
    squares=SIZE,
    problem=Maybe(TEXT),
    df_denom=SIZE,
    shrinkage=SIZE,
    epsilon=Maybe(SIZE),
)
INSTRUMENTED = Record(
    endogenous=ListOf(POSITIVE_COUNT, "endogenous"),
    instruments=ListOf(TEXT, "instruments"),
    textbook=FLAG,
    likelihood_ratio=Maybe(FLAG),
    strengths=Numbers("endogenous", finite=False),
    endogeneity=TEST,
    overidentification=Maybe(TEST),
    anderson_rubin=Maybe(
        Record(
            steps=Numbers("endogenous", finite=False),
            effects=Numbers("point", "instruments", finite=False),
            variances=Numbers(None, "point", "point", "instruments", "instruments", finite=False),
            shrinkage=SIZE,
            df_denom=SIZE,
        )
    ),
)
INFERENCE = Record(
    covariance=COVARIANCE,
    constraints=TEXTS,
    overall=Maybe(TEST),
    staggered=Maybe(TEXT),
    lagged_response=Maybe(Record(coefficient=TEXT, periods=SIZE)),
    instrumented=Maybe(INSTRUMENTED),
)
RESIDUALS = Record(
    skew=NUMBER,
    kurtosis=SIZE,
    jarque_bera=SIZE,
    durbin_watson=SIZE,
    understated=Maybe(TEXTS),
    correlated=FLAG,
    non_normal=FLAG,
    unequal=FLAG,
)

_WHOLE = Maybe(Numbers("models", kinds="i"))
_FIGURES = Maybe(Numbers("models", kinds="if", finite=False))
TABLE = Record(  # in the order of a path's columns
    lam=Maybe(Numbers("models")),
    n_components=_WHOLE,
    step=_WHOLE,
    size=_WHOLE,
    fraction=_FIGURES,
    terms=Maybe(ListOf(TEXTS, "models")),
    optimal=Maybe(Numbers("models", kinds="b")),
    **dict.fromkeys(("edf", "rss", "rsquared", "rsquared_adj", "aic", "bic", "cp"), _FIGURES),
    **dict.fromkeys(("gcv", "cv_mse", "cv_se", "val_mse", "loocv", "aicc"), _FIGURES),
)
SELECTION = Record(
    by=one_of(
        *("aic", "aicc", "bic", "cp", "gcv", "loocv", "rsquared_adj", "cv", "validation"),
        *("lam", "edf", "bound", "fraction", "n_components", "size"),
    ),
    size=Maybe(COUNT),
    rule=Maybe(one_of("min", "1se")),
    folds=Maybe(POSITIVE_COUNT),
    instead_of=Maybe(one_of("gcv")),
    random=Maybe(FLAG),
    grouped=Maybe(FLAG),
    splitter=Maybe(TEXT),
)
TUNING = Record(
    method=one_of(
        *("ridge", "lasso", "elastic_net", "pcr", "pls"),
        *("best_subset", "forward", "backward", "both"),
    ),
    formula=TEXT,
    table=TABLE,
    coefs=Numbers("models", "names", finite=False),
    names=ListOf(TEXT, "names"),
    spreads=Numbers("names"),
    standardize=Maybe(FLAG),
    chosen=COUNT,
    selection=SELECTION,
    l1_ratio=Maybe(NUMBER),
)
EVENT_STUDY = Record(
    treatment=TEXT,
    periods=Numbers(None, kinds="i"),
    cohorts=ABSORBED_COLUMN,
    covariates=TEXTS,
    reference=Scalar((int,), lambda period: period < 0),
    n_units=POSITIVE_COUNT,
    notes=TEXTS,  # only ever printed
    estimates=Numbers("estimates"),  # the ATT, then by period, by cohort and by covariate
    meat=Numbers("estimates", "estimates"),
    floor=SIZE,
    distribution=Record(df=SIZE, use_t=FLAG),
    clusters=Record(columns=ListOf(Maybe(TEXT)), counts=ListOf(COUNT), fingerprints=TEXTS),
    welch=Maybe(
        Record(
            dominated=Numbers("estimates", kinds="b"),
            expected=Numbers("estimates"),
            spread=Numbers("estimates", "estimates"),
            side_spreads=Numbers(None, "estimates", "estimates"),
        )
    ),
)
FIT = Record(
    design=DESIGN,
    sample=SAMPLE,
    estimate=ESTIMATE,
    tss=SIZE,
    ess=NUMBER,
    residuals=RESIDUALS,
    nests=Maybe(ListOf(Record(outer=TEXT, inner=TEXT, occurs=Numbers(None, None, kinds="b")))),
    uneven_smearing=Maybe(TEXT),
    smearing=Maybe(ListOf(NUMBER)),
    inference=Maybe(INFERENCE),  # absent for the lasso, the elastic net, PCR and PLS
    tuning=Maybe(TUNING),  # absent for plain least squares
    event_study=Maybe(EVENT_STUDY),  # the other fields then describe its regression
)
