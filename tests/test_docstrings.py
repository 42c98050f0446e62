"""Every public name has a full numpydoc docstring, with true defaults and an example that runs.

One name is one case: `pytest tests/test_docstrings.py -k KMedoids`. A method is listed under the class that defines it.
"""

import ast
import doctest
import functools
import inspect
import subprocess
import sys
import typing

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import get_doc_object, validate

import fastem
from fastem.docstrings import fill_docstrings, parse_entries

WAIVED = {
    "GL01",  # the summary starts beside the opening quotes,
    "GL02",  # and a docstring of one line ends there too
    "ES01",  # an extended summary is optional,
    "SA01",  # and so is "See Also"
    "SS05",  # a summary may name what is returned, in place of a verb
    "EX01",  # checked below, for all but methods and results
}


def is_fastem_object(value):
    return getattr(value, "__module__", None) is not None and value.__module__.startswith("fastem.")


def collect_exports():
    members = {}
    for name in fastem.__all__:
        value = getattr(fastem, name)
        if not inspect.ismodule(value):
            members[name] = value
            continue
        defined = [key for key, member in vars(value).items() if getattr(member, "__module__", "") == value.__name__]
        for key in getattr(value, "__all__", defined):
            if not key.startswith("_"):
                members[f"{name}.{key}"] = getattr(value, key)
    return members


def collect_methods(classes):
    members = {}
    for cls in classes:
        for name in dir(cls):
            owner = next((base for base in cls.__mro__ if name in vars(base)), None)
            if is_fastem_object(owner) and not name.startswith("_"):
                member = getattr(owner, name)
                if isinstance(member, functools.cached_property):
                    member = property(member.func)
                if isinstance(member, property) or (inspect.isroutine(member) and is_fastem_object(member)):
                    members[f"{owner.__name__}.{name}"] = member
    return members


def collect_result_classes(functions):
    """Return the fastem classes in the return annotations of `functions`, by name."""
    types = [getattr(function, "__annotations__", {}).get("return") for function in functions]
    types = [part for annotation in types for part in (annotation, *typing.get_args(annotation))]
    return {
        annotation.__name__: annotation
        for annotation in types
        if inspect.isclass(annotation) and is_fastem_object(annotation)
    }


EXPORTED = collect_exports()
METHODS = collect_methods(filter(inspect.isclass, EXPORTED.values()))
RESULTS = {
    name: cls
    for name, cls in collect_result_classes([*EXPORTED.values(), *METHODS.values()]).items()
    if name not in EXPORTED
}
PUBLIC = EXPORTED | METHODS | RESULTS | collect_methods(RESULTS.values())


def get_python_object(name):
    return getattr(PUBLIC[name], "py_func", PUBLIC[name])


def is_result(name):
    """Return whether `name` is a result class, whose constructor users never call."""
    return name in RESULTS or name in ("EMResult", "GroupFits")


def get_parameters(name):
    value = get_python_object(name)
    if isinstance(value, property) or is_result(name) or (inspect.isclass(value) and issubclass(value, Warning)):
        return {}
    return inspect.signature(value).parameters


@pytest.mark.parametrize("name", PUBLIC)
def test_numpydoc_format(name):
    errors = validate(get_doc_object(get_python_object(name)))["errors"]
    waived = WAIVED | ({"PR01"} if is_result(name) else set())
    assert not [f"{code}: {message}" for code, message in errors if code not in waived]

    sections = NumpyDocString(inspect.getdoc(get_python_object(name)))
    types = {key: entry.type for entry in sections["Parameters"] for key in entry.name.split(", ")}
    for key, argument in get_parameters(name).items():
        if argument.default is not argument.empty:
            _, has_default, stated = types[key].partition("default=")
            assert has_default, f"the type of {key} must end with ', default={argument.default!r}'"
            assert stated == repr(argument.default) or ast.literal_eval(stated) == argument.default, key
    assert all(entry.type and entry.desc for entry in sections["Attributes"]), (
        "an attribute lacks a type or description"
    )
    assert sections["Attributes"] or not (is_result(name) or hasattr(PUBLIC[name], "fit")), "no Attributes section"


@pytest.mark.parametrize("name", [name for name in PUBLIC if name in EXPORTED or ">>>" in (PUBLIC[name].__doc__ or "")])
def test_example(name, tmp_path, monkeypatch):
    """Examples may assume that `np` and `fastem` are imported."""
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    text = inspect.getdoc(get_python_object(name)) or ""
    example = doctest.DocTestParser().get_doctest(text, {"np": np, "fastem": fastem}, name, None, 0)
    assert example.examples, "no Examples section"
    failed, _ = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS).run(example)
    plt.close("all")
    assert not failed


def test_shared_entries_use_signature_defaults():
    @fill_docstrings(parse_entries("mode : str\n    One line,\n    and another.\nverbose : bool\n    Talk.\n"))
    class Thing:
        """{mode, verbose}"""

        def __init__(self, mode="fast", verbose=False): ...

        @classmethod
        def make(cls, mode):
            """{mode}"""

    mode = "\n    One line,\n    and another."
    assert Thing.__doc__ == f'mode : str, default="fast"{mode}\nverbose : bool, default=False\n    Talk.'
    assert Thing.make.__doc__ == f"mode : str{mode}"


def test_stripped_docstrings_are_skipped():
    code = "from fastem.docstrings import fill_docstrings\n"
    code += "@fill_docstrings()\nclass A:\n '{X}'\n def f(X): '{X}'\nprint(A.__doc__)"
    assert subprocess.check_output([sys.executable, "-OO", "-c", code], text=True).strip() == "None"
