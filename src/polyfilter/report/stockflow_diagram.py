"""The stock-and-flow diagram: stocks in topological order, with flows and observed columns."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from matplotlib.figure import Figure

from polyfilter.report.diagram_canvas import (
    BoundingBox,
    DiagramCanvas,
    LineStyle,
    choose_control_point,
    measure_text_width,
)
from polyfilter.report.figures import (
    BLUE,
    GREEN,
    GREY,
    LIGHT_GREY,
    TEXT_COLOUR,
    format_label,
    format_truncation_note,
    use_report_style,
)
from polyfilter.stockflow.equations import StockFlowEquations
from polyfilter.stockflow.model import StockFlowModel

_MAX_STOCK_COUNT, _MAX_BOUNDARY_FLOW_COUNT, _MAX_INFLUENCE_COUNT = 40, 4, 24
_PAGE_WIDTH, _ROW_HEIGHT, _BOUNDARY_FLOW_LENGTH = 760, 170, 56
_FRAME_MARGIN = 14
_FLOW_STYLE, _INFLUENCE_STYLE = (
    LineStyle(BLUE, 2.2, head="arrow"),
    LineStyle(GREY, 0.8, "dashed", "arrow"),
)


@use_report_style()
def draw_stockflow_diagram(model: StockFlowModel) -> Figure:
    """Return the diagram of the stocks, flows and rate dependencies of `model`."""
    # Stages and reporting delays add only hidden stocks.
    flows = {name: replace(flow, stages=1) for name, flow in model.flows.items()}
    layout = _StockFlowLayout(StockFlowEquations(replace(model, flows=flows, reporting={})))
    layout.draw_stocks()
    layout.draw_internal_flows()
    layout.draw_boundary_flows()
    legend = [_FLOW_STYLE.create_legend_entry("flow")] * bool(layout.valves)
    legend += [_INFLUENCE_STYLE.create_legend_entry("affects the rate")] * layout.draw_influences()
    footnote = format_truncation_note(len(layout.stocks), len(model.stocks), "stocks")
    footnote += format_truncation_note(len(layout.valves), len(model.flows), "flows")
    return layout.canvas.build_figure(
        legend, footnote + "This model has no stocks." * (not model.stocks)
    )


class _StockFlowLayout:
    """A canvas, with the bounding box of each stock and the position of each flow's valve."""

    def __init__(self, equations: StockFlowEquations) -> None:
        self.equations, self.canvas = equations, DiagramCanvas()
        self.stocks = list(equations.stocks)[:_MAX_STOCK_COUNT]
        self.internal_flows = {
            name: (flow.source, flow.target)
            for name, flow in equations.flows.items()
            if flow.source in self.stocks and flow.target in self.stocks
        }
        self.columns_by_name = defaultdict(list)
        for column, distribution in equations.observations.items():
            for name in equations.list_dependencies([distribution]):
                self.columns_by_name[name].append(column)
        self.boxes: dict[str | None, BoundingBox] = {}
        self.valves: dict[str, complex] = {}

    def draw_stocks(self) -> None:
        """Draw the stocks of each component in a frame below the last, and then any others."""
        remaining, top = dict.fromkeys(self.stocks), 0.0
        for title, members in (*self.equations.model.diagram.items(), ("", self.stocks)):
            if not (stocks := [name for name in dict.fromkeys(members) if name in remaining]):
                continue
            for name in stocks:
                del remaining[name]
            self._draw_stock_rows(stocks, top)
            bottom = max(self.boxes[name].centre.imag for name in stocks)
            if title:
                self._draw_frame(title, stocks, top, bottom)
            top = bottom + self._get_row_height() + 2 * _FRAME_MARGIN

    def _draw_stock_rows(self, stocks: list[str], top: float) -> None:
        """Draw `stocks` from `top` in columns by rank, reversing direction at the page width."""
        width = max(56, *(self._measure_label_width(name, 10.5) + 18 for name in self.stocks))
        column_pitch = width + max(
            [76, *(self._measure_label_width(name, 9) + 26 for name in self.internal_flows)]
        )
        columns_per_line = max(int(_PAGE_WIDTH // column_pitch) + 1, 2)
        flows = [ends for ends in self.internal_flows.values() if set(ends) <= set(stocks)]
        ranks = _compute_stock_ranks(stocks, flows)
        count_by_rank, drawn_count_by_rank = Counter(ranks.values()), Counter[int]()
        for name in stocks:
            line, column = divmod(ranks[name], columns_per_line)
            row_offset = sum(
                max(
                    count_by_rank[rank] for rank in range(first_rank, first_rank + columns_per_line)
                )
                for first_rank in range(0, line * columns_per_line, columns_per_line)
            )
            column = columns_per_line - 1 - column if line % 2 else column
            position = complex(
                column * column_pitch,
                top + (row_offset + drawn_count_by_rank[ranks[name]]) * self._get_row_height(),
            )
            drawn_count_by_rank[ranks[name]] += 1
            self.boxes[name] = BoundingBox(position, width, 38)
            self.canvas.draw_box(self.boxes[name], "#eaf2fa", BLUE, 3)
            data_label = self._format_data_label(name)
            self.canvas.draw_text(position - 6j * bool(data_label), format_label(name), size=10.5)
            if data_label:
                self.canvas.draw_text(position + 9j, data_label, size=8, colour=GREEN)

    def _draw_frame(self, title: str, stocks: list[str], top: float, bottom: float) -> None:
        """Draw a background box with `title` around `stocks`, in rows from `top` to `bottom`."""
        boxes, label = [self.boxes[name] for name in stocks], format_label(title, 30)
        label_width = measure_text_width(label) + 2 * _FRAME_MARGIN
        left = min(box.centre.real - box.width / 2 for box in boxes) - label_width
        right = max(box.centre.real + box.width / 2 for box in boxes) + 2 * _FRAME_MARGIN
        height = bottom - top + self._get_row_height() + _FRAME_MARGIN
        frame = BoundingBox(complex(left + right, top + bottom) / 2, right - left, height)
        self.canvas.draw_box(frame, "#f5f7fa", LIGHT_GREY, 8, in_background=True)
        corner = complex(left + label_width / 2, frame.centre.imag - height / 2 + _FRAME_MARGIN)
        self.canvas.draw_text(corner, label, colour=GREY)

    def draw_internal_flows(self) -> None:
        """Draw each flow between two stocks as an arrow with a labelled valve."""
        count_by_pair: Counter[frozenset[str | None]] = Counter()
        for name, endpoints in self.internal_flows.items():
            start, end = (self.boxes[stock] for stock in endpoints)
            chord, parallel_count = end.centre - start.centre, count_by_pair[frozenset(endpoints)]
            count_by_pair[frozenset(endpoints)] += 1
            midpoint, normal = start.centre + chord / 2, 1j * chord / abs(chord)
            candidates = [
                midpoint + normal * (bend + 76 * parallel_count) for bend in (0, 90, 130, 180)
            ]
            if self.equations.model.diagram:
                # A flow between components crosses others, and must not hide their labels.
                candidates += [2 * midpoint - control for control in candidates[1:]]
                candidates = [
                    control for control in candidates if self._is_clear((midpoint + control) / 2)
                ] or candidates
            control = choose_control_point(start, end, candidates, self.boxes.values())
            valve = self.valves[name] = self.canvas.draw_curve(start, end, _FLOW_STYLE, control)
            self.canvas.draw_dot(valve, 3.6, BLUE)
            self._label_flow(name, valve + 13j, 1)

    def draw_boundary_flows(self) -> None:
        """Draw inflows from outside the model above each stock, and outflows below it."""
        for stock in self.stocks:
            box = self.boxes[stock]
            for side, endpoints in ((-1, (None, stock)), (1, (stock, None))):
                names = self._list_flows_between(endpoints)[:_MAX_BOUNDARY_FLOW_COUNT]
                spacing = max(
                    (self._measure_label_width(name, 9) + 10 for name in names), default=0
                )
                for index, name in enumerate(names):
                    offset = complex(
                        (index - (len(names) - 1) / 2) * spacing, side * _BOUNDARY_FLOW_LENGTH
                    )
                    cloud = BoundingBox(box.centre + offset * 1.1, 13, 9)
                    self.canvas.draw_box(cloud, "white", GREY, 4.5)
                    start, end = (cloud, box) if side < 0 else (box, cloud)
                    self.canvas.draw_curve(start, end, _FLOW_STYLE)
                    self.valves[name] = box.centre + offset * (0.82 if side < 0 else 0.56)
                    self.canvas.draw_dot(self.valves[name], 3.6, BLUE)
                    self._label_flow(name, cloud.centre + 13j * side, side)

    def draw_influences(self) -> bool:
        """Draw arrows from stocks to the flows whose rates use them. Return whether any is drawn.

        The source stock of a flow gets no arrow.
        """
        flows = self.equations.flows
        pairs = [
            (self.boxes[stock], valve)
            for name, valve in self.valves.items()
            for stock in self.equations.list_dependencies(flows[name].expressions)
            if stock in self.boxes and stock != flows[name].source
        ]
        if len(pairs) > _MAX_INFLUENCE_COUNT:
            return False
        for box, valve in pairs:
            chord = valve - box.centre
            normal = 1j * chord / abs(chord) * (48 + 0.12 * abs(chord))
            upward_offset, end = normal if normal.imag < 0 else -normal, BoundingBox(valve, 6, 6)
            candidates = [
                box.centre + chord * 0.6 + upward_offset * scale for scale in (1, -1, 1.6, 1)
            ]
            control = choose_control_point(box, end, candidates, self.boxes.values())
            self.canvas.draw_curve(box, end, _INFLUENCE_STYLE, control)
        return bool(pairs)

    def _is_clear(self, position: complex) -> bool:
        """Return whether a valve at `position` would have its label clear of the other valves'."""
        offsets = (position - valve for valve in self.valves.values())
        return all(abs(offset.real) > 84 or abs(offset.imag) > 28 for offset in offsets)

    def _get_row_height(self) -> float:
        """Return the distance between rows of stocks, which is larger with boundary flows."""
        return (
            _ROW_HEIGHT
            if len(self.internal_flows) < len(self.equations.flows)
            else _ROW_HEIGHT / 2 + 20
        )

    def _list_flows_between(self, endpoints: tuple[str | None, str | None]) -> list[str]:
        """Return the names of the flows whose source and target are `endpoints`."""
        flows = self.equations.flows.items()
        return [name for name, flow in flows if (flow.source, flow.target) == endpoints]

    def _format_data_label(self, name: str) -> str:
        """Return the label that lists the data columns that depend on `name`, or ""."""
        columns = ", ".join(self.columns_by_name[name])
        return columns and f"data: {format_label(columns, 18)}"

    def _measure_label_width(self, name: str, size: float) -> float:
        """Return the larger width of `name`, at font `size`, and of its data label."""
        return max(
            measure_text_width(format_label(name), size),
            measure_text_width(self._format_data_label(name), 8),
        )

    def _label_flow(self, name: str, position: complex, side: int) -> None:
        """Draw the flow's `name` at `position`, and its data label below (`side` 1) or above."""
        self.canvas.draw_text(
            position, format_label(name), colour=TEXT_COLOUR, opaque_background=True
        )
        if data_label := self._format_data_label(name):
            self.canvas.draw_text(
                position + 11j * side, data_label, size=8, colour=GREEN, opaque_background=True
            )


def _compute_stock_ranks(
    stocks: list[str], internal_flows: Sequence[tuple[str | None, str | None]]
) -> dict[str, int]:
    """Return each stock's longest-path rank, ignoring the flows that close a cycle."""
    postorder: list[str] = []
    visited: set[str] = set()

    def visit_stock(stock: str) -> None:
        """Search depth first along the flows from `stock`, appending stocks to `postorder`."""
        if stock not in visited:
            visited.add(stock)
            for source, target in internal_flows:
                if source == stock and target:
                    visit_stock(target)
            postorder.append(stock)

    ranks: dict[str, int] = {}
    targets = {target for _, target in internal_flows}
    for root in sorted(stocks, key=lambda stock: stock in targets):
        previous_count = len(postorder)
        visit_stock(root)
        component = postorder[previous_count:][::-1]
        # A component that feeds an earlier one is ranked beside it, and any other after it.
        is_connected = any(
            source in component and target in ranks for source, target in internal_flows
        )
        first_rank = 0 if is_connected else max(ranks.values(), default=-1) + 1
        for stock in component:
            source_ranks = (
                ranks[source] for source, end in internal_flows if end == stock and source in ranks
            )
            ranks[stock] = max(source_ranks, default=first_rank - 1) + 1
    return ranks
