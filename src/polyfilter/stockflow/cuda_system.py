"""A stock-and-flow model on a GPU, and the comparison with the CPU that precedes its first use."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np

from polyfilter.backends.cuda.kernel_abi import Device
from polyfilter.continuous.bound_model import BoundModel
from polyfilter.dataset import TimeSettings
from polyfilter.errors import InputError, make_missing_extra_error
from polyfilter.execution.request_batching import RequestBatcher
from polyfilter.filters.device_filter import run_device_filters
from polyfilter.stockflow.cuda_program import CudaProgram, FilterQueue, get_cached_cuda_program
from polyfilter.stockflow.model import Flow, StockFlowModel
from polyfilter.stockflow.system import StockFlowSystem
from polyfilter.timeline.datasets import create_empty_dataset
from polyfilter.timeline.steps import StepChoice
from polyfilter.timeline.tape import TapeLayout

# Its draws are counts, which no processor's rounding changes, with both small and large means.
_CHECK_MODEL = StockFlowModel(
    stocks={"queue": 5},
    flows={
        "entry": Flow(target="queue", arrivals="60 * t"),
        "exit": Flow(source="queue", hazard=0.4),
    },
    observations={"exits": "poisson(mean=exit + 0.5)"},
    time=TimeSettings(start=0, step=0.25),
)
_CHECK_MEASUREMENTS = 5.0, 12.0, 55.0, 80.0, 150.0, 190.0
_CHECK_PARTICLE_COUNT, _CHECK_TOLERANCE = 1_000, 1e-9


class CudaSystem(StockFlowSystem):
    """The equivalent of `cpu_system` whose programs run on the device of `queue`."""

    is_on_gpu = True

    def __init__(self, queue: FilterQueue, cpu_system: StockFlowSystem) -> None:
        super().__init__(cpu_system.model, cpu_system.equations, cpu_system.step_choice)
        self._queue, self.cpu_system = queue, cpu_system

    def get_program(
        self, tape_layout: TapeLayout, varying: tuple[str, ...], deterministic: bool
    ) -> CudaProgram:
        """Return the cached program for the device, with the parameters `varying` by particle."""
        if self.is_adaptive:
            raise InputError(
                f"--device cuda: {self.model.source} has no step, and its adaptive solver runs "
                "only on the CPU. Give a step in [time], or use --device cpu."
            )
        arguments = self.equations, varying, deterministic, tape_layout
        return get_cached_cuda_program(self._queue, *arguments)

    def assign_step(self, choice: StepChoice) -> CudaSystem:
        """Return the system that runs with `choice`, for a model that gives no step."""
        return CudaSystem(self._queue, self.cpu_system.assign_step(choice))

    def assign_initial_values(self, values: Mapping[str, float]) -> CudaSystem:
        """Return the system in which the stocks in `values` start at them."""
        return CudaSystem(self._queue, self.cpu_system.assign_initial_values(values))


@cache
def open_gpu() -> FilterQueue:
    """Return the queue of this process's GPU. Raise `InputError` if there is none that works."""
    try:
        from polyfilter.backends.cuda.driver import CudaDevice
    except ModuleNotFoundError:
        raise make_missing_extra_error("--device cuda", "cuda") from None
    return create_checked_queue(CudaDevice())


def create_checked_queue(device: Device) -> FilterQueue:
    """Return a queue of filters for `device`, once a small one has matched the CPU's result."""
    queue = RequestBatcher(partial(run_device_filters, device))
    cpu_system = StockFlowSystem(_CHECK_MODEL)
    times = np.arange(1.0, len(_CHECK_MEASUREMENTS) + 1)
    data = create_empty_dataset(cpu_system.timeline_spec, {"1": times})
    series = replace(data.series[0], values=np.array(_CHECK_MEASUREMENTS)[:, None])
    expected, actual = (
        BoundModel(system, replace(data, series=(series,))).estimate_log_likelihood(
            np.empty(0), 0, _CHECK_PARTICLE_COUNT
        )
        for system in (cpu_system, CudaSystem(queue, cpu_system))
    )
    if not math.isclose(actual, expected, rel_tol=_CHECK_TOLERANCE):
        raise InputError(
            f"--device cuda: a test filter has a log-likelihood of {actual!r} on the "
            f"{device.name}, and of {expected!r} on the CPU. Update the NVIDIA driver, or use "
            "--device cpu."
        )
    return queue
