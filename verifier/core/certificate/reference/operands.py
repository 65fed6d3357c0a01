"""Reads the operands of each proof step. What is read depends on the statement alone, never on the facts."""

import math
from typing import NamedTuple

from flint import fmpq

from verifier.core.certificate import codes
from verifier.core.certificate.format import Certificate, ExactProof, RejectedError
from verifier.core.certificate.reference.branch import IDENTITIES, ZERO, RationalStatement
from verifier.core.network.activations import Activation
from verifier.core.network.rationals import to_number


class CutTerm(NamedTuple):
    """A multiple of a cut: the one given, or the one that cancels a row's coefficient of an input."""

    cut: int
    multiple: fmpq = ZERO
    cancelled_input: int | None = None


class BoundHints(NamedTuple):
    """How to bound one row on the branch."""

    terms: list[CutTerm]
    is_multivariate: bool


class Slopes(NamedTuple):
    """Of the lines above and below a neuron: along its z, and then along a product's partner."""

    upper: fmpq = ZERO
    lower: fmpq = ZERO
    upper_partner: fmpq = ZERO
    lower_partner: fmpq = ZERO


class NeuronHints(NamedTuple):
    """How to bound one neuron's z and -z."""

    above: BoundHints
    below: BoundHints


class Tuning(NamedTuple):
    """Changes to one back-substitution, by variable. Only ReLUs have a lower slope here, from 0 to 1."""

    lower_slopes: dict[int, fmpq]
    new_slopes: dict[int, Slopes]
    split_multipliers: dict[int, fmpq]

    @property
    def variables(self) -> list[int]:
        return [*self.lower_slopes, *self.new_slopes, *self.split_multipliers]


class NeuronGroup(NamedTuple):
    """Its share of a multi-neuron bound, its neurons, and hints for each of their 2 ** k patterns."""

    share: fmpq
    members: list[int]
    patterns: list[BoundHints]


class Cells(NamedTuple):
    """A plane in some values before the neuron `first`, and how to bound an atom by it."""

    first: int
    pieces: dict[int, int]
    """By variable: into how many equal pieces its range is cut."""
    slopes: dict[int, fmpq]
    ranges: dict[int, tuple[fmpq, fmpq]]
    """Each is first widened to hold the variable's bounds."""
    neurons: list[int]
    """Those that are bounded again on each cell."""


class Quadratic(NamedTuple):
    """Terms that are zero or more wherever a wire is true, in residuals e and nominal pre-activations x."""

    atoms: list[int]
    """The variables of the atoms that are then true."""
    affine_parts: list[tuple[fmpq, fmpq]]
    """The slope and the offset of each input and neuron. An input's slope is 0."""
    quadratics: dict[int, list[fmpq]]
    """By free variable: the coefficients of 1, x, e, xx, xe and ee."""
    cut_count: int
    lines: list[tuple[int, int, fmpq, fmpq]]
    """A variable, a sign, a tilt and an intercept. The inequality is `sign * (tilt * x + intercept - e)`."""
    paired: list[tuple[int, int, fmpq]]
    """The numbers of two inequalities, and a multiple."""
    partner_slopes: dict[int, fmpq]
    """By product neuron: its plane's slope along its partner's value."""


