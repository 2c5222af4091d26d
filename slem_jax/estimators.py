"""scikit-learn estimators, and scorers for the three metrics."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.metadata_routing import MetadataRequest
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    validate_data,
)

from slem_jax.auto.method import AutoSLEM
from slem_jax.core.checks import as_array
from slem_jax.core.devices import platform
from slem_jax.core.fitting.batches import BLOCK_CELLS
from slem_jax.core.fitting.protocol import Method
from slem_jax.core.joint.decisions import as_costs
from slem_jax.core.notices import notify
from slem_jax.core.ridge.dual import KernelRidge
from slem_jax.fitting import fit
from slem_jax.ilf.classifier import ILFCompo
from slem_jax.prediction import predict, predict_proba
from slem_jax.slem.method import SLEM
from slem_jax.tables import scores
from slem_jax.tables.cells import Spelling, as_pandas, is_frame, without_options
from slem_jax.tables.columns.category import Category
from slem_jax.tables.dataset import Dataset, TableBatches
from slem_jax.tables.limits import check_size
from slem_jax.tables.model import read_frame
from slem_jax.tables.schema import Schema
from slem_jax.tables.survey import Roles, learn_schema
from slem_jax.tables.table import Table

__all__ = [
    "ILFClassifier",
    "SLEMClassifier",
    "exact_match_scorer",
    "hamming_scorer",
    "sub_exact_match_scorer",
]


def _has_probabilities(estimator: Any) -> bool:
    """Tell whether an estimator gives probabilities, which depends on its learner if it has one."""
    learner = getattr(estimator, "learner", None)
    return learner is None or hasattr(learner, "predict_proba")


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class _Classifier(ClassifierMixin, BaseEstimator):
    """What the two estimators share. On a CPU they use float64, as scikit-learn's users expect."""

    calibrate: bool = False
    loss: str = "subset"
    standardise: bool = True
    random_state: Any = 0
    rules: Any = None
    costs: Any = None

    # Under metadata routing, row weights arrive without being asked for, as they do without it.
    __metadata_request__fit = __metadata_request__score = {"sample_weight": True}  # noqa: RUF012

    def _method(self) -> Method:
        """Build the method that the estimator's parameters describe."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the estimator, and return it. Missing features are imputed.

        Args:
            X: The features, (n, d): an array, a sparse matrix or a DataFrame.
            y: The classes, of any type: (n, q) with a column for each target, or (n,).
            sample_weight: (n,), each row's weight.
        """
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        validate_data(self, X, skip_check_array=True)
        method = self._method()
        self._columns, coded = None, None
        if is_frame(X) and len(X):
            schema, self._columns = _learn_features(Table.of(X)), Table.of(X).names
            values = read_frame(schema.read_features, X, schema)
        else:
            coded = self._numbers(X, method.supports.streaming and self.standardise)
            schema = Schema.unnamed(coded.shape[1], [])
            values = list(coded.T) if isinstance(coded, np.ndarray) else []
        targets, self._flat = _target_frame(y)
        check_consistent_length(X, targets)
        self._target_names = list(map(str, targets.columns)) if is_frame(y) else []
        off_on = (-1, 1) if {*pd.unique(targets.to_numpy().ravel())} == {-1, 1} else (0, 1)
        codes, classes = zip(*(_classes(column, off_on) for _, column in targets.items()))
        named = zip(targets.columns, classes)
        labels = tuple(Category(str(name), tuple(own.tolist())) for name, own in named)
        schema, y = dataclasses.replace(schema, labels=labels), np.stack(codes, 1)
        data: Any = Dataset("X", values, y, schema, scaled=not self.standardise)
        data = data.with_rules(self.rules, by_value=True)
        self._costs(data)  # which refuses wrong costs before the work of a fit
        if scipy.sparse.issparse(coded):
            data = TableBatches([(coded, y, sample_weight)], data.space, schema=data.schema)
            sample_weight = None
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        with jax.enable_x64(platform() == "cpu"):
            model = fit(method, jax.random.key(seed), data, weights=sample_weight)
            # As NumPy arrays, the model pickles whole even where float64 is off.
            self.model_ = jax.device_get(model)
        self.classes_ = classes[0] if self._flat else list(classes)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict the classes, in the values and the shape that `fit` was given.

        Args:
            X: The features, (n, d): an array, a sparse matrix or a DataFrame.
        """
        x = self._features(X)
        costs = self._costs(self.model_)
        codes = np.asarray(predict(self.model_.inner, x, loss=self.loss, costs=costs))
        if self._flat:
            return self.classes_[codes[:, 0]]
        columns = [classes[column] for classes, column in zip(self.classes_, codes.T)]
        mixed = len({column.dtype.kind for column in columns}) > 1
        return np.stack([column.astype(object) if mixed else column for column in columns], axis=1)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> Any:
        """Give one (n, classes) array for each target, in a list unless y was one-dimensional.

        Args:
            X: The features, (n, d): an array, a sparse matrix or a DataFrame.
        """
        x = self._features(X)
        probabilities = [np.array(p) for p in predict_proba(self.model_.inner, x)]
        return probabilities[0] if self._flat else probabilities

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the exact match of the predictions, which for one target is their accuracy.

        Args:
            X: The features, (n, d): an array, a sparse matrix or a DataFrame.
            y: The classes, of any type: (n, q) with a column for each target, or (n,).
            sample_weight: (n,), each row's weight.
        """
        return exact_match_scorer(self, X, y, sample_weight)

    def _costs(self, named: Any) -> dict[int, Any] | None:
        """Turn `costs` into matrices, by the names of a data set or a model."""
        costs, names = self.costs, named.names
        if isinstance(costs, Mapping):  # a target that is given by name has its classes by value
            costs = {names.labels[names.target(label)]: own for label, own in costs.items()}
        return as_costs(costs, names, self.loss)

    def _features(self, X: Any) -> np.ndarray:
        """Check new rows against those of the fit, and code them for the inner model."""
        check_is_fitted(self)
        if self._columns is not None and is_frame(X):
            return self.model_.read(X)
        if self._columns is not None and isinstance(X, np.ndarray) and X.dtype.kind in "OU":
            x = X
        else:
            x = self._numbers(X, self._columns is None)
        validate_data(self, X, reset=False, skip_check_array=True)
        if self._columns is None:
            return x
        return self.model_.read(pd.DataFrame(x, columns=self._columns).infer_objects())

    def _numbers(self, X: Any, may_stay_sparse: bool) -> Any:
        """Check features that are not a DataFrame. A large sparse matrix may stay sparse."""
        checked = check_array(X, accept_sparse="csr", dtype=np.float64, ensure_all_finite=False)
        if scipy.sparse.issparse(checked):
            large = checked.shape[0] * checked.shape[1] > BLOCK_CELLS
            if may_stay_sparse and large and np.isfinite(checked.data).all():
                return checked
            check_size(checked.shape[0], checked.shape[1], "X")
        x = as_array(checked, "X")
        if (unusable := ~np.isfinite(x)).any():
            notify(f"imputing {unusable.sum():,} missing or infinite values by the training mean")
            return np.where(unusable, np.nan, x)
        return x

    def __sklearn_tags__(self) -> Any:
        """Declare that sparse features, gaps and several targets are accepted."""
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = True
        return tags


