"""The numbers that stand for steps and slopes in a certificate."""

SLOPE_STEPS = 64
"""The slope of a line below a ReLU is stored in these parts of 1."""

CLOSE, SPLIT, INTERVALS, CLIP, VALUES, UNITS, ATOM, NARROW, KEEP, SUM, EXACT = range(11)
"""The steps."""
CHORD, TANGENT, GIVEN = range(3)
"""The slopes of a line along a curve."""
