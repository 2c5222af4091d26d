"""What each score takes, which way is better, and what it means."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from slem_jax.core.checks import check_choice
from slem_jax.core.metrics import labels, probabilities

TAKES, BETTER = ("labels", "probabilities", "scores"), ("higher", "lower")
_SCORES = ("scores", "y_score", "y_scores", "y_prob", "y_proba", "probas_pred", "pred_decision")
_LOSSES = ("loss", "error")  # as in scikit-learn, whose other scores are better when higher


@dataclasses.dataclass(frozen=True)
class Metric:
    """A score of your own, for `cross_validate`, `sweep`, `compare` and `Tuned`.

    Attributes:
        function: It is called as `function(y, prediction)` for each fold, and returns a number.
            With row weights, it must also take `weights` or `sample_weight`.
        takes: What the prediction is. "labels" are class numbers, (n, q). "probabilities" are
            `predict_proba`'s list. "scores" are like scikit-learn's `y_score`: y and the
            probabilities then have one column for each binary label, and one for each class of any
            other. By default the name of the function's second parameter decides, and any other
            name means labels.
        better: Whether "higher" or "lower" is better. By default lower is, if the name of the
            metric or of the function ends in "loss" or "error".

    >>> wrong = sj.Metric(lambda y, y_hat: (y != y_hat).sum(), takes="labels", better="lower")
    >>> sj.cross_validate(sj.SLEM(), key, x, y, folds=3, metrics={"wrong": wrong}).better["wrong"]
    'lower'
    """

    function: Callable[..., Any]
    takes: str | None = None
    better: str | None = None

    def __post_init__(self) -> None:
        """Refuse what is not a function, and any unknown word."""
        if not callable(self.function):
            raise TypeError(f"a Metric's first argument must be a function, not {self.function!r}")
        check_choice("takes", self.takes or TAKES[0], TAKES)
        check_choice("better", self.better or BETTER[0], BETTER)


@dataclasses.dataclass(frozen=True)
class Known:
    """A `Metric` with nothing left open.

    Attributes:
        function, takes, better: They mean what they do in `Metric`, but ours may take a "joint".
        title: The name to print.
        meaning: A definition in plain words, for the report.
        binary: Whether the metric needs every target to be binary.
    """

    function: Callable[..., Any]
    takes: str
    better: str
    title: str
    meaning: str = ""
    binary: bool = False


_OURS = (
    Known(labels.hamming_score, "labels", "higher", "Hamming score",
          "The share of all labels that are right."),
    Known(labels.exact_match, "labels", "higher", "exact match",
          "The share of rows with every label right."),
    Known(labels.sub_exact_match, "labels", "higher", "sub-exact match",
          "The share of rows with at most one label wrong."),
    Known(labels.balanced_accuracy, "labels", "higher", "balanced accuracy",
          "The share of a class's rows that are found, with all classes counting alike."),
    Known(labels.macro_f1, "labels", "higher", "macro F1",
          "Finding a class without false alarms, with all classes counting alike."),
    Known(labels.micro_f1, "labels", "higher", "micro F1",
          "Finding classes without false alarms, with common ones counting more."),
    Known(labels.example_f1, "labels", "higher", "example F1",
          "The overlap of a row's predicted labels with its true ones.", binary=True),
    Known(probabilities.log_loss, "probabilities", "lower", "log loss",
          "The surprise at a target's true class, -ln p. A confident miss costs much."),
    Known(probabilities.joint_log_loss, "joint", "lower", "joint log loss",
          "The surprise at a whole row. Knowing how targets go together lowers it."),
    Known(probabilities.average_precision, "probabilities", "higher", "average precision",
          "Going down from the likeliest class of any row, the share so far that were true."),
    Known(probabilities.roc_auc, "probabilities", "higher", "ROC AUC",
          "The chance that a row of a class is ranked above one of another. Guessing gives 0.5."),
    Known(probabilities.precision_at_k, "probabilities", "higher", "precision at 1",
          "The share of rows whose likeliest tag is on.", binary=True),
    Known(probabilities.ranking_loss, "probabilities", "lower", "ranking loss",
          "How often a tag that is on is no likelier than one that is off.", binary=True),
)  # fmt: skip
KNOWN_METRICS = {metric.function.__name__: metric for metric in _OURS}
MAIN_METRICS = ("hamming_score", "exact_match", "sub_exact_match")  # the paper's; always scored


def check_metrics(given: Any, classes: Any) -> dict[str, Known]:
    """Resolve `metrics=`, a list of our names or a dict, for targets with so many classes."""
    if not isinstance(given, Mapping):
        one = isinstance(given, str | Metric) or callable(given)
        given = {name: name for name in ([given] if one else given or ())}
    if not all(isinstance(name, str) for name in given):
        raise TypeError("give your own metrics names: metrics={'mine': f}")
    metrics = {name: _resolve(name, metric) for name, metric in given.items()}
    for name, metric in metrics.items():
        if metric.binary and max(classes) > 2:
            raise ValueError(f"{name} needs binary targets, but one has {max(classes)} classes")
    return metrics


def _resolve(name: str, metric: Any) -> Known:
    """Settle all about a metric that was given as one of our names, a function or a `Metric`."""
    if not (isinstance(metric, Metric) or callable(metric)):
        check_choice("a metric that is no function", metric, KNOWN_METRICS)
        return KNOWN_METRICS[metric]
    metric = metric if isinstance(metric, Metric) else Metric(metric)
    function, inner = metric.function, getattr(metric.function, "func", metric.function)
    found = next((ours for ours in _OURS if ours.function is inspect.unwrap(inner)), None)
    if found is None:
        second = "".join(list(inspect.signature(function).parameters)[1:2])
        takes = "scores" if second in _SCORES else second if second in TAKES else "labels"
        is_loss = name.endswith(_LOSSES) or getattr(inner, "__name__", "").endswith(_LOSSES)
        found = Known(function, takes, "lower" if is_loss else "higher", name)
    takes, better = metric.takes or found.takes, metric.better or found.better
    return dataclasses.replace(found, function=function, takes=takes, better=better)


def further_metrics(classes: Any, with_probabilities: bool) -> dict[str, Known]:
    """Choose our metrics, beyond the main three, that suit some targets and a method."""
    return {
        name: metric
        for name, metric in KNOWN_METRICS.items()
        if name not in MAIN_METRICS
        and (with_probabilities or metric.takes == "labels")
        and not (metric.binary and max(classes) > 2)
    }


def direction(name: str, better: Mapping[str, str] | None = None) -> int:
    """Give 1 if higher is better and else -1, as `better` states or else as the name suggests."""
    usual = KNOWN_METRICS[name].better if name in KNOWN_METRICS else BETTER[name.endswith(_LOSSES)]
    return 1 if (better or {}).get(name, usual) == "higher" else -1


def with_arrow(name: str, better: Mapping[str, str] | None = None) -> str:
    """Give a metric's name with an arrow that points to its better scores."""
    return f"{name} {'↑' if direction(name, better) > 0 else '↓'}"
