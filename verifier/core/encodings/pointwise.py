"""The encoding of pointwise properties: the property is one query."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from verifier.core.certificate.format import RejectedError
from verifier.core.encodings.encoding import Encoding, Obligation
from verifier.core.encodings.plan import Plan, Witness
from verifier.core.query.cancelled import keeping
from verifier.core.query.formula import TRUE, all_of, any_of, conjuncts, entries_of, map_atoms, negate
from verifier.core.query.query import Query
from verifier.core.query.rewriting import Rewriter
from verifier.core.spec.kinds import Pointwise


class PointwiseEncoding(Encoding[Pointwise]):
    """Proves the property's query, or a stronger one that reads only the file's guards."""

    def query(self) -> Query:
        return self.spec.query(self.prop)

    def guards_query(self) -> Query | None:
        """Returns a query that implies the property, and asks only the guards to meet it. None without any.

        It no longer reads the network behind them, unless that may overflow or be undefined.
        """
        query, rewriter = self.query(), Rewriter(self.spec.deployed)
        on_actions = [part for part in conjuncts(query.when) if rewriter.by_masks(part) is not part]
        claim = any_of([negate(all_of(on_actions)), query.then])
        then = map_atoms(all_of(map(rewriter.by_masks, conjuncts(claim))), rewriter.by_guards)
        if then == claim:
            return None
        kept = (keeping([entry], TRUE, query.domain, query.deployed) for entry in entries_of(claim))
        when = all_of(part for part in conjuncts(query.when) if part not in on_actions)
        return replace(query, then=all_of([*kept, then]), when=when)

    def obligations(self, plan: Plan) -> Iterable[Obligation]:
        if plan.argument != "guards":
            return [Obligation("the property", self.query)]
        if (query := self.guards_query()) is None:
            raise RejectedError("the policy has no guards for this property")
        return [Obligation("its guards meet the property", lambda: query)]

    def violation_queries(self, witness: Witness) -> Sequence[Query]:
        return [self.query()]
