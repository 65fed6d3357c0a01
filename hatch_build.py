"""Adds plotly.js to the package as it is built.

The file comes from the plotly package, whose other 65 MB need then not be installed.
"""

import shutil
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

TARGET = "verifier/report/browser/plotly.min.js"


class AddPlotly(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        source = str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js"))
        if version == "editable":  # It runs from the checkout, in which git ignores the copy.
            shutil.copyfile(source, Path(self.root, TARGET))
        else:
            build_data["force_include"][source] = TARGET
