"""Write wild.json with the wildboottest package: python -m tests.reference.wild."""

import json
from pathlib import Path

import numpy as np
import pandas as pd


def clustered_rows(clusters):
    """Unequal clusters with shared errors. The legacy generator's stream never changes."""
    random = np.random.RandomState(clusters)
    cl = np.repeat(np.arange(clusters), 3 + np.arange(clusters) % 7)
    x, z, noise = random.normal(size=(3, len(cl))) + random.normal(size=(3, clusters))[:, cl]
    frame = pd.DataFrame({"y": 0.3 * x + z + noise, "x": x, "z": z, "cl": cl})
    a, b = random.randint(4, size=(2, len(cl)))
    return frame.assign(w=random.uniform(0.5, 3, len(cl)), a=a, b=b)


if __name__ == "__main__":
    import statsmodels.formula.api as smf
    from wildboottest.wildboottest import wildboottest

    found = {}
    for clusters, weights in [(8, "webb"), (12, "rademacher"), (30, "rademacher")]:
        rows = clustered_rows(clusters)
        options = {"param": "x", "weights_type": weights, "seed": 1, "show": False}
        table = wildboottest(smf.ols("y ~ x + z", rows), 199_999, rows["cl"].to_numpy(), **options)
        found[clusters] = {name: float(table[name].iloc[0]) for name in table}
    Path(__file__).with_suffix(".json").write_text(json.dumps(found, indent=1) + "\n")
