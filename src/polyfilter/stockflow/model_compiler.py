"""Lowering of a stock-and-flow model to the IR: its initial state, time step and observations.

Hazards use Euler-multinomial transitions, arrivals use Poisson increments, and rates use the
Euler–Maruyama method. Names become indices and numbers become constants, so no text from a model
is ever compiled.
"""

from collections import ChainMap
from collections.abc import Iterable

from polyfilter.codegen.domains import COUNT, FINITE, NON_NEGATIVE, ValueDomain
from polyfilter.codegen.expressions import NameReference, RandomDraw
from polyfilter.codegen.ir import (
    Constant,
    ModelIR,
    RowValue,
    RuntimeInput,
    Section,
    Value,
    Variable,
)
from polyfilter.codegen.operations import Opcode
from polyfilter.stockflow.domain_checks import CheckKind, DomainCheck
from polyfilter.stockflow.observation_lowering import ObservationLowering
from polyfilter.stockflow.section_compiler import CompilationContext, SectionCompiler, ValuesByName
from polyfilter.timeline.tape import LikelihoodTerm


def lower_model(context: CompilationContext) -> ModelIR:
    """Return the IR of `context.equations`, and append its run-time checks to `context.checks`."""
    equations, layout = context.equations, context.layout
    streams = [
        (Variable(index, name), draw)
        for index, (name, draw) in enumerate(
            equations.observations.items(), len(layout.stored_names)
        )
    ]
    return ModelIR(
        n_parameters=len(equations.parameters),
        n_variables=layout.n_rows,
        clear_totals=_lower_total_reset(SectionCompiler(context)),
        initialise=_lower_initial_state(SectionCompiler(context)),
        step=_lower_time_step(SectionCompiler(context)),
        report_observed=_lower_observed_report(SectionCompiler(context)),
        report_unobserved=_lower_unobserved_report(SectionCompiler(context)),
        log_densities=tuple(
            _lower_likelihood_term(SectionCompiler(context), *streams[term.stream], term)
            for term in context.tape_layout.terms
        ),
        observations=tuple(
            _lower_observation(SectionCompiler(context), *stream) for stream in streams
        ),
        term_streams=tuple(term.stream for term in context.tape_layout.terms),
        n_row_values=context.tape_layout.value_count,
    )


def _lower_total_reset(compiler: SectionCompiler) -> Section:
    """Return the section that sets the flow totals to 0, except column totals that carry over."""
    for name in compiler.equations.flows:
        if name in compiler.stored_variables:
            compiler.store_variable(compiler.stored_variables[name], Constant(0.0))
    for total in compiler.layout.column_totals:
        variable = compiler.stored_variables[total.name]
        is_carried = RowValue(total.carry_index, f"carry {total.stream}")
        value = compiler.emit_operation(Opcode.SELECT, is_carried, variable, Constant(0.0))
        compiler.store_variable(variable, value)
    return compiler.build_section("clear_totals")


def _lower_initial_state(compiler: SectionCompiler) -> Section:
    """Return the section that computes and checks the initial value of each stock."""
    stocks = compiler.equations.stocks
    scope = compiler.build_scope(map(NameReference, stocks), initial=True)
    for name, expression in stocks.items():
        value = _round_integer_stock(compiler, name, scope[name])
        domain = _get_stock_domain(compiler, name)
        compiler.add_domain_check(
            value, DomainCheck(CheckKind.INITIAL_STOCK, name, "initial value", expression, domain)
        )
        compiler.store_variable(compiler.stored_variables[name], value)
    return compiler.build_section("initialise")


def _lower_time_step(compiler: SectionCompiler) -> Section:
    """Return the section for one time step. Every flow reads the state at the start of the step."""
    equations, variables = compiler.equations, compiler.stored_variables
    flows, updates = equations.flows, equations.updates
    flow_expressions = [expression for flow in flows.values() for expression in flow.expressions]
    scope = compiler.build_scope([*flow_expressions, *updates.values()])
    rate_flows = [flow for flow in flows.values() if flow.kind == "rate"]
    # Only a rate or an update can change a stock by a fractional amount.
    inexact_stocks = {stock for flow in rate_flows for stock in (flow.source, *flow.targets)}
    inexact_stocks |= updates.keys()
    levels: ValuesByName = {name: variables[name] for name in equations.stocks}
    _emit_stock_checks(
        compiler,
        (name for name in levels if name in inexact_stocks and name in equations.integer_stocks),
    )
    rates, noises = _emit_rates_and_noises(compiler, scope)
    amounts = _emit_hazard_amounts(compiler, rates, levels)
    amounts |= _emit_arrival_amounts(compiler, rates, levels)
    for name, flow in flows.items():
        if flow.kind == "rate":
            amounts[name] = _emit_euler_maruyama_amount(compiler, rates[name], noises.get(name))
            if flow.source:
                levels[flow.source] = compiler.emit_operation(
                    Opcode.SUBTRACT, levels[flow.source], amounts[name]
                )
        for target in flow.targets:
            levels[target] = compiler.emit_operation(Opcode.ADD, levels[target], amounts[name])
        if name in variables:
            total = compiler.emit_operation(Opcode.ADD, variables[name], amounts[name])
            compiler.store_variable(variables[name], total)
    for column_total in compiler.layout.column_totals:
        variable = variables[column_total.name]
        total = compiler.emit_operation(Opcode.ADD, variable, amounts[column_total.flow])
        compiler.store_variable(variable, total)
    for name, update in updates.items():
        value = compiler.compile_expression(update, ChainMap({name: levels[name]}, scope))
        # The copy counts towards the estimated cost of a step, on which default settings depend.
        levels[name] = compiler.emit_operation(Opcode.COPY, value)
    for name, level in levels.items():
        value = _round_integer_stock(compiler, name, level) if name in inexact_stocks else level
        compiler.store_variable(variables[name], value)
    return compiler.build_section("step")


