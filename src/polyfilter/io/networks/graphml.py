"""GraphML with signed edges, in which each node has its `name` and its `rule` as a .bnet line."""

from xml.etree.ElementTree import Element, SubElement

from defusedxml.ElementTree import fromstring

from polyfilter.boolean.network import Network
from polyfilter.errors import InputError
from polyfilter.io.networks.bnet_writer import format_bnet
from polyfilter.io.networks.xml_export import (
    collect_edge_signs,
    format_xml_document,
    list_export_formulas,
)
from polyfilter.io.xml_validation import validate_xml
lazy from polyfilter.io.networks.rule_parser import read_rules

_NAMESPACE = "http://graphml.graphdrawing.org/xmlns"
_KEY_DOMAINS = {"name": "node", "rule": "node", "sign": "edge"}


def format_graphml(network: Network, source: str) -> str:
    """Return the GraphML text of `network`."""
    formulas = list_export_formulas(network, source)
    lines = format_bnet(Network(network.genes, tuple(formulas)), source).split("\n")[1:-1]
    root = Element("graphml", xmlns=_NAMESPACE)
    for name, domain in _KEY_DOMAINS.items():
        attributes = {"id": name, "for": domain, "attr.name": name, "attr.type": "string"}
        SubElement(root, "key", attributes)
    graph = SubElement(root, "graph", edgedefault="directed")
    for index, (gene, line) in enumerate(zip(network.genes, lines, strict=True)):
        node = SubElement(graph, "node", id=f"n{index}")
        SubElement(node, "data", key="name").text = gene
        SubElement(node, "data", key="rule").text = line
    for index, formula in enumerate(formulas):
        for regulator, sign in collect_edge_signs(formula).items():
            edge = SubElement(graph, "edge", source=f"n{regulator}", target=f"n{index}")
            SubElement(edge, "data", key="sign").text = sign
    return format_xml_document(root)


def read_graphml(content: bytes, source: str) -> Network:
    """Return the network of the nodes' rules in the GraphML `content`. Edges are not read."""
    validate_xml(content, source)
    root = fromstring(content)
    keys = {key.get("id") for key in root.iterfind("{*}key") if key.get("attr.name") == "rule"}
    lines = []
    for node in root.iterfind("{*}graph/{*}node"):
        texts = [data.text or "" for data in node.iterfind("{*}data") if data.get("key") in keys]
        if not "".join(texts).strip():
            raise InputError(
                f"{source}: the node '{node.get('id')}' has no attribute `rule`, such as "
                '"C, A & !B". Add one, or export the edges as SIF or CSV.'
            )
        lines += texts
    return read_rules("\n".join(lines), f"{source}, the nodes' rules")
