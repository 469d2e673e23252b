"""A file read with a plain ``pd.read_csv`` gives the right fit, or a message with the cause."""

from io import StringIO

import pandas as pd
import pytest

from tests.formula.design.support import as_printed, fit, refused


def read(text, **options):
    return pd.read_csv(StringIO(text), **options)


def csv(frame, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options)


@pytest.mark.parametrize(
    "write",
    [
        lambda d: "\ufeff" + csv(d).replace("\n", "\r\n"),
        lambda d: csv(d, quoting=1),
        lambda d: csv(d).replace("\n", ",\n"),
        lambda d: csv(d) + ",,,,,,,\n\n",
        lambda d: csv(d) + "NA,N/A,#N/A,,,,,\n",
        lambda d: d.to_csv(),
    ],
    ids=["windows", "quoted", "trailing commas", "empty rows", "missing marks", "index"],
)
def test_the_right_fit(d, write):
    params = fit("y ~ x + z", read(write(d))).params
    assert params.tolist() == as_printed([12.8676, 1.40533, -0.727259])


def second_line(text, line):
    return text.replace("\n", f"\n{line}\n", 1)


CAUSES = {
    "semicolons": (lambda d: csv(d, sep=";"), "sep=';'"),
    "tabs": (lambda d: csv(d, sep="\t"), r"sep='\t'"),
    "semicolons and decimal commas": (lambda d: csv(d, sep=";", decimal=","), "decimal=','"),
    "decimal commas": (lambda d: csv(d, decimal=","), "decimal=','"),
    "a title": (lambda d: "Results\n" + csv(d), "skiprows="),
    "a padded title": (lambda d: "Results,,,,,,,\n" + csv(d), "skiprows="),
    "spaces": (lambda d: csv(d).replace(",", ", "), "Did you mean ' x'"),
    "capitals": (lambda d: csv(d.rename(columns=str.upper)), "Did you mean 'Y'"),
    "n.a.": (lambda d: csv(d.assign(x=d.x.mask(d.k == 21)), na_rep="n.a."), "na_values=['n.a.']"),
    "units": (lambda d: second_line(csv(d), "kg,cm,,,,,,"), "'y' holds numbers, but also 'kg'"),
    "a total": (lambda d: csv(d) + "Total,1,1,,,,,\n", "'Total'"),
    "thousands": (lambda d: csv(d.assign(x=(d.x * 1000).map("{:,.1f}".format))), "thousands=','"),
    "a header alone": (lambda d: csv(d[:0]), "no rows"),
}


@pytest.mark.parametrize(("write", "cause"), CAUSES.values(), ids=CAUSES)
def test_the_message_names_the_cause(d, write, cause):
    with refused(cause):
        fit("y ~ x + z", read(write(d)))


def test_columns_shifted_by_a_comma_at_the_end_of_each_row(d):
    text = csv(d).replace("\n", ",\n").replace(",\n", "\n", 1)
    with refused("'cl', is empty", "index_col=False"):
        fit("y ~ x", read(text))
    assert fit("y ~ x", read(text, index_col=False)).params["x"] == as_printed(1.29241)


def test_a_saved_index_that_enters_through_the_dot(d):
    data = read(d[["y", "x"]].to_csv())
    with refused("'Unnamed: 0' entered through '.'", ". - `Unnamed: 0`"):
        fit("y ~ .", data)
    assert fit("y ~ . - `Unnamed: 0`", data).params["x"] == as_printed(1.29241)
