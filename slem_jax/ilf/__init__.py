"""These functions find which targets depend on each other once the features are known."""

from slem_jax.ilf.counts import ci_test
from slem_jax.ilf.factors import label_factors
from slem_jax.ilf.iamb import markov_boundaries

__all__ = ["ci_test", "label_factors", "markov_boundaries"]
