"""Vensim's data variables: time series that are interpolated as their keywords specify."""

from polyfilter.codegen.expressions import (
    Expression,
    NameReference,
    NumberLiteral,
    substitute_names,
)
from polyfilter.codegen.templates import fill_template
from polyfilter.errors import InputError
from polyfilter.io.imported.constant_evaluation import evaluate_constant
from polyfilter.io.imported.expression_builder import ExpressionBuilder
from polyfilter.io.imported.intermediate_model import SOURCE_TIME, DataVariable
from polyfilter.io.imported.lookups import build_lookup
from polyfilter.io.imported.source_model import (
    NOT_AVAILABLE,
    DataInterpolation,
    DataSeries,
    LookupTable,
)

DATA_FUNCTION_ARGUMENT_COUNTS = {
    "get data at time": 2,
    "get data between times": 3,
    "get data first time": 1,
    "get data last time": 1,
    "get data total points": 1,
}
_INTERPOLATIONS_BY_MODE: dict[float, DataInterpolation] = {
    -1: "hold backward",
    0: "interpolate",
    1: "look forward",
}
_TIME = NameReference(SOURCE_TIME)


def build_data_series(
    builder: ExpressionBuilder, series: DataSeries, interpolation: DataInterpolation
) -> Expression:
    """Return an expression that interpolates `series` at the current time.

    The series is also registered in the model as the data variable `builder.owner`.
    """
    expression = build_lookup(builder, LookupTable(series.points), _TIME)
    variable = DataVariable(tuple(time for time, _ in series.points), expression, True)
    builder.model.data_variables[builder.owner] = variable
    return _interpolate(builder, variable, _TIME, interpolation)


def build_data_equation(
    builder: ExpressionBuilder, expression: Expression, interpolation: DataInterpolation
) -> Expression:
    """Return an expression that samples a Vensim `:=` equation at data times, and interpolates.

    The times are those of the data variables that `expression` reads. If it reads none, or reads
    an input, it is returned unchanged.
    """
    model = builder.model
    dependencies = model.find_dependencies([expression])
    sources = [model.data_variables[name] for name in dependencies & model.data_variables.keys()]
    if not sources or not dependencies.isdisjoint(model.input_names):
        if interpolation != "interpolate":
            raise InputError(
                f":{interpolation.upper()}: is supported only on equations over GET ... DATA "
                "series. Put the keyword on the data variables that the equation reads."
            )
        return expression
    times = tuple(sorted({time for source in sources for time in source.times}))
    variable = model.data_variables[builder.owner] = DataVariable(times, expression, False)
    return _interpolate(builder, variable, _TIME, interpolation)


def build_data_function(
    builder: ExpressionBuilder, function_name: str, arguments: list[Expression]
) -> Expression:
    """Return the expression for a Vensim GET DATA function, such as GET DATA AT TIME.

    The call must be deferred until `model.run_times` is set.
    """
    model, data = builder.model, arguments[0]
    model.find_dependencies([data])  # Builds a data equation that is still deferred.
    if not isinstance(data, NameReference) or data.name not in model.data_variables:
        raise InputError(
            f"the first argument of {function_name.upper()} must be a data variable that is "
            "defined by GET ... DATA. Correct it."
        )
    variable = model.data_variables[data.name]
    match function_name:
        case "get data first time":
            return NumberLiteral(variable.times[0])
        case "get data last time":
            return NumberLiteral(variable.times[-1])
        case "get data total points":
            return NumberLiteral(float(len(variable.times)))
        case "get data at time":
            return _evaluate_at_time(builder, data, builder.store(arguments[1]), ())
    mode = evaluate_constant(model, arguments[2], "the mode of GET DATA BETWEEN TIMES")
    if mode not in _INTERPOLATIONS_BY_MODE:
        raise InputError(f"the mode of GET DATA BETWEEN TIMES must be -1, 0 or 1; got {mode:g}.")
    return _interpolate(
        builder, variable, builder.store(arguments[1]), _INTERPOLATIONS_BY_MODE[mode]
    )


def _interpolate(
    builder: ExpressionBuilder,
    variable: DataVariable,
    time: Expression,
    interpolation: DataInterpolation,
) -> Expression:
    """Return the value of `variable` at `time`, from its values at the adjacent data times."""

    def find_data_time(direction: str, shifted_time: str) -> Expression:
        """Return an expression that rounds `shifted_time` to a data time, up if "forward".

        With the `direction` "discrete", it rounds down.
        """
        table = LookupTable(tuple(zip(variable.times, variable.times, strict=True)), direction)
        return builder.store(
            build_lookup(builder, table, fill_template(shifted_time, {"time": time}))
        )

    def evaluate_at(data_time: Expression) -> Expression:
        """Return an expression for the value of the data variable at `data_time`."""
        return builder.store(
            _evaluate_at_time(builder, variable.expression, data_time, variable.times)
        )

    # The shifts of 1e-6 steps absorb rounding errors in the simulation time.
    match interpolation:
        case "hold backward":
            return evaluate_at(find_data_time("discrete", "time + 1e-6 * dt"))
        case "look forward":
            return evaluate_at(find_data_time("forward", "time - 1e-6 * dt"))
        case "raw":
            nearest = find_data_time("discrete", "time + 0.499999 * dt")
            return fill_template(
                "where(abs(nearest - time) <= dt / 2, value, missing)",
                {
                    "nearest": nearest,
                    "time": time,
                    "value": evaluate_at(nearest),
                    "missing": NOT_AVAILABLE,
                },
            )
    if variable.is_piecewise_linear:
        return evaluate_at(time)
    start, end = find_data_time("discrete", "time"), find_data_time("forward", "time")
    return fill_template(
        "first + where(end > start, (last - first) * (time - start) / (end - start), 0)",
        {
            "start": start,
            "end": end,
            "time": time,
            "first": evaluate_at(start),
            "last": evaluate_at(end),
        },
    )


def _evaluate_at_time(
    builder: ExpressionBuilder, expression: Expression, time: Expression, times: tuple[float, ...]
) -> Expression:
    """Return `expression` at `time`, through copies of the variables that depend on the time.

    `time` is one of `times`, so data variables with the same times need no interpolation.
    """
    model, copies = builder.model, {SOURCE_TIME: time}

    def copy_variable(reference: NameReference) -> Expression:
        """Return a memoised copy of `reference` evaluated at `time`, if it depends on time.

        Any other reference is returned unchanged.
        """
        name = reference.name
        if name not in copies:
            copies[name] = reference  # Ends the recursion in a circular definition.
            data = model.data_variables.get(name)
            original = (
                data.expression if data and data.times == times else model.resolve_variable(name)
            )
            if original and (copy := substitute_names(original, copy_variable)) != original:
                copies[name] = builder.store(copy)
        return copies[name]

    return substitute_names(expression, copy_variable)
