"""The algorithms use distributions through their methods, never through their classes."""

import ast
import importlib
import pkgutil
from pathlib import Path

from fastem import algorithms, distributions
from fastem.distributions.base import Distribution


def collect_distribution_names():
    """Return the names of `Distribution` and all of its subclasses."""
    module_infos = pkgutil.iter_modules(distributions.__path__, f"{distributions.__name__}.")
    values = [value for info in module_infos for value in vars(importlib.import_module(info.name)).values()]
    return {value.__name__ for value in values if isinstance(value, type) and issubclass(value, Distribution)}


def find_type_checks(source, class_names):
    """Return the line numbers of the `isinstance` and `issubclass` calls and `case` patterns on `class_names`."""
    line_numbers = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(func=ast.Name("isinstance" | "issubclass"), args=[_, classes]) | ast.MatchClass(cls=classes):
                names = {getattr(child, "id", None) or getattr(child, "attr", None) for child in ast.walk(classes)}
                if names & class_names:
                    line_numbers.append(node.lineno)
    return line_numbers


def test_type_checks_are_detected():
    source = "isinstance(x, int)\nisinstance(x, int | noise.NoisyDistribution)"
    assert find_type_checks(source, collect_distribution_names()) == [2]


def test_algorithms_check_no_distribution_class():
    class_names, paths = collect_distribution_names(), list(Path(algorithms.__file__).parent.rglob("*.py"))
    assert paths
    assert not {path: lines for path in paths if (lines := find_type_checks(path.read_text("utf-8"), class_names))}
