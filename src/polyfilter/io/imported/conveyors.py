"""XMILE conveyors, as shift registers with one slat for each step of the transit time.

Slat 0 is the exit. In each step, every slat leaks, slat 0 flows out, the others advance, and the
inflows enter. The conveyor's own stock integrates the same flows, and so equals the slats' total.
"""

from dataclasses import dataclass

from polyfilter.codegen.expressions import Expression, FunctionCall, NameReference, NumberLiteral
from polyfilter.codegen.templates import fill_template
from polyfilter.errors import InputError
from polyfilter.io.imported.constant_evaluation import evaluate_constant, is_time_invariant
from polyfilter.io.imported.error_locations import locate_errors
from polyfilter.io.imported.expression_builder import ExpressionBuilder
from polyfilter.io.imported.intermediate_model import (
    Conveyor,
    IntermediateModel,
    get_visible_name,
    iterate_signed_terms,
)
from polyfilter.io.imported.source_model import FlowSettings

_TERMS_PER_SLAT = 5


@dataclass(frozen=True)
class _Leak:
    """A leakage flow from the slats in `zone`.

    Each step it takes `step_fraction` of a slat's content (exponential leakage), or of what
    entered (linear leakage). The latter amount is fixed on entry, and travels in `quotas`.
    """

    name: str
    step_fraction: Expression
    zone: list[int]
    quotas: list[NameReference]


def expand_conveyors(model: IntermediateModel) -> set[str]:
    """Replace `model.conveyors` with shift registers, and return their inflow and outflow names."""
    belts = {}
    leaked_amounts: dict[str, list[Expression | None]] = {}
    flow_names: set[str] = set()
    for name in model.conveyors:
        with locate_errors(model.locations[name], get_visible_name(name)):
            belt = belts[name] = _Belt(ExpressionBuilder(model, name), model.conveyors[name])
            if shared_names := flow_names.intersection(belt.outflow_names):
                raise InputError(
                    f"'{shared_names.pop()}' is an outflow of several conveyors. Give each its own."
                )
            flow_names.update(belt.outflow_names)
            leaked_amounts |= belt.define_outflows()
    for name, belt in belts.items():
        with locate_errors(model.locations[name], get_visible_name(name)):
            belt.define_initial_contents()
            belt.define_updates(leaked_amounts)
        flow_names.update(term.name for term in belt.inflows if isinstance(term, NameReference))
    model.requires_whole_steps |= bool(belts)
    model.conveyors.clear()
    return flow_names


