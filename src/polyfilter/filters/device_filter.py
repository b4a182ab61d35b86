"""The bootstrap filter for a GPU: a machine whose boxes each launch kernels on a batch of filters.

    sequence(resample, propagate, weigh, normalise, summarise, remember, record)

Its state holds the addresses of device memory. A filter's result does not depend on the others in
its batch.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from polyfilter import poly
from polyfilter.backends.cuda import summary_kernels, weight_kernels
from polyfilter.backends.cuda.batch_memory import BatchMemory
from polyfilter.backends.cuda.intrinsics import view_row
from polyfilter.backends.cuda.kernel_abi import Device, FilterBatch
from polyfilter.backends.cuda.requests import BatchSpec, FilterRequest, FilterResponse
from polyfilter.backends.cuda.walk_kernels import make_walk_kernel
from polyfilter.errors import InputError
from polyfilter.filters.likelihood_error import advance_groups, get_group_start, record_diversity
from polyfilter.filters.resamplers import ESS_THRESHOLD
from polyfilter.filters.summaries import N_STATISTICS
from polyfilter.filters.weighted_quantiles import QUANTILE_LEVELS
from polyfilter.timeline.tape import TAPE_RESTART

# A larger batch is no faster, and a launch takes at most 65,535 filters.
_MAX_BATCH_PARTICLE_COUNT, _MAX_BATCH_FILTER_COUNT = 2**25, 2**15
# The host waits for the device, reports progress and receives Ctrl-C after this much work.
_PARTICLE_STEPS_PER_POLL, _MAX_ROWS_PER_POLL = 2e9, 16

_FIELDS = {
    "batch": poly.Named("(S^N × Δ_N × R)^F"),
    **dict.fromkeys(("device", "spec", "memory"), poly.Named("1")),
}
_choose_ancestor = weight_kernels.make_resampling_kernel(ESS_THRESHOLD)
_SUMMARY_KERNELS = summary_kernels.make_summary_kernels(QUANTILE_LEVELS)


def resample(device: Device, batch: FilterBatch) -> None:
    """Choose each particle's ancestor, and copy the rows that are only resampled."""
    device.launch_kernel(_choose_ancestor, batch, batch.particle_count)
    if batch.carried_count:
        device.launch_kernel(weight_kernels.copy_carried_variables, batch, batch.particle_count)


def perturb(device: Device, spec: BatchSpec, batch: FilterBatch) -> None:
    """Take one step of IF2's random walk from each ancestor's parameters."""
    device.launch_kernel(
        make_walk_kernel(len(spec.walk.constrained_rows)), batch, batch.particle_count
    )


def propagate(device: Device, spec: BatchSpec, batch: FilterBatch) -> FilterBatch:
    """Advance each particle's ancestor over the row, and swap the two particle buffers."""
    if batch.max_step_count:
        device.launch_kernel(spec.kernels.share_step, batch, batch.max_step_count)
    device.launch_kernel(spec.kernels.propagate, batch, batch.particle_count)
    return batch._replace(particles=batch.spare, spare=batch.particles)


def preview(device: Device, spec: BatchSpec, batch: FilterBatch) -> None:
    """Draw the predicted observations, without advancing the keys."""
    device.launch_kernel(spec.kernels.preview, batch, batch.particle_count)


def weigh(device: Device, spec: BatchSpec, batch: FilterBatch) -> None:
    """Weight the particles by the row's measurements, or in a simulation draw those."""
    kernel = spec.kernels.observe if spec.simulates else spec.kernels.weigh
    device.launch_kernel(kernel, batch, batch.particle_count)


def normalise(device: Device, memory: BatchMemory, batch: FilterBatch) -> None:
    """Sum the weight trees, from the level above the particles to the root."""
    for level, node_count in enumerate(memory.level_sizes[1:], 1):
        device.launch_kernel(weight_kernels.sum_children, batch._replace(level=level), node_count)


def summarise(device: Device, spec: BatchSpec, batch: FilterBatch) -> FilterBatch:
    """Write the row's predicted summary, or on the second call its filtered one."""
    kernels, variable_count = _SUMMARY_KERNELS, batch.summarised_count
    if spec.summarises_as_draws:
        device.launch_kernel(kernels.copy_draws, batch, N_STATISTICS)
    else:
        lane_count = variable_count * batch.lane_count
        device.launch_kernel(weight_kernels.compute_weight, batch, batch.particle_count)
        device.launch_kernel(summary_kernels.sum_lane_moments, batch, lane_count)
        device.launch_kernel(kernels.start_searches, batch, variable_count)
        for _ in range(0, 64, batch.bin_bits):
            device.launch_kernel(kernels.fill_histograms, batch, lane_count)
            device.launch_kernel(kernels.narrow_searches, batch, variable_count)
    return batch._replace(is_filtered=1 - batch.is_filtered)


def remember(device: Device, memory: BatchMemory, batch: FilterBatch) -> None:
    """Append the particles, weights and ancestors to the histories on the host."""
    device.launch_kernel(weight_kernels.compute_weight, batch, batch.particle_count)
    memory.download_history(device, batch)


