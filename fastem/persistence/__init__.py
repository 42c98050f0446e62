"""Saving and loading models, in the format that docs/saving.md describes."""

from pathlib import Path
from typing import Any

from . import archive, migrations, models


def save(model: Any, path: str | Path) -> None:
    """Write a model in a format that later releases can load, and that contains no code.

    Parameters
    ----------
    model : estimator, Pipeline or GroupFits
        A fitted model, a pipeline of a `StandardScaler` and one, or the result of `fit_groups`.
    path : str or Path
        The file to write. A failure leaves an existing file unchanged.

    Examples
    --------
    >>> fastem.save(fastem.KMeans(2).fit([[0.0], [2], [10]]), "model.fastem")
    """
    description = models.describe_model(model)
    try:
        models.restore_model(description)
    except ValueError as error:
        raise ValueError(
            f"The model's arguments or attributes no longer match its fit, so it wouldn't load: {error}"
        ) from None
    archive.write_archive(description, path)


def load(path: str | Path) -> Any:
    """Read a model that `save` wrote. No code in the file is ever run.

    Parameters
    ----------
    path : str or Path
        The file.

    Returns
    -------
    estimator, Pipeline or GroupFits
        The saved model.

    Examples
    --------
    >>> fastem.save(fastem.KMeans(2).fit([[0.0], [2], [10]]), "model.fastem")
    >>> fastem.load("model.fastem").inertia_
    2.0
    """
    description, version = archive.read_archive(path)
    try:
        return models.restore_model(migrations.convert_to_current_format(description, version))
    except (AttributeError, IndexError, KeyError, RecursionError, TypeError, ValueError) as error:
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else str(error)
        raise ValueError(f"{path} is damaged: {cause}") from None
