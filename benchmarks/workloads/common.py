"""The type of a workload, and the helpers of those that run a fixed number of EM iterations."""

import copy
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

type Workload = tuple[Callable[[], float], Callable[[], float] | None]
N_ITERATIONS = 10
UNACCELERATED: dict[str, Any] = {"tol": 0, "max_iter": N_ITERATIONS, "accelerate": False}


def prepare_steps(model: Any, n_steps: int, *data: Any, **row_inputs: Any) -> Callable[[], float]:
    """Fit `model` with max_iter=0, and return a call that runs `n_steps` iterations on a copy of it.

    The attributes of `model` remain the initial parameters, from which the baseline starts too.
    """
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.set_params(**UNACCELERATED | {"max_iter": 0}, refine=False, random_state=0).fit(*data, **row_inputs)
    model.set_params(max_iter=n_steps, warm_start=True)
    return lambda: -copy.deepcopy(model).fit(*data, **row_inputs).lower_bound_


def get_gaussian_params(model: Any) -> tuple:
    return model.weights_, model.means_, model.covariances_


def encode_strings(frame: Any) -> np.ndarray:
    """Return the codes of the string columns of `frame`, in sorted order, with -1 for a missing value."""
    return np.column_stack(
        [column.factorize(sort=True)[0] for _, column in frame.select_dtypes(exclude="number").items()]
    )
