"""What the XML formats of networks share: valid text, and the signs of edges."""

import re
from xml.etree import ElementTree

from polyfilter.boolean.network import And, Constant, Formula, Gene, Network, Not, Or, Threshold
from polyfilter.errors import InputError
from polyfilter.io.networks.thresholds import build_threshold_formula

_INVALID_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def list_export_formulas(network: Network, source: str) -> list[Formula]:
    """Return every rule as a formula, after checking that XML can hold the genes' names."""
    for gene in filter(_INVALID_CHARACTER.search, network.genes):
        raise InputError(f"{source}: XML cannot hold the gene name {gene!r}. Write .bnet instead.")
    return [
        build_threshold_formula(rule, f"{source}, gene {gene}")
        if isinstance(rule, Threshold)
        else rule
        for gene, rule in zip(network.genes, network.rules, strict=True)
    ]


def collect_edge_signs(formula: Formula, is_negated: bool = False) -> dict[int, str]:
    """Return "positive", "negative" or "dual" for each gene in `formula`, by its negations."""
    match formula:
        case Constant():
            return {}
        case Gene(index):
            return {index: "negative" if is_negated else "positive"}
        case Not(operand):
            return collect_edge_signs(operand, not is_negated)
        case And(operands) | Or(operands):
            signs: dict[int, str] = {}
            for operand in operands:
                for gene, sign in collect_edge_signs(operand, is_negated).items():
                    signs[gene] = sign if signs.get(gene, sign) == sign else "dual"
            return signs


def format_xml_document(root: ElementTree.Element) -> str:
    """Return the indented text of the document `root`, with its XML declaration."""
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
