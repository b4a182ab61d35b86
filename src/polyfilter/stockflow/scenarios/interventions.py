"""Lowering of interventions to one model, in which parameters say when each is in effect.

Every scenario then runs the same program, so that its draws have the same random streams.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from polyfilter.codegen.expression_parser import parse_expression
from polyfilter.codegen.expressions import (
    Expression,
    NameReference,
    NumberLiteral,
    format_subscripted_name,
    list_random_draws,
    parse_date_name,
    substitute_names,
)
from polyfilter.codegen.templates import fill_template
from polyfilter.continuous.names import HIDDEN_NAME_PREFIX
from polyfilter.errors import InputError, format_suggestion
from polyfilter.name_quoting import normalise_name
from polyfilter.stockflow.equations import (
    BUILTIN_CONSTANTS,
    FLOW_KINDS,
    TIME_VARIABLE_NAMES,
    get_equations,
)
from polyfilter.stockflow.formula_mapping import substitute_in_model
from polyfilter.stockflow.model import Formula, StockFlowModel

NEVER = 1e300
"""The start or end time of an intervention that does not start or does not end."""


@dataclass(frozen=True)
class Intervention:
    """From `start` until `end`, each name in `changes` has the value of its formula.

    In the formula, the name itself is its value without the intervention. The times are labels as
    in the data, and `start` defaults to the last row. `location` starts its error messages.
    """

    changes: Mapping[str, Expression]
    start: float | datetime | None
    end: float | datetime | None
    location: str


def format_time_parameter_names(index: int) -> tuple[str, str]:
    """Return the names of the parameters for the start and the end of intervention `index`."""
    return f"{HIDDEN_NAME_PREFIX}start {index}", f"{HIDDEN_NAME_PREFIX}end {index}"


def add_interventions(
    model: StockFlowModel, interventions: Sequence[Intervention]
) -> StockFlowModel:
    """Return `model` with `interventions`, in order. None starts until its parameter is set."""
    parameters = dict(model.parameters)
    changes: dict[str, list[tuple[Expression, Expression]]] = {}
    for index, intervention in enumerate(interventions):
        start, end = format_time_parameter_names(index)
        parameters |= {start: NEVER, end: NEVER}
        times = {"start": NameReference(start), "end": NameReference(end)}
        is_active = fill_template("t >= start and t < end", times)
        for name, formula in intervention.changes.items():
            try:
                for target, resolved in _resolve_change(model, name, formula).items():
                    changes.setdefault(target, []).append((is_active, resolved))
            except InputError as error:
                raise InputError(f"{intervention.location}, {name}: {error}") from None
    # A parameter or an input keeps its entry, and its uses read a variable instead.
    aliases = {
        name: NameReference(f"{HIDDEN_NAME_PREFIX}{name} in the scenario")
        for name in changes
        if name not in model.variables and name not in model.flows
    }
    changed = substitute_in_model(model, lambda used: aliases.get(used.name, used))
    variables, flows = dict(changed.variables), dict(changed.flows)
    for name, steps in changes.items():
        kind = name in flows and next(k for k in FLOW_KINDS if getattr(flows[name], k) is not None)
        value: Formula = (
            getattr(flows[name], kind) if kind else variables.get(name, NameReference(name))
        )
        for number, (is_active, formula) in enumerate(steps):
            before = NameReference(f"{HIDDEN_NAME_PREFIX}{name} before change {number}")
            variables[before.name] = value
            after = _rename(formula, aliases | {name: before})
            values = {"is_active": is_active, "after": after, "before": before}
            value = fill_template("where(is_active, after, before)", values)
        if kind:
            flows[name] = replace(flows[name], **{kind: value})  # type: ignore[arg-type]
        else:
            variables[aliases[name].name if name in aliases else name] = value
    return replace(changed, parameters=parameters, variables=variables, flows=flows)


def _rename(formula: Expression, references: Mapping[str, NameReference]) -> Expression:
    """Return `formula` with the names in `references` replaced."""
    return substitute_names(formula, lambda used: references.get(used.name, used))


def _resolve_change(model: StockFlowModel, name: str, formula: Expression) -> dict[str, Expression]:
    """Return `formula` with the model's scalar names, for each entry that `name` denotes."""
    if list_random_draws(formula):
        raise InputError(
            "a change cannot be random. Give the model a parameter with a prior, and use that."
        )
    equations = get_equations(model)
    changeable = [*model.parameters, *equations.inputs, *model.variables, *model.flows]
    if _match_elements(model, name, list(model.stocks)):
        raise InputError("it is a stock. Change one of its flows, or its initial value with --set.")
    if not (targets := _match_elements(model, name, changeable)):
        visible = (entry for entry in changeable if not entry.startswith(HIDDEN_NAME_PREFIX))
        raise InputError(
            f"it is not a parameter, input, variable or flow of {model.source}. "
            f"{format_suggestion(name, visible)}"
        )
    # An importer makes every number a parameter, except one that shaped the model's structure.
    formulas = map(model.variables.get, targets if model.clock else ())
    if any(isinstance(tree, NumberLiteral) or tree == NameReference("dt") for tree in formulas):
        raise InputError(
            "it sets the clock, an order or a fixed delay of the imported model, so it cannot "
            "change during a run. Override it under [import]."
        )
    readable = [*model.parameters, *equations.inputs, *model.variables, *model.stocks]
    readable += [*model.lookups, *TIME_VARIABLE_NAMES, *BUILTIN_CONSTANTS]
    resolved = {}
    for target in targets:
        changed_name = _find_changed_name(model, target)

        def resolve_name(
            used: NameReference, target: str = target, changed_name: str = changed_name
        ) -> Expression:
            """Return the scalar name for `used`. A bare one has the subscripts of `target`."""
            text = format_subscripted_name(used.name, used.subscripts)
            matches = _match_elements(model, text, list(dict.fromkeys([target, *readable])))
            labels = set(_split_labels(target))
            if len(matches) > 1:
                matches = [match for match in matches if set(_split_labels(match)) <= labels]
            if target in matches:
                return NameReference(changed_name)
            if len(matches) == 1 or parse_date_name(text):
                return NameReference(matches[0] if matches else text)
            raise InputError(
                f"'{text}' is not one parameter, input, stock or variable of {model.source}. "
                f"{format_suggestion(text, readable)}"
            )

        resolved[changed_name] = substitute_names(formula, resolve_name)
    return resolved


def _find_changed_name(model: StockFlowModel, target: str) -> str:
    """Return `target`, or for an imported flow the rate that the other equations also read."""
    if model.clock and target in model.flows and (rate := model.flows[target].rate) is not None:
        rate = parse_expression(rate) if isinstance(rate, str) else rate
        if isinstance(rate, NameReference) and rate.name.startswith(target.partition("[")[0]):
            return rate.name
    return target


def _match_elements(model: StockFlowModel, text: str, names: Sequence[str]) -> list[str]:
    """Return the entry of `names` that `text` spells, or else all the elements of that name."""

    def canonicalise(name: str) -> str:
        """Return the key by which `name` is compared, which is loose in an imported model."""
        name = name.replace(", ", ",")
        return normalise_name(name.replace("_", " ")) if model.clock else name

    key = canonicalise(text)
    exact = [name for name in names if canonicalise(name) == key]
    return exact or [name for name in names if canonicalise(name.partition("[")[0]) == key]


def _split_labels(name: str) -> list[str]:
    """Return the labels in a name such as `S[child,north]`."""
    return name.partition("[")[2].removesuffix("]").split(",") if "[" in name else []