def _emit_rates_and_noises(
    compiler: SectionCompiler, scope: ValuesByName
) -> tuple[ValuesByName, ValuesByName]:
    """Emit IR that computes and checks each flow's rate and any noise. Return both by flow."""
    rates, noises = {}, {}
    for name, flow in compiler.equations.flows.items():
        rates[name] = compiler.compile_expression(flow.rate_expression, scope)
        domain = FINITE if flow.kind == "rate" else NON_NEGATIVE
        quantity = "rate of arrivals" if flow.kind == "arrivals" else flow.kind
        compiler.add_domain_check(
            rates[name], DomainCheck(CheckKind.FLOW, name, quantity, flow.rate_expression, domain)
        )
        if flow.noise is not None:
            noises[name] = compiler.compile_expression(flow.noise, scope)
            compiler.add_domain_check(
                noises[name], DomainCheck(CheckKind.FLOW, name, "noise", flow.noise, FINITE)
            )
    return rates, noises


def _emit_hazard_amounts(
    compiler: SectionCompiler, rates: ValuesByName, levels: ValuesByName
) -> ValuesByName:
    """Emit IR for the amount of each hazard flow, and subtract it from its source's `levels`."""
    hazards_by_stock: dict[str, ValuesByName] = {}
    for name, flow in compiler.equations.flows.items():
        if flow.kind == "hazard" and flow.source:
            hazards_by_stock.setdefault(flow.source, {})[name] = rates[name]
    amounts: ValuesByName = {}
    for stock, hazards in hazards_by_stock.items():
        departures, flow_amounts = _emit_euler_multinomial(compiler, levels[stock], hazards)
        levels[stock] = compiler.emit_operation(Opcode.SUBTRACT, levels[stock], departures)
        amounts |= flow_amounts
    return amounts


def _emit_arrival_amounts(
    compiler: SectionCompiler, rates: ValuesByName, levels: ValuesByName
) -> ValuesByName:
    """Emit IR for the Poisson amount of each arrivals flow, and subtract it from any source.

    A flow with a source cannot move more than remains there.
    """
    amounts: ValuesByName = {}
    for name, flow in compiler.equations.flows.items():
        if flow.kind == "arrivals":
            mean = compiler.emit_operation(Opcode.MULTIPLY, rates[name], RuntimeInput.STEP_SIZE)
            amount = compiler.emit_draw_or_mean("poisson", mean)
            if flow.source:
                level = levels[flow.source]
                amount = compiler.emit_operation(Opcode.LIMIT_TO_AVAILABLE, amount, level)
                levels[flow.source] = compiler.emit_operation(Opcode.SUBTRACT, level, amount)
            amounts[name] = amount
    return amounts


def _emit_euler_multinomial(
    compiler: SectionCompiler, level: Value, hazards: ValuesByName
) -> tuple[Value, ValuesByName]:
    """Emit IR for the departures from a stock under competing `hazards`: the total and by flow."""
    *leading_flows, last_flow = hazards
    suffix_sums = [hazards[last_flow]]
    for name in reversed(leading_flows):
        suffix_sums.insert(0, compiler.emit_operation(Opcode.ADD, hazards[name], suffix_sums[0]))
    exposure = compiler.emit_operation(Opcode.MULTIPLY, suffix_sums[0], RuntimeInput.STEP_SIZE)
    if compiler.deterministic:
        probability = compiler.emit_operation(Opcode.EXPONENTIAL_CDF, exposure)
        departures = compiler.emit_operation(Opcode.MULTIPLY, level, probability)
    else:
        departures = compiler.emit_draw("departures", level, exposure)
    amounts, unassigned = {}, departures
    for name, suffix_sum in zip(leading_flows, suffix_sums, strict=False):
        fraction = compiler.emit_operation(Opcode.FRACTION, hazards[name], suffix_sum)
        amounts[name] = compiler.emit_draw_or_mean("binomial", unassigned, fraction)
        unassigned = compiler.emit_operation(Opcode.SUBTRACT, unassigned, amounts[name])
    return departures, amounts | {last_flow: unassigned}


