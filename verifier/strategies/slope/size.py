"""Keeps the memory of queries about slopes in bounds. Each direction takes a copy of the policy."""

from dataclasses import replace

from verifier.core.network import ir
from verifier.core.query.composing import substituted
from verifier.core.query.formula import nodes_of
from verifier.core.query.query import Query

MAX_COPIES, MAX_COPIED_WEIGHTS = 8, 800_000
"""A query may be past one of these, but not past both. A copied weight takes about a kilobyte to prove."""


def _products(query: Query) -> list[ir.Linear]:
    return [node for node in ir.ancestry(nodes_of(query.then, query.when)) if isinstance(node, ir.Linear)]


def weight_count(query: Query) -> int:
    return sum(node.weights.pattern.count for node in _products(query))


def why_too_large(query: Query) -> str:
    """Returns the reason for an `unknown`, or nothing if the query is within the limits."""
    total = weight_count(query)
    distinct = sum({id(node.weights): node.weights.pattern.count for node in _products(query)}.values())
    if total <= max(MAX_COPIES * distinct, MAX_COPIED_WEIGHTS):
        return ""
    return (
        f"too large: one comparison needs about {round(total / distinct)} copies of the policy, with "
        f"{total:,} weights; limit each slope by itself, or a plain sum of them, which takes one copy"
    )


def detached(query: Query) -> Query:
    """Copies a query onto a new input, so that what is cached of its lowering goes when the copy does."""
    input = ir.Input(size=query.input.size)
    then, when = substituted([query.then, query.when], {query.input: input})
    return replace(query, input=input, then=then, when=when)
