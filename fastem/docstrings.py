"""Numpydoc entries that many public docstrings share.

`@fill_docstrings()` on a function, or on a class and the methods that it defines, replaces each line such as

    {random_state, n_threads, verbose}

with those entries of `COMMON_ENTRIES`. Defaults are read from the signature. `@fill_docstrings(EM_ENTRIES)` adds a set
of entries that override the common ones; any module can build such a set with `parse_entries`.
"""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any

type Entries = dict[str, tuple[str, str]]  # name -> (type, indented description)

_ENTRY = re.compile(r"^(\w+) : (.+)\n((?: {4}.*\n?)+)", re.MULTILINE)
_PLACEHOLDER = re.compile(r"^( *)\{(\w+(?:, \w+)*)\}$", re.MULTILINE)


def parse_entries(text: str) -> Entries:
    """Parse an unindented numpydoc section, whose types omit the defaults."""
    return {name: (type_text, description.rstrip()) for name, type_text, description in _ENTRY.findall(text)}


COMMON_ENTRIES = parse_entries("""
X : array-like of shape (n_samples, n_features)
    An array, a data frame, a file from `fastem.scan` or a Dask collection.
y : ignored
    Accepted for compatibility with scikit-learn pipelines.
sample_weight : array-like of shape (n_samples,)
    The weight of each row. Integer weights are equivalent to repeats: weight 3 counts the row three times.
covariates : table of shape (n_samples, n_covariates), or names of columns of X
    Variables on which the mixture weights depend, through a multinomial logit. Strings and categories are
    dummy-coded. A fit sets `weight_coef_` and `weight_intercept_`, the log-odds against component 0. Later calls
    need the covariates too, unless they were named columns and X has them.
random_state : int, NumPy generator or None
    The source of randomness. A seed gives bit-identical results for any number of threads.
n_threads : int or None
    The maximum number of threads. None uses every core available to the process.
verbose : int
    If positive, show a progress bar.
n_features_in_ : int
    The number of features seen in `fit`.
feature_names_in_ : ndarray of shape (n_features_in_,)
    The feature names seen in `fit`, if all were strings.
n_iter_ : int
    The number of iterations of the final run.
converged_ : bool
    Whether the final run converged within `max_iter` iterations.
""")

EM_ENTRIES = parse_entries("""
n_components : int
    The number of components.
tol : float or "auto"
    Stop when the mean log-likelihood is estimated to be within `tol` of its limit; with 0, run `max_iter`
    iterations. "auto" is 1e-7 up to 1,000 rows, and increases to 4e-5 at 20,000 rows and above.
max_iter : int
    The maximum number of iterations of one run.
n_init : int
    The number of initializations, each followed by a separate search.
init_params : {"kmeans", "k-means++", "random", "random_from_data"}
    The initialization method, as in scikit-learn.
weights_init : array-like of shape (n_components,)
    The initial weights, which must sum to 1.
accelerate : bool
    Use SQUAREM extrapolation, accepting only steps that do not decrease the objective.
refine : "auto" or bool
    Search for a better local optimum. "auto" searches unless initial parameters are given.
weight_type : {"auto", "frequency", "sampling"}
    The meaning of `sample_weight`. A "frequency" weight counts rows. "sampling" weights are scaled to sum to Kish's
    effective sample size, sum(w)**2 / sum(w**2), in criteria, priors and resampling. "auto" is "frequency" if all
    weights are integers to within rounding error, and warns if they may be rounded survey weights.
learning_rate : "count", float, RobbinsMonro or None
    The weight of each batch in `partial_fit`. None is "count": all rows have equal weight. A constant forgets
    old rows.
warm_start : bool
    Initialize from the previous fit.
smoothing : float or "auto"
    A pseudo-count added to every count; 0 gives maximum likelihood. "auto" adds nothing, but floors each
    estimate at a thousandth of a row, so that an unseen event cannot give a component zero probability.
labels : array-like of shape (n_samples,)
    The component index of each row, or -1 if it is unknown. Alternatively strings, with None for unknown;
    `classes_` then lists them in component order. `n_labeled_rows_` counts the known ones.
weights_ : ndarray of shape (n_components,)
    The mixing probability of each component.
lower_bound_ : float
    The mean log-likelihood of the training rows.
history_ : ndarray of shape (n_iter_,)
    The mean log-likelihood after each iteration of the final run.
n_parameters_ : int
    The number of free parameters.
""")


def _fill_placeholders(target: Any, entries: Entries) -> None:
    """Replace the placeholder lines in `target.__doc__` by `entries`, with defaults from the signature of `target`."""
    if not _PLACEHOLDER.search(target.__doc__ or ""):  # there are no docstrings under `python -OO`
        return
    arguments = inspect.signature(getattr(target, "fget", target)).parameters

    def format_entry(name: str) -> str:
        type_text, description = entries[name]
        if name in arguments and arguments[name].default is not inspect.Parameter.empty:
            type_text += ", default=" + repr(arguments[name].default).replace("'", '"')
        return f"{name} : {type_text}\n{description}"

    target.__doc__ = _PLACEHOLDER.sub(
        lambda line: textwrap.indent("\n".join(map(format_entry, line[2].split(", "))), line[1]), target.__doc__
    )


def fill_docstrings[Documented](*entry_sets: Entries) -> Callable[[Documented], Documented]:
    """Return a decorator that fills docstring placeholders. Later `entry_sets` override earlier ones."""
    entries = {name: entry for entry_set in (COMMON_ENTRIES, *entry_sets) for name, entry in entry_set.items()}

    def decorate_target(target: Documented) -> Documented:
        _fill_placeholders(target, entries)
        for member in vars(target).values() if isinstance(target, type) else ():
            member = getattr(member, "__func__", member)
            if inspect.isfunction(member) or isinstance(member, property):
                _fill_placeholders(member, entries)
        return target

    return decorate_target