class OperandReader:
    """Draws on a certificate's words, numbers and exact proofs, each in order."""

    def __init__(self, statement: RationalStatement, proof: Certificate) -> None:
        self._statement, self._proof = statement, proof
        self._neurons = range(statement.inputs, statement.atoms.start)
        self.bytes_read = self._numbers_read = self._exact_read = 0

    @property
    def offsets(self) -> tuple[int, int, int]:
        """The bytes of words, the numbers and the exact proofs that have been read."""
        return self.bytes_read, self._numbers_read, self._exact_read

    def word(self, limit: int) -> int:
        """Reads an unsigned LEB128 integer of at most five bytes, which must be below the limit."""
        word = 0
        for shift in range(0, 35, 7):
            if self.bytes_read == len(self._proof.steps):
                raise RejectedError("the steps end before the leaves cover the domain")
            byte = self._proof.steps[self.bytes_read]
            self.bytes_read += 1
            word += (byte % 128) << shift
            if byte < 128 and word < limit:
                return word
            if byte < 128:
                break
        raise RejectedError("a step or its operand is out of range")

    def _float(self) -> float:
        at, numbers = self._numbers_read, self._proof.numbers
        if at == len(numbers) or not math.isfinite(numbers[at]):
            raise RejectedError("a number is missing or not finite")
        self._numbers_read += 1
        return float(numbers[at])

    def _number(self) -> fmpq:
        return to_number(self._float())

    def _one_of(self, choices: range) -> int:
        return choices[self.word(len(choices))]

    def _cut(self) -> int:
        return self.word(self._statement.cut_count)

    def _hints(self) -> BoundHints:
        inputs, terms = self._statement.inputs, []
        multivariate_end = self._statement.cut_count * (inputs + 1) + 1
        while (word := self.word(multivariate_end + 1)) not in (0, multivariate_end):
            self._statement.keep_to_budget()
            cut, j = divmod(word - 1, inputs + 1)
            terms.append(CutTerm(cut, cancelled_input=j) if j < inputs else CutTerm(cut, self._number()))
            if terms[-1].multiple < 0:
                raise RejectedError("a cut has a negative multiple")
        return BoundHints(terms, is_multivariate=word == multivariate_end)

    def _slopes(self, neuron: int) -> Slopes:
        activation = self._statement.activations[neuron]
        if activation is Activation.RELU:
            upper = fmpq(self.word(codes.UPPER_SLOPE_SCALE + 1), codes.UPPER_SLOPE_SCALE)
            return Slopes(upper, fmpq(1 if 2 * upper > 1 else 0))
        if activation in (*IDENTITIES, Activation.STEP):
            return Slopes()
        return Slopes(*(self._number() for _ in range(4 if activation is Activation.PRODUCT else 2)))

    def _rising_list(self, later: range, most: int | None = None) -> list[int]:
        variables = []
        for _ in range(self.word(len(later[:most]) + 1)):
            variables.append(self._one_of(later))
            later = range(variables[-1] + 1, later.stop)
        return variables

    def _tuning(self) -> Tuning:
        tuning, neuron = Tuning({}, {}, {}), self._neurons.start - 1
        while distance := self.word(self._statement.atoms.stop - neuron):
            neuron += distance
            choice = self.word(codes.NEW_SLOPES + 1)
            if choice == codes.NEW_SLOPES:
                tuning.new_slopes[neuron] = self._slopes(neuron)
            elif choice == codes.SPLIT_MULTIPLIER:
                tuning.split_multipliers[neuron] = self._number()
            elif self._statement.activations[neuron] is Activation.RELU:
                tuning.lower_slopes[neuron] = fmpq(choice, codes.LOWER_SLOPE_SCALE)
            else:
                raise RejectedError("a slope is chosen for a neuron that is not a ReLU")
        return tuning

    # One method for each proof rule. It returns the arguments of the rule's function.

    def nothing(self) -> tuple[()]:
        return ()

    def split(self) -> tuple[int, bool, int | None, fmpq]:
        variable, is_upper_first = self.word(self._neurons.stop), self.word(2) == 1
        if variable in self._neurons:
            return variable, is_upper_first, self._cut(), ZERO
        return variable, is_upper_first, None, self._number()

    def split_at(self) -> tuple[int, bool, int | None, fmpq]:
        variable, is_upper_first, cut, point = self.split()
        return variable, is_upper_first, cut, self._number() if variable in self._neurons else point

    def split_row(self) -> tuple[int, list[fmpq]]:
        return self._cut(), [self._number() for _ in range(self._statement.inputs + 1)]

    def layer_intervals(self) -> tuple[range]:
        end = self._statement.atoms.stop
        first = self._one_of(range(self._neurons.start, end))
        return (range(first, first + self.word(end - first + 1)),)

    def clip(self) -> tuple[int]:
        return (self._cut(),)

    def neurons(self) -> tuple[dict[int, NeuronHints], dict[int, Slopes]]:
        hints = {i: NeuronHints(self._hints(), self._hints()) for i in self._rising_list(self._neurons)}
        return hints, {i: self._slopes(i) for i in hints}

    def univariate(self) -> tuple[dict[int, Slopes]]:
        variables = self._rising_list(range(self._neurons.start, self._statement.atoms.stop))
        return ({i: self._slopes(i) for i in variables},)

    def atom(self) -> tuple[int, Tuning, BoundHints]:
        return self._one_of(self._statement.atoms), self._tuning(), self._hints()

    def cells(self) -> tuple[int, Cells, Tuning, BoundHints]:
        atom, first = self._one_of(self._statement.atoms), self._one_of(self._neurons)
        pieces, slopes, ranges = dict[int, int](), {}, {}
        for i in self._rising_list(range(first)):
            pieces[i] = 1 + self.word(codes.MAX_CELLS // math.prod(pieces.values()))
            slopes[i], ranges[i] = self._number(), (self._number(), self._number())
        cells = Cells(first, pieces, slopes, ranges, self._rising_list(range(first, self._neurons.stop)))
        if math.prod(pieces.values()) * len(cells.neurons) > codes.MAX_CELL_NEURONS:
            raise RejectedError("a step bounds too many neurons on too many cells")
        return atom, cells, self._tuning(), self._hints()

    def quadratic(self) -> tuple[int, Quadratic]:
        statement, number = self._statement, self._number
        wire = self.word(len(statement.atoms) + len(statement.gates))
        atoms = statement.atoms_implied_by(wire)
        free = self._rising_list(range(self._neurons.stop), codes.MAX_FREE)
        cut_count = self.word(statement.cut_count + 1)
        sides = [divmod(self.word(2 * len(free)), 2) for _ in range(self.word(codes.MAX_LINES + 1))]
        inequalities = 1 + len(atoms) + cut_count + len(sides)
        first_inequalities = 1 + self.word(inequalities)
        rows, columns = max(statement.atoms.stop, inequalities), max(len(free) + 1, first_inequalities)
        if rows * columns > codes.MAX_MATRIX:
            raise RejectedError("a step's matrices are too large")
        pairs = self._rising_list(range(first_inequalities * inequalities))
        parts = [(number() * int(i in self._neurons), number()) for i in range(self._neurons.stop)]
        quadratics = {i: [number() for _ in range(6)] for i in free}
        lines = [(free[place], 2 * is_above - 1, number(), number()) for place, is_above in sides]
        paired = [(*divmod(pair, inequalities), number()) for pair in pairs]
        along = {i: number() for i in self._neurons if statement.partners[i] >= 0}
        return wire, Quadratic(atoms, parts, quadratics, cut_count, lines, paired, along)

    def keep(self) -> tuple[int, int]:
        return self._one_of(self._statement.atoms), self._cut()

    def sum(self) -> tuple[BoundHints]:
        return (self._hints(),)

    def exact(self) -> tuple[ExactProof]:
        if self._exact_read == len(self._proof.exact):
            raise RejectedError("an exact proof is missing")
        self._exact_read += 1
        return (self._proof.exact[self._exact_read - 1],)

    def multi_neuron(self) -> tuple[int, Tuning, int, list[NeuronGroup]]:
        return (atom := self._one_of(self._statement.atoms)), *self._groups(atom)

    def neuron_by_groups(self) -> tuple[int, fmpq, Tuning, int, list[NeuronGroup]]:
        return (neuron := self._one_of(self._neurons)), fmpq(2 * self.word(2) - 1), *self._groups(neuron)

    def _groups(self, variable: int) -> tuple[Tuning, int, list[NeuronGroup]]:
        """Reads the rest of a multi-neuron bound.

        The shares are positive and add up to 1. Neither the variable nor a member comes before `first`.
        """
        tuning, first = self._tuning(), self._one_of(self._neurons[: variable - self._neurons.start])
        groups, parts_left = [], codes.GROUP_PARTS
        while parts_left:
            self._statement.keep_to_budget()
            parts, size = 1 + self.word(parts_left), self.word(codes.MAX_GROUP_SIZE + 1)
            members = [self._one_of(range(first, self._neurons.stop)) for _ in range(size)]
            patterns = [self._hints() for _ in range(2**size)]
            groups.append(NeuronGroup(fmpq(parts, codes.GROUP_PARTS), members, patterns))
            parts_left -= parts
        return tuning, first, groups

    def radii(self) -> tuple[list[float]]:
        return ([self._float() for _ in range(self._statement.inputs)],)
