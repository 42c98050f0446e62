"""The command's options, validated before any data is read."""

import errno
import os
import re
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from ..io.options import PARQUET_SUFFIXES, STANDARD_INPUT, WORKBOOK_SUFFIXES, ReadOptions


class ModelName(StrEnum):
    kmeans = "kmeans"
    minibatch = "minibatch"
    kmedoids = "kmedoids"
    gmm = "gmm"
    bayes_gmm = "bayes-gmm"
    student = "student"
    bernoulli = "bernoulli"
    binomial = "binomial"
    poisson = "poisson"
    categorical = "categorical"
    mixed = "mixed"
    regression = "regression"
    factor = "factor"


class RegressionFamily(StrEnum):
    gaussian = "gaussian"
    poisson = "poisson"
    binomial = "binomial"


class WeightType(StrEnum):
    auto = "auto"
    frequency = "frequency"
    sampling = "sampling"


# Duplicated here to avoid slow imports.
SKLEARN_COVARIANCES = "full", "tied", "diag", "spherical"
BASIC_COVARIANCES = *SKLEARN_COVARIANCES, "tied-diag", "tied-spherical"
MCLUST_COVARIANCES = "EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"
Covariance = StrEnum("Covariance", {name: name for name in (*BASIC_COVARIANCES, *MCLUST_COVARIANCES, "all")})  # type: ignore[misc]

ESTIMATOR_NAMES = {
    ModelName.kmeans: "KMeans",
    ModelName.minibatch: "MiniBatchKMeans",
    ModelName.kmedoids: "KMedoids",
    ModelName.gmm: "GaussianMixture",
    ModelName.bayes_gmm: "BayesianGaussianMixture",
    ModelName.student: "StudentMixture",
    ModelName.bernoulli: "BernoulliMixture",
    ModelName.binomial: "BinomialMixture",
    ModelName.poisson: "PoissonMixture",
    ModelName.categorical: "CategoricalMixture",
    ModelName.mixed: "MixedMixture",
    ModelName.regression: "RegressionMixture",
    ModelName.factor: "FactorAnalysisMixture",
}
CLUSTERERS = ModelName.kmeans, ModelName.minibatch, ModelName.kmedoids
GAUSSIAN_MODELS = ModelName.gmm, ModelName.bayes_gmm, ModelName.student
MODELS_BY_OPTION = {  # the models that accept each option
    "covariance": (*GAUSSIAN_MODELS, ModelName.mixed),
    "weight_type": tuple(model for model in ModelName if model not in CLUSTERERS),
    "covariates": tuple(model for model in ModelName if model not in (*CLUSTERERS, ModelName.bayes_gmm)),
    "factors": (ModelName.factor,),
    "noise": (ModelName.gmm,),
    "metric": CLUSTERERS,
    "trials": (ModelName.binomial, ModelName.regression),
    **dict.fromkeys(("poisson", "lognormal", "negative_binomial"), (ModelName.mixed,)),
    **dict.fromkeys(("target", "family", "offset"), (ModelName.regression,)),
    "standardize": (*CLUSTERERS, *GAUSSIAN_MODELS, ModelName.factor),
    "min_size": (ModelName.kmeans,),
    "max_size": (ModelName.kmeans,),
}
MAX_CANDIDATES = 1000
UNSUPPORTED_LABEL_SUFFIXES = *WORKBOOK_SUFFIXES, ".json", ".jsonl", ".feather", ".arrow", ".npz", ".zip", ".xz"


def format_option(name: str) -> str:
    return "--" + name.replace("_", "-")


def _parse_range(option: str, text: str, minimum: int) -> range:
    match = re.fullmatch(r"(\d{1,9})(?:\.\.(\d{1,9}))?", text.strip())
    values = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
    if not 0 < len(values) <= MAX_CANDIDATES or values[0] < minimum:
        expected = f"a number from {minimum}, or a range such as 1..9 of at most {MAX_CANDIDATES} numbers"
        raise ValueError(f"{option} must be {expected}, not {text!r}")
    return values


def check_labels_path(path: Path | None) -> None:
    """Raise `ValueError` if the suffix of `path` implies an unsupported format. Unknown suffixes get CSV."""
    if path and path.suffix.lower() in UNSUPPORTED_LABEL_SUFFIXES:
        raise ValueError(f"--labels writes .csv, .tsv, .parquet or .npy, not {path.suffix}")


