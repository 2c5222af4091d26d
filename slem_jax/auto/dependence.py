"""How a portfolio's targets go together: within groups, by latent factors, and in a list."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from slem_jax.auto.learner import Task
from slem_jax.core.fitting.coupling import (
    MOST_TARGETS,
    fit_coupling,
    list_combinations,
    part_shares,
    widest_group,
)
from slem_jax.core.fitting.latent import MOST_COLUMNS, fit_latent
from slem_jax.core.joint.joint import Joint
from slem_jax.core.labels.dependence import learn_grouping, residual_dependence
from slem_jax.core.labels.grouping import Layout, finest_grouping, membership
from slem_jax.core.labels.space import LabelSpace, class_layout, one_hot_classes
from slem_jax.core.linalg import matmul, safe_log
from slem_jax.core.programs import program


@program()
def fit_dependence(settings: Any, task: Task, marginals: Array, seen: Array) -> dict[str, Any]:
    """Those fields of a `PortfolioModel`, from the held-out rows' marginals.

    The `settings` are a `Portfolio`'s. Groups that it was given stand alone. With rules, the groups
    are the rules' own.
    """
    (rows, space, holdout), given = task, settings.grouping
    y, share, dtype = rows.y[holdout.rows], holdout.share, marginals.dtype
    layout, logs = given or _groups(space, y, share, marginals), safe_log(marginals)
    allowed = matmul(membership(layout, dtype), 1 - seen.astype(dtype)) == 0
    allowed &= getattr(layout, "used", True)
    coupling, chances = fit_coupling(layout, allowed, logs, y, share, widest_group(layout))
    fields: dict[str, Any] = {"coupling": coupling, "listing": None, "list_share": None}
    if given is not None or not settings.across_groups or not 1 < space.n_dims <= MOST_TARGETS:
        return fields

    # Each part's chance of each held-out row, without what that row itself has taught it.
    share, finest = share * jnp.all(y >= 0, axis=1), finest_grouping(space)
    if space.solved.forest is None:
        holds_group = jnp.isin(jnp.arange(len(layout.sizes)), layout.owners)
        parts = [jnp.sum(jnp.where(holds_group[None], safe_log(chances), 0), axis=1)]
    else:
        parts = [Joint.product(layout, coupling(logs)).log_prob(jnp.maximum(y, 0))]
    if space.solved.forest is None and len(finest.sizes) > 1 and finest.size <= MOST_COLUMNS:
        p, half = coupling(logs) if space.rules else marginals, holdout.folds[holdout.rows] % 2 == 0
        fields["latent"], in_mixture = fit_latent(finest, p, y, share, half)
        parts.append(in_mixture)
    listed, twins = list_combinations(rows._replace(weights=holdout.merged(rows.weights)), space)
    fields["listing"], on_list = fit_coupling(listed, listed.used, logs, y, share, space.n_dims)
    # A combination that only this row has would not have been listed without it.
    parts.append(safe_log(on_list[:, 0] * (twins[holdout.originals[holdout.rows]] > 0)))

    shares = part_shares(jnp.stack(parts, axis=1), share)
    if "latent" in fields:
        fields["latent_share"] = shares[1] / (shares[0] + shares[1])
    return fields | {"list_share": shares[-1]}


def _groups(space: LabelSpace, y: Array, share: Array, marginals: Array) -> Layout:
    if space.rules:
        return finest_grouping(space)
    known = (y >= 0)[:, class_layout(space)[0]]
    residuals = (one_hot_classes(space, y, marginals.dtype) - marginals) * known
    return learn_grouping(space, residual_dependence(space, residuals, share))
