"""Non-negative stocks, implemented by limiting the flows that drain them."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from polyfilter.codegen.expressions import (
    Expression,
    FunctionCall,
    NameReference,
    combine_terms_pairwise,
    list_referenced_names,
)
from polyfilter.codegen.templates import fill_template
from polyfilter.io.imported.intermediate_model import IntermediateModel, iterate_signed_terms


class _Term(NamedTuple):
    """An inflow or outflow of a stock. A transfer has another stock at its opposite end."""

    rate: Expression
    is_inflow: bool
    is_transfer: bool
    may_drain: bool
    is_limited: bool


def limit_non_negative_stocks(
    model: IntermediateModel, limits_boundary_flows: bool, integer_flows: Collection[str]
) -> None:
    """Limit flows so that `model.non_negative_stocks` stop at 0, and transfers are conserved.

    Outflows share a stock's content in the order listed. Those that leave the model keep their
    values unless `limits_boundary_flows`, and the stock is clipped instead. `integer_flows` are
    drawn from the stock's members, and need no limit.
    """
    stocks_by_end: dict[tuple[str, bool], set[str]] = defaultdict(set)
    for stock, net_flow in model.net_flows.items():
        for is_inflow, rate in iterate_signed_terms(net_flow):
            for name in list_referenced_names(rate):
                stocks_by_end[name, is_inflow].add(stock)

    def classify_term(is_inflow: bool, rate: Expression) -> _Term:
        """Return `rate` with flags: whether it links two stocks, may drain one, and is limited."""
        name = rate.name if isinstance(rate, NameReference) else ""
        is_transfer = any(
            stocks_by_end[used, not is_inflow] for used in list_referenced_names(rate)
        )
        may_drain = name not in integer_flows and not (
            is_inflow and name in model.non_negative_flows
        )
        is_sole_outflow = not is_inflow and len(stocks_by_end[name, False]) == 1
        needs_limit = may_drain and (is_transfer or (limits_boundary_flows and is_sole_outflow))
        is_defined = name in model.variables or name in model.parameters
        return _Term(rate, is_inflow, is_transfer, may_drain, needs_limit and is_defined)

    terms_by_stock = {
        stock: [classify_term(*term) for term in iterate_signed_terms(model.net_flows[stock])]
        for stock in model.non_negative_stocks
    }
    # Negative inflows are limited last, so that they can count on inflows that are limited already.
    unbounded_stocks = {
        stock
        for limits_inflows in (False, True)
        for stock, terms in terms_by_stock.items()
        if not _limit_flows(model, stock, terms, limits_inflows)
    }
    for stock, terms in terms_by_stock.items():
        is_bounded = stock not in unbounded_stocks and not any(
            term.is_transfer and term.may_drain and not term.is_limited for term in terms
        )
        model.updates[stock] = _build_clipped_level(stock, terms, is_bounded)


def _limit_flows(
    model: IntermediateModel, stock: str, terms: list[_Term], limits_inflows: bool
) -> bool:
    """Limit either the inflows or the outflows of `stock` to what it has available.

    Returns whether each limit accounts for every other term that may drain the stock first.
    """
    pending = [term for term in terms if term.is_limited and term.is_inflow == limits_inflows]
    is_complete = True
    while pending:
        # A flow that is computed from another one must be limited after it.
        term = next(
            (term for term in pending if not _depends_on_other(model, term, pending)), pending[0]
        )
        pending.remove(term)
        assert isinstance(term.rate, NameReference)
        name, available = (
            term.rate.name,
            fill_template("stock / dt", {"stock": NameReference(stock)}),
        )
        for other in terms:
            if other is term or (limits_inflows and not other.is_inflow):
                continue
            is_earlier = other.is_limited or terms.index(other) < terms.index(term)
            if not other.is_inflow and (other in pending or not is_earlier):
                continue
            if name in model.find_dependencies([other.rate]):
                is_complete &= other in pending or not other.may_drain
            elif other in pending:
                # Its positive part is final, and the copy does not depend on its later limit.
                gain = _store_requested_rate(model, other.rate)
                available = fill_template("a + max(gain, 0)", {"a": available, "gain": gain})
            else:
                available = FunctionCall("+" if other.is_inflow else "-", (available, other.rate))
        requested = _store_requested_rate(model, term.rate)
        model.initial_forms.setdefault(name, requested)
        template = (
            "max(rate, -max(available, 0))" if limits_inflows else "min(rate, max(available, 0))"
        )
        model.variables[name] = fill_template(template, {"rate": requested, "available": available})
    return is_complete


def _depends_on_other(model: IntermediateModel, term: _Term, terms: list[_Term]) -> bool:
    """Return whether the rate of `term` is computed from the rate of another of `terms`."""
    dependencies = model.find_dependencies([term.rate])
    return any(
        other != term and dependencies.issuperset(list_referenced_names(other.rate))
        for other in terms
    )


def _store_requested_rate(model: IntermediateModel, flow: Expression) -> NameReference:
    """Move the equation of `flow` to a hidden variable, and return a reference to that variable.

    This preserves the rate before it is limited. A constant flow first becomes a variable that
    reads a renamed parameter.
    """
    assert isinstance(flow, NameReference)
    if flow.name in model.parameters:
        model.rename_parameter(flow.name, f"{flow.name} wanted")
        model.variables[flow.name] = NameReference(f"{flow.name} wanted")
    model.variables[flow.name] = copy = model.add_hidden_variable(
        model.variables[flow.name], flow.name
    )
    return copy


def _build_clipped_level(stock: str, terms: list[_Term], is_bounded: bool) -> Expression:
    """Return the update that clips `stock` at 0.

    Unless the stock `is_bounded`, transfers may overdraw it. Clipping would then create material,
    so it cancels only what flows across the model's boundary took.
    """
    level = NameReference(stock)
    if is_bounded:
        return fill_template("max(level, 0)", {"level": level})
    losses = [
        fill_template("max(-rate, 0)" if term.is_inflow else "max(rate, 0)", {"rate": term.rate})
        for term in terms
        if not term.is_transfer
    ]
    if not losses:
        return level
    values = {"level": level, "loss": combine_terms_pairwise("+", losses)}
    return fill_template("max(level, min(level + loss * dt, 0))", values)
