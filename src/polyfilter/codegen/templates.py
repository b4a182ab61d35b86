"""Construction of expressions from text with placeholder names."""

from collections.abc import Mapping
from functools import lru_cache

from polyfilter.codegen.expression_parser import parse_expression
from polyfilter.codegen.expressions import (
    Expression,
    NameReference,
    NumberLiteral,
    substitute_names,
)

parse_template = lru_cache(maxsize=1024)(parse_expression)


def fill_template(template: str, values: Mapping[str, Expression | float]) -> Expression:
    """Parse `template`, and replace the names that are keys of `values`."""

    def replace_name(reference: NameReference) -> Expression:
        """Return the entry of `values` for `reference` as an expression, or else `reference`."""
        value = values.get(reference.name, reference)
        return value if isinstance(value, Expression) else NumberLiteral(float(value))

    return substitute_names(parse_template(template), replace_name)
