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
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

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


class _Classifier(ClassifierMixin, BaseEstimator):
    """What the two estimators share. On a CPU they use float64, as scikit-learn's users expect."""

    loss: str
    standardise: bool
    random_state: Any
    rules: Any
    costs: Any

    # Under metadata routing, row weights arrive without being asked for, as they do without it.
    __metadata_request__fit = __metadata_request__score = {"sample_weight": True}  # noqa: RUF012

    def _method(self) -> Method:
        raise NotImplementedError

    def _has_probabilities(self) -> bool:
        return True

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to features (an array, a sparse matrix or a DataFrame) and classes of any type.

        `y` has a column a target, or is one-dimensional. Missing features are imputed.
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
            schema, values = (
                Schema.unnamed(coded.shape[1], []),
                list(coded.T) if isinstance(coded, np.ndarray) else [],
            )
        targets, self._flat = _target_frame(y)
        self._target_names = list(map(str, targets.columns)) if is_frame(y) else []
        off_on = (-1, 1) if {*pd.unique(targets.to_numpy().ravel())} == {-1, 1} else (0, 1)
        codes, classes = zip(*(_classes(column, off_on) for _, column in targets.items()))
        labels = tuple(
            Category(str(n), tuple(c.tolist())) for n, c in zip(targets.columns, classes)
        )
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
            # As NumPy arrays, the model pickles whole even where float64 is off.
            self.model_ = jax.device_get(
                fit(method, jax.random.key(seed), data, weights=sample_weight)
            )
        self.classes_ = classes[0] if self._flat else list(classes)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The classes, in the values and the shape that `fit` was given."""
        x = self._features(X)
        costs = self._costs(self.model_)
        codes = np.asarray(predict(self.model_.inner, x, loss=self.loss, costs=costs))
        if self._flat:
            return self.classes_[codes[:, 0]]
        columns = [classes[column] for classes, column in zip(self.classes_, codes.T)]
        mixed = len({column.dtype.kind for column in columns}) > 1
        return np.stack([column.astype(object) if mixed else column for column in columns], axis=1)

    @available_if(lambda self: self._has_probabilities())
    def predict_proba(self, X: Any) -> Any:
        """A list with one (n, classes) array a target; for a one-dimensional y, that array."""
        x = self._features(X)
        probabilities = [np.array(p) for p in predict_proba(self.model_.inner, x)]
        return probabilities[0] if self._flat else probabilities

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Exact match, which for one target is accuracy."""
        return exact_match_scorer(self, X, y, sample_weight)

    def _costs(self, named: Any) -> dict[int, Any] | None:
        """Turn `costs` into matrices, by the names of a data set or a model."""
        costs, names = self.costs, named.names
        if isinstance(costs, Mapping):  # a target that is given by name has its classes by value
            costs = {names.labels[names.target(label)]: own for label, own in costs.items()}
        return as_costs(costs, names, self.loss)

    def _features(self, X: Any) -> np.ndarray:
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
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = True
        return tags


class SLEMClassifier(_Classifier):
    """`SLEM`, or with `auto=True` `AutoSLEM`, as a scikit-learn classifier.

    Parameters:
        lam, gamma1, gamma2, regressor, decoder, grouping, calibrate: As for `SLEM`.
        auto: Use `AutoSLEM()`, and none of the parameters above; a notice names any that are set.
        loss: As for `predict`.
        standardise: Scale the features by the training rows.
        random_state: The seed.
        rules: From `never`, `implies` and `hierarchy`. They name a target by its position or its
            column's name, and a class by its value in y.
        costs: As for `predict`. They name targets and classes as `rules` do.
    Attributes:
        classes_: A list with each target's classes; for a one-dimensional y, its classes.
            A binary label has both of its classes, even if the training rows have only one.
        model_: The fitted pytree, which `slem_jax.save` can write.

    >>> SLEMClassifier().fit(x, y).predict(x).shape
    (60, 3)
    """

    def __init__(
        self,
        lam: float = 1.0,
        gamma1: float = 1.0,
        gamma2: float = 1.0,
        *,
        regressor: Any = None,
        decoder: str = "projection",
        grouping: Any = "pairs",
        calibrate: bool = False,
        auto: bool = False,
        loss: str = "subset",
        standardise: bool = True,
        random_state: Any = 0,
        rules: Any = None,
        costs: Any = None,
    ) -> None:
        self.rules, self.costs = rules, costs
        self.lam, self.gamma1, self.gamma2 = lam, gamma1, gamma2
        self.regressor, self.decoder, self.grouping = regressor, decoder, grouping
        self.calibrate, self.auto = calibrate, auto
        self.loss, self.standardise, self.random_state = loss, standardise, random_state

    def _method(self) -> Method:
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


class ILFClassifier(_Classifier):
    """`ILFCompo` as a scikit-learn classifier. The rest is as for `SLEMClassifier`.

    It has `predict_proba` only if its learner does.

    >>> len(ILFClassifier(factors="pairs").fit(x, y).predict_proba(x))
    3
    """

    def __init__(
        self,
        alpha: float = 1e-3,
        *,
        factors: Any = None,
        learner: Any = None,
        rule: str = "or",
        test: str = "sp-mi",
        assume_composition: bool = True,
        ridge: float = 0.1,
        calibrate: bool = False,
        loss: str = "subset",
        standardise: bool = True,
        random_state: Any = 0,
        rules: Any = None,
        costs: Any = None,
    ) -> None:
        self.rules, self.costs = rules, costs
        self.alpha, self.factors, self.learner = alpha, factors, learner
        self.rule, self.test, self.assume_composition = rule, test, assume_composition
        self.ridge, self.calibrate = ridge, calibrate
        self.loss, self.standardise, self.random_state = loss, standardise, random_state

    def _method(self) -> Method:
        own = ("loss", "standardise", "random_state", "rules", "costs")
        return ILFCompo(**{k: v for k, v in self.get_params(deep=False).items() if k not in own})

    def _has_probabilities(self) -> bool:
        return self.learner is None or hasattr(self.learner, "predict_proba")


def _learn_features(table: Table) -> Schema:
    """Type a frame's columns. Those that it declares as numbers or categories are never left out."""
    kinds = dict(table.frame.dtypes)
    categorical = [name for name, kind in kinds.items() if kind == "category"]
    numeric = {name for name, kind in kinds.items() if kind.kind in "biuf"}
    with without_options():
        return learn_schema(
            [table], Roles(categorical=categorical, numeric=numeric), Spelling(), "X"
        )


def _target_frame(y: Any) -> tuple[pd.DataFrame, bool]:
    """The targets as columns, and whether y was one-dimensional."""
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
        self.metric = metric

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        truth, found = _target_frame(y)[0], _target_frame(estimator.predict(X))[0]
        fitted, names = _target_names(estimator), list(map(str, truth.columns))
        if is_frame(y) and sorted(fitted) == sorted(names) and len(set(names)) > 1:
            truth = truth.iloc[:, [names.index(name) for name in fitted]]
        metric = getattr(scores, self.metric)
        return float(metric(truth, found.to_numpy(object), sample_weight))

    def _accept_sample_weight(self) -> bool:
        """scikit-learn's searches ask this before they pass weights on."""
        return True

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask for the row weights where scikit-learn's metadata routing is on."""
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="sample_weight", alias=True)
        return request

    def __repr__(self) -> str:
        return f"<scorer of {self.metric}>"


hamming_scorer = _Scorer("hamming_score")
exact_match_scorer = _Scorer("exact_match")
sub_exact_match_scorer = _Scorer("sub_exact_match")
