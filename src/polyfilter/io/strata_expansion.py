"""Expansion of subscripted names, such as "S[age]", to one scalar variable per element."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from polyfilter.codegen.expression_parser import parse_expression
from polyfilter.codegen.expressions import (
    Expression,
    FunctionCall,
    NameReference,
    RandomDraw,
    combine_terms_pairwise,
    format_subscripted_name,
    map_arguments,
    split_subscripts,
)
from polyfilter.codegen.language_builtins import SPLINE_FUNCTIONS
from polyfilter.errors import InputError
from polyfilter.io.strata import (
    Labels,
    Strata,
    SubscriptBinding,
    VariableShape,
    canonicalise_identifier,
    canonicalise_subscript,
)
from polyfilter.stockflow.equations import FLOW_KINDS, TIME_VARIABLE_NAMES
from polyfilter.stockflow.model import Flow, Reporting, StockFlowModel
from polyfilter.stockflow.reporting import FORMULA_KEYS

_NAMED_TABLES = ("parameters", "stocks", "variables", "flows", "lookups")
_TABLES = (*_NAMED_TABLES, "updates", "observations", "reporting")


def expand_strata(
    model: StockFlowModel,
    strata: Strata,
    imported_shapes: Mapping[str, VariableShape] | None = None,
) -> StockFlowModel:
    """Return `model` with one entry per element of each subscripted entry.

    `imported_shapes` has the shapes of an imported file's variables, by canonical name. The model's
    expressions may reference those variables.
    """
    return _StrataExpander(model, strata, imported_shapes or {}, {}).expand_model()


def expand_part(
    model: StockFlowModel, strata: Strata, included_shapes: Mapping[str, VariableShape]
) -> tuple[StockFlowModel, dict[str, VariableShape]]:
    """Return `model` as `expand_strata` does, and the shape of each name that it can use.

    `included_shapes` are those of the names that its components define.
    """
    expander = _StrataExpander(model, strata, {}, included_shapes)
    return expander.expand_model(), expander.shapes


def parse_subscripted_name(text: str) -> NameReference:
    """Split text such as "S[age, region]" into a name and its subscripts, if it has any."""
    if match := re.fullmatch(r"([^\[\]]+)(\[[^\[\]]+\])", text):
        return NameReference(match[1].strip(), split_subscripts(match[2]))
    return NameReference(text)


class _StrataExpander:
    """Infers the shape of each variable of a model, and expands its tables by those shapes."""

    def __init__(
        self,
        model: StockFlowModel,
        strata: Strata,
        imported_shapes: Mapping[str, VariableShape],
        included_shapes: Mapping[str, VariableShape],
    ):
        self.model, self.strata, self.imported_shapes = model, strata, imported_shapes
        self.source_locations = dict(model.source_locations)
        self.shapes = dict(included_shapes)
        for table in _NAMED_TABLES:
            keys_by_name = defaultdict(list)
            for key in getattr(model, table):
                keys_by_name[self._parse_name(key).name].append(key)
            for name, keys in keys_by_name.items():
                if (
                    canonicalise_identifier(name) not in imported_shapes
                    and name not in included_shapes
                ):
                    with self._locate_errors(table, keys[-1]):
                        subscripts = [self._parse_name(key).subscripts for key in keys]
                        self.shapes[name] = strata.infer_shape(name, subscripts)
        subscripts_by_input = defaultdict(list)
        for reference in map(self._parse_name, model.input_names):
            if reference.subscripts and all(map(strata.has_subscript, reference.subscripts)):
                subscripts_by_input[reference.name].append(reference.subscripts)
        for name, subscripts in subscripts_by_input.items():
            if self._get_shape(name) is None and name not in model.input_names:
                with self._locate_errors("inputs", name):
                    self.shapes[name] = strata.infer_shape(name, subscripts)

    def expand_model(self) -> StockFlowModel:
        """Return the model with every table expanded."""
        tables: dict[str, Any] = {table: self.expand_table(table) for table in _TABLES}
        return replace(self.model, **tables, source_locations=self.source_locations)

    def expand_table(self, table: str) -> dict[str, Any]:
        """Return the model's `table` with each subscripted entry expanded to one per element.

        Where definitions overlap, the one that covers fewer elements takes precedence.
        """
        entries: dict[str, Any] = {}
        definition_sizes: dict[str, int] = {}
        for key, value in getattr(self.model, table).items():
            with self._locate_errors(table, key):
                name = self._parse_name(key)
                shape = (
                    None if table in ("observations", "reporting") else self._get_shape(name.name)
                )
                axes = self.strata.expand_subscripts(shape, name.subscripts, False) if shape else ()
                axes = axes or name.subscripts
                elements = self.strata.list_elements(axes)
                values = [value] * len(elements)
                if table != "lookups":
                    values = self._broadcast_value(value, axes)
                for (labels, binding), element_value in zip(elements, values, strict=True):
                    element_name = format_subscripted_name(
                        shape.name if shape else name.name, labels
                    )
                    if definition_sizes.get(element_name) == len(elements):
                        raise InputError(f"'{element_name}' is defined twice. Keep one definition.")
                    if len(elements) < definition_sizes.get(element_name, len(elements) + 1):
                        definition_sizes[element_name], entries[element_name] = (
                            len(elements),
                            self._expand_entry(element_value, binding),
                        )
                        if location := self.source_locations.get(f"{table}.{key}"):
                            self.source_locations[f"{table}.{element_name}"] = location
        return entries

    @contextmanager
    def _locate_errors(self, table: str, key: str) -> Iterator[None]:
        """Prefix any `InputError` in the block with the source location of `table.key`."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.model.format_source_location(table, key)}: {error}") from None

    def _parse_name(self, text: str) -> NameReference:
        """Split `text` into name and subscripts, unless it is an imported variable's name."""
        return (
            NameReference(text)
            if canonicalise_identifier(text) in self.imported_shapes
            else parse_subscripted_name(text)
        )

    def _get_shape(self, name: str) -> VariableShape | None:
        """Return the shape of a declared or imported variable, or None for any other name."""
        return self.shapes.get(name) or (
            self.imported_shapes.get(canonicalise_identifier(name))
            if name not in TIME_VARIABLE_NAMES
            else None
        )

    def _broadcast_value(self, value: Any, axes: Labels) -> list[Any]:
        """Return one value per element of `axes`, from a scalar, nested lists or a label table."""
        stratum_axes = [axis for axis in axes if axis in self.strata]
        labels = self.strata.get_labels(stratum_axes[0]) if stratum_axes else ()
        if isinstance(value, Mapping) and set(value) & set(labels):
            if set(value) != set(labels):
                raise InputError(f"give a value for each of {', '.join(labels)}, and no others.")
            value = [value[label] for label in labels]
        if not isinstance(value, list | tuple):
            return [value] * self.strata.count_elements(stratum_axes)
        if not stratum_axes:
            raise InputError('a list of values needs a subscript, as in "N[age]" = [10, 20].')
        if len(value) != len(labels):
            raise InputError(
                f"a list has {len(value)} values, and '{stratum_axes[0]}' has "
                f"{len(labels)} labels. Give one for each."
            )
        return [
            item
            for sublist in value
            for item in self._broadcast_value(sublist, tuple(stratum_axes[1:]))
        ]

    def _expand_entry(self, value: Any, binding: SubscriptBinding) -> Any:
        """Return a flow or an expression with its references resolved under `binding`."""
        if isinstance(value, Flow):
            stock_names = [value.source, value.target, *value.also_to]
            source, target, *extra_targets = (
                stock_name
                and self._resolve_reference(self._parse_name(stock_name), binding, False).name
                for stock_name in stock_names
            )
            formulas = {
                key: self._expand_entry(getattr(value, key), binding)
                for key in (*FLOW_KINDS, "noise")
            }
            return replace(
                value,
                source=source,
                target=target,
                also_to=tuple(map(str, extra_targets)),
                **formulas,
            )
        if isinstance(value, Reporting):
            settings = {
                key: self._expand_entry(getattr(value, key), binding) for key in FORMULA_KEYS
            }
            return replace(value, **settings)
        if isinstance(value, list):
            return [self._expand_entry(item, binding) for item in value]
        if isinstance(value, str | Expression):
            expression = parse_expression(value) if isinstance(value, str) else value
            self.strata.reserve_terms(self._count_expanded_nodes(expression))
            return self._expand_expression(expression, binding, False)
        return value

    def _count_expanded_nodes(self, expression: Expression) -> int:
        """Return the node count that `expression` will have once its `sum` calls are unrolled."""
        if not isinstance(expression, FunctionCall | RandomDraw):
            return 1
        size = 1 + sum(map(self._count_expanded_nodes, expression.arguments))
        if _is_sum(expression):
            size *= self.strata.count_elements(
                self._list_summed_subscripts(expression.arguments[0])
            )
        return size

    def _expand_expression(
        self, expression: Expression, binding: SubscriptBinding, is_in_sum: bool
    ) -> Expression:
        """Return `expression` with scalar references, and with each `sum` as additions."""
        if isinstance(expression, NameReference):
            return self._resolve_reference(expression, binding, is_in_sum)
        if isinstance(expression, FunctionCall) and _is_sum(expression):
            term = expression.arguments[0]
            elements = self.strata.list_elements(self._list_summed_subscripts(term))
            return combine_terms_pairwise(
                "+",
                [
                    self._expand_expression(term, {**binding, **sum_binding}, True)
                    for _, sum_binding in elements
                ],
            )
        if isinstance(expression, FunctionCall) and expression.function in SPLINE_FUNCTIONS:
            # An argument with a `!` subscript that no sum binds is a list of coefficients.
            arguments = [
                self._expand_expression(argument, {**binding, **list_binding}, is_in_sum)
                for argument in expression.arguments
                for _, list_binding in self.strata.list_elements(
                    _list_unbound_subscripts(argument, binding)
                )
            ]
            return FunctionCall(expression.function, tuple(arguments))
        return map_arguments(
            expression, lambda argument: self._expand_expression(argument, binding, is_in_sum)
        )

    def _list_summed_subscripts(self, term: Expression) -> list[str]:
        """Return the distinct `!` subscripts of `term`, excluding those of nested sums."""
        if isinstance(term, NameReference):
            subscripts = [
                subscript
                for subscript in self._get_subscripts(term, True)
                if subscript.endswith("!")
            ]
        elif isinstance(term, FunctionCall | RandomDraw) and not _is_sum(term):
            subscripts = [
                subscript
                for argument in term.arguments
                for subscript in self._list_summed_subscripts(argument)
            ]
        else:
            subscripts = []
        return list(
            {canonicalise_identifier(subscript): subscript for subscript in subscripts}.values()
        )

    def _get_subscripts(self, name: NameReference, is_in_sum: bool) -> Labels:
        """Return the subscripts of the reference `name`, with omitted ones filled in."""
        if (shape := self._get_shape(name.name)) is None:
            return name.subscripts
        if not name.subscripts and len(set(shape.axes)) < len(shape.axes):
            axis = shape.axes[0]
            raise InputError(f"'{name.name}' needs its subscripts, such as [{axis}, {axis}!].")
        return self.strata.expand_subscripts(shape, name.subscripts, is_in_sum)

    def _resolve_reference(
        self, name: NameReference, binding: SubscriptBinding, is_in_sum: bool
    ) -> NameReference:
        """Return the scalar reference for `name`. An undefined name is kept: it may be an input."""
        labels = [
            self.strata.resolve_label(subscript, binding)
            for subscript in self._get_subscripts(name, is_in_sum)
        ]
        shape = self._get_shape(name.name)
        return NameReference(format_subscripted_name(shape.name if shape else name.name, labels))


def _list_unbound_subscripts(argument: Expression, binding: SubscriptBinding) -> list[str]:
    """Return the `!` subscripts of the name `argument` that `binding` has no label for."""
    subscripts = argument.subscripts if isinstance(argument, NameReference) else ()
    return [
        subscript
        for subscript in subscripts
        if subscript.endswith("!") and canonicalise_subscript(subscript) not in binding
    ]


def _is_sum(expression: Expression) -> bool:
    """Return whether `expression` is a call of the function `sum`."""
    return isinstance(expression, FunctionCall) and expression.function == "sum"
