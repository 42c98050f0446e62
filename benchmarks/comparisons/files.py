"""From a file to a fitted model, in Python and by the command. Reference libraries read with NumPy or pandas."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

lazy import fastem

from ..datasets import Shape
from .calls import SKLEARN, SKLEARN_AND_INTELEX, get_estimator_class, make_comparisons
from .objectives import compute_inertia
from .registry import TimedCall

READERS = {"npy": np.load, "parquet": pd.read_parquet, "csv": lambda path: pd.read_csv(path, engine="pyarrow")}
REFERENCE_SCRIPT = """
import sys, pandas, sklearn.cluster
table = pandas.read_csv(sys.argv[1], engine="pyarrow")
table["cluster"] = sklearn.cluster.KMeans(int(sys.argv[2]), random_state=0).fit_predict(table)
table.to_csv(sys.argv[3], index=False)
"""


def _write_temporary_file(X: np.ndarray, suffix: str) -> tuple[Any, Path]:
    """Return a temporary directory and the file in it. The file exists as long as the directory is referenced."""
    directory = tempfile.TemporaryDirectory()
    path, table = Path(directory.name, f"rows.{suffix}"), pd.DataFrame(X.round(5)).add_prefix("c")
    np.save(path, X) if suffix == "npy" else getattr(table, f"to_{suffix}")(path, index=False)
    return directory, path


def prepare_file_fit(library: str, shape: Shape, suffix: str) -> TimedCall:
    X, model = shape.make_rows(), get_estimator_class(library, "KMeans")(shape.k, random_state=0)
    saved, read = _write_temporary_file(X, suffix), fastem.scan if library == "fastem" else READERS[suffix]
    return TimedCall(lambda: model.fit(read(saved[1])), lambda fitted: compute_inertia(X, fitted.cluster_centers_))


def prepare_command(library: str, shape: Shape) -> TimedCall:
    """Read a CSV file, cluster it and write it out with the labels."""
    X = shape.make_rows()
    saved = _write_temporary_file(X, "csv")
    path, out, k = saved[1], saved[1].with_name("labels.csv"), str(shape.k)
    fastem_arguments = "-m", "fastem", "fit", path, "--model", "kmeans", "-k", k, "--seed", "0", "--labels", out
    arguments = fastem_arguments if library == "fastem" else ("-c", REFERENCE_SCRIPT, path, k, out)

    def score_labels(_: Any) -> float:
        labels = pd.read_csv(saved[1].with_name("labels.csv"))["cluster"]
        return compute_inertia(X, pd.DataFrame(X).groupby(labels).mean())

    return TimedCall(lambda: subprocess.check_output([sys.executable, *arguments]), score_labels)


_ROWS = Shape(1_000_000, 8, 12)
COMPARISONS = [
    *make_comparisons(
        "Default KMeans on a file", SKLEARN_AND_INTELEX, prepare_file_fit, [(_ROWS, suffix) for suffix in READERS]
    ),
    *make_comparisons("The command, CSV to labels", SKLEARN, prepare_command, [(_ROWS,)]),
]
