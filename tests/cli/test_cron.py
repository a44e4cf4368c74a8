import pytest

ACROSS_THE_GAP = ["30 2 * * *", "--tz", "Europe/Berlin", "--after", "2026-03-28 12:00", "--count", "2"]


def test_it_explains_and_previews(onward):
    result = onward("cron", *ACROSS_THE_GAP)
    assert result.code == 0
    assert "At 02:30, every day (Europe/Berlin)" in result.out
    assert "Sun 2026-03-29 03:00:00 CEST" in result.out


def test_json_is_for_scripts(onward):
    printed = onward("cron", *ACROSS_THE_GAP, "--json").json
    assert printed["next"] == ["2026-03-29T03:00:00+02:00", "2026-03-30T02:30:00+02:00"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["61 * * * *"], "minute field"),
        (["\x1b[2J * * * *"], r"\x1b"),
        (["0 0 30 2 *"], "can never fire:"),
        (["0 0 0 1 1 ? 2005"], "can never fire again"),
        (["0", "0", "README.md"], "quotes"),
        (["@daily", "--tz", "Europe/Pariss"], "Europe/Paris'"),
        (["@daily", "--after", "soon"], "--after must be"),
    ],
)
def test_bad_input_is_explained(onward, arguments, message):
    result = onward("cron", *arguments)
    assert result.code == 1
    assert message in result.err
