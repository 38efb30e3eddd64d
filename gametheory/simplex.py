"""A dense simplex tableau for matrix games, in float64 or in 200-digit decimals.

General LP solvers work to absolute tolerances, which lose a payoff of 0.01 beside one of 1e10. Here a
number counts as zero only when it is what rounding left of a cancellation, so no test has units.
"""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .inputs import Array, Indices, Mask

Numbers = NDArray[Any]  # Of float64, or of Decimal.

DECIMAL_DIGITS = 200
_FLOAT_NOISE = 1e-11
_DECIMAL_NOISE = Decimal("1e-130")
_BLOCK_CELLS = 32_768  # A pivot updates this many cells at a time, so that its temporaries stay in cache.


class SolverError(RuntimeError):
    """No answer passed its check. An unchecked answer is never returned.

    Examples:
        >>> from byzgame.gametheory import SolverError, solve
        >>> try:
        ...     value = solve([[1, 3], [4, 2]]).value
        ... except SolverError:
        ...     value = None
        >>> value
        2.5
    """


def in_decimals(table: Array) -> Numbers:
    """Convert through the shortest text, so that 0.1 + 0.2 ties with 0.3 as it did on paper."""
    return np.array([[Decimal(repr(cell)) for cell in row] for row in table.tolist()])


@dataclass
class Tableau:
    """basic[i] = cells[i, -1] + cells[i, :-1] @ nonbasic, and the last row is the objective to minimise.

    For n rules, variable j < n is rule j's probability and variable n + i is how far attack i's payoff
    lies below the value. All are non-negative, and the nonbasic ones are zero at the current vertex.
    """

    cells: Numbers
    basic: Indices
    nonbasic: Indices
    size: int

    @classmethod
    def at_best_pure_rule(cls, table: Array, *, decimal: bool) -> "Tableau":
        """Start from the best single rule. Decimals need a context of `DECIMAL_DIGITS` around all use."""
        attacks, rules = table.shape
        # Variable `size` is the value and `size + 1` is the excess of the total probability over 1.
        size = attacks + rules
        cells = np.zeros((attacks + 1, rules + 2))
        cells[:attacks, :rules] = -table
        cells[:attacks, rules] = 1
        cells[attacks, :rules] = 1
        cells[attacks, -1] = -1
        if decimal:
            cells = in_decimals(cells)
        start = cls(
            cells, np.append(np.arange(rules, size), size + 1), np.append(np.arange(rules), size), size
        )
        rule = int(table.max(axis=0).argmin())
        attack = int(table[:, rule].argmax())
        start.pivot(attacks, rule)
        start.pivot(attack, rules)
        rows = np.delete(np.arange(attacks + 1), attack)
        cells = np.delete(start.cells[np.append(rows, attack)], rule, axis=1)
        return cls(cells, start.basic[rows], np.delete(start.nonbasic, rule), size)

    @property
    def noise(self) -> Any:
        return _DECIMAL_NOISE if self.cells.dtype == object else _FLOAT_NOISE

    @property
    def number(self) -> Any:
        return type(self.noise)

    def vertex(self) -> Numbers:
        point = np.full(self.size, self.number(0))
        point[self.basic] = self.cells[:-1, -1]
        return point

    def moves(self, variable: int) -> bool:
        return variable in self.nonbasic or bool((self.cells[:-1][self.basic == variable, :-1] != 0).any())

    def directions(self) -> Numbers:
        """How every variable moves with each nonbasic one."""
        moves = np.full((self.size, len(self.nonbasic)), self.number(0))
        moves[self.basic] = self.cells[:-1, :-1]
        moves[self.nonbasic, np.arange(len(self.nonbasic))] = self.number(1)
        return moves

    def refine(self, table: Array) -> None:
        """Take out of the vertex and its costs the rounding that thousands of float64 pivots leave."""
        cells, rules = self.cells, table.shape[1]
        excess = table - cells[-1, -1]
        slacks = -excess @ self.vertex()[:rules]
        drift = np.append(np.zeros(rules), slacks)[self.nonbasic]
        cells[:, -1] -= (cells[:, :-1] @ drift) * (cells[:, -1] != 0)
        costs = self.dual().vertex()[rules:] @ excess
        drift = np.append(costs, np.zeros(len(table)))[self.basic]
        cells[-1, :-1] += (drift @ cells[:-1, :-1]) * (cells[-1, :-1] != 0)

    def dual(self) -> "Tableau":
        """The attacker's side of an optimal tableau: variable n + i becomes attack i's probability."""
        cells = np.ascontiguousarray(-self.cells.T)
        cells[:, -1] *= -1
        cells[-1, :] *= -1
        return Tableau(cells, self.nonbasic.copy(), self.basic.copy(), self.size)

    def optimal_face(self) -> "Tableau":
        """A copy without the variables that would worsen the objective."""
        free: Mask = self.cells[-1, :-1] == 0
        return Tableau(
            self.cells[:, np.append(free, True)], self.basic.copy(), self.nonbasic[free], self.size
        )

    def push(self, variable: int, sign: int, *, until_negative: bool = False) -> None:
        """Move to a vertex that minimises `sign` times the variable."""
        self.cells[-1] *= 0
        self.cells[-1, :-1][self.nonbasic == variable] += sign
        for row in np.flatnonzero(self.basic == variable):
            self.cells[-1] = sign * self.cells[row]
        self.minimise(until_negative=until_negative)

    def minimise(self, *, until_negative: bool = False) -> None:
        """Steepest-edge pivots. Ties go by a symbolic perturbation of the vertex, so they cannot cycle."""
        cells = self.cells
        nudge = self.random_nudge()
        for _ in range(20 * self.size):
            improving = np.flatnonzero(cells[-1, :-1] < 0)
            if not improving.size or (until_negative and cells[-1, -1] < 0):
                return
            edges = cells[:, improving]
            column = improving[np.argmax(edges[-1] ** 2 / np.einsum("ij,ij->j", edges, edges))]
            self.enter(column, nudge)
        raise SolverError("the simplex method did not finish")

    def random_nudge(self) -> Array:
        """An infinitesimal shift of the basic variables, the same on every call."""
        return np.random.default_rng(0).uniform(1, 2, len(self.basic))

    def enter(self, column: int, nudge: Array) -> None:
        """Raise a nonbasic variable until a basic one reaches zero, and swap the two."""
        cells = self.cells
        falling = np.flatnonzero(cells[:-1, column] < 0)
        if not falling.size:
            raise SolverError("rounding made the game look unbounded")
        steps = cells[falling, -1] / -cells[falling, column]
        tied = falling[steps <= steps.min() + abs(steps.min()) * self.noise]
        rates = cells[:-1, column].astype(float)
        row = tied[np.argmax(nudge[tied] / rates[tied])]
        step = -nudge[row] / rates[row]
        nudge += step * rates
        nudge[row] = step
        self.pivot(row, column)

    def pivot(self, row: int, column: int) -> None:
        cells, noise = self.cells, self.noise
        rates = cells[:, column].copy()
        entering = -cells[row] / rates[row]
        entering[column] = 1 / rates[row]
        cells[:, column] *= 0
        height = 1 + _BLOCK_CELLS // cells.shape[1]
        for top in range(0, len(cells), height):
            block = cells[top : top + height]
            change = rates[top : top + height, None] * entering
            block += change
            block[abs(block) < noise * abs(change)] *= 0
        cells[row] = entering
        self.basic[row], self.nonbasic[column] = self.nonbasic[column], self.basic[row]