@dataclasses.dataclass(eq=False, repr=False)
class SLEMClassifier(_Classifier):
    """`SLEM`, or with `auto=True` `AutoSLEM`, as a scikit-learn classifier.

    Args:
        lam: The weight of the squared error against the ridge penalty. A smaller one regularises
            more.
        gamma1: The weight of the sparse reconstruction in training. At 0 the fit is one ridge.
        gamma2: The weight of the L1 penalty within that reconstruction.
        regressor: What maps features to codes. By default it is `KernelRidge()`.
        decoder: How codes become labels: "projection" or "lomp".
        grouping: Which targets are coded together, in any form that `SLEM` takes.
        auto: Whether to use `AutoSLEM()`. It ignores the parameters above and `calibrate`, and a
            notice names any that are set.
        calibrate: Whether to fit the probabilities to leave-one-out predictions.
        loss: What the predictions should be best at: "subset" for whole rows, "hamming" for single
            labels, or "f1" for the F1 of binary targets.
        standardise: Whether to scale the features by the training rows.
        random_state: The seed, as an integer, a `RandomState` or None.
        rules: Rules from `never`, `implies` and `hierarchy`. They name a target by its position or
            its column's name, and a class by its value in y.
        costs: For some targets, a matrix of the costs of true class by predicted class, or a dict
            of what missing a class costs. They name targets and classes as `rules` do.

    Attributes:
        classes_: A list with each target's classes; for a one-dimensional y, its classes. A binary
            label has both of its classes, even if the training rows have only one.
        model_: The fitted pytree, which `slem_jax.save` can write.

    >>> SLEMClassifier().fit(x, y).predict(x).shape
    (60, 3)
    """

    lam: float = 1.0
    gamma1: float = 1.0
    gamma2: float = 1.0
    _: dataclasses.KW_ONLY
    regressor: Any = None
    decoder: str = "projection"
    grouping: Any = "pairs"
    auto: bool = False

    def _method(self) -> Method:
        """Build `SLEM` from the parameters, or else `AutoSLEM`."""
        if self.auto:
            defaults = SLEMClassifier()
            names = ("lam", "gamma1", "gamma2", "regressor", "decoder", "grouping", "calibrate")
            given = [n for n in names if not np.array_equal(getattr(self, n), getattr(defaults, n))]
            if given:
                notify(f"auto=True chooses its own settings, and ignores {', '.join(given)}")
            return AutoSLEM()
        regressor = KernelRidge() if self.regressor is None else self.regressor
        settings = (self.lam, self.gamma1, self.gamma2, regressor, self.decoder)
        return SLEM(*settings, grouping=self.grouping, calibrate=self.calibrate)


