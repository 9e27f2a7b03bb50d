import pytest

from rlx.core.schedule import parse_schedule


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (0.5, {0: 0.5, 500: 0.5}),
        ("3e-4", {0: 3e-4, 2000: 3e-4}),
        ("linear:1:0", {0: 1, 250: 0.75, 1000: 0, 1200: 0}),
        ("linear:1:0.2:10%", {50: 0.6, 100: 0.2, 900: 0.2}),
        ("linear:0:8:4e2", {100: 2, 400: 8}),
        ("cosine:3:1:600", {0: 3, 200: 2.5, 300: 2, 600: 1}),
        ("exp:1:0.01", {500: 0.1, 1000: 0.01}),
    ],
)
def test_values_over_a_budget_of_1000(text, values):
    schedule = parse_schedule(text)
    assert {step: schedule.at(step, 1000) for step in values} == pytest.approx(values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (-1, "between 0 and 1"),
        ("linear:2:0", "between 0 and 1"),
        ("nan", "between 0 and 1"),
        (True, "KIND:START:END"),
        ("linear:1", "KIND:START:END"),
        ("0,5", "KIND:START:END"),
        ("lineer:1:0", "Did you mean 'linear'"),
        ("exp:1:0", "cannot start or end at 0"),
        ("linear:1:0:0.1", "such as 10%"),
        ("linear:1:0:0%", "such as 10%"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(ValueError, match=message):
        parse_schedule(text, highest=1)
