"""What `near` means to the commands that describe a policy: they cover the ranges, and follow its trace."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING

from verifier.core.spec.spec import Spec
from verifier.runtime.budget import Budget
from verifier.runtime.errors import BadInputError

if TYPE_CHECKING:
    from verifier.spec.trace import Trace


def without_near(spec: Spec) -> Spec:
    """Widens the domain to the ranges and assumptions, which regions need to be convex."""
    return spec if spec.domain.near is None else replace(spec, domain=replace(spec.domain, near=None))


def near_trace(spec: Spec, budget: Budget | None = None) -> "Trace | None":
    """Reads the trace of `near`, if there is one and it can be followed. It may lack inputs that are free."""
    if spec.near is None:
        return None
    from verifier.spec.trace import read_trace

    try:
        return read_trace(spec.near.path, spec, budget=budget)
    except BadInputError as error:
        logging.getLogger("verifier").warning("The trace of `near` is not followed: %s", error)
        return None
