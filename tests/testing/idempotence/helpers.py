"""A module of the user's that is neither a task nor a step."""


def write_both(log):
    if "invoice" not in log:
        log.append("invoice")
        log.append("lines")
