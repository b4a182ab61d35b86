"""The `[components]` table: reading of included files, and their composition with a model."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from polyfilter.codegen.expressions import NameReference
from polyfilter.continuous.names import HIDDEN_NAME_PREFIX
from polyfilter.errors import InputError, format_suggestion
from polyfilter.io.composition import stratification
from polyfilter.io.composition.joining import join_models, override_entries
from polyfilter.io.composition.parts import (
    ModelPart,
    get_base_name,
    list_base_names,
    remove_names,
    rename_part,
)
from polyfilter.io.composition.stratification import Grouping, StratificationRules, split_labels
from polyfilter.io.strata import Labels, Strata, VariableShape, canonicalise_identifier
from polyfilter.io.strata_expansion import expand_part
from polyfilter.io.toml_document import (
    ANY_SCHEMA,
    STRING_SCHEMA,
    TomlDocument,
    build_converter_schema,
    build_list_schema,
    build_table_schema,
)
from polyfilter.stockflow.formula_mapping import substitute_in_model
from polyfilter.stockflow.model import StockFlowModel


def _validate_name(text: str) -> str:
    """Return `text`, or raise `InputError` if an expression could not refer to such a name."""
    if set(text) & set("`[]"):
        raise InputError(f"{text!r:.60} is not valid in a name. Use none of ` [ ]")
    return text


_NAME_SCHEMA = build_converter_schema(_validate_name, STRING_SCHEMA)
_SCHEMAS = {
    "file": STRING_SCHEMA,
    "prefix": _NAME_SCHEMA,
    "rename": build_table_schema(_NAME_SCHEMA),
} | dict.fromkeys(("shared", "external", "by", "unmoved"), build_list_schema(STRING_SCHEMA))


@dataclass(frozen=True)
class Component:
    """An included `part` after renaming, and the settings of its entry, under the new names."""

    part: ModelPart
    by: tuple[str, ...] = ()
    shared: set[str] = field(default_factory=set)
    unmoved: set[str] = field(default_factory=set)


def read_components(
    document: TomlDocument, read_part: Callable[[Path], ModelPart], strata: Strata
) -> dict[str, Component]:
    """Return the entries of `[components]`, and add their strata to `strata`.

    A component that others are stratified by adds a stratum of its name, with its stocks as labels.
    """
    components = {}
    for name, raw_value in document.read_value(
        ("components",), build_table_schema(ANY_SCHEMA)
    ).items():
        keys: tuple[str, ...] = "components", name
        entries = {}
        if not isinstance(raw_value, str):
            entries, keys = (
                document.read_entries(keys, _SCHEMAS, required=["file"]),
                (*keys, "file"),
            )
        part = read_part(document.resolve_file_path(*keys))
        components[name] = _apply_settings(document, name, part, entries)
        with document.locate_errors("components", name):
            for stratum, labels in part.strata.items():
                strata.merge_stratum(stratum, labels)
    for name in dict.fromkeys(name for component in components.values() for name in component.by):
        if name in components:
            with document.locate_errors("components", name):
                if not (stocks := components[name].part.model.stocks):
                    raise InputError("`by` names it, and it has no stocks to serve as groups.")
                strata.merge_stratum(name, list(dict.fromkeys(map(get_base_name, stocks))))
    return components


def compose_model(
    document: TomlDocument,
    components: Mapping[str, Component],
    parent: StockFlowModel,
    strata: Strata,
) -> ModelPart:
    """Return the join of `components`, in which the entries of `parent` add or override names.

    Components with the same `by` are joined first, so that they are stratified as one model.
    """
    names_by_strata = defaultdict(list)
    stratifying_names = {name for component in components.values() for name in component.by}
    for name, component in components.items():
        if name not in stratifying_names:
            names_by_strata[component.by].append(name)
        elif component.by:
            raise document.build_error(
                ("components", name, "by"),
                "another component is stratified by this one, so it cannot have `by` itself. "
                "List both in that component's `by`.",
            )
    parts = []
    for by, names in names_by_strata.items():
        members = [components[name] for name in names]
        part = _join_parts([member.part for member in members], parent)
        rules = StratificationRules(
            {name for member in members for name in member.shared},
            {name for member in members for name in member.unmoved},
            _infer_parent_axes(parent, strata) if by else {},
            {*parent.input_names, *part.model.input_names},
        )
        for group_name in by:
            with document.locate_errors("components", names[0], "by"):
                part = _stratify_part(part, names[0], group_name, components, rules, parent, strata)
        parts.append(part)
    included = _join_parts(parts, parent)
    shapes = dict(included.shapes)
    if strata.get_labels_by_stratum():
        parent, shapes = expand_part(parent, strata, included.shapes)
    return ModelPart(
        override_entries(included.model, parent), strata.get_labels_by_stratum(), shapes
    )


def _apply_settings(
    document: TomlDocument, name: str, part: ModelPart, entries: Mapping[str, tuple[str, ...]]
) -> Component:
    """Return the component `name`, with the `external`, `rename` and `prefix` of its `entries`."""
    defined, used = list_base_names(part.model), _list_used_names(part.model)
    known = {*defined, *used, *map(get_base_name, part.model.input_names)}
    for key in ("shared", "external", "rename", "unmoved"):
        for entry in entries.get(key, ()):
            if entry not in known:
                raise document.build_error(
                    ("components", name, key),
                    f"{part.model.source} has no '{entry}'. {format_suggestion(entry, known)}",
                )
    external, prefix = entries.get("external", ()), str(entries.get("prefix", ""))
    new_names = {}
    for entry in defined:
        if entry.startswith(HIDDEN_NAME_PREFIX):
            # An importer numbers its hidden names, so those of two files would collide.
            scope = prefix + (f"{Path(part.model.source).name} " if part.model.clock else "")
            new_names[entry] = HIDDEN_NAME_PREFIX + scope + entry.removeprefix(HIDDEN_NAME_PREFIX)
        elif entry not in (*external, *entries.get("shared", ())):
            new_names[entry] = prefix + entry
    new_names |= dict(entries.get("rename", {}))  # type: ignore[arg-type]
    part = remove_names(part, external)
    owners: dict[str, str] = {}
    for entry in list_base_names(part.model):
        if (other := owners.setdefault(new_names.get(entry, entry), entry)) != entry:
            raise document.build_error(
                ("components", name), f"'{other}' and '{entry}' would have the same name."
            )
    grouped = {stock for stocks in part.model.diagram.values() for stock in stocks}
    groups = {prefix + title: stocks for title, stocks in part.model.diagram.items()}
    groups[name] = (*groups.get(name, ()), *(s for s in part.model.stocks if s not in grouped))
    part = replace(part, model=replace(part.model, diagram=groups))
    shared, unmoved = (
        {new_names.get(entry, entry) for entry in entries.get(key, ())}
        for key in ("shared", "unmoved")
    )
    return Component(rename_part(part, new_names), entries.get("by", ()), shared, unmoved)


def _list_used_names(model: StockFlowModel) -> set[str]:
    """Return the base names that the formulas and the flows' endpoints of `model` refer to."""
    names = {
        stock
        for flow in model.flows.values()
        for stock in (flow.source, flow.target, *flow.also_to)
        if stock
    }

    def record_name(used: NameReference) -> NameReference:
        """Add `used` to `names`, and return it."""
        names.add(used.name)
        return used

    substitute_in_model(model, record_name)
    return set(map(get_base_name, names))


