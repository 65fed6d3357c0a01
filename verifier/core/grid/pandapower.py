"""Reads a pandapower file as the grid that `pandapower.runpp` would solve, without pandapower."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from flint import acb, arb, fmpq

from verifier.core.grid import pandapower_branches as circuits
from verifier.core.grid.grid import Branches, Bus, Element, Grid, Rating, Slack
from verifier.core.grid.pandapower_branches import SIDES, Circuit
from verifier.core.grid.pandapower_json import Net, Row, is_number, shown
from verifier.core.grid.pandapower_net import read_net
from verifier.core.network.rationals import high_precision
from verifier.runtime.errors import BadInputError

PARAMETER_ERROR = 2.0**-52
"""Soundness: no complex number of the grid is further from its formula's value than this share of it."""
_END_COLUMNS = {
    "line": ("from_bus", "to_bus"),
    "trafo": ("hv_bus", "lv_bus"),
    "trafo3w": ("hv_bus", "mv_bus", "lv_bus"),
    "impedance": ("from_bus", "to_bus"),
}
_SWITCHED = {"l": "line", "t": "trafo", "t3": "trafo3w"}
_OUT, _UNSUPPLIED = "is out of service", "has no connection to an ext_grid"

Key = TypeVar("Key")
Point = int | tuple[str, int, str]
"""A bus, or else an open end or a star point: its element's table and index, and which it is."""


class _Link(NamedTuple):
    row: Row
    loading: str
    """The quantity's name."""
    start: Point
    end: Point
    circuit: Circuit


def read_grid(path: Path) -> Grid:
    """Reads a file of `pandapower.to_json`. Whatever is in service and has no model is refused."""
    warnings: list[str] = []
    try:
        with high_precision:
            return _Reader(read_net(path, warnings), warnings).grid()
    except BadInputError as error:
        raise BadInputError(error.problem, path) from None


