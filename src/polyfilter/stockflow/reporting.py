"""Lowering of `[reporting]`: the delays, weekday effects and right truncation of columns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from polyfilter.codegen.expressions import (
    Expression,
    NameReference,
    NumberLiteral,
    RandomDraw,
    combine_terms_pairwise,
)
from polyfilter.codegen.language_builtins import DISTRIBUTIONS
from polyfilter.codegen.templates import fill_template
from polyfilter.continuous.names import HIDDEN_NAME_PREFIX
from polyfilter.errors import InputError, format_suggestion
from polyfilter.stockflow.delay_distributions import define_continuous_delay, evaluate_constant
from polyfilter.stockflow.flow_delays import apply_delay
from polyfilter.stockflow.model import Reporting, StockFlowModel
from polyfilter.stockflow.parsed_tables import ParsedTables
from polyfilter.timeline.spec import WEEKDAY_NAMES, ReportFeature

MAX_LIST_LENGTH = 100
FORMULA_KEYS = ("delay", "truncation", "weekday", "lag")

type ParsedSetting = Expression | list[Expression]
type ParsedReporting = dict[str, ParsedSetting]
"""The settings of one column that were given, by key of `FORMULA_KEYS`."""

# The distribution of a value that is multiplied by `c`, on average.
_SCALED_DISTRIBUTIONS = {
    "poisson": "poisson(c * mean)",
    "negative_binomial": "negative_binomial(c * mean, size)",
    "binomial": "binomial(n, c * p)",
    "normal": "normal(c * mean, c * sd)",
    "rounded_normal": "rounded_normal(c * mean, c * sd)",
    "log_normal": "log_normal(mean_log + log(c), sd_log)",
    "gamma": "gamma(shape, c * scale)",
}
# Binomial thinning keeps the first three families exactly, and adds variance to a normal count.
_THINNED_NORMAL_ARGUMENTS = "(c * mean, sqrt((c * sd)^2 + c * abs((1 - c) * mean)))"
_THINNED_DISTRIBUTIONS = _SCALED_DISTRIBUTIONS | {
    name: name + _THINNED_NORMAL_ARGUMENTS for name in ("normal", "rounded_normal")
}


class LoweredReporting(NamedTuple):
    """The `features` that the lowered tables read, and the `completeness` of truncated columns.

    Both are by name: of the hidden curve, and of the column.
    """

    features: dict[str, ReportFeature]
    completeness: dict[str, NameReference]


def parse_reporting(
    model: StockFlowModel, parse_formula: Callable[[object, str, str], Expression]
) -> dict[str, ParsedReporting]:
    """Return the settings of `model.reporting` as expressions, by column."""
    parsed: dict[str, ParsedReporting] = {}
    for column, reporting in model.reporting.items():
        location = model.format_source_location("reporting", column)
        if column not in model.observations:
            raise InputError(
                f"{location}: '{column}' is not an observed column. "
                f"{format_suggestion(column, model.observations)}"
            )
        if not isinstance(reporting, Reporting):
            raise InputError(f"{location}: it must be Reporting(...); got {reporting!r}.")
        if reporting.max_delay is not None and reporting.delay is None:
            raise InputError(f"{location}: max_delay is valid only with delay. Add one.")
        settings = parsed[column] = {}
        for key in FORMULA_KEYS:
            value = getattr(reporting, key)
            if isinstance(value, list | tuple):
                settings[key] = [parse_formula(item, "reporting", column) for item in value]
            elif value is not None:
                settings[key] = parse_formula(value, "reporting", column)
        if "lag" in settings and not isinstance(settings.get("truncation"), Expression):
            raise InputError(f"{location}: lag is valid only with a distribution for truncation.")
    return parsed


def lower_reporting(
    model: StockFlowModel, tables: ParsedTables, settings_by_column: Mapping[str, ParsedReporting]
) -> LoweredReporting:
    """Apply each column's delay and weekday effect to `tables`, and define its completeness.

    The observations are then those of the final values, to which `truncate_observation` applies.
    """
    lowered = LoweredReporting({}, {})
    for column, settings in settings_by_column.items():
        builder = _ColumnBuilder(tables, column, lowered.features)
        if (delay := settings.get("delay")) is not None:
            with _locate_errors(model, column, "delay"):
                _validate_weights(delay, must_have_sum=True)
                apply_delay(model, tables, column, delay)
        if (weights := settings.get("weekday")) is not None:
            with _locate_errors(model, column, "weekday"):
                factor = builder.define_weekday_factor(weights)
                draw = tables.observations[column]
                tables.observations[column] = _scale_draw(draw, factor, _SCALED_DISTRIBUTIONS)
        if (truncation := settings.get("truncation")) is not None:
            with _locate_errors(model, column, "truncation"):
                _validate_scalable(tables.observations[column])
                lag = settings.get("lag", NumberLiteral(0.0))
                lowered.completeness[column] = builder.define_completeness(truncation, lag)
    return lowered


def truncate_observation(draw: RandomDraw, completeness: Expression) -> RandomDraw:
    """Return the distribution of the fraction `completeness` of a value from `draw`."""
    return _scale_draw(draw, completeness, _THINNED_DISTRIBUTIONS)


class _ColumnBuilder:
    """Adds the hidden variables of `column` to `tables`, and their curves to `features`."""

    def __init__(self, tables: ParsedTables, column: str, features: dict[str, ReportFeature]):
        self.tables, self.column, self.features = tables, column, features

    def define_weekday_factor(self, setting: ParsedSetting) -> NameReference:
        """Return the mean weight of the days that a report covers, relative to the week's."""
        if not isinstance(setting, list) or len(setting) != len(WEEKDAY_NAMES):
            raise InputError(
                'it must be a list of seven weights from Monday, or "estimate" in a file.'
            )
        _validate_weights(setting, must_have_sum=True)
        weights = [
            self.tables.define_variable(f"{day} weight of {self.column}", weight)
            for day, weight in zip(WEEKDAY_NAMES, setting, strict=True)
        ]
        terms = [
            fill_template("weight * share", {"weight": weight, "share": self._read_feature(day)})
            for day, weight in zip(WEEKDAY_NAMES, weights, strict=True)
        ]
        values = {
            "covered": combine_terms_pairwise("+", terms),
            "total": combine_terms_pairwise("+", weights),
        }
        factor = fill_template("7 * covered / total", values)
        return self.tables.define_variable(f"weekday factor of {self.column}", factor)

    def define_completeness(self, setting: ParsedSetting, lag: ParsedSetting) -> NameReference:
        """Return the expected fraction of a row's final value that is known at the last row."""
        _validate_weights(setting, must_have_sum=False)
        values: dict[str, Expression | float]
        if isinstance(setting, list):
            fraction: Expression = NumberLiteral(1.0)
            index = self._read_feature("later_reports")
            for count, entry in reversed(list(enumerate(setting))):
                values = {"index": index, "limit": count + 0.5, "entry": entry, "older": fraction}
                fraction = fill_template("where(index < limit, entry, older)", values)
        else:
            if isinstance(lag, list) or (evaluate_constant(lag) or 0.0) < 0:
                raise InputError("lag must be one time, and not negative.")
            description = f"the truncation of {self.column}"
            delay = define_continuous_delay(self.tables, description, setting)
            window = self._read_feature("window")
            age = fill_template("age + lag", {"age": self._read_feature("age"), "lag": lag})
            age = self.tables.define_variable(f"age for {description}", age)
            start_age = fill_template("age + window", {"age": age, "window": window})
            values = {"end": delay.build_stop_loss(age), "start": delay.build_stop_loss(start_age)}
            template = "clip(1 - (end - start) / window, 0, 1)"
            fraction = fill_template(template, {**values, "window": window})
        return self.tables.define_variable(f"completeness of {self.column}", fraction)

    def _read_feature(self, kind: str) -> NameReference:
        """Return a reference to the curve that has the column's feature `kind` at each row."""
        name = f"{HIDDEN_NAME_PREFIX}{kind} of {self.column}"
        self.features[name] = ReportFeature(kind, list(self.tables.observations).index(self.column))
        return NameReference(name)


