"""A saved event study has the same tables and tests, and nothing about one unit."""

import zipfile

import pandas as pd
import pytest

from esl_linear import EslLinearError, event_study, load, summary_col
from tests.methods.event_study.test_adoption import months, staggered, weeks
from tests.saving.editing import pack, unpack


def study(data, formula="y ~ x", **options):
    return event_study(formula, data, unit="id", time="t", adopted="adopted").fit(**options)


def everything(fit):
    periods = fit.by_period(window=(-4, 2), simultaneous=True)
    tables = [fit.summary(), fit.by_cohort(), periods, periods.f_test(), fit.by_cohort().compare()]
    tests = [fit.pretrend_test(), fit.pretrend_test(periods=[-3, -2])]
    table = summary_col([fit], stats=["nobs", "n_clusters", "mean_response"])
    return [*map(str, [*tables, *tests, table]), periods.cov().to_numpy().tolist()]


def in_zone(column):
    return months(column).dt.tz_localize("Asia/Tokyo")


@pytest.mark.parametrize(
    ("convert", "formula", "options"),
    [
        (lambda column: column, "y ~ x | region^t", {}),
        (months, "y ~ 1", {"inference": "textbook"}),
        (in_zone, "log(y + 9) ~ x", {"cluster": "region"}),
        (lambda column: months(column).dt.to_period("M"), "y ~ x", {"use_t": False}),
        (weeks, "y ~ x", {}),
    ],
)
def test_a_loaded_study_has_the_same_tables_and_tests(tmp_path, convert, formula, options):
    data = pd.concat([staggered(noise=1), staggered(noise=1, seed=1)[::3]], ignore_index=True)
    data = data.assign(t=convert(data.t), adopted=convert(data.adopted), region=data.id % 10)
    fit = study(data, formula, **options)
    fit.save(tmp_path / "first")
    load(tmp_path / "first").save(tmp_path / "second")
    loaded = load(tmp_path / "second")
    assert everything(loaded) == everything(fit)
    with pytest.raises(EslLinearError, match="no rows"):
        loaded.model.fit()


def test_a_file_has_no_label_of_a_unit_and_no_array_that_grows_with_the_units(tmp_path):
    sizes = []
    for units in (30, 300):
        data = staggered(units=units)
        study(data.assign(id="secret" + data.id.astype(str))).save(tmp_path / "fit")
        with zipfile.ZipFile(tmp_path / "fit") as file:
            members = [file.read(name) for name in file.namelist()]
        assert not any(b"secret" in member for member in members)
        sizes.append([len(member) for member in members[1:]])
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize(("field", "value"), [("covariates", []), ("reference", 0), ("meat", None)])
def test_a_file_whose_fields_disagree_is_refused(tmp_path, field, value):
    study(staggered()).save(tmp_path / "fit")
    index, members = unpack(tmp_path / "fit")
    index["content"]["event_study"][field] = value
    pack(tmp_path / "fit", index, members)
    with pytest.raises(EslLinearError, match="damaged"):
        load(tmp_path / "fit")
