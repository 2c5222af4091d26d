import pytest

import slem_jax as sj
from slem_jax.evaluate.study import check_grid, replace_settings, setting_paths


@sj.extend.pytree
class Mine(sj.extend.Kernel):
    width: float | None = None
    kernel: sj.extend.Kernel | None = None

    def __call__(self, a, b):
        return a @ b.T


@pytest.mark.parametrize(
    ("node", "name"),
    [(sj.RBF(), "bandwidth"), (sj.BoostedTrees(), "learning_rate"), (Mine(), "width")],
)
def test_an_unset_number_is_a_setting(node, name):
    assert getattr(node, name) is None
    assert check_grid(node, {name: [0.5]}, float)[name].tolist() == [0.5]
    assert getattr(replace_settings(node, {name: 0.5}), name) == 0.5


def test_an_unset_part_is_no_setting_and_a_set_one_brings_its_own():
    assert setting_paths(Mine()) == ["width"]
    assert setting_paths(Mine(kernel=sj.RBF())) == ["width", "kernel.bandwidth"]
    with pytest.raises(ValueError, match="not a numeric setting"):
        check_grid(sj.ILFCompo(), {"regressor": [1]}, float)
