"""Vensim's VECTOR functions and INVERT MATRIX, unrolled into scalar expressions."""

import math
from collections.abc import Callable

from polyfilter.codegen.expressions import Expression, FunctionCall, NumberLiteral
from polyfilter.codegen.templates import fill_template
from polyfilter.errors import InputError
from polyfilter.io.imported.allocation import allocate_available, allocate_by_priority
from polyfilter.io.imported.array_arguments import ArrayCall, Vector
from polyfilter.io.imported.constant_evaluation import is_time_invariant
from polyfilter.io.imported.expression_builder import ExpressionBuilder
from polyfilter.io.imported.source_model import NOT_AVAILABLE

# By numerical action: the operator, the term of a selected element, the term of any other
# element, and whether the result is a mean.
_SELECT_ACTIONS = (
    ("+", "weight * x", "0", False),
    ("*", "weight * x", "1", False),
    ("min", "weight * x", "1e308", False),
    ("max", "weight * x", "-1e308", False),
    ("+", "weight * x", "0", True),
    ("*", "x ^ weight", "1", False),
    ("+", "x", "0", False),
    ("*", "x", "1", False),
    ("min", "x", "1e308", False),
    ("max", "x", "-1e308", False),
    ("+", "x", "0", True),
)


def _select_vector(call: ArrayCall) -> Expression:
    """Return the expression for VECTOR SELECT, which reduces the selected array elements.

    The arguments of `call` are selection, values, missing value, numerical action and error action.
    """
    builder, pairs = call.builder, call.read_reduced(0, 1)
    flags = [FunctionCall("!=", (weight, NumberLiteral(0.0))) for weight, _ in pairs]
    count = builder.combine("+", flags)

    def reduce_selected(action: int) -> Expression:
        """Return the reduction number `action`, such as a sum, over elements of nonzero weight."""
        operator, term, neutral, is_mean = _SELECT_ACTIONS[action]
        template = f"where(weight, {term}, {neutral})"
        terms = [fill_template(template, {"weight": weight, "x": x}) for weight, x in pairs]
        total = builder.combine(operator, terms)
        return FunctionCall("/", (total, count)) if is_mean else total

    action = call.read_scalar(3)
    if is_time_invariant(builder.model, action):
        action = NumberLiteral(call.evaluate_option(action, "numerical action"))
        if action.value not in range(len(_SELECT_ACTIONS)):
            raise InputError(
                f"the numerical action of VECTOR SELECT must be 0 to 10; got {action}."
            )
    result = builder.select_element(action, len(_SELECT_ACTIONS), reduce_selected, NOT_AVAILABLE)
    error_action = call.evaluate_option(call.read_scalar(4), "error action")
    if error_action not in range(4):
        raise InputError(f"the error action of VECTOR SELECT must be 0 to 3; got {error_action:g}.")
    if error_action in (1, 3):
        builder.add_assertion(count, "VECTOR SELECT selects no element")
    if error_action in (2, 3):
        is_unique = fill_template("count <= 1", {"count": count})
        builder.add_assertion(is_unique, "VECTOR SELECT selects several elements")
    return FunctionCall("where", (count, result, call.read_scalar(2)))


def _map_element(call: ArrayCall) -> Expression:
    """Return the expression for VECTOR ELM MAP: the array element at an offset from another.

    The arguments of `call` are element and offset. The value is :NA: beyond the ends of the array.
    """
    elements, start = call.read_storage(0)
    index = fill_template("start + offset", {"start": start, "offset": call.read_scalar(1)})
    return call.builder.select_element(
        index, len(elements), lambda k: call.translate(elements[k], call.context), NOT_AVAILABLE
    )


def _look_up_vector(call: ArrayCall) -> Expression:
    """Return the expression for VECTOR LOOKUP: linear interpolation at equally spaced x values.

    The arguments of `call` are vector, x, x min, x max and mode.
    """
    if (mode := call.evaluate_option(call.read_scalar(4), "mode")) != 0:
        raise InputError(f"VECTOR LOOKUP with mode {mode:g} is not supported. Use mode 0.")
    values = call.read_array(0)
    position = call.builder.define(
        "clip((x - low) / (high - low), 0, 1) * last",
        x=call.read_scalar(1),
        low=call.read_scalar(2),
        high=call.read_scalar(3),
        last=len(values) - 1,
    )
    terms = [
        fill_template("y * max(1 - abs(position - k), 0)", {"y": y, "position": position, "k": k})
        for k, y in enumerate(values)
    ]
    return call.builder.combine("+", terms)


