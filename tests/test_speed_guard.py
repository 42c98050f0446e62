"""The recipes of docs/speed-guard.md run as printed. No assertion depends on a measured time."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "speed-guard.md").read_text(encoding="utf-8")

pytestmark = pytest.mark.slow


def list_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def list_commands(program):
    return [line for block in list_blocks("sh") for line in block.splitlines() if line.startswith(program)]


@pytest.fixture
def project_directory(tmp_path):
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks" / "__init__.py").touch()
    (tmp_path / "asv.conf.json").write_text(list_blocks("json")[0])
    for block in list_blocks("python"):
        (tmp_path / block.splitlines()[0].removeprefix("# ")).write_text(block)
    return tmp_path


def run_command(command, directory, **variables):
    """Run `command` as a Python module. Return its exit code and its output."""
    search_path = os.pathsep.join([str(directory), str(ROOT)])
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    environment |= {"PYTHONPATH": search_path, "ASV_PYTHONPATH": search_path, **variables}
    arguments = [sys.executable, "-m", *shlex.split(command)]
    result = subprocess.run(arguments, cwd=directory, env=environment, capture_output=True, text=True, timeout=600)
    return result.returncode, result.stdout + result.stderr


def test_pytest_benchmark_recipe(project_directory):
    save_command, compare_command = list_commands("pytest")
    exit_code, output = run_command(save_command, project_directory)
    assert exit_code == 0, output
    [path] = project_directory.glob(".benchmarks/*/*_accepted.json")
    saved_run = json.loads(path.read_text())
    for saved_seconds, is_regression in (1e9, False), (1e-12, True):
        saved_run["benchmarks"][0]["stats"]["min"] = saved_seconds
        path.write_text(json.dumps(saved_run))
        exit_code, output = run_command(compare_command, project_directory)
        assert (exit_code != 0) == ("Performance has regressed" in output) == is_regression, output


def test_asv_recipe(project_directory):
    """`asv continuous` is omitted, since it downloads packages."""
    pytest.importorskip("asv")
    identity = "-c user.name=test -c user.email=test@example.com -c commit.gpgsign=false"
    for command in "git init -b main", f"git {identity} commit --allow-empty -m initial":
        subprocess.run(command.split(), cwd=project_directory, check=True, capture_output=True)
    # ASV writes its machine file to the home directory. The kernel cache must stay where it is.
    cache_directory = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    variables = dict.fromkeys(("HOME", "USERPROFILE"), str(project_directory)) | {"XDG_CACHE_HOME": cache_directory}
    for command in list_commands("asv")[:2]:
        exit_code, output = run_command(command, project_directory, **variables)
        assert exit_code == 0, output
    assert "Clustering.time_fit" in output
    assert "Clustering.track_inertia" in output
    assert "failed" not in output