def track_error(device: Device, batch: FilterBatch) -> None:
    """Update each filter's estimate of the variance of its log-likelihood."""
    device.launch_kernel(_update_tracker, batch, 1)


def _update_tracker(filter_index: int, _: int, batch: FilterBatch) -> None:
    """Do `likelihood_error.update_tracker_row` in a kernel, with the sums of the weight tree."""
    if not weight_kernels.is_running(filter_index, batch):
        return
    tracker = view_row(batch.error_trackers, filter_index, batch.tracker_width)
    ancestors = view_row(batch.ancestors, filter_index, batch.particle_count)
    is_restart = weight_kernels.get_tape_row(filter_index, batch)[TAPE_RESTART] != 0.0
    diversity, below, group_count = 1.0, 0.0, advance_groups(tracker, ancestors, is_restart)
    for group in range(group_count):
        stop = get_group_start(tracker, group + 1)
        cumulative = weight_kernels.sum_leading_weights(filter_index, batch, stop)
        diversity, below = diversity - (cumulative - below) ** 2, cumulative
    record_diversity(tracker, diversity, group_count)


def record(device: Device, batch: FilterBatch) -> FilterBatch:
    """Add each filter's increment to its log-likelihood, and move to the next row."""
    device.launch_kernel(weight_kernels.record_row, batch, 1)
    return batch._replace(row=batch.row + 1)


def exhausted(batch: FilterBatch) -> bool:
    """Return whether the longest tape has ended."""
    return batch.row >= batch.max_row_count


@cache
def build_device_filter(
    perturbs: bool, previews: bool, summarises: bool, remembers: bool, tracks_error: bool
) -> poly.Lens:
    """Return the loop over the rows of a batch, with the optional boxes that are requested."""
    updates: list[Any] = [
        resample,
        *[perturb] * perturbs,
        propagate,
        *[preview] * previews,
        *[normalise, summarise] * summarises,
        weigh,
        normalise,
        *[summarise] * summarises,
        *[remember] * remembers,
        *[track_error] * tracks_error,
        record,
    ]
    boxes = (
        poly.box(update, _FIELDS, "batch" if update in (propagate, summarise, record) else ())
        for update in updates
    )
    return poly.until(poly.sequence(*boxes), exhausted)


def run_device_filters(
    device: Device, spec: BatchSpec, requests: Sequence[FilterRequest]
) -> list[FilterResponse]:
    """Run `requests` in as few batches as the free memory of `device` allows.

    Raises `InputError` if a single filter does not fit.
    """
    available_bytes, responses = device.measure_available_bytes(), list[FilterResponse]()
    size = min(max(_MAX_BATCH_PARTICLE_COUNT // spec.particle_count, 1), _MAX_BATCH_FILTER_COUNT)
    while remaining := requests[len(responses) :]:
        size = min(size, len(remaining))
        memory = BatchMemory(spec, remaining[:size], len(QUANTILE_LEVELS))
        if memory.byte_count <= available_bytes:
            responses += _run_batch(device, spec, remaining[:size], memory)
        elif size > 1:
            size = max(size * available_bytes // memory.byte_count, 1)
        else:
            raise InputError(
                f"--device cuda: a filter of {spec.particle_count:,} particles needs "
                f"{memory.byte_count / 1e9:.3g} GB of GPU memory, and {available_bytes / 1e9:.3g} "
                "GB is free. Use fewer particles."
            )
    return responses


def _run_batch(
    device: Device, spec: BatchSpec, requests: Sequence[FilterRequest], memory: BatchMemory
) -> list[FilterResponse]:
    """Run `requests`, whose `memory` fits on `device`, to the ends of their tapes."""
    batch = memory.upload_inputs(device)
    if not all(request.tape[0, TAPE_RESTART] for request in requests):
        normalise(device, memory, batch)
        memory.clear_log_totals(device)
    row_work = batch.filter_count * batch.particle_count * (1 + batch.max_step_count)
    rows_per_poll = int(np.clip(_PARTICLE_STEPS_PER_POLL / row_work, 1, _MAX_ROWS_PER_POLL))
    stop_rows = np.empty(len(requests), np.int64)
    # Filters that share a progress callback report once.
    reporting_indices = {request.report_progress: index for index, request in enumerate(requests)}

    def poll_device(state: poly.State) -> None:
        """Periodically wait for the launched rows, and report them as progress."""
        current = state["batch"]
        if current.row % rows_per_poll == 0 or exhausted(current):
            device.download_array(batch.stop_rows, stop_rows)
            for report_progress, index in reporting_indices.items():
                if report_progress:
                    report_progress(min(current.row, int(stop_rows[index])))

    machine = build_device_filter(
        bool(spec.walk.constrained_rows),
        spec.previews,
        spec.summarised_count > 0,
        any(request.history for request in requests),
        spec.tracks_error,
    )
    poly.run(
        machine, {"device": device, "spec": spec, "memory": memory, "batch": batch}, poll_device
    )
    if any(request.population for request in requests):
        device.launch_kernel(weight_kernels.compute_weight, batch, batch.particle_count)
    return memory.download_responses(device)
