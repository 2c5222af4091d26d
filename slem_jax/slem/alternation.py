"""SLEM trains by alternating between ridge regression and sparse recovery.

Row i has the features x_i, a weight w_i, the sparse label vector v_i and the code z_i = A v_i. The
regressor h, whose weights are W, and an estimate v^_i of each v_i minimise

    1/2 |W|^2 + lam sum_i w_i (|h(x_i) - z_i|^2 + gamma1 r_i), where

    r_i = |h(x_i) - A v^_i|^2 + gamma2 |v^_i - v_i|_1.

With v^ fixed this is a ridge regression. With h fixed, accelerated proximal gradient (APG) finds
v^: Algorithm 1 of Jia and Zhang (2021). In the code, A is `matrix`, h - z is `residual`, and v^ - v
is `shift`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slem_jax.core import Array, Float, Int
from slem_jax.core.linalg import eigh, matmul, one_at_a_time
from slem_jax.core.pytree import Scalar, pytree, static
from slem_jax.core.ridge.base import Solution, Solver
from slem_jax.core.rows import lift_zeros, map_rows

_ROUNDING = 8  # units in the last place, within which two costs count as equal
MAX_STEPS, TOLERANCE = 1000, 1e-4  # as in the authors' code
# Early on h is about to move, so v^ need not be exact. APG's tolerance starts wide, and narrows by
# this factor in each of at most so many rounds. The last four rounds that are allowed are exact.
_NARROWING, _LOOSE_ROUNDS, _EXACT_ROUNDS = 3.0, 5, 4


@pytree
class Objective:
    """An objective holds the three weights of the formula, and says when to stop minimising it.

    Attributes:
        lam: The weight of the data against |W|^2.
        gamma1: The weight of the sparse recovery term.
        gamma2: The weight of |v^ - v|_1 within that term.
        max_rounds: The most ridge solves.
        max_steps: The most APG steps in a round.
        tolerance: Both loops stop once no number moves by this much.
    """

    lam: Scalar
    gamma1: Scalar
    gamma2: Scalar
    max_rounds: int = static()
    max_steps: int = static()
    tolerance: float = static()

    @property
    def ridge(self) -> Scalar:
        """Return the penalty of the ridge regression that remains when v^ is fixed (Theorem 1)."""
        return 1 / (2 * self.lam * (1 + self.gamma1))

    def recover(
        self,
        matrix: Float[Array, "code s"],
        bound: Float[Array, ""],
        residual: Float[Array, "n code"],
        start: Float[Array, "n s"],
        slack: Scalar = 1.0,
    ) -> tuple[Float[Array, "n s"], Int[Array, " n"]]:
        """With h fixed, improve v^ - v from `start`, to within `slack` times the tolerance.

        Return it, and the APG steps for each row.
        """
        limits = (self.max_steps, slack * self.tolerance)
        shift, steps = apg(matrix, residual, self.gamma2, start, bound, *limits)
        # Accelerated steps do not always descend, so a run cut short could raise the objective.
        new, old = (recovery_cost(matrix, residual, own, self.gamma2) for own in (shift, start))
        better = new <= old * (1 + _ROUNDING * jnp.finfo(shift.dtype).eps)
        kept = jnp.where(better[:, None], shift, shift + lax.stop_gradient(start - shift))
        return kept, jnp.full(len(start), steps)

    def targets(
        self,
        matrix: Float[Array, "code s"],
        codes: Float[Array, "n code"],
        shift: Float[Array, "n s"],
    ) -> Float[Array, "n code"]:
        """Return the regression's targets for a fixed v^, (z + gamma1 A v^) / (1 + gamma1)."""
        return codes + self.gamma1 / (1 + self.gamma1) * matmul(shift, matrix.T)


class Alternation(NamedTuple):
    """This is the state after some rounds. A round updates v^, unless it is the first, then h.

    Attributes:
        shift: (n, s), v^ - v.
        targets: (n, s'), the targets of the last ridge regression.
        solution: That regression's solution, h.
        moved: The largest change in h, at any training row, in the last round.
        rounds: The number of rounds played.
        history: (max_rounds,), the objective after each round. The last value fills the rest.
        steps: (max_rounds,), the APG steps in each round.
    """

    shift: Array
    targets: Array
    solution: Solution
    moved: Array
    rounds: Array
    history: Array
    steps: Array


def alternate(
    objective: Objective,
    solver: Solver,
    matrix: Float[Array, "code s"],
    codes: Float[Array, "n code"],
) -> Alternation:
    """Minimise the objective from v^ = v. The solver's penalty must be `objective.ridge`."""
    solver = solver.for_many_solves()
    # The first round is plain ridge regression, which a sweep over gamma2 can share.
    return _later_rounds(objective, solver, matrix, codes, solver.solve(codes))


