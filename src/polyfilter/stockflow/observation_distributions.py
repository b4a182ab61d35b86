"""The distribution of an observed column: one family, or a mixture or a choice of several."""

from collections.abc import Iterator

from polyfilter.codegen.domains import ValueDomain
from polyfilter.codegen.expressions import Expression, FunctionCall, NumberLiteral, RandomDraw
from polyfilter.codegen.language_builtins import ALL_DISTRIBUTIONS
from polyfilter.errors import InputError

type Component = RandomDraw | NumberLiteral
"""A distribution, or a point mass at a number."""


def parse_distribution(expression: Expression) -> RandomDraw:
    """Validate an observation, and return it with each `where` as a mixture of weight 0 or 1."""
    distribution = _parse_component(expression)
    leaves = list(iterate_leaves(distribution))
    supports = [_get_support(leaf) for leaf in leaves if isinstance(leaf, RandomDraw)]
    if not (isinstance(distribution, RandomDraw) and supports):
        raise _build_form_error()
    has_counts = any(support.is_integer for support in supports)
    if has_counts and not all(_get_support(leaf).is_integer for leaf in leaves):
        raise InputError(
            "it combines a distribution of counts with one of real numbers, whose probabilities "
            "are not comparable. Use rounded_normal for counts, or two columns."
        )
    return distribution


def iterate_leaves(component: Expression) -> Iterator[Component]:
    """Yield the distributions and point masses that `component` mixes, or itself."""
    if isinstance(component, RandomDraw) and component.distribution == "mixture":
        for branch in component.arguments[1:]:
            yield from iterate_leaves(branch)
    elif isinstance(component, RandomDraw | NumberLiteral):
        yield component


def iterate_arguments(draw: RandomDraw) -> Iterator[tuple[str, Expression, ValueDomain]]:
    """Yield the description, expression and domain of each numeric argument within `draw`."""
    domains = ALL_DISTRIBUTIONS[draw.distribution].arguments.items()
    for (name, domain), argument in zip(domains, draw.arguments, strict=True):
        if draw.distribution == "mixture" and name != "p" and isinstance(argument, RandomDraw):
            yield from iterate_arguments(argument)
        else:
            yield f"{name} of {draw.distribution}", argument, domain


def compute_support(component: Component) -> ValueDomain:
    """Return the smallest domain that contains the values of all the leaves of `component`."""
    leaves = list(iterate_leaves(component))
    supports = list(map(_get_support, leaves))
    low, high = min(support.low for support in supports), max(support.high for support in supports)
    is_integer = all(support.is_integer for support in supports)
    descriptions = [entry.description for entry in supports if entry[:2] == (low, high)]
    descriptions = descriptions[:1] or list(dict.fromkeys(entry.description for entry in supports))
    return ValueDomain(low, high, is_integer, ", or ".join(descriptions))


def is_conditional(mixture: RandomDraw) -> bool:
    """Return whether the weight of `mixture` is the condition of a `where`, and so 0 or 1."""
    weight = mixture.arguments[0]
    return isinstance(weight, FunctionCall) and weight.function == "!="


def _parse_component(expression: Expression) -> Component:
    """Return a distribution or a number, with `where` rewritten, or raise `InputError`."""
    match expression:
        case FunctionCall("where", (condition, *branches)):
            weight = FunctionCall("!=", (condition, NumberLiteral(0.0)))
            return RandomDraw("mixture", (weight, *map(_parse_component, branches)))
        case RandomDraw("mixture", (probability, *branches)):
            return RandomDraw("mixture", (probability, *map(_parse_component, branches)))
        case RandomDraw() | NumberLiteral():
            return expression
    raise _build_form_error()


def _build_form_error() -> InputError:
    """Return the error for an observation that is not a distribution."""
    return InputError(
        "an observation must be one distribution, such as poisson(mean=...) or normal(mean=..., "
        "sd=...), with any arithmetic inside its arguments. mixture and where combine several."
    )


def _get_support(leaf: Component) -> ValueDomain:
    """Return the values that one distribution or point mass can take."""
    if isinstance(leaf, NumberLiteral):
        return ValueDomain(leaf.value, leaf.value, leaf.value % 1 == 0, f"{leaf.value:g}")
    return ALL_DISTRIBUTIONS[leaf.distribution].support
