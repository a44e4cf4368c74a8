"""Describes a recurrence rule in plain English."""

from onward.triggers import english
from onward.triggers.recurrence.parser import UNITS, Rule


def describe_rule(rule: Rule) -> list[str]:
    """Returns the phrases that describe a rule, in the order in which to join them."""
    parts = [english.every_n(rule.interval, UNITS[rule.freq])]
    if rule.bymonth:
        parts.append(f"in {english.month_names(rule.bymonth)}")
    for values, template in (
        (rule.byweekno, "in the {} week"),
        (rule.byyearday, "on the {} day of the year"),
        (rule.bymonthday, "on the {} day of the month"),
    ):
        parts += [template.format(english.list_numbers(values, english.ordinal))] if values else []
    plain = [(day + 1) % 7 for day, nth in rule.byday if not nth]
    days = [f"the {english.ordinal(nth)} {english.WEEKDAYS[(day + 1) % 7]}" for day, nth in rule.byday if nth]
    if rule.byday:
        parts.append(f"on {english.join_words([english.weekday_names(plain), *days] if plain else days)}")
    if rule.byhour and rule.byminute and rule.bysecond:
        parts.append(english.times_of_day(rule.byhour, rule.byminute, rule.bysecond))
    else:
        for values, unit in ((rule.byhour, "hour"), (rule.byminute, "minute"), (rule.bysecond, "second")):
            if values and (unit, values) != ("second", (0,)):
                parts.append(f"at {unit} {english.list_numbers(values)}")
    if rule.bysetpos:
        positions = english.list_numbers(rule.bysetpos, english.ordinal)
        parts.append(f"only the {positions} of these each {UNITS[rule.freq]}")
    return [*parts, english.count_with_unit(rule.limit, "time")] if rule.limit else parts