class _Belt:
    """The slats of the conveyor `builder.owner`."""

    def __init__(self, builder: ExpressionBuilder, conveyor: Conveyor) -> None:
        self._builder, self._model = builder, builder.model
        self._is_exponential = conveyor.has_exponential_leakage
        terms = list(iterate_signed_terms(self._model.net_flows[builder.owner]))
        self.inflows = [term for is_inflow, term in terms if is_inflow]
        self.outflow_names = [
            term.name
            for is_inflow, term in terms
            if not is_inflow and isinstance(term, NameReference)
        ]
        # The first outflow that is not marked as leakage is the exit, and all others leak.
        exits = [name for name in self.outflow_names if self._get_settings(name).leak_zone is None]
        if not exits:
            raise InputError("the <conveyor> has no outflow other than leakage. Add one.")
        self._exit_name = exits[0]
        if self._exit_name in self._model.overridden_names:
            raise InputError(
                f"the <conveyor> determines '{self._exit_name}', so the model file cannot set it. "
                "Remove that entry."
            )
        self._slat_count = self._count_slats(conveyor.transit_time)
        self._slats = self._create_register()
        self._leaks = [self._create_leak(name) for name in self.outflow_names if name != exits[0]]
        self._remainders: list[Expression] = list(self._slats)

    def define_outflows(self) -> dict[str, list[Expression | None]]:
        """Define a conveyor's exit and leakage flows, and return each leak's amounts by cell."""
        builder, amounts_by_leak = self._builder, {}
        for leak in self._leaks:
            amounts: list[Expression | None] = [None] * self._slat_count
            for index in leak.zone:
                demand = (
                    FunctionCall("*", (self._slats[index], leak.step_fraction))
                    if self._is_exponential
                    else leak.quotas[index]
                )
                amounts[index] = amount = builder.define(
                    "min(a, b)", a=demand, b=self._remainders[index]
                )
                self._remainders[index] = builder.define(
                    "a - b", a=self._remainders[index], b=amount
                )
            self._define_flow(leak.name, builder.combine("+", list(filter(None, amounts))))
            amounts_by_leak[leak.name] = amounts
        self._define_flow(self._exit_name, self._remainders[0])
        return amounts_by_leak

    def define_initial_contents(self) -> None:
        """Distribute a conveyor's initial value over its cells, as in the steady state."""
        builder = self._builder
        survival: list[Expression] = [NumberLiteral(1.0)] * self._slat_count
        template = "s * max(1 - loss, 0)" if self._is_exponential else "max(s - loss, 0)"
        for index in reversed(range(1, self._slat_count)):
            fractions = [leak.step_fraction for leak in self._leaks if index in leak.zone]
            survival[index - 1] = survival[index]
            if fractions:
                loss = builder.combine("+", fractions)
                survival[index - 1] = builder.define(template, s=survival[index], loss=loss)
        cohort = builder.define(
            "total / survival",
            total=NameReference(builder.owner),
            survival=builder.combine("+", survival),
        )
        for slat, fraction in zip(self._slats, survival, strict=True):
            self._model.stocks[slat.name] = FunctionCall("*", (cohort, fraction))
        for leak in self._leaks:
            for quota in leak.quotas:
                self._model.stocks[quota.name] = FunctionCall("*", (cohort, leak.step_fraction))

    def define_updates(self, leaked_amounts: dict[str, list[Expression | None]]) -> None:
        """Add the updates that shift a conveyor's contents one cell per step and add its inflows.

        `leaked_amounts` covers the leaks of all conveyors.
        """
        entries: list[list[Expression]] = [[] for _ in self._slats]
        for inflow in self.inflows:
            for index, amount in self._spread_inflow(inflow, leaked_amounts):
                entries[index].append(amount)
        entering = [self._builder.combine("+", amounts) if amounts else None for amounts in entries]
        self._shift_register(self._slats, self._remainders, entering)
        for leak in self._leaks:
            if leak.quotas:
                quotas = [
                    amount and FunctionCall("*", (amount, leak.step_fraction))
                    for amount in entering
                ]
                self._shift_register(leak.quotas, list(leak.quotas), quotas)
        # Only rounding errors can make the total negative.
        owner = self._builder.owner
        self._model.updates[owner] = fill_template("max(total, 0)", {"total": NameReference(owner)})

    def _spread_inflow(
        self, inflow: Expression, leaked_amounts: dict[str, list[Expression | None]]
    ) -> list[tuple[int, Expression]]:
        """Divide one time step's `inflow` among a conveyor's cells, as (index, amount) pairs."""
        builder, count = self._builder, self._slat_count
        name = inflow.name if isinstance(inflow, NameReference) else ""
        if name and name not in self._model.non_negative_flows:
            self._model.clip_flow(name)
        spread, amount = self._get_settings(name).spread, builder.define("rate * dt", rate=inflow)
        if spread == "source" and name in leaked_amounts:
            # Material keeps its relative position along the conveyor.
            amounts = leaked_amounts[name]
            return [
                (int((index + 0.5) * count / len(amounts)), leaked)
                for index, leaked in enumerate(amounts)
                if leaked
            ]
        if spread == "even":
            share = builder.define("amount / count", amount=amount, count=count)
            return [(index, share) for index in range(count)]
        if spread not in ("beginning", "source"):
            raise InputError(
                f"spreadflow=\"{spread}\" on '{name}' is not supported. "
                "Use beginning, even or source."
            )
        return [(count - 1, amount)]

    def _shift_register(
        self,
        register: list[NameReference],
        contents: list[Expression],
        entering: list[Expression | None],
    ) -> None:
        """Update each cell of `register` to the `contents` of the next cell plus what enters it."""
        for index, cell in enumerate(register):
            terms = [*contents[index + 1 : index + 2], *filter(None, [entering[index]])]
            self._model.updates[cell.name] = self._builder.combine("+", terms)

    def _count_slats(self, transit_time: Expression) -> int:
        """Return the transit time in steps, rounded to the nearest positive integer."""
        assert self._model.run_times is not None
        if not is_time_invariant(self._model, transit_time):
            raise InputError(
                "a <conveyor> whose transit time varies is not supported. Give a constant <len>."
            )
        duration = evaluate_constant(self._model, transit_time, "the transit time of the conveyor")
        if duration <= 0:
            raise InputError(f"the transit time must be greater than 0; got {duration:g}.")
        return max(int(min(duration / self._model.run_times.step, 1e15) + 0.5 + 1e-6), 1)

    def _create_register(self) -> list[NameReference]:
        """Return references to new hidden names, one per time step of a conveyor's transit time."""
        self._model.strata.reserve_terms(_TERMS_PER_SLAT * self._slat_count)
        names = [
            self._model.create_hidden_name(self._builder.owner) for _ in range(self._slat_count)
        ]
        return list(map(NameReference, names))

    def _create_leak(self, name: str) -> _Leak:
        """Return the leaking cells and per-step leak fraction of the conveyor outflow `name`.

        The flow's equation is its leak fraction. A constant is renamed to "NAME leak fraction".
        """
        model, count = self._model, self._slat_count
        assert model.run_times is not None
        if name in model.parameters:
            model.rename_parameter(name, f"{name} leak fraction")
            fraction: Expression = NameReference(f"{name} leak fraction")
        else:
            fraction = model.variables.get(name, NameReference(name))
        start, end = self._get_settings(name).leak_zone or (0.0, 1.0)
        zone = [index for index in range(count) if start <= 1 - (index + 0.5) / count <= end]
        # A zone that is narrower than a slat leaks from the slat that contains it.
        zone = zone or [min(int((1 - (start + end) / 2) * count), count - 1)]
        if self._is_exponential:
            step_fraction = self._builder.define(
                "max(f, 0) * step", f=fraction, step=model.run_times.step
            )
            return _Leak(name, step_fraction, zone, [])
        step_fraction = self._builder.define("clip(f, 0, 1) / count", f=fraction, count=len(zone))
        return _Leak(name, step_fraction, zone, self._create_register())

    def _define_flow(self, name: str, amount: Expression) -> None:
        """Redefine the flow `name` as the rate that moves `amount` in one step."""
        self._model.parameters.pop(name, None)
        self._model.clipped_settings.discard(name)
        self._model.non_negative_flows.add(name)
        self._model.variables[name] = fill_template("amount / dt", {"amount": amount})

    def _get_settings(self, flow_name: str) -> FlowSettings:
        """Return the leak zone and inflow spread declared for `flow_name`, or the defaults."""
        return self._model.declared_flows.get(flow_name, FlowSettings())
