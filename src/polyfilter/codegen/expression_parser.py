"""The LALR grammar of expressions, and its syntax errors."""

import math
import re
from datetime import datetime
from functools import cache, reduce
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedInput, v_args

from polyfilter.codegen.expressions import (
    IDENTIFIER_PATTERN,
    Expression,
    FunctionCall,
    KeywordArgument,
    NameReference,
    NumberLiteral,
    RandomDraw,
    bind_distribution_arguments,
    compute_expression_depth,
    split_subscripts,
)
from polyfilter.codegen.language_builtins import (
    ALL_DISTRIBUTIONS,
    FUNCTIONS,
    SPLINE_FUNCTIONS,
    VARIADIC_FUNCTIONS,
)
from polyfilter.errors import InputError

MAX_EXPRESSION_LENGTH = 20_000
MAX_EXPRESSION_DEPTH = 200

_YEAR, _DAY = "(1[6-9]|2[01])[0-9][0-9]", "[0-9][0-9]?"
_ARITHMETIC_HINT = "For arithmetic, put spaces around the operators."
_GRAMMAR = rf"""
?disjunction: conjunction | disjunction OR conjunction -> build_binary
?conjunction: negation | conjunction AND negation -> build_binary
?negation: comparison | "not" negation -> build_not
?comparison: sum | sum COMPARE sum -> build_binary
?sum: product | sum (PLUS | MINUS) product -> build_binary
?product: signed | product (TIMES | DIVIDE | MODULO) signed -> build_binary
?signed: power | (PLUS | MINUS) signed -> build_signed
?power: atom | atom POWER signed -> build_binary
?atom: NUMBER -> build_number
    | DATE -> build_date
    | AMBIGUOUS_DATE -> reject_date
    | (NAME | QUOTED) SUBSCRIPTS? -> build_name
    | NAME "(" (argument ("," argument)* ","?)? ")" -> build_call
    | "(" disjunction ")"
?argument: disjunction | NAME "=" disjunction -> build_keyword_argument

OR: "or"
AND: "and"
COMPARE: "<=" | ">=" | "==" | "!=" | "<" | ">"
PLUS: "+"
MINUS: "-"
POWER: "**" | "^"
TIMES: "*"
DIVIDE: "/"
MODULO: "%"
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
DATE.2: /({_YEAR}-{_DAY}-{_DAY}|{_YEAR}\/{_DAY}\/{_DAY})([T ]{_DAY}:{_DAY}(:{_DAY})?)?(?![\w.])/
AMBIGUOUS_DATE.2: /({_DAY}-{_DAY}-|{_DAY}\/{_DAY}\/|{_DAY}\.{_DAY}\.){_YEAR}(?![\w.])/
NAME: /{IDENTIFIER_PATTERN}/
QUOTED: /`[^`]+`/
SUBSCRIPTS: /\[[^\[\]]+\]/
%ignore /\s+/
"""


def parse_expression(text: str) -> Expression:
    """Return the syntax tree of `text`. Raise `InputError` if it is invalid or too large."""
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise InputError(
            f"the expression has {len(text):,} characters, and the limit is "
            f"{MAX_EXPRESSION_LENGTH:,}. Define parts of it in [variables]."
        )
    try:
        expression: Any = _build_parser().parse(text)
    except UnexpectedInput as error:
        raise InputError(_format_syntax_error(text, error)) from None
    if compute_expression_depth(expression) > MAX_EXPRESSION_DEPTH:
        raise InputError(
            f"the expression is over {MAX_EXPRESSION_DEPTH} operations deep. Define parts of it in "
            f"[variables]."
        )
    assert isinstance(expression, Expression)
    return expression


@v_args(inline=True)
class _ExpressionTransformer(Transformer[Token, Expression]):
    """Builds the tree node for each rule of `_GRAMMAR`."""

    def build_number(self, text: str) -> Expression:
        if not math.isfinite(float(text)):
            raise InputError(f"{text[:30]} is too large for a floating-point number.")
        return NumberLiteral(float(text))

    def build_date(self, text: str) -> Expression:
        """Return the name, in ISO form, that stands for the time of the date `text`."""
        year, month, day, hour, minute, second, *_ = *map(int, re.findall(r"\d+", text)), 0, 0, 0
        try:
            date = datetime(year, month, day, hour, minute, second)
        except ValueError as error:
            raise InputError(f"{text} is not a valid date: {error}. {_ARITHMETIC_HINT}") from None
        return NameReference(date.isoformat().removesuffix("T00:00:00"))

    def reject_date(self, text: str) -> Expression:
        """Raise `InputError` for a date that is not written year first."""
        raise InputError(
            f"{text} looks like a date. Write a date year first, as 2020-03-23. {_ARITHMETIC_HINT}"
        )

    def build_name(self, text: str, subscripts: str = "") -> Expression:
        return NameReference(str(text).strip("`"), split_subscripts(subscripts))

    def build_keyword_argument(self, name: str, value: Expression) -> KeywordArgument:
        return KeywordArgument(str(name), value)

    def build_binary(self, left: Expression, operator: str, right: Expression) -> Expression:
        return FunctionCall("^" if operator == "**" else str(operator), (left, right))

    def build_signed(self, sign: str, value: Expression) -> Expression:
        """Return the syntax tree of `value` under a unary plus or minus."""
        return FunctionCall("negative", (value,)) if sign == "-" else value

    def build_not(self, value: Expression) -> Expression:
        return FunctionCall("not", (value,))

    def build_call(self, token: str, *arguments: Expression | KeywordArgument) -> Expression:
        """Return a draw or a function call. A variadic call becomes nested binary calls."""
        name = str(token)
        if name in ALL_DISTRIBUTIONS:
            return RandomDraw(name, bind_distribution_arguments(name, arguments))
        values = tuple(value for value in arguments if not isinstance(value, KeywordArgument))
        if (name in FUNCTIONS or name in SPLINE_FUNCTIONS) and len(values) < len(arguments):
            raise InputError(f"{name} takes only positional arguments. Remove their names.")
        if name in VARIADIC_FUNCTIONS and len(values) > 2:
            return reduce(lambda left, right: FunctionCall(name, (left, right)), values)
        return FunctionCall(name, values)


@cache
def _build_parser() -> Lark:
    return Lark(_GRAMMAR, start="disjunction", parser="lalr", transformer=_ExpressionTransformer())


def _format_syntax_error(text: str, error: UnexpectedInput) -> str:
    """Return a message that gives the position of `error` in `text`, and the likely fix."""
    if not text.strip():
        return "the expression is empty. Give a number or a formula."
    token = getattr(error, "token", None)
    excerpt = text if len(text) <= 80 else f"{text[:77]}..."
    if text.count("(") != text.count(")"):
        missing = ")" if text.count("(") > text.count(")") else "("
        return f"the parentheses of \"{excerpt}\" do not balance. A '{missing}' is missing."
    if token is not None and token.type == "$END":
        return f'"{excerpt}" ends unexpectedly. Complete the expression.'
    position = error.pos_in_stream or 0
    unexpected = str(token) if token is not None else text[position]
    if token is not None and token.type == "COMPARE":
        fix = "For a range, write between(x, low, high)."
    elif unexpected == "=":
        fix = "To compare, write ==."
    else:
        fix = "Write * to multiply, and put `backticks` around a name with spaces or symbols."
    return f"unexpected '{unexpected[:30]}' at character {position + 1} of \"{excerpt}\". {fix}"