@dataclasses.dataclass(eq=False, repr=False)
class ILFClassifier(_Classifier):
    """`ILFCompo` as a scikit-learn classifier. It has `predict_proba` only if its learner does.

    Args:
        alpha: The level of each test of independence.
        factors: The groups of targets to predict together. By default the tests find them.
        learner: A scikit-learn classifier for each factor, in place of the kernel ridge.
        rule: "or" joins two targets if either of their tests rejects, and "and" only if both do.
        test: The name of the test of independence.
        assume_composition: Whether pairwise tests suffice. Without that, XOR is found too.
        ridge: The ridge penalty of the default learner.
        calibrate: Whether to fit the probabilities to leave-one-out predictions.
        loss: What the predictions should be best at: "subset" for whole rows, "hamming" for single
            labels, or "f1" for the F1 of binary targets.
        standardise: Whether to scale the features by the training rows.
        random_state: The seed, as an integer, a `RandomState` or None.
        rules: Rules from `never`, `implies` and `hierarchy`. They name a target by its position or
            its column's name, and a class by its value in y.
        costs: For some targets, a matrix of the costs of true class by predicted class, or a dict
            of what missing a class costs. They name targets and classes as `rules` do.

    Attributes:
        classes_: A list with each target's classes; for a one-dimensional y, its classes. A binary
            label has both of its classes, even if the training rows have only one.
        model_: The fitted pytree, which `slem_jax.save` can write.

    >>> len(ILFClassifier(factors="pairs").fit(x, y).predict_proba(x))
    3
    """

    alpha: float = 1e-3
    _: dataclasses.KW_ONLY
    factors: Any = None
    learner: Any = None
    rule: str = "or"
    test: str = "sp-mi"
    assume_composition: bool = True
    ridge: float = 0.1

    def _method(self) -> Method:
        """Build `ILFCompo` from the parameters that it shares with the estimator."""
        own = ("loss", "standardise", "random_state", "rules", "costs")
        return ILFCompo(**{k: v for k, v in self.get_params(deep=False).items() if k not in own})


def _learn_features(table: Table) -> Schema:
    """Type a frame's columns. Any that it declares as numbers or categories are never left out."""
    kinds = dict(table.frame.dtypes)
    categorical = [name for name, kind in kinds.items() if kind == "category"]
    numeric = {name for name, kind in kinds.items() if kind.kind in "biuf"}
    with without_options():
        roles = Roles(categorical=categorical, numeric=numeric)
        return learn_schema([table], roles, Spelling(), "X")


def _target_frame(y: Any) -> tuple[pd.DataFrame, bool]:
    """Give the targets as the columns of a DataFrame, and whether y was one-dimensional."""
    if scipy.sparse.issparse(y):
        y = y.toarray()
    elif is_frame(y):
        y = as_pandas(y)
    elif not isinstance(y, pd.DataFrame | pd.Series | list):
        y = np.asarray(y)
    if np.ndim(y) not in (1, 2) or np.size(y) == 0:
        raise ValueError(f"y must have shape (rows,) or (rows, targets), not {np.shape(y)}")
    return pd.DataFrame(y).infer_objects(), np.ndim(y) == 1


def _classes(column: pd.Series, off_on: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's class number, and the classes. A constant flag gets both of `off_on`."""
    if column.isna().any():
        raise ValueError(
            f"y contains NaN in target {column.name!r}; drop the rows that lack a label"
        )
    classes, codes = np.unique(column.to_numpy(), return_inverse=True)
    check_classification_targets(classes[codes])
    if len(classes) == 1 and classes.dtype.kind in "biuf" and classes[0] in off_on:
        return codes + off_on.index(classes[0]), np.array(off_on).astype(classes.dtype)
    return codes, classes


def _target_names(estimator: Any) -> list[str]:
    """Find the targets' names in one of our estimators, also inside pipelines and searches."""
    if hasattr(estimator, "steps"):
        return _target_names(estimator.steps[-1][1])
    if hasattr(estimator, "best_estimator_"):
        return _target_names(estimator.best_estimator_)
    return getattr(estimator, "_target_names", [])


class _Scorer:
    """A `scoring=` argument. scikit-learn's own scorers reject several multi-class targets."""

    def __init__(self, metric: str) -> None:
        """Keep the name of one of our scores of labels."""
        self.metric = metric

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score an estimator's predictions for X, matching a DataFrame's targets by name."""
        truth, found = _target_frame(y)[0], _target_frame(estimator.predict(X))[0]
        fitted, names = _target_names(estimator), list(map(str, truth.columns))
        if is_frame(y) and sorted(fitted) == sorted(names) and len(set(names)) > 1:
            truth = truth.iloc[:, [names.index(name) for name in fitted]]
        metric = getattr(scores, self.metric)
        return float(metric(truth, found.to_numpy(object), sample_weight))

    def _accept_sample_weight(self) -> bool:
        """Tell scikit-learn's searches that they may pass weights on."""
        return True

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask for the row weights where scikit-learn's metadata routing is on."""
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def __repr__(self) -> str:
        """Name the score."""
        return f"<scorer of {self.metric}>"


hamming_scorer = _Scorer("hamming_score")
exact_match_scorer = _Scorer("exact_match")
sub_exact_match_scorer = _Scorer("sub_exact_match")
