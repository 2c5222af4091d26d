"""Multi-dimensional and multi-label classification in JAX.

The names below, `slem_jax.estimators` and the `slem` command are the public interface.
"""

from slem_jax import baselines, extend, features, ilf
from slem_jax.auto.kernel import LearnedKernel
from slem_jax.auto.method import AutoSLEM
from slem_jax.auto.networks import Networks
from slem_jax.auto.portfolio import Portfolio
from slem_jax.auto.trees import BoostedTrees
from slem_jax.calibrated import Calibrated
from slem_jax.core.checks import FitError, Status
from slem_jax.core.fitting.batches import Batches
from slem_jax.core.joint.joint import Joint
from slem_jax.core.labels.grouping import make_grouping
from slem_jax.core.labels.rules import hierarchy, implies, never
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.metrics.catalogue import Metric
from slem_jax.core.metrics.probabilities import (
    average_precision,
    joint_log_loss,
    log_loss,
    precision_at_k,
    ranking_loss,
    roc_auc,
)
from slem_jax.core.ridge.dual import KernelRidge
from slem_jax.core.ridge.kernels import RBF, Laplace, Linear, Mixture
from slem_jax.core.ridge.primal import LinearRidge, NystromRidge
from slem_jax.evaluate.comparison import Comparison, compare
from slem_jax.evaluate.cross_validation import CrossValidation, cross_validate
from slem_jax.evaluate.importances import importances
from slem_jax.evaluate.sweeps import Sweep, sweep
from slem_jax.evaluate.tuned import Tuned
from slem_jax.fitting import fit
from slem_jax.ilf.classifier import ILFCompo
from slem_jax.neural.codes import cross_entropy_loss, slem_loss
from slem_jax.neural.head import Head
from slem_jax.neural.method import NeuralSLEM
from slem_jax.persist.archive import load, save
from slem_jax.prediction import (
    predict,
    predict_combinations,
    predict_joint,
    predict_proba,
    predict_sets,
    probability_table,
)
from slem_jax.slem.codebook import Codebook, encode, make_codebook
from slem_jax.slem.decoding import decode, decode_proba
from slem_jax.slem.method import SLEM
from slem_jax.tables.benchmarks import load_dataset
from slem_jax.tables.dataset import Dataset
from slem_jax.tables.reading import read_batches, read_dataset
from slem_jax.tables.scores import (
    balanced_accuracy,
    dimension_scores,
    exact_match,
    example_f1,
    hamming_score,
    macro_f1,
    micro_f1,
    sub_exact_match,
)

__version__ = "0.2.0"

__all__ = [
    "RBF",
    "SLEM",
    "AutoSLEM",
    "Batches",
    "BoostedTrees",
    "Calibrated",
    "Codebook",
    "Comparison",
    "CrossValidation",
    "Dataset",
    "FitError",
    "Head",
    "ILFCompo",
    "Joint",
    "KernelRidge",
    "LabelSpace",
    "Laplace",
    "LearnedKernel",
    "Linear",
    "LinearRidge",
    "Metric",
    "Mixture",
    "Networks",
    "NeuralSLEM",
    "NystromRidge",
    "Portfolio",
    "Status",
    "Sweep",
    "Tuned",
    "average_precision",
    "balanced_accuracy",
    "baselines",
    "compare",
    "cross_entropy_loss",
    "cross_validate",
    "decode",
    "decode_proba",
    "dimension_scores",
    "encode",
    "exact_match",
    "example_f1",
    "extend",
    "features",
    "fit",
    "hamming_score",
    "hierarchy",
    "ilf",
    "implies",
    "importances",
    "joint_log_loss",
    "load",
    "load_dataset",
    "log_loss",
    "macro_f1",
    "make_codebook",
    "make_grouping",
    "micro_f1",
    "never",
    "precision_at_k",
    "predict",
    "predict_combinations",
    "predict_joint",
    "predict_proba",
    "predict_sets",
    "probability_table",
    "ranking_loss",
    "read_batches",
    "read_dataset",
    "roc_auc",
    "save",
    "slem_loss",
    "sub_exact_match",
    "sweep",
]  # fmt: skip