@jax.custom_jvp
@one_at_a_time  # in step, each would take as long as the slowest
def _later_rounds(*given: Any) -> Alternation:
    """Play rounds until the alternation ends. The arguments are those of `_rounds`."""
    return lax.while_loop(*_rounds(*given))


@_later_rounds.defjvp
def _tangent(primals: tuple, tangents: tuple) -> tuple[Alternation, Alternation]:
    """Differentiate each round's two solutions in turn, so that a run cut short is exact too."""

    def play_all(*given: Any) -> Alternation:
        """Play the rounds in a loop of fixed length, which reverse mode can cross."""
        goes_on, play_round, start = _rounds(*given)

        def step(state: Alternation, _: None) -> tuple[Alternation, None]:
            """Play a round, unless the alternation has ended."""
            # At gamma1 = 0 one round gives the solution, but its slope in gamma1 needs a second.
            wanted = goes_on(state) | (state.rounds < 2)
            return lax.cond(wanted, play_round, lambda same: same, state), None

        return lax.scan(jax.checkpoint(step), start, length=given[0].max_rounds - 1)[0]

    return jax.jvp(play_all, primals, tangents)


def _rounds(
    objective: Objective, solver: Solver, matrix: Array, codes: Array, first: Solution
) -> tuple[Callable, Callable, Alternation]:
    """Return the loop's condition, its round, and its state after the `first` regression."""
    weights, bound = solver.weights, lipschitz(matrix)
    used = lift_zeros(weights)[:, None] > 0
    loose_rounds = min(objective.max_rounds - 1 - _EXACT_ROUNDS, _LOOSE_ROUNDS)

    def value(solution: Solution, shift: Array) -> Array:
        """Return the objective for some h and v^ - v."""
        residual = solution.fitted - codes
        recovery = recovery_cost(matrix, residual, shift, objective.gamma2)
        costs = jnp.sum(residual**2, axis=1) + objective.gamma1 * recovery
        return solution.penalty / 2 + objective.lam * matmul(weights, costs)

    def play_round(state: Alternation) -> Alternation:
        """Update v^ and then h, and record the objective."""
        slack = _NARROWING ** jnp.maximum(loose_rounds + 1 - state.rounds, 0)
        rows = jnp.where(used, state.solution.fitted - codes, 0), state.shift
        recover = functools.partial(objective.recover, matrix, bound, slack=slack)
        shift, steps = map_rows(lambda block: recover(*block), rows, matrix.shape[1])
        targets = objective.targets(matrix, codes, shift)
        solution = solver.solve(targets)
        change = jnp.where(used, solution.fitted - state.solution.fitted, 0)
        later = jnp.arange(objective.max_rounds) >= state.rounds
        return Alternation(
            shift,
            targets,
            solution,
            lax.stop_gradient(jnp.max(jnp.abs(change))),
            state.rounds + 1,
            jnp.where(later, value(solution, shift), state.history),
            state.steps.at[state.rounds].set(jnp.max(steps)),
        )

    no_shift = jnp.zeros((len(codes), matrix.shape[1]), codes.dtype)
    start = Alternation(
        shift=no_shift,
        targets=codes,
        solution=first,
        moved=jnp.where(objective.gamma1 > 0, jnp.inf, 0).astype(codes.dtype),
        rounds=jnp.int32(1),
        history=jnp.full(objective.max_rounds, value(first, no_shift)),
        steps=jnp.zeros(objective.max_rounds, jnp.int32),
    )

    def goes_on(state: Alternation) -> Array:
        """Tell whether h still moves and rounds remain."""
        return (state.moved >= objective.tolerance) & (state.rounds < objective.max_rounds)

    return goes_on, play_round, start


class _State(NamedTuple):
    """APG's state holds the shifts, the point `ahead` of them, and each row's momentum.

    It also holds the largest change in the last step, and the number of steps taken.
    """

    current: Array
    ahead: Array
    momentum: Array
    moved: Array
    steps: Array


def lipschitz(matrix: Float[Array, "code s"]) -> Float[Array, ""]:
    """Return 2 |A|_2^2, the Lipschitz constant of the gradient of |h - A v^|^2 in v^.

    The paper's Frobenius bound is valid too, but takes many times the steps.
    """
    small = lax.stop_gradient(matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T)
    return 2 * eigh(matmul(small, small.T))[0][-1]


