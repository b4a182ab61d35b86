"""The kernel of IF2's random walk, which perturbs each particle's parameters before a row."""

from functools import cache

from polyfilter.backends.cuda.continuous_draws import draw_normal_pair
from polyfilter.backends.cuda.intrinsics import offset_pointer, view_row
from polyfilter.backends.cuda.kernel_abi import FilterBatch, Kernel
from polyfilter.backends.cuda.weight_kernels import get_tape_row, is_running
from polyfilter.compiler import lanes
from polyfilter.parameters.transform_table import KNOT_COUNT, interpolate_transform
from polyfilter.random.streams import split
from polyfilter.timeline.tape import TAPE_RESTART

# No box of the filter uses this substream of the row's key.
_WALK_SUBSTREAM = 3


@cache
def make_walk_kernel(parameter_count: int) -> Kernel:
    """Return the kernel for a walk over `parameter_count` parameters, with triangular roots."""
    allocate_noise = lanes.make_stack_allocator(parameter_count + 1, "float64")

    def perturb_parameters(filter_index: int, particle: int, batch: FilterBatch) -> None:
        """Write the ancestor's parameters, after one step of the walk, to the spare buffer."""
        if not is_running(filter_index, batch):
            return
        count, noise = batch.particle_count, allocate_noise()
        key = split(batch.keys[filter_index], _WALK_SUBSTREAM)
        for index in range(0, parameter_count, 2):
            noise[index], noise[index + 1] = draw_normal_pair(key, index * count + particle)
        root_index = 2 * filter_index + (
            0 if get_tape_row(filter_index, batch)[TAPE_RESTART] else 1
        )
        root = offset_pointer(batch.walk_roots, root_index * parameter_count**2)
        start = filter_index * batch.variable_count * count
        ancestor = batch.ancestors[filter_index * count + particle]
        for parameter in range(parameter_count):
            unconstrained_start = start + batch.walk_variables[parameter] * count
            value = batch.particles[unconstrained_start + ancestor]
            for index in range(parameter_count):
                if index <= parameter:
                    value = lanes.multiply_add(
                        root[parameter * parameter_count + index], noise[index], value
                    )
            limit = batch.walk_limits[parameter]
            batch.spare[unconstrained_start + particle] = value = min(max(value, -limit), limit)
            constrained_start = start + batch.walk_variables[parameter_count + parameter] * count
            table = view_row(batch.walk_tables, parameter, KNOT_COUNT)
            batch.spare[constrained_start + particle] = interpolate_transform(table, limit, value)

    return perturb_parameters
