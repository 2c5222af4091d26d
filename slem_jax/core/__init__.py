"""Arrays in, pytrees out. Nothing here knows of a table, a file or any one method.

The types here serve shape annotations, such as `Float[Array, "n s"]`, which the tests check at each
call.

The axes have the papers' names: n rows, d features, q targets, k groups and s joint classes. `code`
is the length s' of a code, and `classes` is the sum of the targets' numbers of classes K_j.
"""

from typing import TYPE_CHECKING

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

if TYPE_CHECKING:
    from jax import Array
else:
    Array = jax.Array | np.ndarray  # the host's arrays serve as constants

__all__ = ["Array", "Bool", "Float", "Int", "Shaped"]