def check_paths(inputs: list[Path], outputs: list[Path | None]) -> None:
    """Raise before fitting if an input is missing, or an output is invalid or would overwrite a file in use."""
    inputs = [path for path in inputs if str(path) != STANDARD_INPUT]
    for path in inputs:
        path.stat()
    used_paths = [path.resolve() for path in inputs]
    for path in filter(None, outputs):
        if path.is_dir() or not path.parent.is_dir():
            code = errno.EISDIR if path.is_dir() else errno.ENOENT
            raise OSError(code, os.strerror(code), str(path if path.is_dir() else path.parent))
        if path.resolve() in used_paths or (path.exists() and any(map(path.samefile, inputs))):
            raise ValueError(f"{path} is already an input or output of this command. Write to another file.")
        is_in_directory = any(path.resolve().is_relative_to(directory) for directory in used_paths)
        if is_in_directory and path.suffix.lower() in PARQUET_SUFFIXES:
            raise ValueError(f"{path} would become a part of the input directory. Write to another directory.")
        used_paths.append(path.resolve())


@dataclass
class FitOptions:
    data: Path
    read_options: ReadOptions
    model: ModelName
    k: str
    columns: list[str] | None
    weights: str | None
    weight_type: WeightType | None
    by: str | None
    target: str | None
    standardize: bool | None  # None decides by the ratio of the columns' standard deviations
    covariance: Covariance | None
    noise: bool
    metric: str | None
    trials: str | None  # a number or, for a regression, a column
    categorical: list[str] | None
    poisson: list[str] | None
    lognormal: list[str] | None
    negative_binomial: list[str] | None
    exclude: list[str] | None
    covariates: list[str] | None
    family: RegressionFamily | None
    offset: str | None
    factors: str | None
    min_size: int | None
    max_size: int | None
    criterion: str | None
    seed: int
    save: Path | None
    labels: Path | None
    plot: Path | None
    as_json: bool
    threads: int | None

    def __post_init__(self) -> None:
        self.cluster_counts = _parse_range("-k", self.k, 1)
        self.factor_counts = None if self.factors is None else _parse_range("--factors", self.factors, 0)
        for name, models in MODELS_BY_OPTION.items():
            if getattr(self, name) and self.model not in models:
                raise ValueError(f"{format_option(name)} is for --model {', '.join(models)}, not {self.model}")
        self._check_row_inputs()
        if self.categorical is not None and not (self.allows_strings or self.covariates):
            raise ValueError(
                "--categorical is for --model mixed and regression, for --model kmedoids with --metric gower, and for "
                "--covariates"
            )
        if self.metric == "gower" and self.model != ModelName.kmedoids:
            raise ValueError(f"--metric gower is for --model kmedoids, not {self.model}")
        if self.metric == "gower" and self.standardize:
            raise ValueError("--standardize cannot be used with --metric gower, which scales each column by its range")
        if self.min_size and self.max_size and self.min_size > self.max_size:
            raise ValueError(f"--min-size {self.min_size} is above --max-size {self.max_size}")
        if self.by is not None and self.standardize:
            raise ValueError("--standardize cannot be used with --by, since each group is fitted independently")
        if self.by is not None and self.plot:
            raise ValueError("--plot shows one model, so it cannot be used with --by")
        if self.model == ModelName.regression and self.target is None:
            raise ValueError("--model regression needs --target, the column to predict")
        if self.metric == "precomputed":
            raise ValueError("--metric precomputed is for Python only; the command takes rows")
        check_labels_path(self.labels)
        check_paths([self.data], [self.save, self.labels, self.plot])

    def _check_row_inputs(self) -> None:
        """Validate --trials, --offset and --covariates. --trials is split into a constant and a column name."""
        is_number = self.trials is not None and bool(re.fullmatch(r"[+-]?[\d.]+", self.trials))
        self.n_trials = int(self.trials) if self.trials and self.trials.isdecimal() else None
        self.trials_column = None if is_number else self.trials
        if (is_number and not self.n_trials) or (self.trials_column and self.model == ModelName.binomial):
            raise ValueError(f"--trials must be an integer from 1, not {self.trials!r}")
        if self.model == ModelName.binomial and not self.trials:
            raise ValueError("--model binomial needs --trials, the number of trials behind each count")
        if self.model == ModelName.regression and self.trials and self.family != RegressionFamily.binomial:
            raise ValueError(f"--trials is for --family binomial, not {self.family or RegressionFamily.gaussian}")
        if self.offset and self.family != RegressionFamily.poisson:
            raise ValueError(f"--offset is for --family poisson, not {self.family or RegressionFamily.gaussian}")
        for name in ("covariates", "offset", "trials") if self.by is not None else ():
            if getattr(self, name) and (name, self.model) != ("trials", ModelName.binomial):
                raise ValueError(f"{format_option(name)} cannot be used with --by for --model {self.model}")

    @property
    def allows_strings(self) -> bool:
        return self.model in (ModelName.categorical, ModelName.mixed, ModelName.regression) or self.metric == "gower"
