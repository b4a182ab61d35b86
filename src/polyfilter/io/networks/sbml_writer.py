"""Writing of networks in SBML Level 3 Qualitative Models (SBML-qual)."""

import re
from itertools import count
from xml.etree.ElementTree import Element, SubElement

from polyfilter.boolean.network import And, Constant, Formula, Gene, Network, Not, Or
from polyfilter.io.networks.xml_export import (
    collect_edge_signs,
    format_xml_document,
    list_export_formulas,
)

_ROOT_ATTRIBUTES = {
    "xmlns": "http://www.sbml.org/sbml/level3/version1/core",
    "xmlns:qual": "http://www.sbml.org/sbml/level3/version1/qual/version1",
    "level": "3",
    "version": "1",
    "qual:required": "true",
}
_MATHML_NAMESPACE = "http://www.w3.org/1998/Math/MathML"


def format_sbml(network: Network, source: str) -> str:
    """Return the SBML-qual text of `network`, with one transition for each gene.

    A gene whose name is not a valid id gets a serial one, which `read_sbml` replaces by the name.
    """
    formulas, names = list_export_formulas(network, source), set(network.genes)
    serial_ids = (text for number in count(1) if (text := f"node_{number}") not in names)
    ids = [
        gene if re.fullmatch(r"[A-Za-z_]\w*", gene, re.ASCII) else next(serial_ids)
        for gene in network.genes
    ]
    root, compartment = Element("sbml", _ROOT_ATTRIBUTES), next(serial_ids)
    model = SubElement(root, "model")
    compartments = SubElement(model, "listOfCompartments")
    SubElement(compartments, "compartment", id=compartment, constant="true")
    species = _add_element(model, "listOfQualitativeSpecies")
    transitions = _add_element(model, "listOfTransitions")
    for gene, target, formula in zip(network.genes, ids, formulas, strict=True):
        attributes = {"compartment": compartment, "constant": "false", "maxLevel": "1"}
        _add_element(species, "qualitativeSpecies", id=target, name=gene, **attributes)
        _add_transition(_add_element(transitions, "transition"), target, formula, ids)
    return format_xml_document(root)


def _add_element(parent: Element, tag: str, **attributes: str) -> Element:
    """Append and return an element whose `tag` and `attributes` are in the qual namespace."""
    qualified = {f"qual:{name}": value for name, value in attributes.items()}
    return SubElement(parent, f"qual:{tag}", qualified)


def _add_transition(transition: Element, target: str, formula: Formula, ids: list[str]) -> None:
    """Fill `transition` with the inputs, the output `target` and the terms of `formula`."""
    if signs := collect_edge_signs(formula):
        inputs = _add_element(transition, "listOfInputs")
        for gene, sign in signs.items():
            _add_element(
                inputs, "input", qualitativeSpecies=ids[gene], transitionEffect="none", sign=sign
            )
    outputs = _add_element(transition, "listOfOutputs")
    _add_element(outputs, "output", qualitativeSpecies=target, transitionEffect="assignmentLevel")
    terms = _add_element(transition, "listOfFunctionTerms")
    _add_element(terms, "defaultTerm", resultLevel=str(int(formula == Constant(True))))
    if not isinstance(formula, Constant):
        term = _add_element(terms, "functionTerm", resultLevel="1")
        _add_math(SubElement(term, "math", xmlns=_MATHML_NAMESPACE), formula, ids)


def _add_math(parent: Element, formula: Formula, ids: list[str]) -> None:
    """Append `formula` to `parent` as MathML, in which a gene is a test that its level is 1."""
    match formula:
        case Constant(value):
            SubElement(parent, "true" if value else "false")
        case And(()) | Or(()):
            _add_math(parent, Constant(isinstance(formula, And)), ids)
        case Gene(index):
            SubElement(comparison := SubElement(parent, "apply"), "eq")
            SubElement(comparison, "ci").text = ids[index]
            SubElement(comparison, "cn", type="integer").text = "1"
        case Not(operand):
            SubElement(negation := SubElement(parent, "apply"), "not")
            _add_math(negation, operand, ids)
        case And(operands) | Or(operands):
            operation = SubElement(parent, "apply")
            SubElement(operation, "and" if isinstance(formula, And) else "or")
            for operand in operands:
                _add_math(operation, operand, ids)
