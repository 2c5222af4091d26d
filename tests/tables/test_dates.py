"""Dates, times and durations."""

import datetime

import numpy as np
import pandas as pd
import pytest

from tests.tables.helpers import chances, fitted, read, refused, seconds, table

MOMENTS = pd.date_range("2023-01-01", periods=60, freq="31h")


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d %H:%M",
        "%d.%m.%y %H:%M",
        "%d/%m/%Y %I:%M %p",
        "%d-%b-%Y %H:%M",
        "%A, %B %d, %Y %H:%M",
    ],
)
def test_dates_agree_with_the_standard_library(pattern):
    stamps = (60 * np.random.default_rng(0).integers(0, 3e7, 60)).tolist()
    cells = [datetime.datetime.fromtimestamp(s, datetime.UTC).strftime(pattern) for s in stamps]
    data = read(cells, dates="dmy")
    assert seconds(data) == stamps
    assert all(
        any(name.startswith(part) for name in data.feature_names)
        for part in ("c: month", "c: hour")
    )


@pytest.mark.parametrize(
    ("text", "other", "expected"),
    [
        *(
            (text, text.replace("1970", "1981"), expected)  # a year with the same weekdays
            for text, expected in [
                ("1970-01-01 02:00:00 GMT", 7200),
                ("1970-01-01 02:00:00+01:00", 3600),
                ("Thu, 01 Jan 1970 02:00:00 GMT", 7200),
                ("Thu, 01 Jan 1970 02:00:00 +0100", 3600),
                ("1970-01-01 02:00:00 UTC+01:00", 3600),
                ("1970-01-01 2:00 PM UTC", 50400),
            ]
        ),
        ("-01:30:00", "02:00:00", -5400),
        ("-0:30", "1:15", -1800),
        ("-1 days +23:00:00", "0 days 02:00:00", -3600),
    ],
)
def test_zones_and_negative_durations_are_read(text, other, expected):
    assert seconds(read([text, other] * 30))[0] == expected


@pytest.mark.parametrize("form", ["%F %T EST", "%F %T Europe/Paris", "%a %b %d %T CET %Y"])
def test_times_with_a_zones_name_are_refused(form):
    with refused("'c'", "zone"):
        read(MOMENTS.strftime(form))


def test_durations_that_are_not_read_are_named(caplog):
    cells = MOMENTS.strftime("-PT%HH")
    try:
        data = read(cells)
    except ValueError as error:
        assert "'c'" in str(error)
    else:
        if "c: time" in data.feature_names:
            assert seconds(data) == list(-3600 * MOMENTS.hour)
        else:
            assert repr(cells[0]) in caplog.text


@pytest.mark.parametrize(
    ("cells", "options", "first"),
    [
        (["01/02/2024", "03/02/2024"], {"dates": "dmy"}, "2024-02-01"),
        (["01/02/2024", "03/02/2024"], {"dates": "mdy"}, "2024-01-02"),
        (["01/02/2024", "03/25/2024"], {}, "2024-01-02"),
        (["24-03-15", "24-04-02", "25-04-28"], {"dates": "ymd"}, "2024-03-15"),
        (["24-03-15", "25-04-15", "02-04-16"], {}, "2015-03-24"),
    ],
)
def test_the_order_of_dates_is_proved_or_given(cells, options, first):
    assert seconds(read((cells * 30)[:60], **options))[0] == pd.Timestamp(first).timestamp()


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["01/02/2024", "03/02/2024"], "dates"),
        (["24-03-15", "24-04-02", "25-04-28"], "dates"),
        (["45:10", "1:02:03", "59:59"], "45:10|59:59"),
        (["2024-01-01 10:00:00", "2024-01-02 10:00:00+09:00"], "zone"),
    ],
)
def test_ambiguous_times_are_refused_unless_called_categories(cells, cause):
    column = (cells * 30)[:60]
    with refused("'c'", cause):
        read(column)
    assert read(column, categorical="c").to_frame()["c"].tolist() == column


def test_a_date_can_be_named_as_missing():
    found = seconds(read(["1970-01-02", "9999-12-31", "1970-01-03"] * 20, missing="9999-12-31"))
    np.testing.assert_array_equal(found[:3], [86400, np.nan, 172800])


def test_versions_that_resemble_dates_stay_categories():
    assert "c=1.13.10" in read(["1.13.10", "2.14.11", "1.20.12"] * 20).feature_names


@pytest.mark.parametrize("zoned", [MOMENTS.tz_localize("Asia/Tokyo"), MOMENTS.strftime("%FT%TZ")])
def test_a_zone_on_one_side_only_is_refused(zoned):
    for train, new in ((zoned, MOMENTS), (MOMENTS, zoned)):
        model = fitted(table(train))
        assert np.isfinite(chances(model, table(train))).all()
        with refused("'c'", "zone"):
            chances(model, table(new))


def test_new_dates_in_the_other_order_or_that_mostly_do_not_parse_are_refused():
    model = fitted(table(MOMENTS.strftime("%d/%m/%Y %H:%M")))
    with refused("'c'", "mdy", "dmy"):
        chances(model, table(["03/25/2024", "04/01/2024"] * 30))
    with refused("'c'", "date"):
        chances(model, table(["25/03/2024", "soon", "last week"] * 20))
    unproved, plain = table(["01/02/2023 10:00"] * 60), table(["2023-02-01 10:00"] * 60)
    np.testing.assert_array_equal(chances(model, unproved), chances(model, plain))
