"""How the file of a fit wrote its values. A saved model holds it as `value_format_`, so that `predict` reads alike."""

import dataclasses
from typing import Any

from ..io.base import TableReader
from ..io.options import ReadOptions


def _get_feature_units(reader: TableReader, features: list[str]) -> list[str | None]:
    units = reader.get_units()
    return [units.get(name) for name in features]


def describe_value_format(
    reader: TableReader, features: list[str], target: str | None, inputs: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Return the value format of `reader`, after it has read the columns. The keys are part of the file format."""
    return {
        "missing": reader.options.missing,
        "decimal": reader.options.decimal,
        "inferred_decimal": reader.get_decimal_mark(),
        "units": _get_feature_units(reader, features),
        "target_unit": reader.get_units().get(target) if target else None,
    } | ({"inputs": inputs} if inputs else {})


def apply_value_format(options: ReadOptions, model: Any) -> ReadOptions:
    """Return `options` with the missing markers and the decimal mark of the fit, where they are not set."""
    if not hasattr(model, "value_format_"):
        return options
    saved = model.value_format_
    return dataclasses.replace(
        options,
        missing=saved["missing"] if options.missing is None else options.missing,
        decimal=options.decimal or saved["decimal"],
        fallback_decimal=saved["inferred_decimal"],
    )


def check_units(reader: TableReader, features: list[str], target: str | None, model: Any) -> None:
    """Raise `ValueError` if one of `features`, or `target`, states another unit than it did in the fit."""
    if not hasattr(model, "value_format_"):
        return
    names = features if target is None else [*features, target]
    expected_units = [*model.value_format_["units"], model.value_format_["target_unit"]]
    for name, unit, expected_unit in zip(names, _get_feature_units(reader, names), expected_units, strict=False):
        if unit and expected_unit and unit != expected_unit:
            raise ValueError(
                f"Column {name!r} of {reader.path} is in {unit}, but the model was fitted in {expected_unit}. "
                f"Convert it to {expected_unit}."
            )
