"""These are the SLEM paper's five baselines.

BCC, ESC and gMML are reconstructions from their outlines.
"""

from slem_jax.baselines.decompositions import BCC, BR, CP, ESC
from slem_jax.baselines.gmml import GMML

__all__ = ["BCC", "BR", "CP", "ESC", "GMML"]
