"""Bounds by a semidefinite relaxation, for networks with too many inputs to split.

Nothing here is trusted: it finds the operands of a *Quadratic* proof step, and the checker's own code works
out the bound. Read `residuals`, `program`, `solver`, `bound` and `refutation`, in that order.
"""
