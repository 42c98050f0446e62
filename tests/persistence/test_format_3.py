"""Files of format 3 load with the outputs that they had when they were saved."""

import pytest
from numpy.testing import assert_array_equal

from fastem.persistence.archive import read_archive

from .saved_files import OUTPUT_TOL, assert_output_matches, get_directory, load_case, read_expected

EXPECTED = read_expected(3)


def test_every_fixture_has_expected_outputs():
    assert {path.stem: read_archive(path)[1] for path in get_directory(3).glob("*.fastem")} == dict.fromkeys(
        EXPECTED, 3
    )


@pytest.mark.parametrize("name", EXPECTED)
def test_model_loads(name):
    (model, X, y), expected = load_case(3, name), EXPECTED[name]
    if "groups" in expected:
        assert list(model.failures_) == expected["failures"]
        assert_array_equal(model.predict(X, expected["groups"]), expected["labels"])
        model = model["b"]
    assert_output_matches(model, X, y, expected["output"], OUTPUT_TOL)
