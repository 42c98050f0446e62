"""A new process imports only the modules that its call needs."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

SAVED_MODELS = Path(__file__).parent / "persistence" / "format3"
SLOW_LIBRARIES = (
    *("scipy.optimize", "scipy.special", "scipy.stats", "scipy.spatial"),
    *("sklearn.metrics", "sklearn.pipeline", "sklearn.preprocessing", "pandas", "dask", "matplotlib", "tqdm"),
)
FIT_ONLY_MODULES = (
    *("pyarrow", "fastem.model_selection", "fastem.resampling", "fastem.grouped_fit"),
    *("fastem.algorithms.mixture.fit", "fastem.algorithms.kmeans.initialization"),
)

pytestmark = pytest.mark.slow


def list_imported_modules(code):
    report = "import atexit, sys; atexit.register(lambda: print('\\n', *sys.modules))"
    output = subprocess.check_output([sys.executable, "-c", f"{report}\n{code}"], text=True)
    return set(output.splitlines()[-1].split())


@pytest.mark.parametrize(
    ("name", "other_module"),
    [("GaussianMixture", "fastem.kernels.kmeans.lloyd"), ("KMeans", "fastem.estimators.mixture")],
)
def test_load_and_predict(name, other_module):
    path = str(SAVED_MODELS / f"{name}.fastem")
    modules = list_imported_modules(
        f"import fastem; model = fastem.load({path!r}); model.predict([[0.0] * model.n_features_in_])"
    )
    assert modules & {*SLOW_LIBRARIES, *FIT_ONLY_MODULES, other_module} == set()


def test_fit_command_on_a_small_csv(tmp_path):
    path = tmp_path / "data.csv"
    np.savetxt(path, np.random.default_rng(0).normal(size=(50, 2)), delimiter=",", header="a,b", comments="")
    modules = list_imported_modules(f"from fastem.cli import main; sys.argv[1:] = 'fit', {str(path)!r}; main()")
    assert modules & {*SLOW_LIBRARIES, "pyarrow.parquet", "chardet", "clevercsv", "fastem.grouped_fit"} == set()