def _join_parts(parts: list[ModelPart], parent: StockFlowModel) -> ModelPart:
    """Return the union of `parts`, for the including model `parent`."""
    shapes = {name: shape for part in parts for name, shape in part.shapes.items()}
    return ModelPart(join_models([part.model for part in parts], parent), shapes=shapes)


def _infer_parent_axes(parent: StockFlowModel, strata: Strata) -> dict[str, Labels]:
    """Return the strata of each name, other than a flow, that `parent` defines with subscripts."""
    axes = {}
    for table in ("parameters", "stocks", "variables", "lookups"):
        for key in getattr(parent, table):
            name, *subscripts = split_labels(key)
            if subscripts and name not in axes:
                try:
                    axes[name] = strata.infer_shape(name, [subscripts]).axes
                except InputError as error:
                    raise InputError(
                        f"{parent.format_source_location(table, key)}: {error}"
                    ) from None
    return axes


def _stratify_part(
    part: ModelPart,
    part_name: str,
    group_name: str,
    components: Mapping[str, Component],
    rules: StratificationRules,
    parent: StockFlowModel,
    strata: Strata,
) -> ModelPart:
    """Return `part` stratified by the stratum or the component `group_name`."""
    if group_name not in strata:
        choices = [*components, *strata.get_labels_by_stratum()]
        raise InputError(
            f"'{group_name}' is neither a component nor a stratum. "
            f"{format_suggestion(group_name, choices)}"
        )
    axis = canonicalise_identifier(group_name)
    if group_name not in components:
        grouping = Grouping((axis,), [(label,) for label in strata.get_labels(group_name)])
        return stratification.copy_for_groups(part, grouping, rules, strata)
    groups = components[group_name].part
    stocks = stratification.list_moved_stocks(part.model, rules)
    if not stocks:
        raise InputError("the component has no stock to divide among the groups.")
    grouping = Grouping(
        (axis, *_get_common_axes(groups, list(groups.model.stocks))),
        [split_labels(stock) for stock in groups.model.stocks],
    )
    if any(len(labels) != len(grouping.axes) for labels in grouping.labels):
        raise InputError(
            f"the stocks of '{group_name}' are its groups, so give them the same strata."
        )
    copies = stratification.copy_for_groups(part, grouping, rules, strata)
    transfers = stratification.build_transfers(groups.model, stocks, strata)
    # The first subscript of a flow between groups is the stock that it moves.
    strata.merge_stratum(part_name, list(dict.fromkeys(map(get_base_name, stocks))))
    stock_axes = canonicalise_identifier(part_name), *_get_common_axes(part, stocks)
    shapes = dict(groups.shapes)
    for name in groups.model.flows:
        base, own_axes = get_base_name(name), _get_common_axes(groups, [name])
        shapes[base] = VariableShape(base, (*stock_axes, *own_axes))
    return _join_parts([copies, ModelPart(transfers, shapes=shapes)], parent)


def _get_common_axes(part: ModelPart, names: list[str]) -> Labels:
    """Return the strata that all of `names` have in `part`, or none if they differ."""
    shapes = (part.shapes.get(get_base_name(name)) for name in names)
    all_axes = {shape.axes if shape else () for shape in shapes}
    return all_axes.pop() if len(all_axes) == 1 else ()
