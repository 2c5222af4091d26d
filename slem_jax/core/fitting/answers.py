"""These functions run a model on checked rows, in blocks, on the device or on the host."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from slem_jax.core.checks import Status
from slem_jax.core.devices import batch_size, following, is_eager, repeat_row
from slem_jax.core.fitting.protocol import Model
from slem_jax.core.joint.decisions import as_costs, best_labels, check_loss, decide, stack_costs
from slem_jax.core.joint.distribution import condition
from slem_jax.core.joint.imposing import impose
from slem_jax.core.joint.joint import Joint
from slem_jax.core.labels.names import Names
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.programs import program
from slem_jax.core.pytree import is_traced
from slem_jax.core.rows import gather, map_rows, replicate, rows_over, shard_rows

PROBABILITIES, JOINT = "probabilities", "joint"  # asked for in place of a `Decision`
_HOST_BLOCK = 4096  # rows; a chain holds many paths for each
_LEAST_WIDTH = 1024  # the numbers that a model is taken to hold for a row, as we cannot see them


@dataclasses.dataclass(frozen=True)
class Decision:
    """A decision asks for the labels that are best under a loss.

    Attributes:
        loss: The name of the loss.
        balance: The indices of the targets that are decided for balanced accuracy instead.
    """

    loss: str = "subset"
    balance: tuple[int, ...] = ()


def as_decision(
    space: LabelSpace, names: Names, loss: str, balance: Any, costs: Any
) -> tuple[Decision, Any]:
    """Check `predict`'s `loss`, `balance` and `costs`, and return a `Decision` and the costs.

    The costs come back apart, since they can be traced and a `Decision` is static.
    """
    check_loss(loss, space)
    if isinstance(balance, Mapping):
        raise ValueError(
            "balance takes a list of targets, and makes all their classes count alike; it cannot "
            "use the values of a dict. To say what each error costs, use costs="
        )
    decision = Decision(loss, names.targets(balance))
    if costs is not None and decision.balance:
        raise ValueError("give costs or balance, not both: each says what a rare class is worth")
    return decision, stack_costs(as_costs(costs, names, loss), space)


def precision_of(model: Model) -> contextlib.AbstractContextManager:
    """Return a scope in which a float64 model stays one, even if loaded where float64 is off."""
    return jax.enable_x64(True) if model.dtype == "float64" else contextlib.nullcontext()


def answer_checked(
    model: Model,
    x: Any,
    what: Any,
    known: Any = None,
    mesh: Mesh | None = None,
    costs: Any = None,
) -> Any:
    """Return a model's answer for rows whose features have been checked.

    Args:
        model: The fitted model.
        x: The features, (n, d), before the model prepares them.
        what: The question. A `Decision` gives labels, (n, q). `PROBABILITIES` gives all the
            targets' class probabilities side by side, and `JOINT` gives a `Joint`. A promise from
            promises.py gives its own result, and a mask of the rows that have no answer.
        known: The labels to condition on, (n, q), with -1 for those that are not known.
        mesh: The devices among which to share the rows.
        costs: The costs of a `Decision`, or the level of a promise.
    """
    model = dataclasses.replace(model, choices=())  # which would each compile a program
    if x.shape[0] == 0:
        one = answer_checked(model, np.zeros((1, x.shape[1]), x.dtype), what, costs=costs)
        return _first(one, 0)
    if model.traces:
        return _answer_in_batches(model, (x, known), costs, what, mesh)
    if is_traced((x, known)):
        raise ValueError("a model with a host learner cannot predict under jit or vmap")
    blocks = blocks_of((x, known), _HOST_BLOCK)
    return join_answers([_answer_block(model, own, given, what, costs) for own, given in blocks])


def blocks_of(rows: tuple, size: int) -> Iterator[tuple]:
    """Cut arrays of equally many rows into blocks of at most `size`. A None stays None."""
    for start in range(0, rows[0].shape[0], size):
        yield tuple(None if part is None else part[start : start + size] for part in rows)


def _answer_in_batches(model: Model, rows: Any, costs: Any, what: Any, mesh: Mesh | None) -> Any:
    """Answer in batches of one of two sizes, so that no new number of rows needs a new program.

    `rows` holds x and the known labels. Traced rows are answered all at once.
    """
    count, shared = rows[0].shape[0], replicate((model, costs), mesh)
    if is_traced(rows) or not is_eager():
        answer = _answer_traced(*shared, shard_rows(rows, mesh), what, mesh, work="light")
        return answer if mesh is None else _first(answer, count)

    # Cutting and joining are left to NumPy, since JAX would compile them for each size.
    size, rows, answers = batch_size(count) * (mesh.size if mesh else 1), jax.device_get(rows), []
    with following(model):
        for part in blocks_of(rows, size):
            batch = shard_rows(repeat_row(part, size), mesh)
            answers.append(_answer_traced(*shared, batch, what, mesh, work=_work(count)))
        joined = jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *map(_parts, answers))
        return _from_parts(answers[0], jax.device_put(joined))


def _work(count: int) -> str:
    """Name the kind of work that answering `count` rows is, which sets how it is compiled.

    The small batch's program is made to compile quickly, and the large one's to run quickly.
    """
    return "brief" if batch_size(count) == batch_size(1) else "heavy"


def rehearse(model: Model) -> None:
    """Trace and lower the program of a first `predict` of one row, without compiling it.

    This raises if the model's arrays do not fit together.
    """
    rows = (np.zeros((batch_size(1), model.n_features), model.dtype), None)
    given = (dataclasses.replace(model, choices=()), None, rows, Decision(), None)
    _answer_traced.jitted(given, _work(1)).lower(*given)


def _first(answer: Any, count: int) -> Any:
    """Keep the first `count` rows of an answer."""
    return _from_parts(answer, jax.tree.map(lambda part: part[:count], _parts(answer)))


@program("what", "mesh")
def _answer_traced(model: Model, costs: Any, rows: Any, what: Any, mesh: Mesh | None) -> Any:
    """Run `_answer_block` over blocks of rows in one program, on all the devices of any mesh."""

    def parts(block: Any, model: Model, costs: Any) -> Any:
        """Return the arrays of one block's answer."""
        return _parts(_answer_block(model, block[0], block[1], what, costs))

    one = _answer_block(model, rows[0][:1], None, what) if what == JOINT else None
    with rows_over(mesh):
        width = max(_LEAST_WIDTH, 2 * model.space.width)
        return _from_parts(one, gather(map_rows(parts, rows, width, model, costs)))


