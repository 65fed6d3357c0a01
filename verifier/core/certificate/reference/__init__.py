"""The reference checker: a plain implementation of docs/internals/certificate-format.md, for auditors.

It computes in exact rationals, and in ball arithmetic for smooth activations, so it needs no analysis of
rounding errors. It uses no compiled code of ours, and shares only the statement and the file format with the
compiled checker.

Read it in this order: `branch` (what is known), `rules` (one function for each proof rule), `relaxation`,
`smooth`, `intervals` and `bounds` (the bounds that the rules use), `exact` (leaves closed without slack),
`operands` and `traversal`.
"""
