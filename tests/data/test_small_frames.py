"""A few rows with strings, which are encoded by lookups, give the same results as within a large frame."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastem import CategoricalMixture, KMedoids, MixedMixture
from fastem.estimators.access import get_schema

from ..mixed_data import FRAME_FORMATS, convert_to_format, make_customers

ROWS = make_customers(missing=0.2)[0].assign(dish=np.where(np.arange(300) % 3, "rice", None))


@pytest.mark.slow
@pytest.mark.parametrize("input_format", FRAME_FORMATS)
@pytest.mark.parametrize(
    ("estimator", "method", "names"),
    [
        (MixedMixture(3, {"poisson": "visits"}), "score_samples", list(ROWS)),
        (CategoricalMixture(2), "predict_proba", ["plan", "visits", "member", "dish"]),
        (KMedoids(3, metric="gower"), "transform", list(ROWS)),
    ],
    ids=["mixed", "categorical", "gower"],
)
def test_small_frames_match_the_general_path(estimator, method, names, input_format):
    X = convert_to_format(input_format, ROWS[names], None)
    evaluate_rows = getattr(estimator.set_params(random_state=0).fit(X), method)
    expected = evaluate_rows(X)
    for rows in [slice(40, 50), *(slice(start, start + 1) for start in range(20))]:
        assert get_schema(estimator)._look_up_rows(X[rows]) is not None
        assert_allclose(evaluate_rows(X[rows]), expected[rows], atol=1e-12)


def test_small_frame_is_validated():
    model, row = MixedMixture(2, {"poisson": "visits"}, random_state=0).fit(ROWS), ROWS[:1]
    with pytest.warns(UserWarning, match="'gold' in column 'plan'"):
        assert model.score_samples(row.assign(plan="gold")) == model.score_samples(row.assign(plan=None))
    with pytest.raises(ValueError, match="row 0, column 'visits'"):
        model.predict(row.assign(visits=-1))
    with pytest.raises(ValueError, match="infinity at row 0, column 'age'"):
        model.predict(row.assign(age=np.inf))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(row[row.columns[::-1]])