def _emit_euler_maruyama_amount(
    compiler: SectionCompiler, rate: Value, noise: Value | None
) -> Value:
    """Emit IR for `rate * dt`, plus any normal increment with sd `abs(noise) * sqrt(dt)`."""
    mean = compiler.emit_operation(Opcode.MULTIPLY, rate, RuntimeInput.STEP_SIZE)
    if noise is None:
        return mean
    sqrt_step_size = compiler.emit_operation(Opcode.SQRT, RuntimeInput.STEP_SIZE)
    sd = compiler.emit_operation(Opcode.MULTIPLY_ABS, noise, sqrt_step_size)
    return compiler.emit_draw_or_mean("normal", mean, sd)


def _lower_observed_report(compiler: SectionCompiler) -> Section:
    """Return the section that checks the stocks and stores the variables that observations read."""
    _emit_stock_checks(compiler, compiler.equations.stocks)
    _store_reported_values(compiler, compiler.layout.likelihood_names, stored_names=set())
    return compiler.build_section("report_observed")


def _lower_unobserved_report(compiler: SectionCompiler) -> Section:
    """Return the section that stores the reported variables that no observation reads."""
    observed_names = compiler.layout.likelihood_names
    unobserved_names = compiler.layout.stored_names[len(observed_names) :]
    _store_reported_values(compiler, unobserved_names, stored_names=set(observed_names))
    for stream, terms in compiler.equations.nowcast_terms.items():
        scope = _build_observation_scope(
            compiler, stream, compiler.equations.observations[stream], 0
        )
        for name, term in terms.items():
            value = compiler.compile_expression(term, scope)
            compiler.store_variable(compiler.stored_variables[name], value)
    return compiler.build_section("report_unobserved")


def _store_reported_values(
    compiler: SectionCompiler, names: Iterable[str], stored_names: set[str]
) -> None:
    """Compute and store the variables and parameters among `names`, reusing `stored_names`."""
    computable_names = compiler.equations.variables.keys() | compiler.equations.parameters.keys()
    computed_names = [name for name in names if name in computable_names]
    scope = compiler.build_scope(map(NameReference, computed_names), stored_names=stored_names)
    for name in computed_names:
        compiler.store_variable(compiler.stored_variables[name], scope[name])


def _lower_likelihood_term(
    compiler: SectionCompiler, output: Variable, draw: RandomDraw, term: LikelihoodTerm
) -> Section:
    """Return the section that stores the log-density or log tail probability of `term`."""
    scope = _build_observation_scope(compiler, output.name, draw, term.replicate)
    log_density = ObservationLowering(compiler, output.name, scope).emit_term(draw, term.kind)
    compiler.store_variable(output, log_density)
    return compiler.build_section(f"log_density {output.name}")


def _lower_observation(compiler: SectionCompiler, output: Variable, draw: RandomDraw) -> Section:
    """Return the section that stores a simulated measurement of a stream in `output`."""
    scope = _build_observation_scope(compiler, output.name, draw, 0)
    value = ObservationLowering(compiler, output.name, scope).emit_draw(draw)
    compiler.add_domain_check(
        value, DomainCheck(CheckKind.OBSERVATION, output.name, "simulated value", draw, FINITE)
    )
    compiler.store_variable(output, value)
    return compiler.build_section(f"observation {output.name}")


def _build_observation_scope(
    compiler: SectionCompiler, stream: str, draw: RandomDraw, replicate: int
) -> ValuesByName:
    """Return the IR value of each name that the observation distribution `draw` reads.

    Flow totals are those of the column `stream`, and inputs are those of `replicate`.
    """
    layout, tape_layout = compiler.layout, compiler.context.tape_layout
    overrides: ValuesByName = {
        name: RowValue(index, f"{name} of replicate {replicate}")
        for index, (name, input_replicate) in enumerate(
            tape_layout.replicate_inputs, len(tape_layout.accumulating_streams)
        )
        if input_replicate == replicate
    }
    # A stored variable was computed from the inputs of the first replicate.
    stored_names = {
        name
        for name in layout.likelihood_names
        if not overrides
        or overrides.keys().isdisjoint(compiler.equations.list_dependencies([NameReference(name)]))
    }
    for total in layout.column_totals:
        if total.stream == stream:
            overrides[total.flow] = compiler.stored_variables[total.name]
    return compiler.build_scope([draw], stored_names=stored_names, overrides=overrides)


def _get_stock_domain(compiler: SectionCompiler, stock: str) -> ValueDomain:
    """Return the valid values of `stock`: counts if a hazard drains it, else finite numbers."""
    return COUNT if stock in compiler.equations.integer_stocks else FINITE


def _round_integer_stock(compiler: SectionCompiler, stock: str, value: Value) -> Value:
    """Return `value` without its rounding error if `stock` must hold an integer, or unchanged."""
    is_integer = stock in compiler.equations.integer_stocks and not compiler.deterministic
    return compiler.emit_operation(Opcode.ROUND_IF_NEAR_INTEGER, value) if is_integer else value


def _emit_stock_checks(compiler: SectionCompiler, stocks: Iterable[str]) -> None:
    """Emit a run-time check that each of `stocks` is finite, or a count if it must be one."""
    for name in stocks:
        domain = _get_stock_domain(compiler, name)
        check = DomainCheck(CheckKind.STOCK, name, "value", NameReference(name), domain)
        compiler.add_domain_check(compiler.stored_variables[name], check)
