"""States one step of a tube, which is a box around the states of each step."""

from dataclasses import replace

from verifier.core.encodings.closed_loop.unrolling import Loop, Unrolling
from verifier.core.query.composing import in_range
from verifier.core.query.domain import Domain
from verifier.core.query.formula import FALSE, TRUE, all_of, negate
from verifier.core.query.query import Query
from verifier.core.spec.kinds import Aim, ClosedLoop


class BoxStep:
    """From the states in a box at step `step` to those one step on."""

    def __init__(self, loop: Loop, kind: ClosedLoop, is_last: bool, step: int, box: Domain) -> None:
        reaches, was_due = kind.aim is Aim.REACH, step >= kind.after
        self._loop, self._box, self._may_repeat = loop, box, step > 0 and was_due and not reaches
        unrolled = Unrolling(loop, 1, box)
        now, after = unrolled.steps
        goes_on = negate(now.condition) if reaches else now.condition if was_due else TRUE
        when = all_of([unrolled.assumed, TRUE if step else unrolled.start, goes_on])
        self.is_last, self.next_state = is_last, after.state
        self.stays = Query(unrolled.input, unrolled.domain, after.in_domain, when, loop.spec.arithmetic)
        self.queries = [self.stays]
        """Together they say that nothing goes wrong in this step."""
        if is_last if reaches else step + 1 >= kind.after:
            when = all_of([when, after.free_constraints])
            self.queries.append(replace(self.stays, then=after.condition, when=when))

    def leads_into(self, box: Domain | None) -> Query:
        """States that the next state is in the box. None says that no trajectory goes on."""
        inside = (in_range(box, self.next_state, i) for i in self._loop.plant.updated if box)
        return replace(self.stays, then=all_of(inside) if box else FALSE)

    def repeats_in(self, box: Domain) -> bool:
        """Tells whether the next box lies in this one, so that this step's queries cover all later steps."""
        return self._may_repeat and is_within(box, self._box)


def is_within(inner: Domain, outer: Domain) -> bool:
    ends = zip(outer.lower, inner.lower, inner.upper, outer.upper, strict=True)
    return all(a <= b and c <= d for a, b, c, d in ends)
