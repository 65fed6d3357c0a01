"""The numbers that stand for proof steps and slopes, as docs/internals/certificate-format.md defines them."""

UPPER_SLOPE_SCALE, LOWER_SLOPE_SCALE = 1024, 64
"""The slopes of the lines above and below a ReLU are stored as whole numbers, to be divided by these."""
SPLIT_MULTIPLIER = LOWER_SLOPE_SCALE + 1
"""In place of a lower slope: a multiple of the neuron's pre-activation follows."""
NEW_SLOPES = SPLIT_MULTIPLIER + 1
"""Likewise: all the neuron's slopes follow."""
GROUP_PARTS = 1024
"""The neuron groups of one multi-neuron bound share out this many parts."""
MAX_GROUP_SIZE, MAX_CELLS = 8, 256
MAX_CELL_NEURONS = 2**16
"""The most that one proof step's cells times its neurons may come to. Each takes a back-substitution."""
MAX_FREE, MAX_LINES, MAX_MATRIX = 2048, 8192, 2**24
"""The most free variables and lines of a quadratic step, and the most entries in one of its matrices."""

# The proof rules.
CLOSE, SPLIT, INTERVALS, CLIP, VALUES, NEURONS, ATOM, NARROW, KEEP, SUM, EXACT = range(11)
MULTI_NEURON, RADII, SPLIT_AT, LAYER_INTERVALS, UNIVARIATE, SPLIT_ROW, NEURON_BY_GROUPS, CELLS = range(11, 19)
QUADRATIC, RULE_COUNT = 19, 20
