"""Expansion of a call of a built-in function into an expression and hidden stocks."""

from collections.abc import Mapping

from polyfilter.codegen.expressions import (
    Expression,
    NameReference,
    NumberLiteral,
    list_expression_nodes,
)
from polyfilter.codegen.templates import fill_template, parse_template
from polyfilter.errors import InputError
from polyfilter.io.imported.builtin_functions import (
    REDUCED_ORDER,
    Builtin,
    StagedBuiltin,
    build_pipeline,
)
from polyfilter.io.imported.constant_evaluation import evaluate_constant, is_time_invariant
from polyfilter.io.imported.expression_builder import ExpressionBuilder

_TERMS_PER_STAGE = 20
# Above this order, the stages that a run leaves inactive would dominate its cost.
_MAX_REDUCIBLE_ORDER = 100


def expand_builtin_call(
    builder: ExpressionBuilder, builtin: Builtin, arguments: Mapping[str, Expression]
) -> Expression:
    """Return the expression for a call of `builtin`, and add its hidden stocks to the model."""
    model, state = builder.model, {**builtin.stocks, **builtin.memories}
    templates = [builtin.value, *(template for pair in state.values() for template in pair)]
    nodes = [node for text in templates for node in list_expression_nodes(parse_template(text))]
    state_names = {name: model.create_hidden_name(builder.owner) for name in state}
    values: dict[str, Expression] = {key: NameReference(name) for key, name in state_names.items()}
    for name, argument in arguments.items():
        # An argument that is used twice gets a name, so that it is drawn and written only once.
        values[name] = builder.store(argument) if nodes.count(NameReference(name)) > 1 else argument
    for name, (initial, change) in state.items():
        model.stocks[state_names[name]] = fill_template(initial, values)
        if name in builtin.stocks:
            model.net_flows[state_names[name]] = fill_template(change, values)
        elif change != name:
            model.updates[state_names[name]] = fill_template(change, values)
    if builtin.stage_time:
        model.stage_times.append((builder.owner, fill_template(builtin.stage_time, values)))
    return fill_template(builtin.value, values)


def expand_staged_call(
    builder: ExpressionBuilder,
    function_name: str,
    builtin: StagedBuiltin,
    arguments: Mapping[str, Expression],
) -> Expression:
    """Return the expression for a multi-stage delay call, and add its stages to the model.

    The stage count is evaluated from `arguments`, so `model.run_times` must already be set.
    """
    model, is_pipeline = builder.model, builtin.build is build_pipeline
    assert model.run_times is not None
    description = f"the {'delay time' if is_pipeline else 'order'} of {function_name}"
    if builtin.requires_constant_time and not is_time_invariant(model, arguments["time"]):
        raise InputError(
            f"{function_name} with a delay time that varies is not supported. Use DELAY N."
        )
    count = evaluate_constant(model, fill_template(builtin.stage_count, arguments), description)
    stage_count, build = int(count + 1e-6), builtin.build
    if stage_count < (0 if is_pipeline else 1):
        raise InputError(f"{description} is too small. Give a positive number.")
    if builtin.build_reducible:
        limits = {"time_step": model.run_times.step, "max_order": float(stage_count)}
        arguments = {**arguments, **{name: NumberLiteral(value) for name, value in limits.items()}}
        if isinstance(arguments["time"], NumberLiteral) or stage_count > _MAX_REDUCIBLE_ORDER:
            order = fill_template(REDUCED_ORDER, arguments)
            stage_count = int(evaluate_constant(model, order, f"the delay time of {function_name}"))
        else:
            build = builtin.build_reducible
    model.strata.reserve_terms(_TERMS_PER_STAGE * stage_count)
    model.requires_whole_steps |= is_pipeline
    return expand_builtin_call(builder, build(builtin.arguments, stage_count), arguments)
