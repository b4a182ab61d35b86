"""A model's box for a GPU, where a whole filter runs at once and the box cannot run alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn, Protocol

from polyfilter import poly
from polyfilter.arrays import FloatArray, IntArray
from polyfilter.errors import InputError
from polyfilter.protocols.options import FilterOptions
from polyfilter.registry import AUTO


class LikelihoodTask(NamedTuple):
    """A filter over one series from its start, with the knots and offsets of its input `curves`."""

    tape: FloatArray
    curves: tuple[FloatArray, IntArray]
    parameters: FloatArray
    key: int


class DeviceFilters(Protocol):
    """The bootstrap filter of one model on a device. Progress is a number of tape rows."""

    def run_pass(
        self,
        state: poly.State,
        report_progress: Callable[[int], None] | None,
        *,
        simulates: bool,
        previews: bool,
        summarises_as_draws: bool,
    ) -> poly.State:
        """Return the state in which the CPU's filter would end from `state`, to within rounding."""

    def estimate_log_likelihoods(
        self,
        tasks: Sequence[LikelihoodTask],
        particle_count: int,
        report_progress: Callable[[int], None] | None,
    ) -> FloatArray:
        """Return the log-likelihood of each of `tasks`, which is NaN after a domain error."""


@dataclass(frozen=True, eq=False, repr=False)
class DeviceBox(poly.Lens):
    """A placeholder for a box, by which `filter_pass.run_pass` finds the model's `filters`.

    Running it raises `InputError`, so that no other method falls back to the CPU unnoticed.
    """

    filters: DeviceFilters = field(kw_only=True)


def create_device_box(cpu_box: poly.Lens, filters: DeviceFilters) -> DeviceBox:
    """Return the placeholder with the name and interface of `cpu_box`."""
    return DeviceBox(cpu_box.source, cpu_box.target, reject_filter, cpu_box.name, filters=filters)


def restrict_to_device(options: FilterOptions) -> FilterOptions:
    """Return `options` with the one filter that a GPU runs. Reject those that name another."""
    if options.name not in (AUTO, "bootstrap") or options.resampling not in (None, "systematic"):
        reject_filter()
    return replace(options, name="bootstrap")


def reject_filter(_: Any = None) -> NoReturn:
    """Raise the `InputError` for a filter that does not run on a GPU."""
    raise InputError(
        "--device cuda runs only the bootstrap filter with systematic resampling. Omit --filter "
        "and --resampling, or use --device cpu."
    )
