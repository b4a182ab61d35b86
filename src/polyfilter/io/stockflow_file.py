"""Reading and writing of the tables of a stock-and-flow model file."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Any, cast

lazy import tomli_w

from polyfilter.codegen.expressions import Expression, NumberLiteral
from polyfilter.errors import InputError
from polyfilter.io.composition.parts import ModelPart
from polyfilter.io.dirichlet_priors import add_dirichlet_entries, is_dirichlet_entry
from polyfilter.io.files import IMPORTED_SUFFIXES, write_text
from polyfilter.io.input_section import read_input_section, write_input_section
from polyfilter.io.model_normalisation import normalise_model
from polyfilter.io.model_values import (
    NUMBER_SCHEMA,
    is_unknown_entry,
    parse_number,
    read_table_settings,
    read_time_settings,
    read_unknown,
    serialise_settings,
    serialise_unknown,
)
from polyfilter.io.reporting_section import add_reporting_section
from polyfilter.io.series_values import is_series_table_entry, read_series_values
from polyfilter.io.strata import Strata, canonicalise_identifier, validate_label_count
from polyfilter.io.strata_expansion import expand_part
from polyfilter.io.toml_document import (
    ANY_SCHEMA,
    BOOLEAN_SCHEMA,
    POSITIVE_INTEGER_SCHEMA,
    STRING_SCHEMA,
    TomlDocument,
    build_converter_schema,
    build_list_schema,
    build_table_schema,
    read_toml_document,
)
from polyfilter.parameters.unknown import ParameterSetting, Unknown
from polyfilter.stockflow.equations import get_equations
from polyfilter.stockflow.model import Flow, Reporting, StockFlowModel
from polyfilter.timeline.spec import ImportedClock
lazy from polyfilter.io.composition.components import compose_model, read_components
lazy from polyfilter.io.imported.import_section import read_import_section
lazy from polyfilter.io.imported.reader import build_imported_model, read_imported_model

MAX_COMPONENT_COUNT, MAX_COMPONENT_DEPTH = 200, 20

_CORE_TABLES = ("parameters", "inputs", "stocks", "variables", "flows", "observations")
_ADVANCED_TABLES = (
    "strata",
    "import",
    "lookups",
    "updates",
    "clock",
    "reporting",
    "components",
    "diagram",
)


def _parse_formula(raw_value: object) -> str | float:
    """Return a TOML string unchanged, a date as an ISO string, or else a finite number."""
    if isinstance(raw_value, date):
        return raw_value.isoformat()
    return raw_value if isinstance(raw_value, str) else parse_number(raw_value)


def _parse_nested_lists(raw_value: object, parse: Callable[[object], object]) -> Any:
    """Apply `parse` to a scalar, or to every scalar in nested lists, keeping the nesting."""
    return (
        [_parse_nested_lists(item, parse) for item in raw_value]
        if isinstance(raw_value, list)
        else parse(raw_value)
    )


_FORMULA_SCHEMA = build_converter_schema(_parse_formula)
_NESTED_FORMULA_SCHEMA = build_converter_schema(
    lambda raw_value: _parse_nested_lists(raw_value, _parse_formula)
)
_LOOKUP_POINTS_SCHEMA = build_list_schema(build_list_schema(NUMBER_SCHEMA))
_DIAGRAM_SCHEMA = build_table_schema(build_list_schema(STRING_SCHEMA))
_CLOCK_SCHEMAS = dict.fromkeys(("start", "stop", "interval"), NUMBER_SCHEMA) | {
    "unit": STRING_SCHEMA,
    "whole_steps": BOOLEAN_SCHEMA,
}
_FLOW_SCHEMAS = {
    "from": STRING_SCHEMA,
    "to": STRING_SCHEMA,
    "also_to": build_list_schema(STRING_SCHEMA),
    "whole": BOOLEAN_SCHEMA,
    "stages": POSITIVE_INTEGER_SCHEMA,
} | dict.fromkeys(("hazard", "arrivals", "rate", "noise"), _FORMULA_SCHEMA)
_FLOW_FIELDS_BY_KEY = {key: key for key in _FLOW_SCHEMAS} | {"from": "source", "to": "target"}


def read_stockflow_model(document: TomlDocument) -> StockFlowModel:
    """Return the validated model in `document`, with imports, components and strata expanded."""
    model = _PartReader().read_document(document).model
    if "import" not in document.content and document.content.keys() & {"strata", "components"}:
        model = normalise_model(model)
    get_equations(model)  # Validates the equations, so that errors are reported without data.
    return model


class _PartReader:
    """Reads a model file and those that it includes, and rejects cycles among them."""

    def __init__(self) -> None:
        self._open_paths: list[Path] = []
        self._file_count = 0

    def read_document(self, document: TomlDocument) -> ModelPart:
        """Return the model in `document` with scalar names. It may use undefined ones."""
        document.check_keys((), ("time", "data", *_CORE_TABLES, *_ADVANCED_TABLES))
        if "import" in document.content:
            if "components" in document.content:
                raise document.build_error(
                    ("import",), "it cannot stand beside [components]. Make it a component."
                )
            source, document = read_import_section(document)
            overlay = _read_unexpanded_model(document, _read_strata(document, source.strata))
            return ModelPart(build_imported_model(source, overlay))
        strata = Strata()
        if "components" in document.content:
            self._open_paths.append(document.path)
            components = read_components(document, self._read_file, strata)
            self._open_paths.pop()
            model = _read_unexpanded_model(document, _read_strata(document, strata))
            return compose_model(document, components, model, strata)
        model = _read_unexpanded_model(document, _read_strata(document, strata))
        if "strata" not in document.content:
            return ModelPart(model)
        model, shapes = expand_part(model, strata, {})
        return ModelPart(model, strata.get_labels_by_stratum(), shapes)

    def _read_file(self, path: Path) -> ModelPart:
        """Return the model in the TOML, Vensim or XMILE file of a component."""
        chain, self._file_count = [*self._open_paths, path], self._file_count + 1
        if any(path.samefile(other) for other in self._open_paths):
            raise InputError(
                f"{chain[-2]}: its components are circular ({' -> '.join(map(str, chain))}). "
                "Move what they share to a file of its own."
            )
        if len(chain) > MAX_COMPONENT_DEPTH + 1 or self._file_count > MAX_COMPONENT_COUNT:
            raise InputError(
                f"{chain[0]}: the limit is {MAX_COMPONENT_COUNT} components in all, nested "
                f"{MAX_COMPONENT_DEPTH} deep. Use [strata] for many copies of one model."
            )
        if path.suffix.lower() in IMPORTED_SUFFIXES:
            return ModelPart(read_imported_model(path))
        return self.read_document(read_toml_document(path))


def _read_unexpanded_model(document: TomlDocument, strata: Strata) -> StockFlowModel:
    """Return the model that the tables of `document` declare, before subscripts are expanded."""
    time, data = read_time_settings(document), read_table_settings(document)

    def read_raw_table(table: str) -> dict[str, Any]:
        """Return the top-level TOML `table` as a dict, without validating its values."""
        return dict(document.read_value((table,), build_table_schema(ANY_SCHEMA)))

    model = StockFlowModel(
        stocks={
            name: document.read_value(("stocks", name), _NESTED_FORMULA_SCHEMA)
            if isinstance(raw_value, str | list)
            else _read_setting(document, "stocks", name)
            for name, raw_value in read_raw_table("stocks").items()
        },
        flows={name: _read_flow(document, name) for name in read_raw_table("flows")},
        variables=document.read_value(("variables",), build_table_schema(_NESTED_FORMULA_SCHEMA)),
        observations=document.read_value(("observations",), build_table_schema(STRING_SCHEMA)),
        parameters={
            name: _read_setting(document, "parameters", name)
            for name, raw_value in read_raw_table("parameters").items()
            if not is_dirichlet_entry(raw_value)
        },
        time=time,
        data=data,
        source=str(document.path),
        source_locations=document.collect_source_locations(),
        lookups=document.read_value(("lookups",), build_table_schema(_LOOKUP_POINTS_SCHEMA)),
        updates=document.read_value(("updates",), build_table_schema(_FORMULA_SCHEMA)),
        diagram=document.read_value(("diagram",), _DIAGRAM_SCHEMA),
        clock=_read_clock(document) if "clock" in document.content else None,
        **read_input_section(document, time, data),
    )
    model = add_dirichlet_entries(document, model, strata)
    return add_reporting_section(document, model, _NESTED_FORMULA_SCHEMA)


def _read_strata(document: TomlDocument, strata: Strata) -> Strata:
    """Add `[strata]` to `strata`. An entry is a label list, a count or an earlier stratum."""
    for name, raw_value in document.read_value(("strata",), build_table_schema(ANY_SCHEMA)).items():
        with document.locate_errors("strata", name):
            if type(raw_value) is int:
                validate_label_count(name, raw_value)
                raw_value = list(range(1, raw_value + 1))
            if isinstance(raw_value, str) and raw_value in strata:
                raw_value = list(strata.get_labels(raw_value))
            if not isinstance(raw_value, list) or any(
                type(label) not in (str, int) for label in raw_value
            ):
                raise InputError('give a list such as ["young", "old"], or a number of groups.')
            labels = [str(label).strip() for label in raw_value]
            stratum_key = canonicalise_identifier(name)
            for label in labels:
                if label in strata or canonicalise_identifier(label) == stratum_key:
                    raise InputError(f"'{label}' names both a stratum and a label. Rename one.")
            strata.merge_stratum(name, labels)
    return strata


def _read_clock(document: TomlDocument) -> ImportedClock:
    """Return the validated `[clock]` table: the simulation times of an imported model."""
    clock = ImportedClock(
        **document.read_entries(("clock",), _CLOCK_SCHEMAS, required=["start", "stop", "interval"])
    )
    if clock.interval <= 0:
        raise document.build_error(
            ("clock", "interval"), f"must be greater than 0; got {clock.interval:g}."
        )
    if clock.stop < clock.start:
        raise document.build_error(
            ("clock", "stop"),
            f"must not be less than clock.start ({clock.start:g}); got {clock.stop:g}.",
        )
    return clock


def _read_flow(document: TomlDocument, name: str) -> Flow:
    """Validate the entry `name` of the `[flows]` table, and return it as a `Flow`."""
    entries = document.read_entries(("flows", name), _FLOW_SCHEMAS)
    return Flow(**{_FLOW_FIELDS_BY_KEY[key]: value for key, value in entries.items()})


def _read_setting(document: TomlDocument, *keys: str) -> ParameterSetting:
    """Return the value at `keys`: a number, an unknown, a list by stratum or a table by label."""
    raw_value = document.get_raw_value(*keys)
    if isinstance(raw_value, list) and document.content.keys() & {"strata", "import", "components"}:
        return cast(
            ParameterSetting,
            document.read_value(
                keys,
                build_converter_schema(
                    lambda raw_value: _parse_nested_lists(raw_value, parse_number)
                ),
            ),
        )
    if is_series_table_entry(raw_value):
        return read_series_values(document, *keys)
    if isinstance(raw_value, dict) and not is_unknown_entry(raw_value):
        return {label: _read_number_or_unknown(document, *keys, label) for label in raw_value}
    return _read_number_or_unknown(document, *keys)


def _read_number_or_unknown(document: TomlDocument, *keys: str) -> float | Unknown:
    """Return the fixed number or the unknown parameter at the key path `keys`."""
    raw_value = document.get_raw_value(*keys)
    if isinstance(raw_value, dict):
        return read_unknown(document, *keys)
    try:
        return parse_number(raw_value)
    except InputError as error:
        hint = " A formula belongs in [variables]." * isinstance(raw_value, str)
        raise document.build_error(keys, f"{error}{hint}") from None


def write_stockflow_model(model: StockFlowModel, directory: Path) -> Path:
    """Write model.toml and any inputs.csv to `directory`, and return the path of model.toml."""
    inputs = write_input_section(model, directory)
    tables = {
        "time": serialise_settings(model.time),
        "data": serialise_settings(model.data),
        "clock": _serialise_entry(asdict(model.clock)) if model.clock else {},
        "inputs": inputs,
        **{
            table: _serialise_entry(getattr(model, table))
            for table in (
                "parameters",
                "stocks",
                "variables",
                "flows",
                "updates",
                "lookups",
                "observations",
                "reporting",
                "diagram",
            )
        },
    }
    path = directory / "model.toml"
    write_text(path, tomli_w.dumps({name: table for name, table in tables.items() if table}))
    return path


def _serialise_entry(value: Any) -> Any:
    """Return a model table or one of its entries as a TOML value, without unset fields."""
    match value:
        case Unknown():
            return serialise_unknown(value)
        case Flow():
            fields = {key: getattr(value, field) for key, field in _FLOW_FIELDS_BY_KEY.items()}
            fields |= {key: fields[key] or None for key in ("also_to", "whole")}
            entry = _serialise_entry(fields | {"stages": None})
            return entry | ({"stages": int(value.stages)} if value.stages > 1 else {})
        case Reporting():
            return _serialise_entry(vars(value))
        case list() | tuple():
            return [_serialise_entry(item) for item in value]
        case bool():
            return value
        case NumberLiteral(number):
            return number
        case Mapping():
            return {
                name: _serialise_entry(item) for name, item in value.items() if item is not None
            }
    return str(value) if isinstance(value, str | Expression) else float(value)
