"""Reference libraries that run and are timed in R. They need `Rscript` on the path, with mclust and flexmix."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from .registry import Measurement
from .timing import SLOW_SECONDS, TARGET_SECONDS

SCRIPT = """
suppressMessages(library({package}))
X <- as.matrix(read.csv("rows.csv", header = FALSE))
set.seed(0)
{setup}
seconds <- c()
while (length(seconds) < 2 && sum(seconds) < {slow} || sum(seconds) < {target}) {{
    start_time <- Sys.time()
    result <- {call}
    seconds <- c(seconds, as.numeric(Sys.time() - start_time, units = "secs"))
}}
writeLines(format(c(min(seconds), {objective}), digits = 15), "outcome.txt")
"""


def measure_in_r(package: str, X: np.ndarray, call: str, objective: str, setup: str = "") -> Measurement:
    """Return the best time of `call`, which sees the rows as `X`, and the `objective` of its `result`."""
    if not shutil.which("Rscript"):
        raise ImportError("R is not installed")
    times = {"slow": SLOW_SECONDS, "target": TARGET_SECONDS}
    script = SCRIPT.format(package=package, setup=setup, call=call, objective=objective, **times)
    with tempfile.TemporaryDirectory() as directory:
        np.savetxt(Path(directory, "rows.csv"), X, delimiter=",")
        subprocess.run(["Rscript", "-"], input=script, text=True, cwd=directory, check=True, capture_output=True)
        return Measurement(*np.loadtxt(Path(directory, "outcome.txt")))
