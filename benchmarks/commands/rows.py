"""What is measured. `jobs.py` has a function for each command, which takes a row's network and options."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Row:
    command: str
    variant: str
    size: str
    network: str
    options: dict = field(default_factory=dict)

    @property
    def title(self):
        return f"{self.command} {self.variant}".strip()

    @property
    def name(self):
        return f"{self.title}, {self.size}"


def sized(command, variant, *inputs, **options):
    """A small, a usual and a ten-times-larger row. Each input is a network, or options for `network`."""
    network = options.pop("network", "")
    return [
        Row(command, variant, size, own, options)
        if isinstance(own, str)
        else Row(command, variant, size, network, options | own)
        for size, own in zip(("small", "usual", "10x"), inputs, strict=True)
    ]


def counted(option, usual):
    return [{option: count} for count in (usual // 10, usual, usual * 10)]


def shapes(command, **networks):
    return [Row(command, "", shape.replace("_", "-"), network) for shape, network in networks.items()]


def on_plants(command, *variants):
    """The three sizes of each of these `PLANTS`."""
    rows = []
    for variant in variants:
        network, option, usual = PLANTS[variant]
        rows += sized(command, variant, *counted(option, usual), network=network)
    return rows


LARGE = "d37_256x256"
"""The shape of a central policy for a feeder."""
LOOP, GRID, NEAR = "of a loop", "on a grid", "near a trace"
PLANTS = {LOOP: ("d4_64x64", "steps", 100), GRID: ("d2_32x32", "buses", 100), NEAR: (LARGE, "rows", 500)}
"""The network, the option that gives the size, and its usual value."""
DEEP = "x".join(["32"] * 8)
PROVED = {
    "wide": "d3_400x300",
    "deep": f"d4_{DEEP}",
    "twenty_inputs": "d20_64x64 narrow",
    "zero_bias": "d4_64x64 unbiased",
    "tanh": "d4_64x64 tanh",
    "argmax": "d4_64x64 argmax",
    "many_inputs": f"{LARGE} close",
}
ENUMERATED = {
    "wide": "d2_400x300",
    "deep": f"d2_{DEEP}",
    "twenty_inputs": "d20_6x6",
    "zero_bias": "d4_32x32 unbiased",
    "argmax": "d3_32x32 argmax",
}
BY_PARAMETERS = "d2_8x8", "d4_64x64", "d4_210x210"
HUGE = "d4_300x300 tiny", "d4_950x950 tiny", "d4_3000x3000 tiny"
BY_REGIONS = "d2_16x16", "d3_32x32", "d3_70x70"
BY_PLANAR_REGIONS = "d2_16x16", "d2_64x64", "d2_200x200"

ROWS = [
    Row("--help", "", "small", ""),
    Row("supports", "", "small", ""),
    *sized("init", "", "d2_8x8", "d8_400x300", "d8_1200x1000"),
    *sized("init", "--trace", *counted("rows", 20_000), network=LARGE),
    *sized("init", "--grid", *counted("buses", 100), network="d2_32x32"),
    *sized("check", "", *BY_PARAMETERS),
    *shapes("check", **PROVED),
    Row("check", "with wide margins", "many-inputs", f"{LARGE} close", {"margin": 1.5}),
    *sized("check", "of many properties", *counted("properties", 200), network="d4_32x32"),
    *sized("check", "of violated ones", *counted("properties", 200), network="d4_32x32", violated_every=1),
    *on_plants("check", LOOP, GRID, NEAR),
    Row("check", LOOP, "many-inputs", LARGE, {"steps": 100}),
    *sized("check", "of a huge model", *HUGE, properties=1, margin=200),
    *sized("pytest", "", *counted("properties", 50), network="d4_32x32"),
    *sized("bounds", "", *BY_PARAMETERS),
    *shapes("bounds", **PROVED),
    *on_plants("bounds", GRID, NEAR),
    *sized("regions", "", "d2_16x16", "d4_32x32", "d4_57x57"),
    *shapes("regions", **ENUMERATED),
    *sized("regions", "-o .json", *BY_REGIONS, output="tree.json"),
    *sized("graph", "", *BY_REGIONS),
    *shapes("graph", **ENUMERATED),
    *sized("graph", "-o .graphml", *BY_PLANAR_REGIONS, output="graph.graphml"),
    *sized("graph", "-o .html", *BY_PLANAR_REGIONS, picture="graph.html"),
    *sized("graph", "-o .png", *BY_PLANAR_REGIONS, picture="graph.png"),
    *sized("graph", "--trace", *counted("rows", 100_000), network="d3_32x32"),
    *sized("graph", "--trace, scanned", *counted("rows", 10_000), network=LARGE),
    *sized("graph", "on random lines", "d4_16x16 tanh", "d8_64x64 tanh", "d8_210x210 tanh"),
    *shapes("graph", many_inputs=LARGE),
    *sized("explain", "", *BY_PARAMETERS),
    *shapes("explain", wide="d3_400x300", twenty_inputs="d20_64x64", many_inputs=LARGE),
    *sized("distill", "", *counted("samples", 100_000), network="d3_32x32 argmax"),
    *shapes("distill", continuous="d3_32x32"),
    *sized("diff", "", "d2_8x8", "d3_64x64", "d3_210x210"),
    *shapes("diff", deep=f"d3_{DEEP}", tanh="d3_64x64 tanh", argmax="d3_64x64 argmax"),
    *shapes("diff", many_inputs=f"{LARGE} close"),
    *on_plants("diff", NEAR),
    *sized("repair", "", *BY_PARAMETERS),
    *shapes("repair", many_inputs=f"{LARGE} close"),
    *on_plants("monitor", NEAR),
    *sized("audit", "", *BY_PLANAR_REGIONS),
    *on_plants("audit", LOOP, GRID, NEAR),
    *sized("recheck", "", *counted("properties", 20), network="d4_16x16"),
    *on_plants("recheck", LOOP, GRID, NEAR),
    *sized("smtlib", "", *BY_PARAMETERS),
    *sized("vnnlib", "", *BY_PARAMETERS),
    *sized("vnnlib", "--instances", *counted("instances", 100), network="d4_32x32"),
    *sized("verify", "", *BY_PARAMETERS),
]

LONG_ROWS = [
    Row("regions", "", "long", "d4_64x64"),
    Row("graph", "", "long", "d4_40x40"),
    Row("check", "", "long", "d7_64x64x64", {"properties": 4, "margin": 0.1}),
    Row("bounds", "", "long", "d6_64x64x64"),
    Row("diff", "", "long", "d4_160x160"),
    Row("check", "of many properties", "long", "d4_32x32", {"properties": 1000}),
    Row("recheck", "", "long", "d7_64x64x64", {"properties": 4, "margin": 0.1}),
    Row("check", LOOP, "long", LARGE, {"steps": 1000}),
    Row("check", GRID, "long", "d2_32x32", {"buses": 300}),
    Row("check", NEAR, "long", LARGE, {"rows": 5000}),
    Row("graph", "--trace, scanned", "long", LARGE, {"rows": 100_000}),
    Row("repair", "", "long", "d4_210x210"),
    Row("audit", "", "long", "d7_64x64x64", {"properties": 4, "margin": 0.1}),
    Row("audit", GRID, "long", "d2_32x32", {"buses": 100}),
    Row("recheck", NEAR, "long", LARGE, {"rows": 2000}),
    Row("distill", "", "long", "d3_32x32 argmax", {"samples": 500_000}),
]
"""Jobs of over a second, for one core against two."""
