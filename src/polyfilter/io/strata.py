"""Strata and subscripts: the elements that a definition covers and that a reference denotes.

A subscript is the name of a stratum, one of its labels, or a name with `!`, over which a sum runs.
Imported subscripts and the `[strata]` of a model file are both expanded with this module.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from polyfilter.errors import InputError, format_suggestion, format_truncated_list
from polyfilter.name_quoting import normalise_name

MAX_LABEL_COUNT = 1000
MAX_TERM_COUNT = 200_000
WILDCARD_SUBSCRIPT = "*"

type Labels = tuple[str, ...]
type SubscriptBinding = Mapping[str, str]
"""The label to which each stratum is bound, by the stratum's canonical name."""


class VariableShape(NamedTuple):
    """A variable's name as written in its definition, and the stratum along each axis."""

    name: str
    axes: tuple[str, ...]


@lru_cache(maxsize=4096)
def canonicalise_identifier(name: str) -> str:
    """Return the key by which system-dynamics tools compare names: caseless, `_` as a space."""
    return normalise_name(name.replace("\\n", " ").replace("_", " "))


def validate_label_count(name: str, count: int) -> None:
    """Raise `InputError` unless stratum `name` has between 1 and `MAX_LABEL_COUNT` labels."""
    if not 0 < count <= MAX_LABEL_COUNT:
        raise InputError(
            f"'{name}' has {count:,} labels, and the limit is 1 to {MAX_LABEL_COUNT:,}. "
            "Merge groups."
        )


