"""A stock-and-flow model parsed, validated and topologically sorted, without data or kernels."""

import math
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from numbers import Real
from typing import Any, Literal

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.codegen.expression_parser import parse_expression
from polyfilter.codegen.expressions import (
    Expression,
    FunctionCall,
    NameReference,
    NumberLiteral,
    RandomDraw,
    list_expression_nodes,
    list_random_draws,
    list_referenced_names,
    parse_date_name,
)
from polyfilter.codegen.language_builtins import SPLINE_FUNCTIONS
from polyfilter.codegen.splines import describe_invalid_spline
from polyfilter.continuous.names import HIDDEN_NAME_PREFIX
from polyfilter.errors import InputError, format_suggestion
from polyfilter.parameters.unknown import ParameterSetting, Unknown
from polyfilter.stockflow.erlang_stages import expand_stages
from polyfilter.stockflow.model import Flow, StockFlowModel
from polyfilter.stockflow.observation_distributions import parse_distribution
from polyfilter.stockflow.parsed_tables import ParsedFlow, ParsedTables
from polyfilter.stockflow.reporting import lower_reporting, parse_reporting, truncate_observation
from polyfilter.timeline.spec import validate_time_settings

TIME_VARIABLE_NAMES = ("t", "dt")
_TIME_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=", "-", "between")
BUILTIN_CONSTANTS = {"pi": math.pi}
FLOW_KINDS: tuple[Literal["hazard", "arrivals", "rate"], ...] = ("hazard", "arrivals", "rate")


def format_initial_parameter_name(stock: str) -> str:
    """Return the name of the parameter for an initial value that is unknown or set by series."""
    return f"initial {stock}"


