"""The `[reporting]` table of a stock-and-flow model file."""

from dataclasses import replace

from pydantic_core import CoreSchema

from polyfilter.codegen.expressions import NameReference
from polyfilter.io.model_values import NUMBER_SCHEMA
from polyfilter.io.strata_expansion import parse_subscripted_name
from polyfilter.io.toml_document import ANY_SCHEMA, TomlDocument, build_table_schema
from polyfilter.parameters.priors import Prior
from polyfilter.parameters.unknown import Unknown
from polyfilter.stockflow.model import Reporting, StockFlowModel
from polyfilter.stockflow.reporting import FORMULA_KEYS
from polyfilter.timeline.spec import WEEKDAY_NAMES

# Only the ratios of the weights matter, so that of a day with regular reports is fixed at 1.
_REFERENCE_DAY = "Wednesday"
_WEEKDAY_WEIGHT = Unknown(Prior("log_normal", (0.0, 1.0)), 1.0)


def add_reporting_section(
    document: TomlDocument, model: StockFlowModel, formula_schema: CoreSchema
) -> StockFlowModel:
    """Return `model` with `[reporting]`, and the unknown weights of `weekday = "estimate"`."""
    schemas = dict.fromkeys(FORMULA_KEYS, formula_schema) | {"max_delay": NUMBER_SCHEMA}
    reporting, parameters = {}, dict(model.parameters)
    for column in document.read_value(("reporting",), build_table_schema(ANY_SCHEMA)):
        entries = document.read_entries(("reporting", column), schemas)
        if entries.get("weekday") == "estimate":
            names = {
                day: f"{parse_subscripted_name(column).name} on {day}" for day in WEEKDAY_NAMES
            }
            del names[_REFERENCE_DAY]
            parameters |= {
                name: _WEEKDAY_WEIGHT for name in names.values() if name not in parameters
            }
            entries["weekday"] = [
                str(NameReference(names[day])) if day in names else 1.0 for day in WEEKDAY_NAMES
            ]
        reporting[column] = Reporting(**entries)
    return replace(model, parameters=parameters, reporting=reporting)
