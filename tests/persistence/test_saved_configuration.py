"""`save` keeps `set_output`, and `load` imports only what the file needs."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastem

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])


def save_and_load(model, directory):
    fastem.save(model, directory / "model.fastem")
    return fastem.load(directory / "model.fastem")


def test_set_output_is_saved(tmp_path):
    for model in (fastem.KMeans(2, random_state=0), make_pipeline(StandardScaler(), fastem.KMeans(2, random_state=0))):
        expected = model.set_output(transform="pandas").fit(FRAME).transform(FRAME)
        pd.testing.assert_frame_equal(save_and_load(model, tmp_path).transform(FRAME), expected)


def test_set_output_applies_to_each_group(tmp_path):
    fits = fastem.fit_groups(fastem.KMeans(2).set_output(transform="pandas"), FRAME, np.arange(60) % 2)
    assert isinstance(save_and_load(fits, tmp_path)[0].transform(FRAME), pd.DataFrame)


@pytest.mark.slow
def test_load_does_not_import_pipeline(tmp_path):
    fastem.save(fastem.GaussianMixture(1).fit(FRAME), tmp_path / "model.fastem")
    code = "import sys, fastem; fastem.load(sys.argv[1]); assert 'sklearn.pipeline' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tmp_path / "model.fastem"], check=True)