def recovery_cost(
    matrix: Float[Array, "code s"],
    residual: Float[Array, "n code"],
    shift: Float[Array, "n s"],
    gamma2: Scalar,
) -> Float[Array, " n"]:
    """Return each row's |h - A v^|^2 + gamma2 |v^ - v|_1, from h - A v and v^ - v."""
    misfit = residual - matmul(shift, matrix.T)
    return jnp.sum(misfit**2, axis=1) + gamma2 * jnp.sum(jnp.abs(shift), axis=1)


def soft_threshold(values: Array, threshold: Scalar) -> Array:
    """Move each value towards 0 by up to `threshold`: the proximal map of the l1 norm."""
    return values - jnp.clip(values, -threshold, threshold)


@jax.custom_jvp
def apg(
    matrix: Float[Array, "code s"],
    residual: Float[Array, "n code"],
    gamma2: Scalar,
    start: Float[Array, "n s"],
    bound: Array,
    max_steps: int = MAX_STEPS,
    tolerance: Scalar = TOLERANCE,
) -> tuple[Array, Array]:
    """Minimise |h - A v^|^2 + gamma2 |v^ - v|_1 over v^, for all rows at once (Algorithm 1).

    In terms of the shift v^ - v, the paper's threshold centred on v is the usual one at 0. The
    derivative is that of the minimum, not of the loop.

    Args:
        matrix: A, (s', s).
        residual: h - A v, (n, s').
        gamma2: The weight of the l1 term.
        start: The first shifts, (n, s).
        bound: The Lipschitz constant, `lipschitz(matrix)`.
        max_steps: The most steps.
        tolerance: The loop stops once no entry moves by this much.

    Returns:
        The shifts v^ - v, (n, s), and the number of steps taken.
    """
    rate, threshold = 2 / bound, jnp.asarray(gamma2, start.dtype) / bound
    # In the loop each row is a column, which makes the sums over a row quicker.
    pull = rate * matmul(matrix.T, residual.T)
    keep = jnp.eye(matrix.shape[1], dtype=matrix.dtype) - rate * matmul(matrix.T, matrix)

    def step(state: _State) -> _State:
        """Take a gradient step from the point ahead, threshold it, and extrapolate."""
        new = soft_threshold(matmul(keep, state.ahead) + pull, threshold)
        change = new - state.current
        # A row whose momentum carries it uphill starts afresh (O'Donoghue and Candes, 2015).
        uphill = jnp.sum((state.ahead - new) * change, axis=0, keepdims=True) > 0
        previous = jnp.where(uphill, 1, state.momentum)
        momentum = (1 + jnp.sqrt(1 + 4 * previous**2)) / 2
        ahead = new + (previous - 1) / momentum * change
        return _State(new, ahead, momentum, jnp.max(jnp.abs(change)), state.steps + 1)

    infinity = jnp.array(jnp.inf, start.dtype)
    final = lax.while_loop(
        lambda state: (state.moved >= tolerance) & (state.steps < max_steps),
        step,
        _State(start.T, start.T, jnp.ones_like(pull[:1]), infinity, jnp.int32(0)),
    )
    return final.current.T, final.steps


@apg.defjvp
def _apg_tangent(primals: tuple, tangents: tuple) -> tuple:
    """Differentiate the minimum, by one linear system for each row.

    Wherever the shift is not zero, the cost's slope is zero, and it stays so as the inputs change.
    """
    shift, steps = apg(*primals)
    matrix, support = primals[0], shift != 0

    def slope(matrix: Array, residual: Array, gamma2: Array) -> Array:
        """Return minus half the cost's gradient, at the entries where the shift is not zero."""
        pull = matmul(residual - matmul(shift, matrix.T), matrix)
        return support * (pull - jnp.asarray(gamma2, shift.dtype) / 2 * jnp.sign(shift))

    def curvature(change: Array) -> Array:
        """Multiply by A'A on those entries, and by the identity on the others."""
        return jnp.where(support, matmul(matmul(support * change, matrix.T), matrix), change)

    def solve(times: Callable[[Array], Array], push: Array) -> Array:
        """Solve the rows' systems by conjugate gradients."""
        precision = float(jnp.finfo(push.dtype).eps) ** 0.75
        return jax.scipy.sparse.linalg.cg(times, push, tol=precision, maxiter=MAX_STEPS)[0]

    push = jax.jvp(slope, primals[:3], tangents[:3])[1]
    change = lax.custom_linear_solve(curvature, push, solve, symmetric=True)
    return (shift, steps), (change, np.zeros((), jax.dtypes.float0))
