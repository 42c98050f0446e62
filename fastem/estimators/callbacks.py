"""scikit-learn's callback protocol. The task "fit" has one subtask "iteration" for each iteration on all rows."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from sklearn import get_config
from sklearn.callback._callback_support import callback_management_context
from sklearn.utils.metadata_routing import process_routing

from .base import Estimator

_NO_MONITOR = contextlib.nullcontext()


class StopFit(Exception):
    """A callback has ended the fit at `result`."""

    def __init__(self, result: Any) -> None:
        self.result = result


class FitMonitor:
    """Calls the hooks of an estimator's callbacks during one `fit`."""

    def __init__(self, estimator: Any, X: Any, y: Any, sample_weight: Any) -> None:
        self.estimator, self._arguments = estimator, {"estimator": estimator, "X": X, "y": y}
        if get_config()["enable_metadata_routing"] and sample_weight is not None:
            self._metadata = process_routing(estimator, "fit", sample_weight=sample_weight).callback
        else:
            self._metadata = estimator._get_manual_callback_params(sample_weight)
        self.root = estimator._init_callback_context(max_subtasks=None)  # the iteration count is not known

    def begin_task(self, context: Any) -> None:
        context.call_on_fit_task_begin(**self._arguments, metadata=self._metadata["on_fit_task_begin"])

    def end_task(self, context: Any, get_attributes: Callable[[], dict[str, Any]]) -> bool:
        """Return whether a callback asks to stop. `get_attributes` runs only if one takes `fitted_estimator`."""
        return context.call_on_fit_task_end(
            **self._arguments, metadata=self._metadata["on_fit_task_end"], reconstruction_attributes=get_attributes
        )

    def report_iteration[T](self, result: T, store_result: Callable[[Any, T], None]) -> None:
        """Report an iteration that ended at `result`, and raise `StopFit` if a callback returns True.

        `store_result(model, result)` sets the fitted attributes of a copy of the estimator.
        """
        context = self.root.subcontext(task_name="iteration")
        self.begin_task(context)
        if self.end_task(context, functools.partial(self._make_attributes, result, store_result)):
            raise StopFit(result)

    def _make_attributes[T](self, result: T, store_result: Callable[[Any, T], None]) -> dict[str, Any]:
        model = copy.copy(self.estimator)
        store_result(model, result)
        return vars(model)


# Not an attribute of the estimator, since the copies that callbacks receive would inherit it.
_current_monitor: ContextVar[FitMonitor | None] = ContextVar("fastem_fit_monitor", default=None)


def get_monitor(estimator: Estimator) -> FitMonitor | None:
    """Return the monitor of the running fit of `estimator`, or None if it has no callbacks."""
    monitor = _current_monitor.get()
    return monitor if monitor and monitor.estimator is estimator else None


@contextlib.contextmanager
def _open_monitor(estimator: Estimator, X: Any, y: Any, sample_weight: Any) -> Iterator[None]:
    with callback_management_context(estimator):
        monitor = FitMonitor(estimator, X, y, sample_weight)
        monitor.begin_task(monitor.root)
        with _current_monitor.set(monitor):
            yield
        monitor.end_task(monitor.root, dict)


def monitor_fit(estimator: Estimator, X: Any, y: Any, sample_weight: Any) -> contextlib.AbstractContextManager[None]:
    """Return a context manager that reports its block as the task "fit". A nested one has no effect."""
    if "_skl_callbacks" not in estimator.__dict__ or get_monitor(estimator):
        return _NO_MONITOR
    return _open_monitor(estimator, X, y, sample_weight)