class _Reader:
    def __init__(self, net: Net, warnings: list[str]) -> None:
        self.net, self.warnings = net, warnings
        self.missing: dict[str, str] = {}
        self.buses = {row.number: row for row in net.rows("bus")}
        self.open_ends: set[Point] = set()
        self.resistive_switches: list[Row] = []
        self.joined = self._read_switches()
        """For each bus in service, the first of those that closed switches join it to."""
        self.nodes: dict[Point, int] = {}
        """The number of each point that is supplied."""

    def grid(self) -> Grid:
        """Builds the grid from the buses that an external grid feeds."""
        links = [link for table in _END_COLUMNS for link in self._links(table)] + list(self._switch_links())
        feeding = {self.joined.get(self._bus(row, "bus")) for row in self._in_service("ext_grid")}
        points = [*self.joined.values(), *(end for link in links for end in (link.start, link.end))]
        first = _components(points, ((link.start, link.end) for link in links))
        fed = {first[point] for point in feeding if point is not None}
        if not fed:
            raise BadInputError("no ext_grid is in service at a bus that is, so the grid has no slack")
        self.nodes = {point: node for node, point in enumerate(p for p in first if first[p] in fed)}
        branches, ratings = self._branches(links)
        buses = {bus: self.nodes[point] for bus, point in self.joined.items() if point in self.nodes}
        for bus in sorted(self.buses.keys() - buses):
            self.missing[f"vm_{bus}"] = f"{self.buses[bus]} {_UNSUPPLIED if bus in self.joined else _OUT}"
        if cut_off := [bus for bus in self.joined if bus not in buses]:
            more = f", nor have {len(cut_off) - 1} more" if len(cut_off) > 1 else ""
            self.warnings.append(f"{self.buses[cut_off[0]]} {_UNSUPPLIED}{more}; what is there is left out")
        return Grid(
            shunts=np.array(self._shunts(), np.complex128),
            branches=branches,
            slacks=self._slacks(),
            loads=self._elements("load"),
            sgens=self._elements("sgen"),
            fixed=self._elements("storage") + self._elements("motor") + self._elements("ward"),
            buses=buses,
            ratings=ratings,
            missing=self.missing,
            details={bus: _details(self.buses[bus]) for bus in buses},
            warnings=tuple(self.warnings),
            net=self.net,
        )

    def _in_service(self, table: str) -> Iterator[Row]:
        return (row for row in self.net.rows(table) if row.flag("in_service"))

    def _bus(self, row: Row, column: str) -> int:
        if (bus := row.whole(column)) not in self.buses:
            raise row.refusal(f"its {column} is {bus}, and there is no such bus")
        return bus

    def _kv(self, bus: int) -> fmpq:
        return self.buses[bus].positive("vn_kv")

    def _read_switches(self) -> dict[int, int]:
        live, pairs = dict.fromkeys(sorted(row.number for row in self._in_service("bus"))), []
        for row in self.net.rows("switch"):
            if (kind := row.cells.get("et")) not in ("b", *_SWITCHED):
                raise row.refusal(f"et must be b, l, t or t3, but it is {shown(kind)}")
            if kind != "b" and not row.flag("closed"):
                self.open_ends.add(self._switched_end(row, _SWITCHED[kind]))
            elif kind == "b" and row.flag("closed"):
                one, other = self._bus(row, "bus"), self._bus(row, "element")
                if one not in live or other not in live:
                    continue
                if self._kv(one) != self._kv(other):
                    raise row.refusal(f"it joins the buses {one} and {other}, whose vn_kv differ")
                if row.exact("z_ohm") > 0:
                    self.resistive_switches.append(row)
                else:
                    pairs.append((one, other))
        return _components(live, pairs)

    def _switched_end(self, switch: Row, table: str) -> Point:
        number, bus = switch.whole("element"), switch.whole("bus")
        cells = self.net.tables[table].get(number, {})
        if not (columns := [column for column in _END_COLUMNS[table] if cells.get(column) == bus]):
            raise switch.refusal(f"there is no {table} {number} with an end at bus {bus}")
        return table, number, columns[0]

    def _end(self, row: Row, column: str) -> Point | None:
        """Finds where a branch ends, or None if that takes it out of service.

        Behind an open switch it stays energised from its other end. So does a line at a bus that is out of
        service, but no other kind of branch.
        """
        own, bus = (row.table, row.number, column), self._bus(row, column)
        if own in self.open_ends:
            return None if self.net.options["neglect_open_switch_branches"] else own
        return self.joined.get(bus, own if row.table == "line" else None)

    def _links(self, table: str) -> Iterator[_Link]:
        for row in self.net.rows(table):
            name = f"loading_{table}_{row.number}"
            names = [f"{name}_{side}" for side in SIDES] if table == "trafo3w" else [name]
            if not row.flag("in_service"):
                self.missing.update(dict.fromkeys(names, f"{row} {_OUT}"))
                continue
            ends = [self._end(row, column) for column in _END_COLUMNS[table]]
            pairs, star = [(ends[0], ends[1])], (table, row.number, "star point")
            if table == "trafo3w":
                pairs = [(ends[0], star), (star, ends[1]), (star, ends[2])]
            for loading, (start, end), circuit in zip(names, pairs, self._circuits(row), strict=True):
                if start is None or end is None:
                    self.missing[loading] = f"{row} is disconnected"
                else:
                    yield _Link(row, loading, start, end, circuit)

    def _circuits(self, row: Row) -> list[Circuit]:
        kv = [self._kv(self._bus(row, column)) for column in _END_COLUMNS[row.table]]
        if row.table == "trafo3w":
            return circuits.three_windings(row, kv, self.net)
        if row.table == "trafo":
            return [circuits.transformer(row, kv, self.net)]
        if row.table == "impedance":
            return [circuits.impedance(row)]
        if kv[0] != kv[1]:
            self.warnings.append(
                f"{row}: its buses' vn_kv differ, so as in pandapower it transforms the voltage"
            )
        return [circuits.line(row, kv, self.net)]

    def _switch_links(self) -> Iterator[_Link]:
        for row in self.resistive_switches:
            one, other = row.whole("bus"), row.whole("element")
            circuit = circuits.switch(row, self._kv(one), self.net)
            yield _Link(row, f"loading_switch_{row.number}", self.joined[one], self.joined[other], circuit)

    def _branches(self, links: list[_Link]) -> tuple[Branches, dict[str, Rating]]:
        ends: list[tuple[int, int]] = []
        values, ratings = [], {}
        for link in links:
            if link.start not in self.nodes:
                self.missing[link.loading] = f"{link.row} {_UNSUPPLIED}"
                continue
            row, loading, start, end, circuit = self._unlooped(link) if link.start == link.end else link
            if circuit.impedance.contains(0) or not circuit.impedance.is_finite():
                raise row.refusal("it has no impedance; replace it with a closed switch")
            if isinstance(circuit.rating, str):
                self.missing[loading] = f"{row} {circuit.rating}"
            else:
                ratings[loading] = Rating(len(ends), *(_rounded(acb(f), row).real for f in circuit.rating))
            ends.append((self.nodes[start], self.nodes[end]))
            parts = circuit.ratio, circuit.impedance, circuit.start_shunt, circuit.end_shunt
            values.append([_rounded(part, row) for part in parts])
        columns = (
            *np.array(ends, np.int64).reshape(-1, 2).T,
            *np.array(values, np.complex128).reshape(-1, 4).T,
        )
        return Branches(*(column.copy() for column in columns)), ratings

    def _unlooped(self, link: _Link) -> _Link:
        """Opens a branch whose ends are one node. Only its shunts carry current, so they are merged."""
        row, _, _, _, circuit = link
        if row.table == "trafo":
            raise row.refusal("its two sides are joined by closed switches; take it out of service")
        rating = circuit.rating if isinstance(circuit.rating, str) else (circuit.rating[0] / 2, 0)
        end = row.table, row.number, "loop"
        self.nodes[end] = len(self.nodes)
        opened = Circuit(circuit.impedance, circuit.start_shunt + circuit.end_shunt, rating=rating)
        return link._replace(end=end, circuit=opened)

    def _supplied(self, table: str) -> Iterator[tuple[Row, int]]:
        """Yields the elements that take part in the flow, each with its node."""
        for row in self.net.rows(table):
            if not row.flag("in_service"):
                self.missing[f"{table}_{row.number}"] = f"{row} {_OUT}"
            elif (point := self.joined.get(self._bus(row, "bus"))) in self.nodes:
                yield row, self.nodes[point]
            else:
                self.missing[f"{table}_{row.number}"] = f"{row} {_UNSUPPLIED}"

    def _slacks(self) -> tuple[Slack, ...]:
        slacks: dict[int, Slack] = {}
        for row, node in self._supplied("ext_grid"):
            degrees = row.exact("va_degree") if self.net.options["calculate_voltage_angles"] else 0
            angle = _rounded(acb(arb.pi() * degrees / 180), row).real
            slack = Slack(row.number, node, float(row.positive("vm_pu")), angle)
            first = slacks.setdefault(node, slack)
            if (first.magnitude, first.angle) != (slack.magnitude, slack.angle):
                raise row.refusal(f"it is joined to ext_grid {first.number}, which sets another voltage")
        return tuple(slacks.values())

    def _elements(self, table: str) -> tuple[Element, ...]:
        return tuple(
            Element(row.number, row.name, node, _rounded(_power(row), row))
            for row, node in self._supplied(table)
        )

    def _shunts(self) -> list[complex]:
        """Sums the admittances at each node, in fractions, since a capacitor may cancel a reactor."""
        parts: dict[int, list[tuple[Row, fmpq, fmpq]]] = defaultdict(list)
        for row, node in self._supplied("shunt"):
            ratio = self._kv(row.whole("bus")) / row.positive("vn_kv") if row.has("vn_kv") else 1
            scale = row.exact("step") * ratio**2
            parts[node].append((row, row.exact("p_mw") * scale, row.exact("q_mvar") * scale))
        for row, node in self._supplied("ward"):
            parts[node].append((row, row.exact("pz_mw"), row.exact("qz_mvar")))
        shunts = [0j] * len(self.nodes)
        for node, found in parts.items():
            rows, active, reactive = zip(*found, strict=True)
            shunts[node] = _rounded(acb(sum(active), -sum(reactive)), rows[0])
        return shunts


