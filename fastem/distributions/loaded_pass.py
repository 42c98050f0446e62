"""Reuse of a density kernel's loaded coefficients for other rows."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ..kernels.gaussian.density import GaussianDensity
from ..kernels.gaussian.full_missing import FullMissingWhitener
from ..kernels.gaussian.student import StudentDensity
from ..kernels.gaussian.tied import TiedDensity
from ..kernels.mixture.linear import LinearDensity
from ..kernels.mixture.product import ProductDensity
from ..kernels.mixture.responsibilities import E_STEP_PASS, EStepPass, prepare_e_step_pass
lazy from ..kernels.factor.density import FactorDensity


def _describe_layout(kernel: Any) -> tuple[Any, ...] | None:
    """Return a key that is equal for kernels with the same buffers, or None if `_replace_rows` lacks its class."""
    if type(kernel) in (GaussianDensity, TiedDensity, StudentDensity):
        return type(kernel), type(kernel.whitener), kernel.whitener.means.dtype
    if type(kernel) is LinearDensity:
        return kernel.slopes.shape
    if type(kernel) is ProductDensity:
        layouts = _describe_layout(kernel.first), _describe_layout(kernel.second)
        return None if None in layouts else layouts
    if type(kernel) is FactorDensity:
        return kernel.means.dtype, kernel.missing_records.shape
    return None


def _replace_rows(loaded: Any, source: Any) -> Any:
    """Return the kernel `loaded` with the per-row fields of the kernel `source`. A `source` of None clears them."""
    if type(loaded) is ProductDensity:
        first, second = source[:2] if source else (None, None)
        return ProductDensity(_replace_rows(loaded.first, first), _replace_rows(loaded.second, second), *loaded[2:])
    if type(whitener := loaded[1]) is FullMissingWhitener:
        loaded = loaded._replace(whitener=whitener._replace(has_rare_pattern=source and source[1].has_rare_pattern))
    return type(loaded)(source and source.data, *loaded[1:])


def load_pass(e_step_pass: EStepPass, coefficients: np.ndarray, cache: dict[Hashable, Any], key: Hashable) -> EStepPass:
    """Return `e_step_pass` with `coefficients` loaded. In `cache`, `key` must identify them.

    A pass only reads its loaded buffers, so concurrent passes can share them.
    """
    layout = _describe_layout(e_step_pass.density)
    if (loaded := cache.get((key, layout))) is None:
        prepare_e_step_pass(E_STEP_PASS.bind_object(e_step_pass).handle, np.require(coefficients, requirements="W"))
        if layout is not None:
            cache[key, layout] = _replace_rows(e_step_pass.density, None), e_step_pass.constants
        return e_step_pass
    if len(e_step_pass.noise):
        e_step_pass.noise[0] = coefficients[0, -1]
    return EStepPass(_replace_rows(loaded[0], e_step_pass.density), loaded[1], *e_step_pass[2:])
