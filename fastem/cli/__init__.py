"""The `fastem` command. This module defers slow imports, so that help and usage errors appear immediately."""

import errno
import io
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from .. import __version__
from ..io.options import ReadOptions
from .options import BASIC_COVARIANCES, Covariance, FitOptions, ModelName, RegressionFamily, WeightType
lazy from ..data.limits import get_memory_limit
lazy from .demo import run_command as run_demo
lazy from .fit import run_command as run_fit
lazy from .groups import run_command as run_grouped_fit
lazy from .pandas_import import skip_pandas_import
lazy from .predict import run_command as run_predict
lazy from .quantize import run_command as run_quantize
lazy from .warmup import run_command as run_warmup

app = typer.Typer(
    help="K-means and mixture models, fast.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA", help="A CSV, Excel, Parquet or .npy file, a Parquet directory, or - for standard input."
    ),
]
Labels = Annotated[
    Path | None, typer.Option(help="Write the rows with their clusters to this .csv, .tsv, .parquet or .npy file.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Header = Annotated[bool | None, typer.Option(help="Whether a CSV file has a header row; inferred by default.")]
Separator = Annotated[str | None, typer.Option(help="The field separator: a character, tab or whitespace.")]
Decimal = Annotated[str | None, typer.Option(help="The decimal mark, . or , (the other separates thousands).")]
Encoding = Annotated[str | None, typer.Option(help="The text encoding, such as cp1250 or shift_jis.")]
Missing = Annotated[list[str] | None, typer.Option(help="A marker for missing values, such as -999; may be repeated.")]
Skip = Annotated[int | None, typer.Option(min=0, help="The number of lines above the table.")]
Sheet = Annotated[str | None, typer.Option(help="A workbook's sheet; by default the first.")]
Threads = Annotated[int | None, typer.Option(min=1, help="The number of threads; by default, all cores.")]
Seed = Annotated[int, typer.Option(min=0, help="The random seed. The same seed gives the same result.")]
Plot = Annotated[Path | None, typer.Option(help="Save a plot of the result to this file, such as result.png.")]
COVARIANCE_HELP = (
    f"For gmm, bayes-gmm, student and mixed: {', '.join(BASIC_COVARIANCES)}, one of mclust's 14 names such as VEV, "
    "or all to choose. By default full, and diag for mixed; gmm with a range for -k chooses among the first four."
)


def _get_single_column(option: str, values: list[str] | None) -> str | None:
    """Return the column that `option` names. Raise `ValueError` if it is repeated, rather than ignore a column."""
    if values and len(set(values)) > 1:
        raise ValueError(f"--{option} takes one column, but is given {', '.join(map(repr, values))}")
    return values[0] if values else None


@app.callback(invoke_without_command=True)
def _handle_root_options(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    if version or context.invoked_subcommand is None:
        print(f"fastem {__version__}" if version else context.get_help())
        raise typer.Exit


@app.command()
def fit(
    data: Data,
    model: Annotated[
        ModelName | None, typer.Option(case_sensitive=False, help="What to fit; kmeans by default.")
    ] = None,
    k: Annotated[str, typer.Option("-k", help="The number of clusters, or a range to choose from.")] = "1..9",
    columns: Annotated[
        list[str] | None, typer.Option(help="Column names, such as a,b. By default, all that the model accepts.")
    ] = None,
    exclude: Annotated[list[str] | None, typer.Option(help="Columns to omit, such as a,b.")] = None,
    covariates: Annotated[
        list[str] | None, typer.Option(help="For mixtures: columns that predict each row's cluster probabilities.")
    ] = None,
    weights: Annotated[list[str] | None, typer.Option(help="A column that counts how often each row occurs.")] = None,
    weight_type: Annotated[
        WeightType | None,
        typer.Option(case_sensitive=False, help="For mixtures: whether --weights counts rows or is a survey weight."),
    ] = None,
    by: Annotated[list[str] | None, typer.Option(help="Fit one model for each value of this column.")] = None,
    target: Annotated[list[str] | None, typer.Option(help="For regression: the column to predict.")] = None,
    family: Annotated[
        RegressionFamily | None, typer.Option(case_sensitive=False, help="For regression: the target's distribution.")
    ] = None,
    offset: Annotated[
        list[str] | None, typer.Option(help="For --family poisson: a column with the log of the exposure.")
    ] = None,
    factors: Annotated[
        str | None, typer.Option(help="For factor: the number of factors, or a range. By default it is chosen.")
    ] = None,
    standardize: Annotated[
        bool | None, typer.Option(help="Scale columns to unit variance. Without --model, done if they differ tenfold.")
    ] = None,
    covariance: Annotated[
        Covariance | None, typer.Option(case_sensitive=False, metavar="SHAPE", help=COVARIANCE_HELP)
    ] = None,
    noise: Annotated[bool, typer.Option("--noise", help="For gmm: assign outliers to the cluster -1.")] = False,
    metric: Annotated[
        str | None, typer.Option(help="For kmeans, minibatch and kmedoids, such as cosine or gower.")
    ] = None,
    trials: Annotated[
        str | None,
        typer.Option("--trials", "--n-trials", help="The number of binomial trials; for --family, also a column."),
    ] = None,
    categorical: Annotated[
        list[str] | None,
        typer.Option(help="For mixed, gower, regression and --covariates: numeric columns that are categories."),
    ] = None,
    poisson: Annotated[list[str] | None, typer.Option(help="For mixed: columns that hold counts.")] = None,
    lognormal: Annotated[list[str] | None, typer.Option(help="For mixed: columns of skewed amounts.")] = None,
    negative_binomial: Annotated[
        list[str] | None, typer.Option(help="For mixed: columns of overdispersed counts.")
    ] = None,
    min_size: Annotated[int | None, typer.Option(min=1, help="For kmeans: the minimum cluster size.")] = None,
    max_size: Annotated[int | None, typer.Option(min=1, help="For kmeans: the maximum cluster size.")] = None,
    criterion: Annotated[
        str | None, typer.Option(help="For a range: bic, icl, aic, sabic, caic, heldout, lrt, silhouette, inertia.")
    ] = None,
    seed: Seed = 0,
    save: Annotated[Path | None, typer.Option(help="Save the model to this file.")] = None,
    labels: Labels = None,
    plot: Plot = None,
    as_json: Json = False,
    header: Header = None,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    missing: Missing = None,
    skip: Skip = None,
    sheet: Sheet = None,
    threads: Threads = None,
) -> None:
    """Cluster the rows of a file."""
    read_options = ReadOptions(header, separator, decimal, encoding, missing or None, skip, sheet, is_command_line=True)
    options = FitOptions(
        data=data,
        read_options=read_options,
        model=model or ModelName.kmeans,
        k=k,
        columns=columns,
        weights=_get_single_column("weights", weights),
        weight_type=weight_type,
        by=_get_single_column("by", by),
        target=_get_single_column("target", target),
        standardize=False if model and standardize is None else standardize,
        covariance=covariance,
        noise=noise,
        metric=metric,
        trials=trials,
        categorical=categorical,
        poisson=poisson,
        lognormal=lognormal,
        negative_binomial=negative_binomial,
        exclude=exclude,
        covariates=covariates,
        family=family,
        offset=_get_single_column("offset", offset),
        factors=factors,
        min_size=min_size,
        max_size=max_size,
        criterion=criterion,
        seed=seed,
        save=save,
        labels=labels,
        plot=plot,
        as_json=as_json,
        threads=threads,
    )
    skip_pandas_import(data)
    run_command = run_fit if by is None else run_grouped_fit
    run_command(options)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model saved by fit.")],
    data: Data,
    labels: Labels = None,
    tail_probability: Annotated[
        bool,
        typer.Option("--tail-probability", help="For mixtures: add the probability that a new row is more unusual."),
    ] = False,
    as_json: Json = False,
    header: Header = None,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    missing: Missing = None,
    skip: Skip = None,
    sheet: Sheet = None,
    threads: Threads = None,
) -> None:
    """Assign the rows of a file to clusters. Columns are matched by name. Prints CSV by default."""
    read_options = ReadOptions(header, separator, decimal, encoding, missing or None, skip, sheet, is_command_line=True)
    skip_pandas_import(data)
    run_predict(model, data, read_options, labels, as_json, threads, tail_probability)


@app.command()
def quantize(
    source: Annotated[Path, typer.Argument(metavar="IN", help="An image.")],
    target: Annotated[Path, typer.Argument(metavar="OUT", help="The indexed PNG to write.")],
    k: Annotated[int, typer.Option("-k", min=1, max=256, help="The number of colors.")] = 16,
    seed: Seed = 0,
    plot: Plot = None,
    as_json: Json = False,
    threads: Threads = None,
) -> None:
    """Reduce an image to a few colors."""
    run_quantize(source, target, k, seed, plot, as_json, threads)


@app.command()
def demo() -> None:
    """Cluster real data, and compare the running time with NumPy's."""
    run_demo()


@app.command()
def warmup(
    models: Annotated[list[ModelName] | None, typer.Option("--model", help="Only this model; may be repeated.")] = None,
    threads: Threads = None,
) -> None:
    """Compile and cache the kernels, so that later fits start without compiling."""
    run_warmup(models or list(ModelName), include_extra_tasks=not models, threads=threads)


def _print_diagnostic(severity: str, message: object) -> None:
    """Print `message` to standard error as a single line."""
    print(f"fastem: {severity}: {' '.join(str(message).split())}", file=sys.stderr)


def _format_memory_error(error: Exception) -> str:
    limit = f"This process may use {get_memory_limit() / 1e9:,.1f} GB"
    advice = "Choose fewer --columns or clusters, convert the file to .npy, or use fastem.scan in Python."
    return f"Out of memory{f' ({error})' if str(error) else ''}. {limit}. {advice}"


def _format_error(error: Exception) -> str:
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return _format_memory_error(error)
    if isinstance(error, ModuleNotFoundError):
        return f"This needs {error.name}. Install fastem with the extra [all]."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return error.format_message() if hasattr(error, "format_message") else str(error) or repr(error)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows a pipe uses cp1252, which lacks most characters
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: _print_diagnostic("warning", message)
    try:
        sys.exit(app(standalone_mode=False))
    except KeyboardInterrupt, typer.Abort:
        sys.exit(130)
    except BrokenPipeError:  # the consumer, such as `head`, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        _print_diagnostic("error", _format_error(error))
        sys.exit(getattr(error, "exit_code", 1))
