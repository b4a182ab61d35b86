"""The device memory of a batch of filters: its size, its initial contents and its results."""

import math
from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import Any

import numpy as np

from polyfilter.backends.cuda.kernel_abi import TREE_RADIX, Device, FilterBatch
from polyfilter.backends.cuda.requests import (
    BatchSpec,
    FilterRequest,
    FilterResponse,
    HostPopulation,
)
from polyfilter.backends.cuda.summary_kernels import MOMENT_FIELD_COUNT, count_search_fields
from polyfilter.timeline.tape import TAPE_FIRST_STEP, TAPE_RESTART, TAPE_STOP_STEP

WORD_BYTES = 8
_ALIGNMENT_WORDS = _WARP_SIZE = 32
_PARTICLES_PER_LANE, _MAX_LANE_COUNT = 16, 8192


class BatchMemory:
    """The arrays of `requests` under `spec`, with summaries of `level_count` quantiles.

    Nothing is allocated before `upload_inputs`.
    """

    def __init__(
        self, spec: BatchSpec, requests: Sequence[FilterRequest], level_count: int
    ) -> None:
        self._spec, self._requests = spec, requests
        count, self._statistic_count = spec.particle_count, 2 + level_count
        level_sizes = [count, -(-count // TREE_RADIX)]
        while level_sizes[-1] > 1:
            level_sizes.append(-(-level_sizes[-1] // TREE_RADIX))
        self.level_sizes = level_sizes
        tapes, tape_indices = _deduplicate([request.tape for request in requests])
        knots, knot_indices = _deduplicate([request.knots for request in requests])
        all_rows = np.concatenate(tapes)
        lane_count = min(count // _PARTICLES_PER_LANE, 2 * math.isqrt(count), _MAX_LANE_COUNT)
        self.batch = FilterBatch(
            filter_count=len(requests),
            particle_count=count,
            tape_width=all_rows.shape[1],
            knot_count=sum(array.shape[1] for array in knots),
            curve_count=len(requests[0].curve_offsets) - 1,
            max_row_count=max(map(len, tapes)),
            max_step_count=int((all_rows[:, TAPE_STOP_STEP] - all_rows[:, TAPE_FIRST_STEP]).max()),
            variable_count=spec.variable_count,
            carried_count=len(spec.carried_rows),
            node_count=sum(level_sizes),
            level_count=len(level_sizes) - 1,
            uniform_log_weight_bits=int(np.float64(-math.log(count)).view(np.int64)),
            summarised_count=spec.summarised_count,
            lane_count=lane_count + -lane_count % _WARP_SIZE or 1,
            bin_bits=min(max(count.bit_length() - 9, 4), 10),
        )
        knot_starts = np.cumsum([0, *(array.shape[1] for array in knots)])[knot_indices]
        offsets = np.array([request.curve_offsets for request in requests])
        self._inputs: dict[str, np.ndarray[Any, Any]] = {
            "tapes": all_rows,
            "tape_starts": np.cumsum([0, *map(len, tapes)])[tape_indices],
            "knots": np.concatenate(knots, axis=1),
            "curve_offsets": offsets + knot_starts[:, None],
            "parameters": np.array([request.parameters for request in requests]),
            "stop_rows": np.array([len(request.tape) for request in requests]),
            "keys": np.array([request.key for request in requests], np.int64),
            "log_likelihoods": np.array([request.log_likelihood for request in requests], float),
            "ess": np.array([request.ess for request in requests], float),
            "has_shared_errors": np.zeros(len(requests), np.int64),
            "carried_variables": np.array(spec.carried_rows, np.int64),
            **self._build_walk_inputs(),
        }
        if spec.tracks_error:
            self._inputs["error_trackers"] = trackers = np.array(
                [item.error_tracker for item in requests]
            )
            self.batch = self.batch._replace(tracker_width=trackers.shape[1])
        word_counts = {name: array.size for name, array in self._inputs.items()}
        for name, word_count in self._count_filter_words(level_count).items():
            word_counts[name] = word_count * len(requests)
        self._word_counts = {
            name: size + -size % _ALIGNMENT_WORDS for name, size in word_counts.items()
        }
        self.byte_count = WORD_BYTES * sum(self._word_counts.values())

    def upload_inputs(self, device: Device) -> FilterBatch:
        """Reserve the batch's memory on `device`, fill its inputs, and return its addresses."""
        sizes = (WORD_BYTES * size for size in self._word_counts.values())
        addresses = accumulate(sizes, initial=device.reserve_memory(self.byte_count))
        self.batch = batch = self.batch._replace(
            **dict(zip(self._word_counts, addresses, strict=False))
        )
        for name, array in self._inputs.items():
            if array.size:
                device.upload_array(getattr(batch, name), np.ascontiguousarray(array))
        if histogram_words := self._word_counts["histograms"]:
            device.clear_memory(batch.histograms, WORD_BYTES * histogram_words)
        for index, request in enumerate(self._requests):
            if request.population:
                is_continued = not request.tape[0, TAPE_RESTART]
                for start, rows in self._slice_rows(request.population, is_continued):
                    device.upload_array(self._locate_row(batch.particles, index, start), rows)
                if is_continued:
                    address = batch.log_weights + WORD_BYTES * index * batch.node_count
                    device.upload_array(address, request.population.log_weights)
        return batch

    def clear_log_totals(self, device: Device) -> None:
        """Set the root of each weight tree to exactly 0, since uploaded weights are normalised."""
        for index in range(1, self.batch.filter_count + 1):
            root = index * self.batch.node_count - 1
            device.clear_memory(self.batch.log_weights + WORD_BYTES * root, WORD_BYTES)

    def download_history(self, device: Device, batch: FilterBatch) -> None:
        """Copy the current particles, weights and ancestors to each history that has the row."""
        for index, request in enumerate(self._requests):
            if request.history and batch.row < len(request.tape):
                particles, weights, ancestors = (array[batch.row] for array in request.history)
                device.download_array(self._locate_row(batch.particles, index, 0), particles)
                device.download_array(batch.weights + index * weights.nbytes, weights)
                device.download_array(batch.ancestors + index * ancestors.nbytes, ancestors)

    def download_responses(self, device: Device) -> list[FilterResponse]:
        """Return each filter's response, and fill its population from the computed weights."""
        batch, count = self.batch, self.batch.filter_count

        def download(address: int, *shape: int, dtype: Any = float) -> np.ndarray[Any, Any]:
            array = np.empty((count, *shape), dtype)
            if array.size:
                device.download_array(address, array)
            return array

        summary_width = 2 * batch.summarised_count * self._statistic_count
        columns = (
            download(batch.log_likelihoods).tolist(),
            download(batch.ess).tolist(),
            download(batch.keys, dtype=np.int64).tolist(),
            download(batch.stop_rows, dtype=np.int64).tolist(),
            download(batch.journals, batch.max_row_count, 2),
            download(batch.summaries, batch.max_row_count, summary_width),
        )
        responses = list(map(FilterResponse._make, zip(*columns, strict=True)))
        trackers = download(batch.error_trackers, batch.tracker_width)
        for index, request in enumerate(self._requests):
            if request.error_tracker is not None:
                request.error_tracker[:] = trackers[index]
            if request.population:
                self._download_population(device, index, request.population, responses[index])
        return responses

    def _download_population(
        self, device: Device, index: int, population: HostPopulation, response: FilterResponse
    ) -> None:
        """Fill `population` with the last particles of filter `index`, as its class describes."""
        batch, has_collapsed = self.batch, not response.log_likelihood > -math.inf
        # The two buffers swap after each row, but a filter that has stopped writes to neither.
        finished_count = response.row_count - has_collapsed
        if finished_count:
            buffer = batch.spare if finished_count % 2 else batch.particles
            for start, rows in self._slice_rows(population, includes_model_rows=True):
                device.download_array(self._locate_row(buffer, index, start), rows)
        offset = index * population.weights.nbytes
        if has_collapsed:
            ancestors = np.empty(batch.particle_count, np.int64)
            device.download_array(batch.ancestors + offset, ancestors)
            population.particles[:] = population.particles[:, ancestors]
            return
        device.download_array(batch.weights + offset, population.weights)
        tree = np.empty(batch.node_count)
        device.download_array(batch.log_weights + index * tree.nbytes, tree)
        np.subtract(tree[: batch.particle_count], tree[-1], out=population.log_weights)

    def _slice_rows(
        self, population: HostPopulation, includes_model_rows: bool
    ) -> list[tuple[int, np.ndarray[Any, Any]]]:
        """Return each run of particle rows to copy, as its first index and a view of it."""
        spec, runs = self._spec, []
        rows = range(0 if includes_model_rows else spec.kept_count, spec.variable_count)
        for is_derived, group in groupby(rows, spec.walk.constrained_rows.__contains__):
            indices = list(group)
            if not is_derived:
                runs.append((indices[0], population.particles[indices[0] : indices[-1] + 1]))
        return runs

    def _locate_row(self, buffer: int, filter_index: int, row: int) -> int:
        """Return the address of a filter's particle `row` in `buffer`."""
        spec = self._spec
        return (
            buffer + WORD_BYTES * (filter_index * spec.variable_count + row) * spec.particle_count
        )

    def _build_walk_inputs(self) -> dict[str, np.ndarray[Any, Any]]:
        """Return the arrays of IF2's random walk by field name, or none without a walk."""
        if not self._spec.walk.constrained_rows:
            return {}
        walks = [request.walk for request in self._requests]
        roots = [(walk.initial_covariance_root, walk.step_covariance_root) for walk in walks]
        return {
            "walk_variables": np.array([walks[0].unconstrained_rows, walks[0].constrained_rows]),
            "walk_roots": np.array(roots),
            "walk_limits": walks[0].limits,
            "walk_tables": walks[0].tables,
        }

    def _count_filter_words(self, level_count: int) -> dict[str, int]:
        """Return the size of one filter's part of each array that the kernels write."""
        batch = self.batch
        count, summarised_count = batch.particle_count, batch.summarised_count
        return {
            "journals": 2 * batch.max_row_count,
            "shared_values": max(batch.max_step_count, 1) * self._spec.kernels.shared_count,
            **dict.fromkeys(("particles", "spare"), batch.variable_count * count),
            **dict.fromkeys(("ancestors", "weights"), count),
            **dict.fromkeys(("log_weights", "inverse_ess", "cumulative_weights"), batch.node_count),
            "summaries": batch.max_row_count * 2 * summarised_count * self._statistic_count,
            "partial_moments": summarised_count * MOMENT_FIELD_COUNT * batch.lane_count,
            "quantile_searches": summarised_count * count_search_fields(level_count),
            "histograms": summarised_count * level_count << batch.bin_bits,
        }


def _deduplicate[Item](items: list[Item]) -> tuple[list[Item], list[int]]:
    """Return the distinct objects among `items`, by identity, and each item's index among them."""
    distinct = {id(item): item for item in items}
    index_by_identity = {identity: index for index, identity in enumerate(distinct)}
    return list(distinct.values()), [index_by_identity[id(item)] for item in items]
