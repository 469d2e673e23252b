"""Two-stage least squares beside fixest and linearmodels, from the formula to the table."""

import numpy as np
import pandas as pd
from linearmodels.iv import IV2SLS

import esl_linear
from harness import (
    best_times,
    duration,
    peak_memory,
    print_environment,
    print_table,
    run_r,
    scale_option,
)

CONTROLS = "c0 + c1 + c2 + c3"


def rows_of(count, instruments=1):
    rng = np.random.default_rng(0)
    z = pd.DataFrame(rng.normal(size=(count, instruments))).add_prefix("z")
    data = pd.DataFrame(rng.normal(size=(count, 4))).add_prefix("c").join(z)
    error = rng.normal(size=count)
    data["x"] = z.sum(axis=1) + data["c0"] + error + rng.normal(size=count)
    levels = {name: rng.integers(max(count // 100, 2), size=count) for name in ("firm", "town")}
    return data.assign(y=data["x"] + data["c1"] + error, **levels)


def beside_peers(count):
    data, formula = rows_of(count).drop(columns="town"), f"y ~ {CONTROLS} | x ~ z0"

    def ours():
        return esl_linear.iv(formula, data).fit(cluster="firm").coef_table()

    def theirs():
        model = IV2SLS.from_formula(f"y ~ 1 + {CONTROLS} + [x ~ z0]", data)
        return model.fit(cov_type="clustered", clusters=data["firm"]).pvalues

    own, linearmodels = best_times(ours, theirs, repeats=3)
    call = f"fixest::coeftable(fixest::feols({formula}, d, cluster = ~firm, nthreads = 2))"
    fixest = run_r(f"best_time(function() {call}, 5)", d=data)
    line = {"esl_linear": duration(own), "fixest": f"{fixest / own:.1f}×"}
    frames = peak_memory(ours) / data.memory_usage().sum()
    return [line | {"linearmodels": f"{linearmodels / own:.0f}×", "Extra frames": f"{frames:.2f}"}]


def growth(count):
    formula = f"y ~ {CONTROLS} | firm + town | x ~ " + " + ".join(f"z{j}" for j in range(100))
    for data in (rows_of(count // 10, 100), rows_of(count, 100)):
        (seconds,) = best_times(
            lambda data=data: esl_linear.iv(formula, data).fit(cluster="firm").coef_table(),
            repeats=2,
        )
        yield {"Rows": f"{len(data):,}", "Time": duration(seconds)}


if __name__ == "__main__":
    count = int(1_000_000 * scale_option(__doc__))
    print_environment("linearmodels")
    print_table(f"{count:,} rows in {count // 100:,} clusters: speed-ups", beside_peers(count))
    print_table("100 instruments and two absorbed factors", growth(count))
