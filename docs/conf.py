"""Sphinx configuration. Build with `sphinx-build -W -c docs . build/site` from the repository root.

The source directory is the repository root, so relative links resolve in the same way in the site and on GitHub.
"""

import inspect
import re
import shutil
from pathlib import Path

from sphinx.application import Sphinx

import fastem
from fastem.data.files import Scan
from fastem.data.weights import AmbiguousWeightsWarning
from fastem.estimators.identifiability import IdentifiabilityWarning
from fastem.image import Quantized
from fastem.model_selection.result import SelectionResult, SelectionWarning
from fastem.resampling.outcomes import OutcomeComparison
from fastem.resampling.result import BootstrapResult
from fastem.summaries.summary import Summary

project = "fastem"
release = fastem.__version__
root_doc = "docs/index"
include_patterns = ["*.md", "docs/**", "benchmarks/results.md"]
exclude_patterns = ["README.md"]
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
default_role = "code"
smartquotes = False  # docstrings quote string arguments
autodoc_typehints = "none"
autosummary_generate = False
numpydoc_show_class_members = False
maximum_signature_line_length = 88

html_theme = "furo"
html_title = f"fastem {release}"
html_show_copyright = False
html_copy_source = False

API_DIRECTORY = Path(__file__).parent / "api"
# Public functions return or emit these classes, which `fastem` does not export.
RESULT_CLASSES = [BootstrapResult, OutcomeComparison, Quantized, Scan, SelectionResult, Summary]
WARNING_CLASSES = [AmbiguousWeightsWarning, IdentifiabilityWarning, SelectionWarning]


def render_api_page(path: str, value: object) -> str:
    """Return the reStructuredText page that documents `value`, which is importable as `path`."""
    name = path.rpartition(".")[2]
    if inspect.ismodule(value):
        directive = f".. automodule:: {path}\n   :members:"
    elif inspect.isclass(value):
        members = [key for key in dir(value) if not key.startswith("_") and is_fastem_method(value, key)]
        directive = f".. autoclass:: {path}" + (f"\n   :members: {', '.join(members)}" if members else "")
    else:
        directive = f".. autofunction:: {path}"
    return f"{name}\n{'=' * len(name)}\n\n{directive}\n"


def is_fastem_method(cls: type, name: str) -> bool:
    """Return whether fastem defines the method `name`. scikit-learn's docstrings refer to labels in its own site."""
    member = getattr(cls, name, None)
    return inspect.isroutine(member) and (getattr(member, "__module__", None) or "").startswith("fastem.")


def write_api_pages(app: Sphinx) -> None:
    """Write one page for each public name to `API_DIRECTORY`, and an index of them."""
    exports = {f"fastem.{name}": getattr(fastem, name) for name in fastem.__all__}
    estimators = {path: value for path, value in exports.items() if hasattr(value, "get_params")}
    sections = {
        "Estimators": estimators,
        "Functions, modules and other classes": {path: exports[path] for path in exports if path not in estimators},
        "Results and warnings": {f"{cls.__module__}.{cls.__name__}": cls for cls in RESULT_CLASSES + WARNING_CLASSES},
    }
    shutil.rmtree(API_DIRECTORY, ignore_errors=True)
    API_DIRECTORY.mkdir()
    lines = ["API reference", "=============", ""]
    for title, members in sections.items():
        lines += [title, "-" * len(title), "", ".. autosummary::", "   :toctree:", "   :signatures: none", ""]
        lines += [*(f"   ~{path}" for path in members), ""]
        for path, value in members.items():
            (API_DIRECTORY / f"{path}.rst").write_text(render_api_page(path, value), encoding="utf-8")
    (API_DIRECTORY / "index.rst").write_text("\n".join(lines), encoding="utf-8")


def append_toctrees(app: Sphinx, docname: str, source: list[str]) -> None:
    """Derive the navigation from the index page's sections and list items, since GitHub can't render a toctree."""
    if docname != root_doc:
        return
    for caption, body in re.findall(r"^## (.+)\n((?:(?!## ).*\n)*)", source[0], re.MULTILINE):
        entries = re.findall(r"^- \[.+?\]\((.+?)\.md\)", body, re.MULTILINE)
        if caption == "Reference":
            entries.insert(0, "api/index")
        source[0] += "\n".join(["", "```{toctree}", ":hidden:", f":caption: {caption}", "", *entries, "```", ""])


def escape_shape_names(app: Sphinx, what: str, name: str, value: object, options: object, lines: list[str]) -> None:
    """Escape names such as `n_iter_` in array shapes, which reStructuredText would parse as hyperlink references."""
    lines[:] = [re.sub(r"shape \(.*?\)", lambda shape: shape[0].replace("_", r"\_"), line) for line in lines]


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", escape_shape_names, priority=600)  # after numpydoc, which has 500
    app.connect("builder-inited", write_api_pages)
    app.connect("source-read", append_toctrees)
