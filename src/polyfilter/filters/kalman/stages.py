"""Stages without reference counting, which would cost more than a small Kalman filter's step."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from polyfilter.compiler import Stage, leaf
from polyfilter.compiler.tracer import get_current_trace


def leaf_stage(function: Callable[..., Any]) -> Stage:
    """Compile `function` as a stage that is a `leaf`: it neither allocates nor returns arrays."""
    compiled = leaf(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        """Record a call of the kernel if a machine is being traced, or else run it."""
        trace = get_current_trace()
        return trace.record_call(compiled, arguments) if trace else compiled(*arguments)

    return call
