"""Bounds by a semidefinite relaxation, for networks with too many inputs to split.

`residuals`, `program`, `solver` and `bound`, to be read in that order, find the operands of a *Quadratic*
proof step. They need not be right, since the checker's own code works out the bound. `refutation` and
`maximum` draw a verdict or a bracket from it. Without a certificate they are trusted, as are the bounds on
the neurons that they start from.
"""
