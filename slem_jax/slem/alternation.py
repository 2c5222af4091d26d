"""SLEM's training loop: ridge regression and sparse recovery, in turn.

1/2 |W|^2 + lam sum_i w_i (|h(x_i) - z_i|^2 + gamma1 (|h(x_i) - A v^_i|^2 + gamma2 |v^_i - v_i|_1))
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from slem_jax._core.linalg import matmul, one_at_a_time
from slem_jax._core.pytree import Scalar, pytree, static
from slem_jax._core.rows import map_rows
from slem_jax._core.shapes import Array, Float, Int
from slem_jax._core.weights import lift_zeros
from slem_jax.regression.base import Solution, Solver
from slem_jax.slem.apg import apg, lipschitz, recovery_cost

_ROUNDING = 8  # units in the last place, within which two costs count as equal


@pytree
class Objective:
    """The objective's three weights, and when to stop minimising it."""

    lam: Scalar
    gamma1: Scalar
    gamma2: Scalar
    max_rounds: int = static()
    max_steps: int = static()
    tolerance: float = static()

    @property
    def ridge(self) -> Scalar:
        """With v^ fixed, the objective is a ridge regression with this penalty (Theorem 1)."""
        return 1 / (2 * self.lam * (1 + self.gamma1))

    def recover(
        self,
        matrix: Float[Array, "code s"],
        bound: Float[Array, ""],
        residual: Float[Array, "n code"],
        start: Float[Array, "n s"],
    ) -> tuple[Float[Array, "n s"], Int[Array, " n"]]:
        """With h fixed, the best v^ - v for the residuals h - z; and the APG steps taken."""
        limits = (self.max_steps, self.tolerance)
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
        """That regression's targets, (z + gamma1 A v^) / (1 + gamma1)."""
        return codes + self.gamma1 / (1 + self.gamma1) * matmul(shift, matrix.T)


class Alternation(NamedTuple):
    """The state after some rounds. A round updates v^ (but for the first), then h."""

    shift: Array
    targets: Array
    solution: Solution
    moved: Array
    rounds: Array
    history: Array
    steps: Array


@jax.custom_jvp
@one_at_a_time  # in step, each would take as long as the slowest
def alternate(
    objective: Objective,
    solver: Solver,
    matrix: Float[Array, "code s"],
    codes: Float[Array, "n code"],
) -> Alternation:
    """Minimise the objective from v^ = v, given the rows factored at `objective.ridge`."""
    goes_on, play_round, start = _rounds(objective, solver, matrix, codes)
    return lax.while_loop(goes_on, play_round, start)


@alternate.defjvp
def _tangent(primals: tuple, tangents: tuple) -> tuple[Alternation, Alternation]:
    """Each round's two solutions are differentiated in turn, so a run cut short is exact too."""

    def play_all(*given: Any) -> Alternation:
        goes_on, play_round, start = _rounds(*given)

        def step(state: Alternation, _: None) -> tuple[Alternation, None]:
            # At gamma1 = 0 one round gives the solution, but its slope in gamma1 needs a second.
            wanted = goes_on(state) | (state.rounds < 2)
            return lax.cond(wanted, play_round, lambda same: same, state), None

        return lax.scan(jax.checkpoint(step), start, length=given[0].max_rounds)[0]

    return jax.jvp(play_all, primals, tangents)


def _rounds(
    objective: Objective, solver: Solver, matrix: Array, codes: Array
) -> tuple[Callable, Callable, Alternation]:
    """Whether to go on, how to play a round, and the start."""
    lam, gamma1, gamma2 = objective.lam, objective.gamma1, objective.gamma2
    weights, bound = solver.weights, lipschitz(matrix)
    used = lift_zeros(weights)[:, None] > 0

    def improve(block: tuple[Array, Array]) -> tuple[Array, Array]:
        return objective.recover(matrix, bound, *block)

    def play_round(state: Alternation) -> Alternation:
        residual = jnp.where(used, state.solution.fitted - codes, 0)
        shift, steps = lax.cond(
            state.rounds > 0,
            lambda: map_rows(improve, (residual, state.shift), matrix.shape[1]),
            lambda: (state.shift, jnp.zeros(len(codes), jnp.int32)),
        )
        targets = objective.targets(matrix, codes, shift)
        solution = solver.solve(targets)
        change = solution.coefficients - state.solution.coefficients
        moved = lax.stop_gradient(jnp.max(jnp.abs(change)))
        residual = solution.fitted - codes
        recovery = recovery_cost(matrix, residual, shift, gamma2)
        costs = jnp.sum(residual**2, axis=1) + gamma1 * recovery
        value = solution.penalty / 2 + lam * matmul(weights, costs)
        return Alternation(
            shift,
            targets,
            solution,
            jnp.where(state.rounds > 0, moved, jnp.where(gamma1 > 0, jnp.inf, 0)),
            state.rounds + 1,
            jnp.where(jnp.arange(objective.max_rounds) >= state.rounds, value, state.history),
            state.steps.at[state.rounds].set(jnp.max(steps)),
        )

    blank = jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), jax.eval_shape(solver.solve, codes))
    start = Alternation(
        shift=jnp.zeros((len(codes), matrix.shape[1]), codes.dtype),
        targets=codes,
        solution=Solution(blank.coefficients, blank.intercept, codes, blank.penalty),
        moved=jnp.array(jnp.inf, codes.dtype),
        rounds=jnp.int32(0),
        history=jnp.zeros(objective.max_rounds, codes.dtype),
        steps=jnp.zeros(objective.max_rounds, jnp.int32),
    )

    def goes_on(state: Alternation) -> Array:
        return (state.moved >= objective.tolerance) & (state.rounds < objective.max_rounds)

    return goes_on, play_round, start
