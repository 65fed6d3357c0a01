"""`verifier compile`. `make test` runs the command itself before any test."""

import re
import tomllib
from pathlib import Path

from llvmlite import binding

from verifier import compiling

ROOT = Path(__file__).parents[2]


def test_the_key_is_steady_but_differs_between_processors(monkeypatch):
    key = compiling.cache_key()
    assert compiling.cache_key() == key
    monkeypatch.setattr(binding, "get_host_cpu_name", lambda: "another")
    assert compiling.cache_key() != key


def test_a_wheel_has_each_example_that_is_run():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    shipped = settings["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    named = re.findall(r'"([\w/]+\.(?:yaml|onnx|csv))"', Path(compiling.__file__).read_text("utf-8"))
    specs = [ROOT / "specs" / name for name in named if name.endswith(".yaml")]
    models = [
        name for spec in specs for name in re.findall(r"\.\./models/(\S+\.\w+)", spec.read_text("utf-8"))
    ]
    assert len(specs) >= 4
    assert {Path(name).name for name in named + models} <= {Path(name).name for name in shipped}
