"""This module lists the records of a model's parts. These names and fields are the format.

A class may change as it likes, so long as it can be built from its fields here and means the same
by them. Otherwise raise the format's version, and rewrite older files in `migrations.py`.
"""

from typing import Any

from slem_jax.auto.histograms import Bins
from slem_jax.auto.kernel import KernelScorer
from slem_jax.auto.networks import Inputs, NetworksScorer
from slem_jax.auto.portfolio import PortfolioModel
from slem_jax.auto.random_forest import ForestScorer
from slem_jax.auto.trees import TreesScorer
from slem_jax.calibrated import CalibratedModel
from slem_jax.core.fitting.calibrator import Calibrator
from slem_jax.core.fitting.coupling import Coupling
from slem_jax.core.fitting.problem import InTurn
from slem_jax.core.fitting.promises import Thresholds
from slem_jax.core.joint.imposing import Raking
from slem_jax.core.labels.grouping import Grouping
from slem_jax.core.labels.rules import Rule
from slem_jax.core.labels.space import LabelSpace
from slem_jax.core.ridge.base import Basis, Predictor
from slem_jax.core.ridge.kernels import (
    RBF,
    Laplace,
    Linear,
    Mixture,
    Product,
    Relevance,
    Scaled,
    Sum,
)
from slem_jax.features import Ranks, Scaler
from slem_jax.ilf.classifier import ILFModel
from slem_jax.neural.codes import CodeHead
from slem_jax.neural.dependent import DependentHead
from slem_jax.neural.head import restore_head
from slem_jax.neural.independent import IndependentHead
from slem_jax.neural.model import NeuralModel
from slem_jax.persist.records import Record, add_record
from slem_jax.persist.retired import Latent, RakedCoupling
from slem_jax.slem.codebook import Codebook
from slem_jax.slem.method import SLEMModel
from slem_jax.tables.cells import Spelling
from slem_jax.tables.columns.category import Category, Codes
from slem_jax.tables.columns.date import Date
from slem_jax.tables.columns.number import Number, Vector
from slem_jax.tables.columns.tokens import Tags, Text
from slem_jax.tables.encoding import Encoder, Encoding, Items
from slem_jax.tables.model import TableModel
from slem_jax.tables.schema import Schema, TableNames

_MODEL = "status space n_features dtype transform class_shares thresholds choices "

cls: Any
for name, cls, fields in (
    ("latent", Latent, "offsets layout"),
    ("raking", Raking, "layout factors steps"),
    ("raked_coupling", RakedCoupling, "groups listing list_share latent latent_share"),
    ("coupling", Coupling, "gains bias mixing offsets gates listed masses layout"),
    ("thresholds", Thresholds, "targets classes rows recall confident"),
    ("calibrated", CalibratedModel, _MODEL + "calibrator coupling dependence zero base"),
    ("table_names", TableNames, "features labels classes"),
    ("ilf", ILFModel, _MODEL + "grouping predictor seen calibrator"),
    ("readout", IndependentHead, "prior matrix space width"),
    ("kernel_scorer", KernelScorer, "transform predictor ridge"),
    ("networks_scorer", NetworksScorer, "inputs params classes"),
    ("trees_scorer", TreesScorer, "bins base features thresholds leaves rounds classes"),
    ("forest_scorer", ForestScorer, "bins shares features thresholds leaves"),
    ("bins", Bins, "edges steps leaders"),
    ("rule", Rule, "when then text"),
    ("dependent_readout", DependentHead, "readout offsets gates space"),
    ("grouping", Grouping, "space groups combinations"),
    ("codebook", Codebook, "matrix seen grouping"),
    ("calibrator", Calibrator, "gains bias mean mixing allowed doubt shares sizes in_logs knee"),
    ("predictor", Predictor, "basis coefficients intercept"),
    ("basis", Basis, "origin kernel centres"),
    ("linear", Linear, ""),
    ("rbf", RBF, "bandwidth"),
    ("laplace", Laplace, "bandwidth"),
    ("mixture", Mixture, "bandwidth"),
    ("relevance", Relevance, "local linear"),
    ("sum", Sum, "left right"),
    ("product", Product, "left right"),
    ("scaled", Scaled, "scale kernel"),
    ("ranks", Ranks, "knots values"),
    ("scaler", Scaler, "mean scale fill"),
    ("encoding", Encoding, "common effects encoder"),
    ("encoder", Encoder, "width gappy items"),
    ("items", Items, "slots size flags"),
    ("network_inputs", Inputs, "ranks scaler embedded gappy"),
    ("space", LabelSpace, "classes rules names"),
    ("slem", SLEMModel, _MODEL + "codebook regression calibrator decoder objective rounds "
                                 "apg_steps recovered"),
    ("neural", NeuralModel, _MODEL + "params apply head losses validation_losses epochs row_shape "
                                     "recovered"),
    ("head", restore_head, "space width _leaves"),
    ("code_head", CodeHead, "codebook decoder temperature"),
    ("in_turn", InTurn, "first second"),
    ("portfolio", PortfolioModel, _MODEL + "calibrator coupling dependence scorers relevances"),
    ("table_model", TableModel, "inner schema ranges"),
    ("schema", Schema, "columns labels spelling tag_labels rules"),
    ("spelling", Spelling, "missing keep case dates decimal separator"),
    ("number", Number, "name origin coarse"),
    ("vector", Vector, "name width"),
    ("category", Category, "name levels"),
    ("codes", Codes, "name levels"),
    ("date", Date, "name origin coarse order calendar clock zoned"),
    ("tags", Tags, "name levels slots separator"),
    ("text", Text, "name levels slots separator garbled"),
):  # fmt: skip
    add_record(Record(name, cls, tuple(fields.split())))