class StockFlowEquations:
    """The tables of `model` as expression trees. Raises `InputError` at the first error in it.

    `inputs` are the input columns among `referenced_names`. `reported_names` are the stocks,
    variables and flows that are not hidden. `integer_stocks` are the sources of hazard flows.
    `dates` holds each date in an expression by its name, with the location of its first use.

    Stages and `[reporting]` are lowered to hidden entries of the tables, which read the curves of
    `report_features`. With `reports_nowcast_terms`, the reported names are the `nowcast_terms`
    of each truncated column: its completeness, then the arguments of its final distribution.
    """

    def __init__(self, model: StockFlowModel, reports_nowcast_terms: bool = False) -> None:
        self.model, self.model_content = model, _list_content(model)
        validate_time_settings(model, model.time, model.clock)
        self.parameters: dict[str, ParameterSetting] = dict(model.parameters)
        self.stocks: dict[str, Expression] = {}
        for name, value in model.stocks.items():
            if isinstance(value, Unknown | Mapping):
                self.parameters[format_initial_parameter_name(name)] = value
                value = NameReference(format_initial_parameter_name(name))
            self.stocks[name] = self._parse_formula(value, "stocks", name)
        self.variables = {
            name: self._parse_formula(value, "variables", name)
            for name, value in model.variables.items()
        }
        self.flows = {name: self._parse_flow(name, flow) for name, flow in model.flows.items()}
        self.observations = {name: self._parse_observation(name) for name in model.observations}
        self.updates = {name: self._parse_update(name) for name in model.updates}
        self.lookups = {
            name: self._parse_lookup(name, points) for name, points in model.lookups.items()
        }
        self._reporting = parse_reporting(model, self._parse_formula)
        # Without observations, an imported model reports its constants, as its source tool does.
        constants = model.parameters if model.clock and not model.observations else ()
        candidate_names = (*self.stocks, *self.variables, *self.flows, *constants)
        self.reported_names = tuple(
            name for name in candidate_names if not name.startswith(HIDDEN_NAME_PREFIX)
        )
        if not self.reported_names:
            raise InputError(f"{model.source} has no stocks. Add a [stocks] table.")
        self.dates: dict[str, tuple[datetime, str]] = {}
        self.referenced_names = self._check_names()
        self.inputs = tuple(name for name in self._list_inputs() if name in self.referenced_names)
        self._check_interpolation()
        for title, stocks in model.diagram.items():
            for stock in stocks:
                self._check_is_stock(stock, model.format_source_location("diagram", title))
        self._lower_tables(reports_nowcast_terms)
        self.integer_stocks = {flow.source for flow in self.flows.values() if flow.kind == "hazard"}
        self._definitions = self._sort_definitions(self.variables)
        self._initial_definitions = self._sort_definitions(self.variables | self.stocks)

    @cached_property
    def is_stochastic(self) -> bool:
        """Whether anything but the observations is random."""
        flows = self.flows.values()
        return any(flow.kind != "rate" or flow.noise is not None for flow in flows) or any(
            list_random_draws(expression)
            for table, _, expression in self._iterate_expressions()
            if table != "observations"
        )

    @cached_property
    def names_used_after_initialisation(self) -> set[str]:
        """The names that flows, updates and observations depend on."""
        tables = ("flows", "updates", "observations")
        return set(
            self.list_dependencies(
                expression
                for table, _, expression in self._iterate_expressions()
                if table in tables
            )
        )

    @cached_property
    def time_literals(self) -> tuple[tuple[float, str], ...]:
        """The numbers that are compared with `t` or subtracted from it, with their locations."""
        return tuple(
            (argument.value, self.model.format_source_location(table, owner))
            for table, owner, expression in self._iterate_expressions()
            for node in list_expression_nodes(expression)
            if isinstance(node, FunctionCall) and node.function in _TIME_COMPARISONS
            if NameReference("t") in node.arguments
            for argument in node.arguments
            if isinstance(argument, NumberLiteral)
        )

    @cached_property
    def names_driving_state(self) -> set[str]:
        """The names that initial values, flows and updates depend on."""
        tables = ("stocks", "flows", "updates")
        trees = (tree for table, _, tree in self._iterate_expressions() if table in tables)
        return set(self.list_dependencies(trees))

    def list_observed_flows(self, stream: str) -> tuple[str, ...]:
        """Return the flows whose totals the observation `stream` reads."""
        names = list_referenced_names(self.observations[stream])
        return tuple(name for name in names if name in self.flows)

    def list_reported_flows(self) -> list[str]:
        """Return the flows whose totals reported variables read, as the sum over stages does."""
        if self.model.flows.keys() <= self.flows.keys():
            return []
        dependencies = self.list_dependencies(map(NameReference, self.model.flows))
        return [name for name in dependencies if name in self.flows]

    def list_dependencies(
        self,
        expressions: Iterable[Expression],
        initial: bool = False,
        leaf_names: Collection[str] = (),
    ) -> list[str]:
        """Return the names that `expressions` transitively depend on, in topological order.

        If `initial`, stocks depend on their initial expressions. The definitions of `leaf_names`
        are not followed.
        """
        definitions = self._initial_definitions if initial else self._definitions
        required_names = {
            name: None for expression in expressions for name in list_referenced_names(expression)
        }
        for name in reversed(definitions):
            if name in required_names and name not in leaf_names:
                required_names |= dict.fromkeys(definitions[name])
        undefined_names = [name for name in required_names if name not in definitions]
        return undefined_names + [name for name in definitions if name in required_names]

    def _lower_tables(self, reports_nowcast_terms: bool) -> None:
        """Rewrite the validated tables without stages or reporting settings."""
        tables = ParsedTables(
            self.stocks, self.variables, self.flows, self.updates, self.observations
        )
        self.report_features, completeness = lower_reporting(self.model, tables, self._reporting)
        self._reporting = {}
        expand_stages(self.model, tables)
        self.nowcast_terms: dict[str, dict[str, Expression]] = {}
        for column, fraction in completeness.items():
            final = self.observations[column]
            self.observations[column] = truncate_observation(final, fraction)
            if reports_nowcast_terms:
                self.nowcast_terms[column] = {
                    f"{HIDDEN_NAME_PREFIX}nowcast term {index} of {column}": term
                    for index, term in enumerate((fraction, *final.arguments))
                }
        if reports_nowcast_terms:
            self.reported_names = tuple(chain.from_iterable(self.nowcast_terms.values()))

    def _parse_formula(self, value: object, table: str, name: str) -> Expression:
        """Return the number, text or tree of an entry as a tree. Errors name its location."""
        try:
            if isinstance(value, Expression):
                return value
            if isinstance(value, str):
                return parse_expression(value)
            if isinstance(value, Real) and math.isfinite(value):
                return NumberLiteral(float(value))
            raise InputError(f"{value!r} is neither a finite number nor an expression in quotes.")
        except InputError as error:
            raise InputError(f"{self.model.format_source_location(table, name)}: {error}") from None

    def _parse_flow(self, name: str, flow: Flow) -> ParsedFlow:
        """Validate the kind and endpoints of `flow`, and return it with parsed expressions."""
        location = self.model.format_source_location("flows", name)
        if not isinstance(flow, Flow):
            raise InputError(
                f"{location}: {flow!r} is not a valid flow. Write Flow(source=..., hazard=...)."
            )
        kinds = [kind for kind in FLOW_KINDS if getattr(flow, kind) is not None]
        if flow.whole:
            raise InputError(f"{location}: whole applies only to imported flows. Use a hazard.")
        if len(kinds) != 1:
            raise InputError(
                f"{location}: the flow has {' and '.join(kinds) or 'no kind'}. Give exactly one of "
                f"hazard, arrivals and rate."
            )
        if flow.noise is not None and kinds != ["rate"]:
            raise InputError(
                f"{location}: noise is valid only with rate. To add noise to this flow, multiply "
                f"its {kinds[0]} by a random variable."
            )
        if flow.source is None and kinds == ["hazard"]:
            raise InputError(
                f"{location}: a hazard needs a source stock. Add from, or use arrivals."
            )
        if flow.source == flow.target:
            endpoint = repr(flow.source) if flow.source else "missing"
            raise InputError(
                f"{location}: from and to are both {endpoint}. Give one, or two different stocks."
            )
        for stock in (flow.source, flow.target, *flow.also_to):
            if stock is not None:
                self._check_is_stock(stock, location)
        rate = self._parse_formula(getattr(flow, kinds[0]), "flows", name)
        noise = None if flow.noise is None else self._parse_formula(flow.noise, "flows", name)
        return ParsedFlow(flow.source, flow.target, kinds[0], rate, noise, tuple(flow.also_to))

    def _parse_update(self, name: str) -> Expression:
        """Return the expression that replaces the stock `name` after each step."""
        self._check_is_stock(name, self.model.format_source_location("updates", name))
        return self._parse_formula(self.model.updates[name], "updates", name)

    def _check_is_stock(self, name: str, location: str) -> None:
        """Raise `InputError` at `location` unless `name` is a stock of the model."""
        if name not in self.stocks:
            raise InputError(
                f"{location}: '{name}' is not a valid stock. {format_suggestion(name, self.stocks)}"
            )

    def _parse_lookup(self, name: str, points: Sequence[tuple[float, float]]) -> FloatArray:
        """Validate the `points` of a lookup, and return them as an array (2, points) of x and y."""
        try:
            curve = np.array(points, np.float64).T
        except TypeError, ValueError:
            curve = np.empty(0)
        has_finite_pairs = curve.ndim == 2 and len(curve) == 2 and np.isfinite(curve).all()
        if not has_finite_pairs or (curve[0, 1:] < curve[0, :-1]).any():
            raise InputError(
                f"{self.model.format_source_location('lookups', name)}: a lookup must be a list "
                f"of finite points in order of x, such as [[0, 1], [2, 0.5]]."
            )
        return curve

    def _parse_observation(self, name: str) -> RandomDraw:
        """Return the distribution of the observation stream `name`."""
        expression = self._parse_formula(self.model.observations[name], "observations", name)
        try:
            return parse_distribution(expression)
        except InputError as error:
            location = self.model.format_source_location("observations", name)
            raise InputError(f"{location}: {error}") from None

    def _iterate_expressions(self) -> Iterator[tuple[str, str, Expression]]:
        """Yield (table, entry name, expression) for every expression of the model."""
        yield from (("stocks", name, tree) for name, tree in self.stocks.items())
        yield from (("variables", name, tree) for name, tree in self.variables.items())
        for name, flow in self.flows.items():
            yield from (("flows", name, tree) for tree in flow.expressions)
        yield from (("updates", name, tree) for name, tree in self.updates.items())
        yield from (("observations", name, tree) for name, tree in self.observations.items())
        for column, settings in self._reporting.items():
            for setting in settings.values():
                trees = setting if isinstance(setting, list) else [setting]
                yield from (("reporting", column, tree) for tree in trees)

    def _list_inputs(self) -> list[str]:
        """Return the input names, except observed columns that another table also defines."""
        tables = self.parameters, self.stocks, self.variables, self.flows
        return [
            name
            for name in self.model.input_names
            if not (name in self.observations and any(name in table for table in tables))
        ]

    def _check_interpolation(self) -> None:
        """Raise `InputError` unless each `interpolation` entry is an input with a valid mode."""
        model = self.model
        location = model.format_source_location("inputs", "interpolation")
        for name, interpolation in model.interpolation.items():
            if name not in model.input_names:
                suggestion = format_suggestion(name, model.input_names)
                raise InputError(f"{location}: '{name}' is not a valid input. {suggestion}")
            if interpolation not in ("linear", "step"):
                raise InputError(
                    f'{location}: {name!r} must be "linear" or "step"; got {interpolation!r}.'
                )

    def _check_names(self) -> set[str]:
        """Check that each name is defined once and used validly, and return those in use."""
        model = self.model
        owners = dict.fromkeys(TIME_VARIABLE_NAMES, "the clock")
        tables: dict[str, Iterable[str]] = {
            "inputs": self._list_inputs(),
            "parameters": self.parameters,
            "stocks": self.stocks,
            "variables": self.variables,
            "flows": self.flows,
            "lookups": self.lookups,
        }
        for table, names in tables.items():
            for name in names:
                if name in owners:
                    raise InputError(
                        f"{model.format_source_location(table, name)}: the name '{name}' already "
                        f"belongs to {owners[name]}. Choose another."
                    )
                owners[name] = f"[{table}]"
        referenced_names: set[str] = set()
        for table, owner, expression in self._iterate_expressions():
            for name in self._iterate_checked_names(expression, table, owner):
                if name not in owners and name not in BUILTIN_CONSTANTS:
                    location = model.format_source_location(table, owner)
                    if not (date := parse_date_name(name)):
                        hint = f' For a column of the data, give columns = ["{name}"] in [inputs].'
                        raise InputError(
                            f"{location}: '{name}' is not defined. "
                            f"{format_suggestion(name, owners)}{hint * (table == 'observations')}"
                        )
                    self.dates.setdefault(name, (date, location))
                if name in self.flows and table != "observations":
                    raise InputError(
                        f"{model.format_source_location(table, owner)}: '{name}' is a flow, and "
                        f"only [observations] may use a flow's total. Name its rate in "
                        f"[variables], and use that."
                    )
                referenced_names.add(name)
        return referenced_names

    def _iterate_checked_names(
        self, expression: Expression, table: str, owner: str
    ) -> Iterator[str]:
        """Yield the names in `expression`, checking its lookups and that it has no subscripts."""
        expects_lookup_name = False
        for node in list_expression_nodes(expression):
            problem = None
            if expects_lookup_name != (
                isinstance(node, NameReference) and node.name in self.lookups
            ):
                problem = (
                    "write lookup(name, x). Its first argument must be a name from [lookups], "
                    "and such a name is valid nowhere else."
                )
            elif isinstance(node, NameReference) and node.subscripts:
                problem = f"{node} has subscripts, and there are no strata. Add a [strata] table."
            elif isinstance(node, FunctionCall) and node.function in SPLINE_FUNCTIONS:
                problem = describe_invalid_spline(node)
            if problem:
                raise InputError(f"{self.model.format_source_location(table, owner)}: {problem}")
            expects_lookup_name = isinstance(node, FunctionCall) and node.function == "lookup"
            if isinstance(node, NameReference):
                yield node.name

    def _sort_definitions(self, definitions: Mapping[str, Expression]) -> dict[str, list[str]]:
        """Return the names that each definition uses, in topological order. Reject cycles."""
        dependencies = {
            name: list_referenced_names(expression) for name, expression in definitions.items()
        }
        try:
            order = list(TopologicalSorter(dependencies).static_order())
        except CycleError as error:
            cycle = error.args[1][::-1]
            table = "stocks" if cycle[0] in self.stocks else "variables"
            fix = (
                "Give one of these stocks an initial value that does not depend on the others."
                if any(name in self.stocks for name in cycle)
                else "Rewrite one of them, or make it a stock."
            )
            raise InputError(
                f"{self.model.format_source_location(table, cycle[0])}: the definition is "
                f"circular ({' -> '.join(cycle)}). {fix}"
            ) from None
        return {name: dependencies[name] for name in order if name in dependencies}


_equations_cache: deque[StockFlowEquations] = deque(maxlen=8)


def get_equations(model: StockFlowModel) -> StockFlowEquations:
    """Return the equations of `model`, or the cached ones of a model with the same content.

    Validating and lowering a model takes longer than a short run.
    """
    content = _list_content(model)
    for equations in tuple(_equations_cache):
        if equations.model_content == content:
            return equations
    # The copy isolates the cached equations from in-place changes to the user's tables.
    tables: dict[str, Any] = {
        name: dict(item) for name, item in vars(model).items() if isinstance(item, Mapping)
    }
    _equations_cache.appendleft(equations := StockFlowEquations(replace(model, **tables)))
    return equations


def _list_content(model: StockFlowModel) -> list[object]:
    """Return the fields of `model` with each table's entries in order, and only inputs' names."""
    fields = vars(model) | {"inputs": model.input_names}
    return [list(item.items()) if isinstance(item, Mapping) else item for item in fields.values()]