def join_answers(blocks: list[Any]) -> Any:
    """Join the answers for several blocks of rows into one."""
    return _from_parts(blocks[0], jax.tree.map(lambda *a: jnp.concatenate(a), *map(_parts, blocks)))


def _parts(answer: Any) -> Any:
    """Return those arrays of an answer whose first axis runs over the rows."""
    return answer.per_row() if isinstance(answer, Joint) else answer


def _from_parts(like: Any, parts: Any) -> Any:
    """Undo `_parts`: build an answer of the same kind as `like` from its rows' arrays."""
    return like.with_rows(parts) if isinstance(like, Joint) else parts


def _answer_block(model: Model, x: Array, known: Array | None, what: Any, costs: Any = None) -> Any:
    """Prepare one block of rows and answer for it. The arguments are those of `answer_checked`.

    The default decision, without rules, known labels or costs, is the model's own `decide`. Any
    other answer is read from its joint, under the rules and given the known labels. A row with an
    infinite feature, like every row of a failed fit, gets labels of -1 and probabilities of NaN.
    """
    finite, x = ~jnp.isinf(x).any(axis=1), model.prepare(x)
    sound = (finite & ~jnp.isinf(x).any(axis=1) & (model.status == Status.OK))[:, None]
    space = model.space
    if what == Decision() and known is None and costs is None and not space.rules:
        return jnp.where(sound, model.decide(x), -1).astype(jnp.int32)

    # A model that knows nothing of rules must see the space that it was trained in.
    model = dataclasses.replace(model, space=space.without_rules)
    joint = impose(model.joint(x), space)
    defined = sound & ~joint.undefined()
    joint = joint.with_gates(lambda gates: jnp.where(defined, gates, jnp.nan))
    joint = joint if known is None else condition(joint, known)
    if callable(what):  # a promise, whose level stands in the place of the costs
        return what(joint, model.thresholds, costs), joint.undefined()[:, 0]
    if not isinstance(what, Decision):
        return joint if what == JOINT else joint.side_by_side()

    labels = decide(joint, what.loss, costs)
    failed = labels < 0
    if what.loss == "subset" and costs is None and type(model).decide is not Model.decide:
        # The model's own way, such as LOMP, stands where nothing is known and no rule is broken.
        own = model.decide(x)
        stands = space.allows(own) if space.rules else jnp.ones_like(failed[:, 0])
        stands &= True if known is None else jnp.all(known < 0, axis=1)
        labels = jnp.where(stands[:, None], own, labels)
    if what.balance and model.class_shares is not None:
        shares = jnp.where(model.class_shares > 0, model.class_shares, jnp.inf)
        free = np.isin(np.arange(space.n_dims), what.balance)[None] & (known is None or known < 0)
        gains = joint.side_by_side() / shares[None]
        labels = best_labels(space, gains, jnp.where(free, -1, labels))
    return jnp.where(failed, -1, labels)
