"""ILF-Compo: which labels depend on each other, given the features."""

from slem_jax.ilf.factors import label_factors
from slem_jax.ilf.iamb import markov_boundaries
from slem_jax.ilf.independence import ci_test

__all__ = ["ci_test", "label_factors", "markov_boundaries"]
