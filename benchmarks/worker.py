"""A process for one side of a measurement, which evaluates the calls that it reads from its standard input.

Some reference libraries have no build for the project's Python, so this module also runs on Python 3.11.
"""

import contextlib
import os
import pickle
import re
import subprocess
import sys
import traceback
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any
from unittest import mock

ROOT = Path(__file__).parents[1]


class Worker:
    """The parent's side of a worker process."""

    def __init__(self, python: str, environment: dict[str, str]) -> None:
        self._process = subprocess.Popen(
            [python, "-m", __name__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT, env=environment
        )

    def call_function(self, function: Any, *arguments: Any) -> Any:
        """Return `function(*arguments)`, evaluated in the worker. Raise RuntimeError with its traceback if it fails."""
        pickle.dump((function, arguments), self._process.stdin)
        self._process.stdin.flush()
        result, error = pickle.load(self._process.stdout)
        if error:
            raise RuntimeError(error)
        return result

    def close(self) -> None:
        self._process.communicate()


def _read_source_for_old_python(loader: SourceFileLoader, name: str) -> Any:
    """Compile a benchmark module with each lazy import replaced by one that may fail."""
    source = re.sub(r"(?m)^lazy (.*)", r"with _suppress(ImportError, SyntaxError): \1", loader.get_source(name))
    prelude = "from __future__ import annotations; from contextlib import suppress as _suppress\n"
    return compile(prelude + source, loader.path, "exec")


def _serve_calls() -> None:
    results = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # libraries print
    with contextlib.suppress(EOFError):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                outcome = function(*arguments), None
            except Exception:
                outcome = None, traceback.format_exc()
            pickle.dump(outcome, results)
            results.flush()


if __name__ == "__main__":
    if sys.version_info < (3, 15):  # noqa: UP036
        get_code = SourceFileLoader.get_code
        mock.patch.object(
            SourceFileLoader,
            "get_code",
            lambda loader, name: (_read_source_for_old_python if name.startswith("benchmarks.") else get_code)(
                loader, name
            ),
        ).start()
    _serve_calls()
