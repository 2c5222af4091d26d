"""The inputs behind the files in `version_3`. Neither they nor those files may ever change."""

import itertools

import jax
import numpy as np

import slem_jax as sj

PARENTS = [-1, 0, 0, 1, 1, 2, 2, 3, 3, 4, 5, 5]


def outcomes(space):
    """Every combination of classes that the rules allow, and a few that they forbid."""
    every = np.array(list(itertools.product(*map(range, space.classes))))
    allowed = np.asarray(space.allows(every))
    return np.vstack([every[allowed][:: max(allowed.sum() // 40, 1)], every[~allowed][:3]])


def log_chances(joint, rows):
    """The log probability that each of so many rows gives to each of the `outcomes`."""
    return np.stack([joint.log_prob(np.tile(y, (rows, 1))) for y in outcomes(joint.space)], 1)


def heads(labels):
    """The arguments of each frozen head, given the frozen training labels by name."""
    key, small = jax.random.key(7), sj.LabelSpace((3, 2, 4), [sj.never({0: 2, 2: [1, 3]})])
    tree = sj.LabelSpace((2,) * len(PARENTS), sj.hierarchy(PARENTS))
    return {
        "plain": (key, (3, 2, 4), {"y": labels["small"]}),
        "rules": (key, small, {}),
        "components": (key, (3, 2, 4), {"y": labels["small"], "components": 4}),
        "rules_components": (key, small, {"y": labels["small"], "components": 4}),
        "tree": (key, tree, {"y": labels["tree"]}),
        "tree_components": (key, tree, {"y": labels["tree"], "components": 4}),
        "learned_code": (key, tree.classes, {"y": labels["tree"], "code_size": 11}),
        "sparse_code": (key, tree.classes, {"code_size": 8}),
    }
