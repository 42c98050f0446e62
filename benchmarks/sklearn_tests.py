"""Runs scikit-learn's own installed tests of the five shared estimators against fastem's.

    python -m benchmarks.sklearn_tests [pytest's options]

The estimators get scikit-learn's defaults, and the wording of messages is not compared. Each failure must come from a
private name or from a difference that docs/scikit-learn.md lists; any other makes the exit status 1.
"""

import contextlib
import functools
import importlib
import inspect
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

import pytest
import sklearn

import fastem

MANUAL = Path(__file__).parents[1] / "docs" / "scikit-learn.md"
SKLEARN_MODULES = {
    "KMeans": "sklearn.cluster",
    "MiniBatchKMeans": "sklearn.cluster",
    "GaussianMixture": "sklearn.mixture",
    "BayesianGaussianMixture": "sklearn.mixture",
    "BayesianRidge": "sklearn.linear_model",
}
TEST_FILES = [
    "cluster/tests/test_k_means.py",
    "mixture/tests/test_mixture.py",
    "mixture/tests/test_gaussian_mixture.py",
    "mixture/tests/test_bayesian_mixture.py",
    "linear_model/tests/test_bayes.py",
]
# The arguments that scikit-learn lacks, set as the manual says for its behavior.
SKLEARN_BEHAVIOR = {"refine": False, "accelerate": False}

# From a test's name to the private name that it uses.
PRIVATE = {
    "test_compare_covar_type": "_check_parameters",
    "test_gaussian_mixture_aic_bic": "_n_parameters",
    "test_gaussian_mixture_all_init_does_not_estimate_gaussian_parameters": "_estimate_gaussian_parameters",
    "test_gaussian_mixture_n_parameters": "_n_parameters",
    "test_gaussian_mixture_precisions_init": "_set_parameters",
    "test_kmeans_init_auto_with_initial_centroids": "_n_init",
    "test_minibatch_kmeans_init_size": "_init_size",
    "test_n_init_auto": "_n_init",
    "test_sample_weight_init": "_init_centroids",
    "test_sample_weight_zero": "_init_centroids",
}
# From a test's name to text in the first column of the manual's row.
DOCUMENTED = {
    "test_bayesian_mixture_precisions_prior_initialisation": "`covariance_prior`",
    "test_sample": "`sample`",
    "test_warning_n_init_precomputed_centers": "`n_init`",
    "test_kmeans_verbose": "`verbose`",
    "test_minibatch_declared_convergence": "`verbose`",
    "test_minibatch_kmeans_warning_init_size": "`init_size`",
    "test_regularisation": "A singular covariance",
    "test_warning_elkan_1_cluster": "`algorithm`",
}


def make_subclass_with_defaults(sklearn_class: type, fastem_class: type) -> type:
    """Return a subclass of `fastem_class` with the defaults of `sklearn_class`."""
    defaults = {
        name: parameter.default for name, parameter in inspect.signature(sklearn_class).parameters.items()
    } | SKLEARN_BEHAVIOR
    signature = inspect.signature(fastem_class.__init__)
    signature = signature.replace(
        parameters=[p.replace(default=defaults.get(p.name, p.default)) for p in signature.parameters.values()]
    )

    @functools.wraps(fastem_class.__init__)
    def __init__(*arguments: object, **keywords: object) -> None:
        bound = signature.bind(*arguments, **keywords)
        bound.apply_defaults()
        fastem_class.__init__(*bound.args, **bound.kwargs)

    __init__.__signature__ = signature
    return type(
        fastem_class.__name__,
        (fastem_class,),
        {"__init__": __init__, "__module__": SKLEARN_MODULES[fastem_class.__name__]},
    )


def substitute_estimators() -> None:
    for name, module_name in SKLEARN_MODULES.items():
        module = importlib.import_module(module_name)
        setattr(module, name, make_subclass_with_defaults(getattr(module, name), getattr(fastem, name)))


def ignore_messages() -> None:
    """Make pytest check only the class of an error or warning, since fastem's messages differ."""

    def drop_match(expect: Callable[..., object]) -> Callable[..., object]:
        return lambda *arguments, match=None, **keywords: expect(*arguments, **keywords)

    pytest.raises = drop_match(pytest.raises)
    pytest.warns = drop_match(pytest.warns)


class Outcomes:
    """A pytest plugin that counts outcomes, and keeps each failure's reason under its test's name."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.failures: dict[str, list[str]] = defaultdict(list)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self.counts[report.outcome] += 1
        if report.failed:
            name = report.nodeid.rpartition("::")[2].partition("[")[0]
            crash = getattr(report.longrepr, "reprcrash", None)
            self.failures[name].append(" ".join((crash.message if crash else report.longreprtext).split()))


def find_manual_row(text: str) -> str | None:
    """Return the row of the manual's tables whose first column contains `text`, or None."""
    rows = (line for line in MANUAL.read_text().splitlines() if line.startswith("|"))
    return next((row for row in rows if text in row.split("|")[1]), None)


def classify_failure(name: str, reason: str) -> tuple[str, str]:
    """Return the category of a test's failure, and its explanation."""
    if name in PRIVATE:
        return "private name", PRIVATE[name]
    if name in DOCUMENTED:
        row = find_manual_row(DOCUMENTED[name])
        return ("documented difference", row) if row else ("unexplained", f"the manual has no row {DOCUMENTED[name]}")
    return "unexplained", reason[:300]


def main(options: list[str]) -> int:
    substitute_estimators()
    ignore_messages()
    outcomes = Outcomes()
    package = Path(sklearn.__file__).parent
    files = [str(package / name) for name in TEST_FILES]
    # An empty directory as the root keeps this project's settings out, and pytest's cache out of the package.
    with tempfile.TemporaryDirectory() as root, contextlib.chdir(root):
        quiet = ["-q", "--tb=no", "-rN", "--disable-warnings", "-p", "no:cacheprovider"]
        status = pytest.main([*files, "--rootdir", root, *quiet, *options], plugins=[outcomes])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        return status

    categories: dict[str, list[str]] = {"private name": [], "documented difference": [], "unexplained": []}
    for name, reasons in outcomes.failures.items():
        category, explanation = classify_failure(name, reasons[0])
        categories[category].append(f"  {name} ({len(reasons)}): {explanation}")
    for category, lines in categories.items():
        print(f"\n{category}: {len(lines)} tests", *lines, sep="\n")
    print(
        f"\nscikit-learn {sklearn.__version__}:", ", ".join(f"{n} {outcome}" for outcome, n in outcomes.counts.items())
    )
    return 1 if categories["unexplained"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
