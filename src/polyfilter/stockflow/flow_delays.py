"""Lowering of the `delay` of an observed column to a convolution of its flows.

Hidden stocks hold a flow's totals over the latest time bins, and shift at the end of each bin. A
hidden flow adds up their delayed parts, so it has totals over reporting intervals like any other.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real
from typing import NamedTuple

from polyfilter.codegen.expressions import (
    Expression,
    NameReference,
    NumberLiteral,
    RandomDraw,
    combine_terms_pairwise,
    list_referenced_names,
    substitute_names,
)
from polyfilter.codegen.templates import fill_template
from polyfilter.continuous.names import HIDDEN_NAME_PREFIX
from polyfilter.errors import InputError
from polyfilter.stockflow.delay_distributions import (
    build_discrete_stop_loss,
    compute_max_delay,
    compute_survival,
    define_continuous_delay,
)
from polyfilter.stockflow.model import StockFlowModel
from polyfilter.stockflow.observation_distributions import iterate_arguments
from polyfilter.stockflow.parsed_tables import ParsedFlow, ParsedTables

_TARGET_BIN_COUNT = 40

type DelaySetting = Expression | Sequence[Expression]


class _BinnedDelay(NamedTuple):
    """The `probabilities` that an event is reported 0, 1, 2 and so on bins of `width` later."""

    width: float
    probabilities: list[Expression]


def apply_delay(
    model: StockFlowModel, tables: ParsedTables, column: str, delay: DelaySetting
) -> None:
    """Replace each flow in the observation of `column` by that flow after `delay`."""
    draw = tables.observations[column]
    flow_names = [name for name in list_referenced_names(draw) if name in tables.flows]
    if not flow_names:
        raise InputError(f"it applies to flows, and the observation of '{column}' names none.")
    for quantity, argument, domain in iterate_arguments(draw):
        if (
            domain.is_integer
            and isinstance(argument, NameReference)
            and argument.name in flow_names
        ):
            raise InputError(
                f"the delayed total of '{argument.name}' is an expected count, and {quantity} "
                "must be an integer. Use poisson or negative_binomial."
            )
    binned = _bin_delay(model, tables, column, delay)
    start = model.clock.start if model.clock else model.time.start
    values = {"start": start if isinstance(start, Real) else 0.0, "width": binned.width}
    # The offset of half a step assigns each step to the bin that contains its midpoint.
    template = "floor((t + 1.5 * dt - start) / width) > floor((t + 0.5 * dt - start) / width)"
    ends_bin = tables.define_variable(
        f"delay bin of {column} ends", fill_template(template, values)
    )
    totals = {name: _delay_flow(tables, name, column, binned, ends_bin) for name in flow_names}
    delayed = substitute_names(draw, lambda used: totals.get(used.name, used))
    assert isinstance(delayed, RandomDraw)
    tables.observations[column] = delayed


def _bin_delay(
    model: StockFlowModel, tables: ParsedTables, column: str, delay: DelaySetting
) -> _BinnedDelay:
    """Return the probabilities of `delay` by bin, conditional on its maximum."""
    max_delay = model.reporting[column].max_delay
    build_stop_loss: Callable[[float], Expression]
    if isinstance(delay, Expression):
        distribution = define_continuous_delay(tables, f"the delay of {column}", delay)
        assert isinstance(delay, RandomDraw)
        limit = compute_max_delay(delay) if max_delay is None else max_delay
        if limit is None:
            raise InputError(
                "its arguments are not numbers, so its range is unknown. Add max_delay, such as "
                "max_delay = 21."
            )
        if not (isinstance(limit, Real) and 0 < limit < math.inf):
            raise InputError(f"max_delay must be a finite number greater than 0; got {limit!r}.")
        if max_delay is not None and compute_survival(delay, limit) == 1:
            raise InputError(
                f"a delay of at most max_delay = {limit:g} has probability 0. Raise max_delay, or "
                "shorten the distribution."
            )
        tail = tables.define_variable(f"delay tail of {column}", distribution.build_survival(limit))
        total = fill_template("1 - tail", {"tail": tail})

        def build_stop_loss(value: float) -> Expression:
            """Return E[max(D - `value`, 0); D ≤ `limit`]."""
            values = {
                "at_value": distribution.build_stop_loss(value),
                "at_limit": distribution.build_stop_loss(limit),
                "distance": limit - value,
                "tail": tail,
            }
            return fill_template("at_value - at_limit - distance * tail", values)

    else:
        if max_delay is not None:
            raise InputError("max_delay applies only to a distribution. Remove it.")
        weights = [
            tables.define_variable(f"delay {value} of {column}", weight)
            for value, weight in enumerate(delay)
        ]
        limit, total = len(weights) - 1, combine_terms_pairwise("+", weights)

        def build_stop_loss(value: float) -> Expression:
            """Return E[max(D - `value`, 0)], times the sum of the weights."""
            return build_discrete_stop_loss(weights, value)

    if model.time.step is None:
        raise InputError("a delay counts steps. Give a step under [time], such as step = 0.25.")
    width = _choose_bin_width(limit, float(model.time.step))
    bin_count = max(math.ceil(limit / width - 1e-9), 1)
    scale = tables.define_variable(
        f"delay scale of {column}", fill_template("total * width", {"total": total, "width": width})
    )
    stop_losses: list[Expression] = [
        tables.define_variable(f"delay excess {index} of {column}", build_stop_loss(index * width))
        for index in range(bin_count)
    ]
    stop_losses += [NumberLiteral(0.0)] * 2
    stop_losses.insert(0, fill_template("first + scale", {"first": stop_losses[0], "scale": scale}))
    probabilities = [
        fill_template("max(a - 2 * b + c, 0) / scale", {"a": a, "b": b, "c": c, "scale": scale})
        for a, b, c in zip(stop_losses, stop_losses[1:], stop_losses[2:], strict=False)
    ]
    return _BinnedDelay(width, probabilities)


def _choose_bin_width(max_delay: float, step: float) -> float:
    """Return the smallest multiple of `step` with at most `_TARGET_BIN_COUNT` bins to `max_delay`.

    One that is up to twice as long is preferred if its bins align with whole time units.
    """
    min_step_count = max(math.ceil(max_delay / (_TARGET_BIN_COUNT * step) - 1e-9), 1)
    if (width := min_step_count * step) <= 1:
        for divisor in range(math.floor(1 / width + 1e-9), 0, -1)[:_TARGET_BIN_COUNT]:
            step_count = 1 / (divisor * step)
            if abs(step_count - round(step_count)) < 1e-6 and step_count <= 2 * min_step_count:
                return 1 / divisor
    return width


def _delay_flow(
    tables: ParsedTables, flow_name: str, column: str, delay: _BinnedDelay, ends_bin: Expression
) -> Expression:
    """Add the bins and the delayed flow of `flow_name`, and return its total for `column`."""
    prefix = f"{HIDDEN_NAME_PREFIX}{flow_name} for {column}"
    bins = [NameReference(f"{prefix}, bin {index}") for index in range(len(delay.probabilities))]
    tables.stocks.update({stock.name: NumberLiteral(0.0) for stock in bins})
    # In an update, only the stock's own name includes the step's flows. So the flow also adds to
    # bin 1, which then knows the final total of bin 0.
    flow = tables.flows[flow_name]
    tables.flows[flow_name] = replace(flow, also_to=(*flow.also_to, bins[0].name, bins[1].name))
    before = tables.define_variable(f"{flow_name} for {column}, bin 1 before the step", bins[1])
    for index, stock in enumerate(bins):
        template = "where(ends_bin, newer, stock)" if index else "where(ends_bin, 0, stock)"
        if index == 1:
            template = "where(ends_bin, newer + (stock - before), before)"
        values = {"ends_bin": ends_bin, "newer": bins[index - 1], "stock": stock, "before": before}
        tables.updates[stock.name] = fill_template(template, values)
    terms = [
        fill_template("(p / width) * total", {"p": p, "width": delay.width, "total": stock})
        for p, stock in zip(delay.probabilities[1:], bins[1:], strict=True)
    ]
    delayed = NameReference(f"{prefix}, delayed")
    rate = combine_terms_pairwise("+", terms)
    tables.flows[delayed.name] = ParsedFlow(None, None, "rate", rate, None)
    values = {"p": delay.probabilities[0], "flow": NameReference(flow_name), "delayed": delayed}
    return fill_template("p * flow + delayed", values)
