"""The interface between bounding and branching: `bound_subproblem`, then `prepare_children`.

A bounding method may only add to a `Subproblem` what is true of each of its points that satisfies the
circuit. The subproblem is closed when that becomes contradictory. A new method is called from here, with its
arrays in `Workspace`. It reports its choices to `proof_log.steps`, or else must not run while that is on.
"""

import math

from verifier.core.certificate import codes
from verifier.core.query.circuit import Gates
from verifier.jit.decorators import inline, routine
from verifier.prover.bounds.cuts import add_cut, apply_cuts, row_minimum
from verifier.prover.bounds.intervals import propagate_intervals
from verifier.prover.bounds.linear import bound_atoms, bound_neurons
from verifier.prover.bounds.logic import IRRELEVANT, REQUIRED, assign_roles, narrow
from verifier.prover.bounds.multi_neuron import bound_by_groups, loosest_layer
from verifier.prover.bounds.net import Net
from verifier.prover.bounds.simplex import maximise
from verifier.prover.bounds.slope_optimisation import optimise_slopes
from verifier.prover.bounds.workspace import (
    ABOVE,
    CLOSED,
    OPEN,
    STALE,
    SplitOptions,
    State,
    Subproblem,
    Tableau,
    Workspace,
)
from verifier.prover.proof_log import steps
from verifier.runtime.arrays import Floats, Indices

# Tuning: no verdict's soundness depends on these.
MOST_LEADS = 4
"""So many atoms may get the costly methods in one subproblem, each after the one before was refuted."""
_ATOM_CUTS = 4
"""More of the ancestors' bounds cost more time than they save."""
_ERROR_MATTERS = 0.02
"""The error bounds are computed again once they make up this share of the atoms' bounds."""
_RELUS_FOR_GROUPS, _RELUS_TO_FREEZE, _LONGEST_FREEZE = 4, 12, 2
"""A multi-neuron bound hardly depends on its layer's bounds, so with many ReLUs those can be kept a while."""


@routine
def bound_subproblem(
    net: Net, gates: Gates, options: SplitOptions, sub: Subproblem, work: Workspace, tableau: Tableau
) -> int:
    """Tightens the subproblem. Returns `CLOSED` if no point of it satisfies the circuit.

    After `OPEN`, branching may read `sub`, `work.rows`, `work.sensitivity`, the live variables and their
    relaxations in `work.back`, and `tableau.point`, which is where the lead atom's row is highest.
    """
    state = sub.state
    steps.record_entry(work.log, options, sub)
    if not apply_cuts(sub, options):
        return CLOSED
    by_layers = net.is_steep
    if by_layers or state.error_age >= STALE:
        by_layers = by_layers or not propagate_intervals(net, work.intervals, sub)
        state.error_age = state.frozen_layer = 0
        if not by_layers:
            steps.record(work.log, codes.INTERVALS)
    result = bound_neurons(net, sub, work, tableau, by_layers)
    if result != OPEN:
        state.error_age = STALE
        return result
    atom_count = bound_atoms(net, gates, sub, work, tableau)
    state.is_tuned = state.neuron_splits > 0 or net.has_products
    is_open, lead = _refute_atoms(net, gates, options.by_relus, sub, work, atom_count == 1)
    if not is_open:
        return CLOSED
    state.error_part = state.excess = 0.0
    for atom in range(len(gates.strict)):
        i = net.first_atom + atom
        if work.roles[atom] != IRRELEVANT:
            state.error_part += work.sensitivity.error_parts[i]
            state.excess += sub.high[i]
        if work.roles[atom] == REQUIRED and row_minimum(work.rows[i, ABOVE], sub.low, sub.high) < 0:
            cut_id = add_cut(state, sub.cuts, sub.cut_ids, work.rows[i, ABOVE], _ATOM_CUTS)
            steps.record_atom_cut(work.log, atom, cut_id)
    for j in range(net.inputs + 1):
        tableau.objective[j] = work.rows[net.first_atom + lead, ABOVE, j] if lead >= 0 else 0.0
    most = maximise(tableau, sub.cuts[: state.cut_count], sub.low, sub.high)
    if most == -math.inf or (most < 0 and lead >= 0 and work.roles[lead] == REQUIRED):
        steps.record_contradiction(work.log, sub, tableau, -1 if most == -math.inf else lead)
        return CLOSED
    return OPEN


@inline
def prepare_children(state: State, splits_input: bool) -> None:
    """Decides, once the split is chosen, which bounds the children keep without computing them again."""
    is_due = state.error_age >= 2 and state.error_part > _ERROR_MATTERS * state.excess
    state.error_age = STALE if is_due else state.error_age + 1
    state.frozen_levels = state.frozen_levels + 1 if state.frozen_layer else 0
    state.frozen_layer = state.freezable if splits_input and state.frozen_levels < _LONGEST_FREEZE else 0


@inline
def _refute_atoms(
    net: Net, gates: Gates, may_group: bool, sub: Subproblem, work: Workspace, is_only_atom: bool
) -> tuple[bool, int]:
    """Alternates narrowing and the costly methods. Returns whether it is still open, and the lead atom."""
    high, is_tuned, lead = sub.high[net.first_atom :], sub.state.is_tuned, -1
    layer, slack, relus = loosest_layer(net, work.back, work.sensitivity.upper)
    has_groups = may_group and relus >= _RELUS_FOR_GROUPS
    may_freeze = has_groups and relus >= _RELUS_TO_FREEZE and layer > 1 and not is_tuned
    sub.state.freezable = layer if may_freeze else 0
    for turn in range(MOST_LEADS + 1):
        steps.record(work.log, codes.NARROW)
        if not narrow(gates, sub, work.roles, work.rows[net.first_atom :], work.wire_boxes):
            return False, lead
        assign_roles(gates, sub.refuted, work.roles)
        has_failed = lead >= 0 and high[lead] >= 0
        lead = _lead_atom(gates, work.roles, high)
        if has_failed or lead < 0 or turn == MOST_LEADS:
            break
        if is_tuned:
            optimise_slopes(net, sub, work, net.first_atom + lead, is_only_atom)
        if has_groups and 0 <= high[lead] < slack:
            high[lead] = min(high[lead], bound_by_groups(net, sub, work, net.first_atom + lead, layer))
        sub.refuted[lead] = high[lead] < 0
        if high[lead] >= 0 and not is_tuned:
            break
    return True, lead


@inline
def _lead_atom(gates: Gates, roles: Indices, high: Floats) -> int:
    """Picks the required atom that is nearest to false, or else the atom farthest from it; -1 for none."""
    lead, best = -1, (False, False, 0.0)
    for atom in range(len(gates.strict)):
        is_required = roles[atom] == REQUIRED
        rank = (gates.in_goal[atom], is_required, -high[atom] if is_required else high[atom])
        if roles[atom] != IRRELEVANT and (lead < 0 or rank > best):
            lead, best = atom, rank
    return lead