def _compute_ranks(builder: ExpressionBuilder, values: Vector, direction: Expression) -> Vector:
    """Return one-based ranks, ascending if `direction` > 0. Ties ascend in order of index."""
    direction, ranks = builder.store(direction), []
    for index, value in enumerate(values):
        comparisons = [
            FunctionCall("<=" if other_index < index else "<", (other, value))
            for other_index, other in enumerate(values)
            if other_index != index
        ]
        ranks.append(
            builder.define(
                "where(direction > 0, below + 1, size - below)",
                direction=direction,
                below=builder.combine("+", comparisons),
                size=len(values),
            )
        )
    return tuple(ranks)


def _compute_sort_order(
    builder: ExpressionBuilder, values: Vector, direction: Expression
) -> Vector:
    """Return the zero-based indices that sort `values`."""
    ranks = _compute_ranks(builder, values, direction)

    def find_index(target: int) -> Expression:
        """Return an expression for the index of the value whose one-based rank is `target`."""
        terms = [
            fill_template(
                "(rank == target) * index", {"rank": rank, "target": target, "index": index}
            )
            for index, rank in enumerate(ranks)
        ]
        return builder.combine("+", terms)

    return tuple(find_index(rank) for rank in range(1, len(ranks) + 1))


def _reorder_values(builder: ExpressionBuilder, values: Vector, order: Vector) -> Vector:
    """Return `values` at the zero-based indices in `order`."""
    return tuple(
        builder.select_element(index, len(values), values.__getitem__, NOT_AVAILABLE)
        for index in order
    )


def _invert_matrix(call: ArrayCall) -> Expression:
    """Return the expression for one element of the result of INVERT MATRIX(matrix, size)."""
    entries = call.read_array(0, axis_count=2)
    call.require_size(call.evaluate_option(call.read_scalar(1), "size") ** 2, len(entries))
    return call.select_output(_compute_inverse, entries, axis_count=2)


def _compute_inverse(builder: ExpressionBuilder, entries: Vector) -> Vector:
    """Invert a row-major square matrix by Gauss-Jordan elimination with partial pivoting."""
    size = math.isqrt(len(entries))
    rows = [
        [*entries[row * size : (row + 1) * size]]
        + [NumberLiteral(float(row == column)) for column in range(size)]
        for row in range(size)
    ]
    # Each pass eliminates the first remaining column, and drops it.
    for pivot in range(size):
        for other in range(pivot + 1, size):
            is_larger = builder.define("abs(a) > abs(b)", a=rows[other][0], b=rows[pivot][0])
            pairs = list(zip(rows[pivot], rows[other], strict=True))
            rows[pivot] = [
                builder.define("where(swap, b, a)", swap=is_larger, a=a, b=b) for a, b in pairs
            ]
            rows[other] = [
                builder.define("where(swap, a, b)", swap=is_larger, a=a, b=b) for a, b in pairs
            ]
        divisor, *pivot_row = rows[pivot]
        builder.add_assertion(divisor, "INVERT MATRIX has a singular matrix")
        scaled = [builder.define("a / b", a=entry, b=divisor) for entry in pivot_row]
        for index, (factor, *row) in enumerate(rows):
            rows[index] = (
                scaled
                if index == pivot
                else [
                    builder.define("a - factor * b", a=a, factor=factor, b=b)
                    for a, b in zip(row, scaled, strict=True)
                ]
            )
    return tuple(entry for row in rows for entry in row)


ARRAY_FUNCTIONS: dict[str, tuple[int, Callable[[ArrayCall], Expression]]] = {
    "vector select": (5, _select_vector),
    "vector elm map": (2, _map_element),
    "vector lookup": (5, _look_up_vector),
    "vector rank": (
        2,
        lambda call: call.select_output(_compute_ranks, call.read_array(0), call.read_scalar(1)),
    ),
    "vector sort order": (
        2,
        lambda call: call.select_output(
            _compute_sort_order, call.read_array(0), call.read_scalar(1)
        ),
    ),
    "vector reorder": (
        2,
        lambda call: call.select_output(_reorder_values, call.read_array(0), call.read_array(1)),
    ),
    "invert matrix": (2, _invert_matrix),
    "allocate by priority": (5, allocate_by_priority),
    "allocate available": (3, allocate_available),
}
"""The argument count and the builder of each function, by canonical name. Call them deferred."""
