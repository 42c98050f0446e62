"""The class hierarchy, the privacy of estimator internals, and the schema and fitted-model values."""

import ast
import inspect
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastem
from fastem.estimators.access import get_fitted_model, get_schema
from fastem.estimators.base import Estimator
from fastem.estimators.clusterer import BaseClusterer
from fastem.estimators.criteria import InformationCriteriaMixin
from fastem.estimators.mixture import BaseMixture

from ..estimator_helpers import make_data, make_estimator

PACKAGE_DIRECTORY = Path(fastem.__file__).parent
MAX_FASTEM_CLASSES = 4
PUBLIC_CLASSES = [value for name in fastem.__all__ if inspect.isclass(value := getattr(fastem, name))]
ESTIMATOR_CLASSES = [cls for cls in PUBLIC_CLASSES if issubclass(cls, Estimator)]


def list_fastem_classes(cls):
    return [base for base in cls.__mro__ if base.__module__.startswith("fastem.")]


@pytest.mark.parametrize("cls", PUBLIC_CLASSES, ids=lambda cls: cls.__name__)
def test_mro_has_at_most_four_fastem_classes(cls):
    assert len(list_fastem_classes(cls)) <= MAX_FASTEM_CLASSES


@pytest.mark.parametrize("cls", ESTIMATOR_CLASSES, ids=lambda cls: cls.__name__)
def test_estimator_has_no_intermediate_base(cls):
    assert set(list_fastem_classes(cls)[1:]) <= {Estimator, BaseMixture, BaseClusterer, InformationCriteriaMixin}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def collect_private_names():
    """Return the private names that an estimator's classes define, or that the estimators package assigns."""
    names = {name for cls in ESTIMATOR_CLASSES for base in list_fastem_classes(cls) for name in vars(base)}
    for path in (PACKAGE_DIRECTORY / "estimators").rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_bytes()))
        names |= {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}
    return set(filter(is_private, names))


def find_private_accesses(source, private_names):
    """Return the line numbers that use one of `private_names` on an object other than `self`, or in a string."""
    line_numbers = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(value=ast.Name(id="self" | "cls") | ast.Call(func=ast.Name(id="super"))):
                pass
            case ast.Attribute(attr=name) | ast.Constant(value=str(name)) if name in private_names:
                line_numbers.append(node.lineno)
    return line_numbers


@pytest.mark.parametrize(
    "source",
    ["model._check_fitted()", "self._model._density", 'getattr(model, "_positions")', "model._on_unseen = None"],
)
def test_private_access_is_detected(source):
    assert find_private_accesses(source, collect_private_names()) == [1]


@pytest.mark.slow
def test_other_packages_access_no_private_attribute():
    private_names = collect_private_names()
    accesses = [
        f"{path}:{line_number}"
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if not path.is_relative_to(PACKAGE_DIRECTORY / "estimators")
        for line_number in find_private_accesses(path.read_bytes(), private_names)
    ]
    assert not accesses


def make_frame():
    return pd.DataFrame({"spend": np.arange(40.0), "plan": ["basic"] * 20 + ["pro"] * 20})


def test_schema_opens_input_with_fitted_columns():
    X = make_frame()
    schema = get_schema(make_estimator("MixedMixture", 2, columns={"gaussian": ["spend"]}).fit(X))
    assert schema.get_column_labels() == ["spend", "plan"]
    assert_array_equal(schema.get_categories_by_column()[1], ["basic", "pro"])
    source = schema.open_source(X[-2:], sample_weight=[1, 3])
    assert_array_equal(source.chunk.X, [[38, 1], [39, 1]])
    assert source.weight_and_count == (4, 2)
    with pytest.warns(UserWarning, match="'trial'"):
        assert np.isnan(schema.open_source(X[:1].assign(plan="trial")).chunk.X[0, 1])
    with pytest.raises(ValueError, match="same order"):
        schema.open_source(X[["plan", "spend"]])


@pytest.mark.parametrize(("name", "attribute"), [("GaussianMixture", "means_"), ("KMeans", "cluster_centers_")])
def test_fitted_model_reflects_edited_attributes(name, attribute):
    def compute_labels(estimator):
        model = get_fitted_model(estimator)
        source = model.schema.open_source(X)
        return model.assign_labels(source) if name == "KMeans" else model.evaluate_rows(source, "labels")

    X, _ = make_data(name)
    estimator = make_estimator(name).fit(X)
    assert_array_equal(compute_labels(estimator), estimator.predict(X))
    assert 0 in compute_labels(estimator)
    getattr(estimator, attribute)[0] += 1000
    assert 0 not in compute_labels(estimator)


def test_bootstrap_adds_no_category_to_the_model():
    X = make_frame()
    model = make_estimator("MixedMixture", 2).fit(X)
    X.loc[0, "plan"] = "trial"
    fastem.bootstrap(model, X, 5, random_state=0)
    assert_array_equal(model.categories_[0], ["basic", "pro"])
