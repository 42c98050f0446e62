"""Imports follow the package layering and form no cycle. Lazy imports count too."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Each package or module imports only from earlier ones.
LAYERS = [
    "docstrings",
    "outputs",
    "baseline",
    "engine",
    "kernels",
    "io",
    "data",
    "distributions",
    "algorithms",
    "summaries",
    "estimators",
    "resampling",
    "model_selection",
    "classification",
    "persistence",
    "grouped_fit",
    "compiled",
    "image",
    "plot",
    "precompile",
    "cli",
    "__main__",
]
PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "fastem").rglob("*.py")
}


def iterate_imports(module):
    """Yield the absolute name of each module that `module` imports."""
    package = ".".join(PATHS[module].parent.relative_to(ROOT).parts)
    for node in ast.walk(ast.parse(PATHS[module].read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{parent}.{a.name}" if f"{parent}.{a.name}" in PATHS else parent for a in node.names)


IMPORTS = {module: set(iterate_imports(module)) for module in PATHS}
# The root only re-exports names lazily, so it is no layer.
GRAPH = {
    module: {name for name in IMPORTS[module] if name.startswith("fastem.")} for module in PATHS.keys() - {"fastem"}
}


def get_layer(module):
    return module.split(".")[1]


def test_every_layer_is_listed():
    assert set(map(get_layer, GRAPH)) == set(LAYERS)


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_imports_only_earlier_layers(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    edges = [(module, name) for module in GRAPH if get_layer(module) == layer for name in GRAPH[module]]
    assert not [(module, name) for module, name in edges if get_layer(name) not in allowed]


def test_modules_form_no_cycle():
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) == set(GRAPH)


def test_subpackages_form_no_cycle():
    graph = {}
    for module, names in GRAPH.items():
        if (directory := PATHS[module].parent).parent.parent == ROOT / "fastem":
            graph.setdefault(directory, set()).update({PATHS[name].parent for name in names} - {directory})
    assert set(graphlib.TopologicalSorter(graph).static_order()) >= set(graph)


def test_only_engine_imports_llvmlite():
    importers = [module for module in GRAPH if any(name.startswith("llvmlite") for name in IMPORTS[module])]
    assert set(map(get_layer, importers)) == {"engine"}


@pytest.mark.slow
def test_no_import_inside_a_function_or_block():
    for path in PATHS.values():
        nodes = ast.walk(ast.parse(path.read_bytes()))
        assert not [
            node.lineno for node in nodes if isinstance(node, ast.Import | ast.ImportFrom) and node.col_offset
        ], path