def _power(row: Row) -> acb:
    """Finds the constant power that an element puts into the grid."""
    if row.table == "ward":
        return -acb(row.exact("ps_mw"), row.exact("qs_mvar"))
    if row.table == "motor":
        share = row.exact("loading_percent") * row.exact("scaling") / row.positive("efficiency_percent")
        active, factor = row.exact("pn_mech_mw") * share, row.positive("cos_phi")
        if factor > 1:
            raise row.refusal("cos_phi must be at most 1")
        return -acb(active, abs(active) * arb(1 / factor**2 - 1).sqrt())
    return (
        acb(row.exact("p_mw"), row.exact("q_mvar"))
        * row.exact("scaling")
        * (1 if row.table == "sgen" else -1)
    )


def _rounded(value: acb, row: Row) -> complex:
    """Rounds a ball to float64. A part that may be zero becomes zero."""
    nearest = complex(*(0.0 if part.contains(0) else float(part.mid()) for part in (value.real, value.imag)))
    if not abs(value - acb(nearest)) <= abs(value) * PARAMETER_ERROR:
        raise row.refusal("its parameters are too extreme to compute with; check their units")
    return nearest


def _components(points: Iterable[Key], pairs: Iterable[tuple[Key, Key]]) -> dict[Key, Key]:
    """Finds, for each point in the given order, the first that it is connected to."""
    neighbours: dict[Key, list[Key]] = {point: [] for point in points}
    for one, other in pairs:
        neighbours[one].append(other)
        neighbours[other].append(one)
    first: dict[Key, Key] = {}
    for root in neighbours:
        waiting = [root]
        while waiting:
            if (point := waiting.pop()) not in first:
                first[point] = root
                waiting += neighbours[point]
    return {point: first[point] for point in neighbours}


def _details(row: Row) -> Bus:
    """Reads what only pictures and starter specs use. So a bad value is left out, and is no error."""
    low, high = row.cells.get("min_vm_pu"), row.cells.get("max_vm_pu")
    band = (float(low), float(high)) if is_number(low) and is_number(high) else None
    try:
        geo = row.cells["geo"]
        x, y, *_ = (json.loads(geo) if isinstance(geo, str) else geo)["coordinates"]
    except (KeyError, RecursionError, TypeError, ValueError):
        x = y = None
    position = (float(x), float(y)) if is_number(x) and is_number(y) else None
    return Bus(row.name, float(row.positive("vn_kv")), position, band)
