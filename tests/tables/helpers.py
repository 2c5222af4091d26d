"""What the tests of tables share."""

import contextlib
import re

import numpy as np
import pandas as pd
import pytest

import slem_jax as sj
from slem_jax.cli.app import main
from tests.problems import KEY

METHOD = sj.SLEM(gamma1=0, regressor=sj.LinearRidge(), decoder="projection")
CODE = np.arange(60) % 2
NOISE = np.cos(np.arange(60))


def table(column):
    """Sixty rows: the column `c`, the noise `z` and the target `y`."""
    return pd.DataFrame({"c": column, "z": NOISE, "y": CODE})


def read(column, **options):
    return sj.read_dataset(table(column), "y", **options)


def fitted(source, labels="y", **options):
    return sj.fit(METHOD, KEY, sj.read_dataset(source, labels, **options))


def chances(model, rows):
    return np.hstack(sj.predict_proba(model, rows))


def feature(data, name):
    return data.x[:, data.feature_names.index(name)]


def seconds(data, name="c"):
    """A column of dates as seconds since 1970, or of durations as seconds."""
    return np.round(feature(data, f"{name}: time") * 86400).tolist()


def says(text, *patterns):
    return all(re.search(pattern, text, re.IGNORECASE) for pattern in patterns)


def noticed(caplog, *patterns):
    return any(says(message, *patterns) for message in caplog.messages)


@contextlib.contextmanager
def refused(*patterns):
    """The block raises a ValueError whose message has all the patterns, in any order."""
    with pytest.raises(ValueError) as error:
        yield
    message = re.sub(r"\S*pytest-of-\S*/", "", str(error.value))  # the folder has the test's name
    assert says(message, *patterns), message


def slem(*args):
    """Run the command, and return its exit status."""
    with pytest.raises(SystemExit) as stop:
        main([*map(str, args)])
    return stop.value.code
