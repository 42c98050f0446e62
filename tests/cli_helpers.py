"""Helpers that run the CLI in process, and a two-cluster data set of 200 rows and 3 columns."""

import io
import json
import subprocess
import sys
import warnings
from unittest import mock

import numpy as np

from fastem.cli import main

TRUE_LABELS = np.random.default_rng(0).permutation(np.arange(200) % 2)
ROWS = (np.random.default_rng(1).normal(size=(200, 3)) + 8 * TRUE_LABELS[:, None] + 10).round(2)
YES_NO_ROWS = np.where(ROWS > 14, "yes", "no").astype(object)


def format_rows(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def run_cli(*arguments, stdin=b"", stdout=None):
    stdout = stdout or io.TextIOWrapper(io.BytesIO(), "utf-8")
    stderr = io.StringIO()
    streams = {"stdin": io.TextIOWrapper(io.BytesIO(stdin)), "stdout": stdout, "stderr": stderr}
    status = None
    with mock.patch.multiple(sys, argv=["fastem", *map(str, arguments)], **streams), warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        try:
            main()
        except SystemExit as exit_error:
            status = exit_error.code or 0
    stdout.flush()
    return subprocess.CompletedProcess(
        arguments, status, stdout.buffer.getvalue().decode(errors="replace"), stderr.getvalue()
    )


def try_fit(directory, content, *options, name="data.csv"):
    """Write `content` to `directory / name` and run `fastem fit` on it. `content=None` reuses the existing file."""
    if content is not None:
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return run_cli("fit", directory / name, "-k", 2, "--json", *options)


def run_fit(directory, content, *options, name="data.csv"):
    """Run `fastem fit`, assert exit status 0 and an empty stderr, and return the parsed JSON result."""
    process = try_fit(directory, content, *options, name=name)
    assert (process.returncode, process.stderr) == (0, ""), process.stderr
    return json.loads(process.stdout)


def get_fit_error(directory, content, *options, name="data.csv"):
    """Run `fastem fit`, assert that it fails with a one-line message, and return stderr."""
    process = try_fit(directory, content, *options, name=name)
    assert process.returncode, process.stdout
    assert len(process.stderr.splitlines()) == 1
    return process.stderr


def assert_rows_clustered(result, tolerance=1e-6):
    """Assert that `result` has the shape of `ROWS` and the means of its two clusters."""
    assert (result["n_rows"], result["n_features"]) == ROWS.shape, result["columns"]
    np.testing.assert_allclose(
        sorted(result["centres"]), [ROWS[k == TRUE_LABELS].mean(0) for k in (0, 1)], atol=tolerance
    )
