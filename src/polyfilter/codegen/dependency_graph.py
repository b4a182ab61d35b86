"""Which random quantities of a model depend on each other, given the parameters that are zero."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from polyfilter.codegen.ir import (
    Check,
    Compute,
    Constant,
    Draw,
    Instruction,
    ModelIR,
    Parameter,
    Section,
    Temporary,
    Value,
    Variable,
    list_arguments,
)
from polyfilter.codegen.operations import Opcode

type Node = int | tuple[int, int]
"""A variable's index, or the indices of a section and of a temporary in it."""

# The result is 0 if any of these arguments is.
_ABSORBING_ARGUMENTS: dict[Opcode | str, tuple[int, ...]] = {
    **dict.fromkeys((Opcode.MULTIPLY, Opcode.MULTIPLY_ABS, Opcode.AND), (0, 1)),
    **dict.fromkeys((Opcode.DIVIDE, Opcode.FRACTION, Opcode.LIMIT_TO_AVAILABLE), (0,)),
    **dict.fromkeys(("binomial", "departures"), (0, 1)),
    "poisson": (0,),
}
# The result is 0 if all the arguments are.
_ZERO_PRESERVING = frozenset(
    {Opcode.COPY, Opcode.NEGATE, Opcode.ADD, Opcode.SUBTRACT, Opcode.ADD_PRODUCT, Opcode.MIN}
    | {Opcode.MAX, Opcode.ABS, Opcode.SQRT, Opcode.SQUARE, Opcode.CUBE, Opcode.ROUND, "normal"}
)


class DependencyGraph:
    """The data flow of `ir` between its random values, with the `zero_parameters` at 0.

    A value is random if it depends on a draw, or on one of the `random_variables`. The others are
    equal in all particles, so they connect nothing. `state_variables` are the indices of those
    that persist between steps.
    """

    def __init__(
        self, ir: ModelIR, zero_parameters: Collection[int], random_variables: Iterable[int] = ()
    ) -> None:
        self._zero_parameters = zero_parameters
        self._sources: dict[Node, list[Node]] = defaultdict(list)
        self._draws: list[Node] = list(random_variables)
        reports = ir.report_observed, ir.report_unobserved
        for index, section in enumerate((ir.initialise, ir.step, *reports, *ir.log_densities)):
            self._add_section(index, section)
        self.state_variables = {
            variable.index for variable in (*ir.initialise.stores, *ir.step.stores)
        }
        self._random_nodes = _find_reachable(self._draws, _reverse_edges(self._sources))
        self._sources = {
            node: [source for source in sources if source in self._random_nodes]
            for node, sources in self._sources.items()
        }

    def is_random(self, variable: int) -> bool:
        """Return whether variable number `variable` can differ between particles."""
        return variable in self._random_nodes

    def label_components(self, variables: Collection[int]) -> dict[int, int]:
        """Return a label for each random one of `variables`. Different labels are independent."""
        used = _find_reachable(variables, self._sources)
        sources = {node: self._sources.get(node, []) for node in used}
        neighbours = _reverse_edges(sources)
        for node, nodes in sources.items():
            neighbours[node] += nodes
        labels: dict[Node, int] = {}
        random_variables = list(filter(self.is_random, variables))
        for variable in random_variables:
            if variable not in labels:
                labels |= dict.fromkeys(_find_reachable([variable], neighbours), variable)
        return {variable: labels[variable] for variable in random_variables}

    def find_ancestors(self, variables: Iterable[int], leaves: Collection[int] = ()) -> set[int]:
        """Return `variables` and the random variables that they depend on, up to any `leaves`."""
        nodes = _find_reachable(variables, self._sources, leaves)
        return {node for node in nodes if isinstance(node, int)}

    def _add_section(self, section_index: int, section: Section) -> None:
        """Add the edges of `section`, apart from those through a value that is always 0."""
        zeros: set[Value] = set()

        def is_zero(value: Value) -> bool:
            """Return whether `value` is known to be 0."""
            if isinstance(value, Constant):
                return value.number == 0
            if isinstance(value, Parameter):
                return value.index in self._zero_parameters
            return value in zeros

        def list_nodes(values: Iterable[Value]) -> list[Node]:
            """Return the nodes of the variables and nonzero temporaries among `values`."""
            return [
                value.index if isinstance(value, Variable) else (section_index, value.index)
                for value in values
                if isinstance(value, Variable | Temporary) and value not in zeros
            ]

        for instruction in section.instructions:
            if isinstance(instruction, Check):
                continue
            arguments = list_arguments(instruction)
            used = _select_used_arguments(instruction, list(map(is_zero, arguments)))
            if used is None:
                zeros.add(instruction.result)
                continue
            node = section_index, instruction.result.index
            self._sources[node] = list_nodes(arguments[index] for index in used)
            if isinstance(instruction, Draw):
                self._draws.append(node)
        for variable, value in section.stores.items():
            self._sources[variable.index] += list_nodes([value])


def _select_used_arguments(instruction: Instruction, is_zero: list[bool]) -> Iterable[int] | None:
    """Return the indices of the arguments that affect the result, or None if that is always 0."""
    operation: Opcode | str | None = None
    if isinstance(instruction, Compute | Draw):
        operation = (
            instruction.opcode if isinstance(instruction, Compute) else instruction.distribution
        )
    if any(is_zero[index] for index in _ABSORBING_ARGUMENTS.get(operation or "", ())):
        return None
    if operation in _ZERO_PRESERVING and all(is_zero):
        return None
    if operation is Opcode.ADD_PRODUCT and any(is_zero[1:]):
        return None if is_zero[0] else [0]
    if operation is Opcode.SELECT and is_zero[0]:
        return None if is_zero[2] else [2]
    return range(len(is_zero))


def _reverse_edges(edges: Mapping[Node, list[Node]]) -> dict[Node, list[Node]]:
    """Return the adjacency lists of the graph `edges` with every edge reversed."""
    reversed_edges: dict[Node, list[Node]] = defaultdict(list)
    for node, targets in edges.items():
        for target in targets:
            reversed_edges[target].append(node)
    return reversed_edges


def _find_reachable(
    roots: Iterable[Node], edges: Mapping[Node, list[Node]], leaves: Collection[Node] = ()
) -> set[Node]:
    """Return the nodes that `edges` lead to from `roots`, without going beyond `leaves`."""
    reached = set(roots)
    stack = list(reached)
    while stack:
        for node in edges.get(stack.pop(), ()):
            if node not in reached:
                reached.add(node)
                if node not in leaves:
                    stack.append(node)
    return reached