@contextmanager
def _locate_errors(model: StockFlowModel, column: str, key: str) -> Iterator[None]:
    """Prefix any `InputError` in the block with the location of the setting `key` of `column`."""
    try:
        yield
    except InputError as error:
        location = model.format_source_location("reporting", column)
        raise InputError(f"{location}, {key}: {error}") from None


def _validate_weights(setting: ParsedSetting, must_have_sum: bool) -> None:
    """Raise `InputError` if `setting` is a list of invalid length, or has invalid constants."""
    if not isinstance(setting, Sequence):
        return
    if not 0 < len(setting) <= MAX_LIST_LENGTH:
        raise InputError(f"a list must have 1 to {MAX_LIST_LENGTH} entries; got {len(setting):,}.")
    constants = [evaluate_constant(entry) for entry in setting]
    for value in constants:
        if value is not None and not value >= 0:
            raise InputError(f"an entry must be at least 0; got {value:g}.")
    if must_have_sum and all(value == 0 for value in constants):
        raise InputError("every entry is 0. Give at least one a positive value.")


def _validate_scalable(draw: RandomDraw) -> None:
    """Raise `InputError` unless the family of `draw` has a scaled form."""
    if draw.distribution not in _SCALED_DISTRIBUTIONS:
        raise InputError(
            f"it does not apply to {draw.distribution}. Observe the column with one of "
            f"{', '.join(_SCALED_DISTRIBUTIONS)}."
        )


def _scale_draw(draw: RandomDraw, factor: Expression, templates: Mapping[str, str]) -> RandomDraw:
    """Return `draw` with its mean multiplied by `factor`, as its entry of `templates` defines."""
    _validate_scalable(draw)
    arguments = zip(DISTRIBUTIONS[draw.distribution].arguments, draw.arguments, strict=True)
    scaled = fill_template(templates[draw.distribution], {**dict(arguments), "c": factor})
    assert isinstance(scaled, RandomDraw)
    return scaled
