"""Translation of a file's definitions, element by element, into the model language."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

from polyfilter.codegen.expressions import (
    Expression,
    FunctionCall,
    NameReference,
    NumberLiteral,
    combine_terms_pairwise,
    format_subscripted_name,
    substitute_names,
)
from polyfilter.codegen.templates import fill_template
from polyfilter.continuous.names import HIDDEN_NAME_PREFIX
from polyfilter.errors import InputError, format_suggestion
from polyfilter.io.imported.array_arguments import ArrayCall, Vector
from polyfilter.io.imported.array_functions import ARRAY_FUNCTIONS
from polyfilter.io.imported.builtin_calls import expand_builtin_call, expand_staged_call
from polyfilter.io.imported.builtin_functions import FUNCTION_LIBRARIES, Builtin
from polyfilter.io.imported.data_variables import (
    DATA_FUNCTION_ARGUMENT_COUNTS,
    build_data_equation,
    build_data_function,
    build_data_series,
)
from polyfilter.io.imported.equation_parser import parse_equation
from polyfilter.io.imported.error_locations import locate_errors
from polyfilter.io.imported.expression_builder import ExpressionBuilder
from polyfilter.io.imported.intermediate_model import SOURCE_TIME, Conveyor, IntermediateModel
from polyfilter.io.imported.lookups import LOOKUP_INTERPOLATIONS, build_lookup
from polyfilter.io.imported.name_resolution import (
    REDUCTION_OPERATORS,
    NameResolver,
    TranslationContext,
)
from polyfilter.io.imported.source_model import (
    DataSeries,
    Definition,
    FlowTerm,
    InvalidSyntax,
    LookupTable,
    Macro,
    Operation,
    SourceCall,
    SourceModel,
    Syntax,
)
from polyfilter.io.imported.subscripts import Element, iterate_elements, normalise_subscripts
from polyfilter.io.strata import Labels, VariableShape, canonicalise_identifier


def expand_definitions(
    source: SourceModel,
    shapes: Mapping[str, VariableShape],
    overridden_names: Collection[str],
    input_names: Collection[str],
) -> IntermediateModel:
    """Translate the equations of `source` to an `IntermediateModel` of scalar variables.

    The equations of `overridden_names` are omitted. Variables that depend on constants or on the
    time step are left deferred.
    """
    model = IntermediateModel(source.strata, overridden_names, input_names)
    model.variables[SOURCE_TIME], model.locations[SOURCE_TIME] = NameReference("t"), source.path
    _Translator(NameResolver(source, shapes), model).translate_definitions()
    return model


class _Translator:
    """Adds the definitions of a source model to `model`."""

    def __init__(self, resolver: NameResolver, model: IntermediateModel) -> None:
        self._resolver, self._model = resolver, model
        self._source, self._strata = resolver.source, resolver.strata
        self._functions = FUNCTION_LIBRARIES[self._source.dialect]
        # Named lookups, and also variables that apply a graphical function to their equation.
        self._tables: dict[str, LookupTable] = {}
        self._lookup_names: set[str] = set()
        self._missing_data_names: set[str] = set()
        self._module_inputs: dict[str, Expression] = {}
        self._array_results: dict[object, Vector] = {}

    def translate_definitions(self) -> None:
        """Declare every name, and then translate every equation."""
        model = self._model
        elements = [
            item for definition in self._source.definitions for item in self._declare(definition)
        ]
        for name, definition, binding in elements:
            axes = definition.axes or definition.subscripts
            with locate_errors(definition.location, definition.name):
                self._define(
                    definition, TranslationContext(name, binding, axes, definition.namespace)
                )
        # A flow between modules is one flow, so that it is limited and counted once.
        for stock, net_flow in model.net_flows.items():
            with locate_errors(model.locations[stock], stock):
                model.net_flows[stock] = self._follow_module_inputs(net_flow)

    def _follow_module_inputs(self, expression: Expression) -> Expression:
        """Return `expression` with each module input replaced by the variable that supplies it."""
        return substitute_names(
            expression,
            lambda name: (
                self._follow_module_inputs(self._module_inputs[name.name])
                if name.name in self._module_inputs
                else name
            ),
        )

    def _declare(self, definition: Definition) -> list[Element]:
        """Register the names and lookups of a definition, and return its elements."""
        locations = self._model.locations
        shape = self._resolver.shapes[canonicalise_identifier(definition.name)]
        with locate_errors(definition.location, definition.name):
            elements = list(iterate_elements(definition, shape, self._strata))
            for name, element, _ in elements:
                if name in locations:
                    raise InputError(
                        f"'{name}' is defined twice, first at "
                        f"{locations[name].rpartition(', ')[2]}. Keep one."
                    )
                locations[name] = definition.location
                is_overridden = name in self._model.overridden_names
                match element.body:
                    case InvalidSyntax(message) if not is_overridden:
                        raise InputError(message)
                    case DataSeries(()) if not is_overridden:
                        self._missing_data_names.add(name)
                    case LookupTable() as table:
                        self._tables[name] = table
                        self._lookup_names.add(name)
                    case SourceCall(_, (*_, LookupTable() as table)):
                        self._tables[name] = table
        return elements

    def _define(self, definition: Definition, context: TranslationContext) -> None:
        """Add the element `context.owner` of `definition` as a stock, a lookup or a variable."""
        model, name = self._model, context.owner
        if definition.flow:
            model.declared_flows[name] = definition.flow
            if definition.is_non_negative:
                model.non_negative_flows.add(name)
        if definition.net_flow is not None:
            self._define_stock(definition, definition.net_flow, context)
        elif name in model.overridden_names:
            if definition.interpolation and name in model.input_names:
                model.input_interpolations[name] = definition.interpolation
        elif isinstance(definition.body, LookupTable):
            self._tables[name] = definition.body
            self._lookup_names.add(name)
        elif name in self._missing_data_names:
            self._source.warnings.append(
                f"{definition.location}: the data variable '{name}' has no values, and no equation "
                "uses it, so it is left out. To supply it, add a column to [inputs]."
            )
        else:
            self._define_variable(definition, context)

    def _define_stock(
        self, definition: Definition, net_flow: Syntax, context: TranslationContext
    ) -> None:
        """Add a stock's net flow, initial value, and any conveyor or non-negative setting."""
        model, name = self._model, context.owner
        model.net_flows[name] = self._translate(net_flow, context)
        model.stocks[name] = NumberLiteral(0.0)
        if name not in model.overridden_names:
            model.stocks[name] = self._translate(
                definition.initial_body or definition.body, context
            )
        if definition.conveyor:
            transit_time = self._translate(definition.conveyor.transit_time, context)
            model.conveyors[name] = Conveyor(
                transit_time, definition.conveyor.has_exponential_leakage
            )
        elif definition.is_non_negative:
            model.non_negative_stocks.append(name)

    def _define_variable(self, definition: Definition, context: TranslationContext) -> None:
        """Define an auxiliary, a flow or a data variable. A visible constant is a parameter."""
        model, name, builder = self._model, context.owner, self._create_builder(context)
        if isinstance(definition.body, DataSeries):
            value = build_data_series(
                builder, definition.body, definition.interpolation or "interpolate"
            )
        else:
            value = self._translate(definition.body, context)
            if definition.interpolation and not isinstance(value, NumberLiteral):
                build = partial(build_data_equation, builder, value, definition.interpolation)
                value = model.defer_variable(build, name)
        if definition.initial_body is not None:
            model.initial_forms[name] = self._translate(definition.initial_body, context)
        if definition.is_module_input:
            self._module_inputs[name] = value
        is_visible = not name.startswith(HIDDEN_NAME_PREFIX)
        match value:
            case NumberLiteral(number) if is_visible and (
                number >= 0 or not definition.is_non_negative
            ):
                model.parameters[name] = number
            case _:
                model.variables[name] = value

    def _create_builder(self, context: TranslationContext) -> ExpressionBuilder:
        """Return an `ExpressionBuilder` that adds hidden variables for `context.owner`."""
        return ExpressionBuilder(self._model, context.owner)

    def _translate(self, node: Syntax, context: TranslationContext) -> Expression:
        """Return the scalar expression for a syntax tree."""
        self._strata.reserve_terms(1)
        match node:
            case NumberLiteral():
                return node
            case NameReference():
                value = self._translate_reference(node, context)
                if isinstance(value, NameReference) and value.name in self._lookup_names:
                    raise InputError(f"'{node.name}' is a lookup. Give it an argument.")
                return value
            case Operation(function, arguments):
                return FunctionCall(function, tuple(self._translate_all(arguments, context)))
            case SourceCall():
                return self._translate_call(node, context)
            case FlowTerm():
                return self._translate_flow_term(node, context)
            case InvalidSyntax(message):
                raise InputError(message)
        raise InputError("a list of values is not valid here. Define it as a separate variable.")

    def _translate_all(
        self, nodes: tuple[Syntax, ...], context: TranslationContext
    ) -> list[Expression]:
        """Return the scalar expression for each syntax tree in `nodes`."""
        return [self._translate(node, context) for node in nodes]

    def _translate_flow_term(self, term: FlowTerm, context: TranslationContext) -> Expression:
        """Return a stock's inflow or outflow, summed over the axes that only the flow has."""
        shape = self._resolver.find_shape(term.flow.name, context)
        axes = shape.axes if shape and len(shape.axes) > len(context.axes) else ()
        node = (
            term.flow if term.multiplier is None else Operation("*", (term.flow, term.multiplier))
        )
        elements = self._strata.list_elements(
            [axis for axis in axes if axis not in context.binding]
        )
        contexts = (
            replace(context, binding={**context.binding, **binding}) for _, binding in elements
        )
        return combine_terms_pairwise("+", [self._translate(node, inner) for inner in contexts])

    def _translate_reference(self, node: NameReference, context: TranslationContext) -> Expression:
        """Return the value of a variable, a macro's local name, a dimension or a reserved name."""
        key = canonicalise_identifier(node.name)
        if key in context.macro_scope and not node.subscripts:
            return context.macro_scope[key]
        if shape := self._resolver.find_shape(node.name, context):
            subscripts = normalise_subscripts(
                self._strata, shape, node.subscripts, is_reducing=context.is_reducing
            )
            return self._translate_element(shape, subscripts, context)
        if not node.subscripts:
            if key in ("time", "time$"):
                return NameReference(SOURCE_TIME)
            if key == "self":
                return NameReference(context.owner)
            if key == "pi":
                return self._translate_call(SourceCall(node, ()), context)
            if ordinal := self._resolver.find_element_ordinal(node.name, context):
                return NumberLiteral(float(ordinal))
        names = (shape.name for shape in self._resolver.shapes.values())
        raise InputError(f"'{node.name}' is not defined. {format_suggestion(node.name, names)}")

    def _translate_element(
        self, shape: VariableShape, subscripts: Labels, context: TranslationContext
    ) -> Expression:
        """Return the element of a variable at `subscripts`, which XMILE may compute."""
        strata = self._strata
        for position, subscript in enumerate(subscripts):
            is_label = strata.has_subscript(subscript.rstrip("!")) or subscript.isdecimal()
            if not is_label and self._source.dialect != "vensim":
                return self._translate_computed_index(shape, subscripts, position, context)
        labels = [strata.resolve_label(subscript, context.binding) for subscript in subscripts]
        name = format_subscripted_name(shape.name, labels)
        if name not in self._model.locations:
            raise InputError(f"'{name}' has no definition. Give it one.")
        if name in self._missing_data_names:
            raise InputError(
                f"the data variable '{name}' has no values. Import this file from a model file "
                "whose [inputs] table has that column."
            )
        return NameReference(name)

    def _translate_computed_index(
        self, shape: VariableShape, subscripts: Labels, position: int, context: TranslationContext
    ) -> Expression:
        """Return the element whose one-based index at `position` is an expression, or 0 if none."""
        text, labels = subscripts[position], self._strata.get_labels(shape.axes[position])
        if ":" in text:
            raise InputError(f"the subscript range [{text}] is not supported. List its elements.")
        index = self._translate(parse_equation(text, self._source.dialect), context)

        def translate_candidate(offset: int) -> Expression:
            """Return the array element that has label number `offset` on the computed axis."""
            candidate = (*subscripts[:position], labels[offset], *subscripts[position + 1 :])
            return self._translate_element(shape, candidate, context)

        offset = fill_template("index - 1", {"index": index})
        return self._create_builder(context).select_element(
            offset, len(labels), translate_candidate, 0.0
        )

    def _translate_call(self, node: SourceCall, context: TranslationContext) -> Expression:
        """Return the expression for a call of a lookup table, a macro or a built-in function."""
        key, arguments = canonicalise_identifier(node.name.name), node.arguments
        model, builder = self._model, self._create_builder(context)
        shape = self._resolver.find_shape(node.name.name, context)
        if len(arguments) == 1 and (shape or key in context.macro_scope):
            is_function = (
                key in self._functions or key in REDUCTION_OPERATORS or key in self._source.macros
            )
            if not is_function or (shape and shape.name in self._lookup_names):
                return self._translate_lookup(node.name, arguments[0], None, context)
        if macro := self._source.macros.get(key):
            return self._expand_macro(key, macro, arguments, context)
        match arguments:
            case (argument, LookupTable() as table) if key == "with lookup":
                return build_lookup(builder, table, self._translate(argument, context))
            case (NameReference() as name, argument) if key in LOOKUP_INTERPOLATIONS:
                return self._translate_lookup(name, argument, LOOKUP_INTERPOLATIONS[key], context)
            case (NameReference(dimension),) if (
                key in ("elmcount", "size") and dimension in self._strata
            ):
                return NumberLiteral(float(self._strata.count_elements([dimension])))
            case (term,) if key in (*REDUCTION_OPERATORS, "size"):
                return self._translate_reduction(key, term, context)
            case (_, _, _, *_) if key in ("min", "max"):
                return combine_terms_pairwise(key, self._translate_all(arguments, context))
            case (active, initial) if key == "active initial":
                variable = model.add_hidden_variable(
                    self._translate(active, context), context.owner
                )
                model.initial_forms[variable.name] = self._translate(initial, context)
                return variable
        return self._translate_builtin(key, node, context)

    def _translate_builtin(
        self, key: str, node: SourceCall, context: TranslationContext
    ) -> Expression:
        """Return the expression for the call `node` of the built-in function named `key`."""
        builder = self._create_builder(context)
        build: Callable[[], Expression]
        if key in ARRAY_FUNCTIONS:
            argument_count, build_array_call = ARRAY_FUNCTIONS[key]
            _find_overload(key.upper(), [argument_count], node.arguments)
            call = ArrayCall(
                node, context, builder, self._resolver, self._translate, self._array_results
            )
            build = partial(build_array_call, call)
        elif key in DATA_FUNCTION_ARGUMENT_COUNTS:
            _find_overload(key.upper(), [DATA_FUNCTION_ARGUMENT_COUNTS[key]], node.arguments)
            build = partial(
                build_data_function, builder, key, self._translate_all(node.arguments, context)
            )
        elif overloads := self._functions.get(key):
            counts = [len(overload.arguments.split()) for overload in overloads]
            builtin = overloads[_find_overload(key.upper(), counts, node.arguments)]
            values = self._translate_all(node.arguments, context)
            arguments = dict(zip(builtin.arguments.split(), values, strict=True))
            if isinstance(builtin, Builtin):
                return expand_builtin_call(builder, builtin, arguments)
            build = partial(expand_staged_call, builder, key.upper(), builtin, arguments)
        else:
            raise InputError(
                f"the function {node.name.name.upper()} is not supported. Write the equation "
                "another way, or override it under [variables] in a model file."
            )
        return self._model.defer_variable(build, context.owner)

    def _translate_reduction(
        self, key: str, term: Syntax, context: TranslationContext
    ) -> Expression:
        """Return the SUM, MEAN, SIZE or other reduction `key` of an array expression."""
        contexts = self._resolver.list_reduction_contexts([term], context)
        terms = [self._translate(term, inner) for inner in contexts]
        count = NumberLiteral(float(len(terms)))
        if key == "size":
            return count
        total = combine_terms_pairwise(REDUCTION_OPERATORS[key], terms)
        return FunctionCall("/", (total, count)) if key == "mean" else total

    def _translate_lookup(
        self,
        name: NameReference,
        argument: Syntax,
        interpolation: str | None,
        context: TranslationContext,
    ) -> Expression:
        """Return the lookup `name` at `argument`. `interpolation` replaces that of the table."""
        target, x = self._translate_reference(name, context), self._translate(argument, context)
        target_name = target.name if isinstance(target, NameReference) else ""
        is_overridden = target_name in self._model.overridden_names
        if is_overridden and interpolation is None:
            return FunctionCall("lookup", (target, x))
        if is_overridden or target_name not in self._tables:
            raise InputError(f"'{name.name}' is not a lookup of this file. Define it as one.")
        table = self._tables[target_name]
        table = table._replace(interpolation=interpolation or table.interpolation)
        return build_lookup(ExpressionBuilder(self._model, target_name), table, x)

    def _expand_macro(
        self, key: str, macro: Macro, arguments: tuple[Syntax, ...], context: TranslationContext
    ) -> Expression:
        """Return the value of a macro call, and define hidden copies of the macro's variables."""
        model, parameter_count = self._model, len(macro.parameters)
        names = {
            canonicalise_identifier(definition.name): model.create_hidden_name(context.owner)
            for definition in macro.definitions
        }
        required_count = parameter_count - len(macro.defaults)
        _find_overload(
            f"the macro '{key}'", [*range(required_count, parameter_count + 1)], arguments
        )
        if key not in names:
            raise InputError(
                f"the macro '{key}' does not define its own name. Give it an equation."
            )
        if len(names) < len(macro.definitions) or any(
            item.subscripts for item in macro.definitions
        ):
            raise InputError(
                f"the macro '{key}' must define each variable once, without subscripts. Correct it."
            )
        scope: dict[str, Expression] = {local: NameReference(name) for local, name in names.items()}
        # A default value may refer to earlier parameters.
        default_context = TranslationContext(context.owner, {}, macro_scope=scope)
        bindings = [(argument, context) for argument in arguments]
        bindings += [
            (value, default_context) for value in macro.defaults[len(arguments) - required_count :]
        ]
        for parameter, (value, value_context) in zip(macro.parameters, bindings, strict=True):
            # A name is passed as it is, because it may be a lookup.
            scope[canonicalise_identifier(parameter)] = (
                self._translate_reference(value, value_context)
                if isinstance(value, NameReference)
                else model.add_hidden_variable(self._translate(value, value_context), context.owner)
            )
        for definition in sorted(macro.definitions, key=lambda item: not item.is_lookup):
            name = names[canonicalise_identifier(definition.name)]
            with locate_errors(definition.location, definition.name):
                self._define(definition, TranslationContext(name, {}, macro_scope=scope))
        return scope[key]


def _find_overload(
    function_name: str, argument_counts: list[int], arguments: tuple[Syntax, ...]
) -> int:
    """Return the index of `len(arguments)` in `argument_counts`, or raise if it is absent."""
    if len(arguments) not in argument_counts:
        raise InputError(
            f"{function_name} takes {' or '.join(map(str, argument_counts))} arguments, not "
            f"{len(arguments)}. Correct it."
        )
    return argument_counts.index(len(arguments))
