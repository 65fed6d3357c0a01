"""The relaxation's sizes and penalties for each sort of domain. No verdict's soundness depends on them."""

import math
from typing import NamedTuple


class Settings(NamedTuple):
    """How many lines and columns the relaxation gets, and the penalties of its two sorts of constraint."""

    first_lines: int
    """Each inequality is paired only with the atoms, the cuts, and so many of the most important lines."""
    most_lines: int
    input_priority: float
    """A factor on the importance of an input's two bounds, as lines."""
    most_rank: int
    pair_penalty: float
    """It is shared out over the root of the number of pairs."""
    moment_penalty: float


ON_BOX = Settings(160, 3072, math.inf, most_rank=64, pair_penalty=100.0, moment_penalty=3.0)
ON_POLYTOPE = Settings(300, 1200, 0.01, most_rank=24, pair_penalty=300.0, moment_penalty=6.0)
"""On a grid, most inputs' bounds say little, and the voltages vary along few directions."""
