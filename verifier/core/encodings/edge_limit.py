"""The encoding of `max_jump` and `max_cosine_distance`.

Only a limit on the jumps of a continuous output has a plan. Any other verdict rests on the neighbourhood
graph, for which there is no certificate.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from verifier.core.certificate.format import RejectedError
from verifier.core.encodings.encoding import Encoding, Obligation
from verifier.core.encodings.plan import Plan, Witness
from verifier.core.network.derivative import first_jump
from verifier.core.query.cancelled import are_numbers
from verifier.core.query.definedness import may_be_undefined
from verifier.core.query.formula import all_of, nodes_of
from verifier.core.query.query import Arithmetic, Query
from verifier.core.spec.kinds import EdgeLimit


class EdgeLimitEncoding(Encoding[EdgeLimit]):
    """States what queries can show of a limit on facets. The facets themselves need the graph."""

    @property
    def is_continuous(self) -> bool:
        """The limit is on jumps, and no operation behind those outputs can jump."""
        jumps = self.kind.jumps
        return bool(jumps) and not any(first_jump(self.spec.output, output) for output in jumps)

    @property
    def definedness(self) -> list[Query]:
        """States that the outputs and the `when` have values, unless intervals show that. Regions do not."""
        spec, when = self.spec, all_of([self.spec.assumption, self.prop.when])
        if not may_be_undefined([spec.output, *nodes_of(when)], spec.domain, deployed=False):
            return []
        outputs = ((spec.output, i) for i in self.kind.jumps or range(spec.output.size))
        return [Query(spec.input, spec.domain, are_numbers(outputs), when, Arithmetic.REAL)]

    def obligations(self, plan: Plan) -> Iterable[Obligation]:
        if not self.is_continuous:
            raise RejectedError("the property is not a limit on the jumps of continuous outputs")
        return [Obligation("the outputs have values", partial(replace, query)) for query in self.definedness]

    def non_vacuity_query(self) -> Query:
        return replace(super().non_vacuity_query(), arithmetic=Arithmetic.REAL)

    def violation_queries(self, witness: Witness) -> Sequence[Query]:
        return []