class Strata:
    """The strata of a model, the mappings between them, and the count of expanded terms."""

    def __init__(self) -> None:
        self._labels_by_stratum: dict[str, Labels] = {}
        self._labels_by_key: dict[str, str] = {}
        self._mappings: dict[tuple[str, str], dict[str, str]] = {}
        self._term_count = 0

    def __contains__(self, name: str) -> bool:
        return canonicalise_identifier(name) in self._labels_by_stratum

    def has_subscript(self, subscript: str) -> bool:
        """Return whether `subscript` is the name of a stratum or one of its labels."""
        return subscript in self or canonicalise_identifier(subscript) in self._labels_by_key

    def add_stratum(self, name: str, labels: Sequence[str]) -> None:
        """Register an array dimension `name` with `labels`, rejecting invalid or repeated names.

        A label keeps the spelling of its first definition.
        """
        validate_label_count(name, len(labels))
        self.reserve_terms(len(labels))
        if name in self:
            raise InputError(f"'{name}' is defined twice. Keep one definition.")
        for label in (name, *labels):
            if not canonicalise_identifier(label) or re.search(r"[\[\],!*`]", label):
                raise InputError(f"'{label}' is not a valid subscript. Use none of [ ] , ! * `")
        label, count = Counter(map(canonicalise_identifier, labels)).most_common(1)[0]
        if count > 1:
            raise InputError(f"'{name}' lists '{label}' twice. List each label once.")
        self._labels_by_stratum[canonicalise_identifier(name)] = tuple(
            self._labels_by_key.setdefault(canonicalise_identifier(label), label)
            for label in labels
        )

    def merge_stratum(self, name: str, labels: Sequence[str]) -> None:
        """Register the stratum `name`, unless it exists already with the same `labels`."""
        if name not in self:
            self.add_stratum(name, labels)
        elif self.get_labels(name) != tuple(labels):
            raise InputError(
                f"the stratum '{name}' has the labels {format_truncated_list(labels, 6)} and also "
                f"{format_truncated_list(self.get_labels(name), 6)}. Make them equal."
            )

    def get_labels_by_stratum(self) -> dict[str, Labels]:
        """Return the labels of every stratum, by its canonical name."""
        return dict(self._labels_by_stratum)

    def add_mapping(self, name: str, target: str, order: Sequence[str] = ()) -> None:
        """Record which label of dimension `name` corresponds to each label of `target`.

        `order` lists the counterparts of the labels of `name`, and defaults to the labels of
        `target`. A one-to-one mapping is recorded in both directions.
        """
        labels, order = self.get_labels(name), order or self.get_labels(target)
        if len(labels) != len(order):
            raise InputError(
                f"'{name}' has {len(labels)} labels and is mapped to {len(order)} of '{target}'. "
                "Give one for each."
            )
        groups = zip(labels, map(self.get_labels, order), strict=True)
        pairs = {other: label for label, group in groups for other in group}
        key, target_key = canonicalise_identifier(name), canonicalise_identifier(target)
        self._mappings[key, target_key] = pairs
        # The inverse is implied, unless the target declares a mapping itself.
        if len(pairs) == len(labels):
            self._mappings.setdefault(
                (target_key, key), {label: other for other, label in pairs.items()}
            )

    def get_labels(self, subscript: str) -> Labels:
        """Return the labels of the stratum `subscript`, or the single label that it names."""
        key = canonicalise_identifier(subscript.rstrip("!"))
        if key in self._labels_by_stratum:
            return self._labels_by_stratum[key]
        if key in self._labels_by_key:
            return (self._labels_by_key[key],)
        choices = [*self._labels_by_stratum, *self._labels_by_key.values()]
        raise InputError(
            f"'{subscript}' is not a valid stratum, subscript or label. "
            f"{format_suggestion(subscript, choices)}"
        )

    def count_elements(self, subscripts: Iterable[str]) -> int:
        """Return the number of label combinations of `subscripts`."""
        return math.prod(len(self.get_labels(subscript)) for subscript in subscripts)

    def reserve_terms(self, term_count: int) -> None:
        """Add to the count of expanded terms, and raise `InputError` above `MAX_TERM_COUNT`."""
        self._term_count += term_count
        if self._term_count > MAX_TERM_COUNT:
            raise InputError(
                f"with its subscripts expanded, the model exceeds the limit of {MAX_TERM_COUNT:,} "
                "terms. Use fewer groups, or shorter delays."
            )

    def list_elements(self, subscripts: Sequence[str]) -> list[tuple[Labels, SubscriptBinding]]:
        """Return every label combination of `subscripts` with its binding, in row-major order.

        A stratum that occurs twice in `subscripts` is left unbound.
        """
        self.reserve_terms(self.count_elements(subscripts))
        keys = [canonicalise_subscript(subscript) for subscript in subscripts]
        bound = [
            (axis, key)
            for axis, key in enumerate(keys)
            if key.rstrip("!") in self._labels_by_stratum and keys.count(key) == 1
        ]
        combinations = product(*map(self.get_labels, subscripts))
        return [(labels, {key: labels[axis] for axis, key in bound}) for labels in combinations]

    def infer_shape(self, name: str, definitions: Sequence[Sequence[str]]) -> VariableShape:
        """Return the shape whose axes are the smallest strata that cover all `definitions`."""
        if len({len(subscripts) for subscripts in definitions}) > 1:
            raise InputError(
                f"'{name}' is defined with different numbers of subscripts. Give each the same."
            )
        axes = []
        for axis_subscripts in zip(*definitions, strict=True):
            subscripts = dict.fromkeys(axis_subscripts)
            labels = {label for subscript in subscripts for label in self.get_labels(subscript)}
            named_keys = [canonicalise_identifier(name) for name in subscripts if name in self]
            covering_keys = [
                key
                for key in (*named_keys, *self._labels_by_stratum)
                if labels <= set(self._labels_by_stratum[key])
            ]
            if not covering_keys:
                raise InputError(f"'{name}' mixes labels of different strata. Use one per axis.")
            axes.append(min(covering_keys, key=lambda key: len(self._labels_by_stratum[key])))
        return VariableShape(name, tuple(axes))

    def expand_subscripts(
        self, shape: VariableShape, subscripts: Labels, is_in_sum: bool
    ) -> Labels:
        """Return one subscript per axis of `shape`, with wildcards as summed subscripts ("age!").

        Empty `subscripts` default to the axis names, or to wildcards if `is_in_sum`.
        """
        effective_subscripts = subscripts or (
            (WILDCARD_SUBSCRIPT,) * len(shape.axes) if is_in_sum else shape.axes
        )
        if len(effective_subscripts) != len(shape.axes):
            raise InputError(
                f"'{shape.name}' takes {len(shape.axes)} subscripts; "
                f"got {len(effective_subscripts)}. "
                f"Write {shape.name}" + f"[{', '.join(shape.axes)}]" * bool(shape.axes) + "."
            )
        expanded: list[str] = []
        for subscript, axis in zip(effective_subscripts, shape.axes, strict=True):
            if subscript == WILDCARD_SUBSCRIPT:
                subscript = f"{axis}!"
                while subscript in expanded:
                    subscript += "!"
            expanded.append(subscript)
        return tuple(expanded)

    def resolve_label(self, subscript: str, binding: SubscriptBinding) -> str:
        """Return the label that `subscript` denotes under `binding`, directly or by a mapping."""
        key = canonicalise_subscript(subscript)
        if key in binding:
            return binding[key]
        labels = self.get_labels(subscript)
        if key.endswith("!"):
            raise InputError(f"'{subscript}' denotes every label. Use it inside a sum.")
        if key not in self._labels_by_stratum:
            return labels[0]
        mappings = [
            (target, pairs) for (name, target), pairs in self._mappings.items() if name == key
        ]
        bound = [label for name, label in binding.items() if not name.endswith("!")]
        for candidates in (
            [pairs.get(binding[target]) for target, pairs in mappings if target in binding],
            [pairs[label] for _, pairs in mappings for label in bound if label in pairs],
            [label for label in bound if label in labels],
        ):
            if len(candidates) == 1 and candidates[0] is not None:
                return candidates[0]
        raise InputError(
            f"the subscript '{subscript}' is not bound to one label. Name a label, sum over "
            f"{subscript}!, or use it once among the subscripts of the defined variable."
        )

    def get_label_ordinal(self, label: str) -> int:
        """Return the 1-based position of `label` in the largest stratum that contains it."""
        containing_strata = (
            labels for labels in self._labels_by_stratum.values() if label in labels
        )
        return max(containing_strata, key=len).index(label) + 1


def canonicalise_subscript(subscript: str) -> str:
    """Return `subscript` case-folded and with `_` as a space, keeping any trailing `!`."""
    name = subscript.rstrip("!")
    return canonicalise_identifier(name) + subscript[len(name) :]
