"""Checks of arguments, and their messages."""

from datetime import date, datetime, timedelta, timezone

import pytest

from muhlab import checks

EVENING = datetime(2026, 12, 25, 20, 14, 46, tzinfo=timezone.utc)


@pytest.mark.parametrize(
    "spelling",
    [
        "2026-12-25T20:14:46Z",
        " 2026-12-25 20:14:46Z ",
        "2026-12-25t20:14:46.0z",
        "2026-12-26T04:14:46+08:00",
        "20261225T151446-0500",
        EVENING.astimezone(timezone(timedelta(hours=8))),
    ],
)
def test_each_spelling_of_a_time_is_the_same_moment(spelling):
    assert checks.moment("time", spelling).isoformat() == "2026-12-25T20:14:46+00:00"


@pytest.mark.parametrize(
    "value", ["2026-12-25 20:14:46", "2026-12-25", "01/02/2026 08:00Z", "", "é", 5, None, date.max, datetime.max]
)
def test_an_ambiguous_time_is_refused_with_an_example(value):
    with pytest.raises(ValueError, match=r"measured is .* with its zone, as in 2026-12-25T20:14:46Z"):
        checks.moment("measured", value)
