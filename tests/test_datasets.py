"""The bundled example data."""

import pandas as pd
import pytest
from sklearn.datasets import load_diabetes

from esl_linear import EslLinearError, datasets


def test_diabetes_is_scikit_learns_in_the_original_units(diabetes):
    original = load_diabetes(as_frame=True, scaled=False).frame
    original = original.round(4)  # the published decimals: older releases hold 4.803999999999999
    pd.testing.assert_frame_equal(diabetes, original, check_dtype=False, check_exact=True)


def test_penguins_has_the_published_counts(penguins):
    counts = penguins["species"].value_counts().to_dict()
    assert counts == {"Adelie": 152, "Gentoo": 124, "Chinstrap": 68}
    assert len(penguins.dropna()) == 333


def test_each_load_is_a_fresh_copy(penguins):
    penguins.loc[0, "body_mass_g"] = 0
    assert datasets.load("penguins").loc[0, "body_mass_g"] == 3750


@pytest.mark.parametrize("name", ["iris", "penguins.csv", None])
def test_an_unknown_name_lists_the_known_ones(name):
    with pytest.raises(EslLinearError, match="'penguins', 'diabetes'"):
        datasets.load(name)
