"""The abstract syntax tree of expressions, and its traversals."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from polyfilter.codegen.language_builtins import (
    ALL_DISTRIBUTIONS,
    FUNCTIONS,
    OPERATORS,
    SPLINE_FUNCTIONS,
)
from polyfilter.errors import InputError, format_suggestion
from polyfilter.records import register_record

IDENTIFIER_PATTERN = r"[^\W\d]\w*"
"""A name that does not match this is written in backticks."""


@register_record("number")
@dataclass(frozen=True)
class NumberLiteral:
    value: float

    def __str__(self) -> str:
        return f"({self.value!r})" if self.value < 0 else repr(self.value)


@register_record("name")
@dataclass(frozen=True)
class NameReference:
    """A use of a name, or a date. It has `subscripts` only until strata are expanded."""

    name: str
    subscripts: tuple[str, ...] = ()

    def __str__(self) -> str:
        name = self.name
        if parse_date_name(name):
            return name
        is_identifier = re.fullmatch(IDENTIFIER_PATTERN, name) and name not in ("and", "or", "not")
        return format_subscripted_name(name if is_identifier else f"`{name}`", self.subscripts)


@register_record("call")
@dataclass(frozen=True)
class FunctionCall:
    """An application of one of the `OPERATORS`, `FUNCTIONS` or `SPLINE_FUNCTIONS`."""

    function: str
    arguments: tuple[Expression, ...]

    def __post_init__(self) -> None:
        if names := SPLINE_FUNCTIONS.get(self.function):
            if len(self.arguments) <= len(names):
                raise InputError(f"{self.function} takes {', '.join(names)} and coefficients.")
            return
        builtin = OPERATORS.get(self.function) or FUNCTIONS.get(self.function)
        if builtin is None:
            suggestion = format_suggestion(
                self.function, [*FUNCTIONS, *SPLINE_FUNCTIONS, *ALL_DISTRIBUTIONS]
            )
            raise InputError(f"'{self.function}' is not a valid function. {suggestion}")
        if len(self.arguments) != builtin.n_arguments:
            expected = f"{builtin.n_arguments} argument{'s' * (builtin.n_arguments > 1)}"
            raise InputError(f"{self.function} takes {expected}, not {len(self.arguments)}.")

    def __str__(self) -> str:
        if self.function not in OPERATORS:
            return f"{self.function}({', '.join(map(str, self.arguments))})"
        if len(self.arguments) == 1:
            return f"({'not ' if self.function == 'not' else '-'}{self.arguments[0]})"
        return f"({self.arguments[0]} {self.function} {self.arguments[1]})"


@register_record("draw")
@dataclass(frozen=True)
class RandomDraw:
    """A draw from one of `ALL_DISTRIBUTIONS`, with its arguments in the order declared there."""

    distribution: str
    arguments: tuple[Expression, ...]

    def __post_init__(self) -> None:
        name = self.distribution
        if name not in ALL_DISTRIBUTIONS:
            suggestion = format_suggestion(name, ALL_DISTRIBUTIONS)
            raise InputError(f"'{name}' is not a valid distribution. {suggestion}")
        bind_distribution_arguments(name, self.arguments)

    def __str__(self) -> str:
        pairs = zip(ALL_DISTRIBUTIONS[self.distribution].arguments, self.arguments, strict=True)
        return f"{self.distribution}({', '.join(f'{name}={value}' for name, value in pairs)})"


# Not a `type` statement, which `isinstance` does not accept.
Expression = NumberLiteral | NameReference | FunctionCall | RandomDraw


class KeywordArgument(NamedTuple):
    """An argument written as `name=value`."""

    name: str
    value: Expression


def bind_distribution_arguments(
    distribution: str, arguments: Sequence[Expression | KeywordArgument]
) -> tuple[Expression, ...]:
    """Return positional and keyword `arguments` in the order that `distribution` declares."""
    expected_names = list(ALL_DISTRIBUTIONS[distribution].arguments)
    usage = f"Write {distribution}({', '.join(f'{name}=...' for name in expected_names)})."
    if len(arguments) > len(expected_names):
        raise InputError(f"{distribution} has too many arguments ({len(arguments)}). {usage}")
    values: dict[str, Expression] = {}
    for default_name, argument in zip(expected_names, arguments, strict=False):
        name, value = (
            argument if isinstance(argument, KeywordArgument) else (default_name, argument)
        )
        if name not in expected_names:
            raise InputError(f"{distribution} has no argument '{name}'. {usage}")
        if name in values:
            raise InputError(f"{distribution} has two values for argument '{name}'. {usage}")
        values[name] = value
    if missing_names := [name for name in expected_names if name not in values]:
        raise InputError(f"{distribution} is missing argument '{missing_names[0]}'. {usage}")
    return tuple(values[name] for name in expected_names)


def list_expression_nodes(expression: Expression) -> list[Expression]:
    """Return every node of `expression`, in pre-order."""
    return [node for node, _ in _iterate_nodes(expression)]


def parse_date_name(name: str) -> datetime | None:
    """Return the date that `name` stands for, if it is in the ISO form that the parser gives."""
    if re.fullmatch(r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d)?", name):
        with suppress(ValueError):
            return datetime.fromisoformat(name)
    return None


def list_referenced_names(expression: Expression) -> list[str]:
    """Return the distinct names in `expression`, in order of first use."""
    names = (node.name for node, _ in _iterate_nodes(expression) if isinstance(node, NameReference))
    return list(dict.fromkeys(names))


def list_random_draws(expression: Expression) -> list[RandomDraw]:
    """Return the `RandomDraw` nodes of `expression`, in pre-order."""
    return [node for node, _ in _iterate_nodes(expression) if isinstance(node, RandomDraw)]


def compute_expression_depth(expression: Expression) -> int:
    """Return the number of nodes on the longest path from the root to a leaf."""
    return max(depth for _, depth in _iterate_nodes(expression))


def map_arguments(
    expression: Expression, transform: Callable[[Expression], Expression]
) -> Expression:
    """Return `expression` with `transform` applied to each of its direct arguments."""
    match expression:
        case FunctionCall(function, arguments):
            return FunctionCall(function, tuple(map(transform, arguments)))
        case RandomDraw(distribution, arguments):
            return RandomDraw(distribution, tuple(map(transform, arguments)))
    return expression


def substitute_names(
    expression: Expression, resolve_name: Callable[[NameReference], Expression]
) -> Expression:
    """Return `expression` with each `NameReference` replaced by `resolve_name(reference)`."""
    if isinstance(expression, NameReference):
        return resolve_name(expression)
    return map_arguments(expression, lambda argument: substitute_names(argument, resolve_name))


def combine_terms_pairwise(function: str, terms: Sequence[Expression]) -> Expression:
    """Return a balanced tree of the binary `function` over `terms`, so that it stays shallow."""
    if len(terms) == 1:
        return terms[0]
    middle = (len(terms) + 1) // 2
    left = combine_terms_pairwise(function, terms[:middle])
    return FunctionCall(function, (left, combine_terms_pairwise(function, terms[middle:])))


def format_subscripted_name(name: str, subscripts: Sequence[str]) -> str:
    """Return `name[a,b]`, or just `name` if there are no `subscripts`."""
    return f"{name}[{','.join(subscripts)}]" if subscripts else name


def split_subscripts(text: str) -> tuple[str, ...]:
    """Return the subscripts in text such as `[a, b]`, or none for empty text."""
    return tuple(subscript.strip() for subscript in text.strip("[]").split(",")) if text else ()


def _iterate_nodes(expression: Expression) -> Iterator[tuple[Expression, int]]:
    """Yield every node and its depth in pre-order, without recursion."""
    stack = [(expression, 1)]
    while stack:
        node, depth = stack.pop()
        yield node, depth
        if isinstance(node, FunctionCall | RandomDraw):
            stack += [(argument, depth + 1) for argument in reversed(node.arguments)]
