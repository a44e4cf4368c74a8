"""`onward tenants`, `limits` and `breakers`: each lists its things, and has commands that steer one."""

from collections.abc import Callable
from typing import Any

import click

from onward.app import App
from onward.cli.options import (
    database_options,
    existing_app_from_options,
    json_option,
    version_option,
    with_app,
)
from onward.cli.output import Styled, print_json, print_line, print_note, print_table
from onward.model.breakers import BreakerInfo, BreakerState
from onward.model.tenants import TenantInfo
from onward.store.queries.controls.breakers import MAX_WAITING
from onward.store.queries.controls.tenants import MAX_COUNTED, MAX_RANKED, longest_waiting
from onward.text.format import format_count, format_relative_time, format_value
from onward.text.parse import parse_value

_COLOURS = {BreakerState.CLOSED: "green", BreakerState.OPEN: "red", BreakerState.RECOVERING: "yellow"}
_NEGATIVE_NUMBERS = {
    "ignore_unknown_options": True
}  # so that -1 is refused as a number, and not as an option

_key_option = click.option(
    "--key",
    callback=lambda _ctx, _option, text: None if text is None else parse_value(text.strip(), "--key"),
    help="Only for this value of its per= argument.",
)


def _listing_group(show: Callable[..., None]) -> click.Group:
    """Makes a group of commands that calls `show` with the app and its options if no command is given."""

    def run(**options: Any) -> None:
        ctx = click.get_current_context()
        ctx.meta["onward.controls.json"] = options["as_json"]
        if ctx.invoked_subcommand is None:
            app = existing_app_from_options()
            ctx.call_on_close(app.close)
            show(app, **options)

    run.__dict__.update(show.__dict__)  # its options
    settings = {"token_normalize_func": str.lower}
    group = click.group(
        show.__name__, help=show.__doc__, invoke_without_command=True, context_settings=settings
    )
    return group(json_option(database_options(run)))


def _report(as_json: bool, changed: bool, done: str, refusal: str = "") -> None:
    """Says what a command did. It exits with 1 if nothing changed."""
    if as_json or click.get_current_context().meta["onward.controls.json"]:
        print_json({"changed": changed})
    elif changed:
        print_line(done)
    if not changed:
        raise click.ClickException(refusal)


def _capped(count: int, cap: int) -> object:
    return f"{count:,}+" if count >= cap else count


def _for_key(key: object) -> str:
    """The key itself is not repeated, as its argument may be redacted."""
    return "" if key is None else " for that key"


@_listing_group
@click.option("--limit", "-n", type=click.IntRange(1, MAX_RANKED), default=100, metavar="N", help="How many.")
@click.option("--all", "everything", is_flag=True, help="Every one, in order of name.")
def tenants(app: App, limit: int, everything: bool, as_json: bool) -> None:
    """List the tenants that have waited longest, or steer one.

    HELD counts due jobs that wait for a limit, rate, breaker or lock, or for the end of a pause.
    """
    page = None if everything else app.database.read(lambda tx: longest_waiting(tx, limit), snapshot=True)
    found = app.tenants.list() if page is None else page.tenants
    if as_json:
        print_json(found)
    elif found:
        headers = ["TENANT", "WEIGHT", "RUNNING", "QUEUED", "HELD", "OLDEST", ""]
        print_table(headers, map(_tenant_row, found), shrink=["TENANT"])
    else:
        print_line(f"No tenant in {app.location} has due or running jobs, a weight or a pause.")
    if page is not None and page.next:
        among = f" among the first {MAX_RANKED:,} by name" if page.is_partial else ""
        print_note(f"These {len(found):,} have waited longest{among}. For more, use --limit or --all.")


def _tenant_row(tenant: TenantInfo) -> list[object]:
    return [
        tenant.name,
        tenant.weight,
        *(_capped(count, MAX_COUNTED) for count in (tenant.running, tenant.queued, tenant.held)),
        tenant.oldest_due_at and format_relative_time(tenant.oldest_due_at).removesuffix(" ago"),
        Styled("paused", "yellow") if tenant.paused else None,
    ]


@tenants.command("set")
@click.argument("name")
@click.option("--weight", type=int, required=True, metavar="N", help="How many jobs it starts in a turn.")
@version_option
@json_option
@with_app
def set_weight(app: App, name: str, weight: int, version: str | None, as_json: bool) -> None:
    """Set a tenant's weight."""
    app.tenants.set(name, weight, if_version=version)
    _report(as_json, True, f"The weight of {name.strip()} is now {weight:,}")


@tenants.command("pause")
@click.argument("name")
@json_option
@with_app
def pause_tenant(app: App, name: str, as_json: bool) -> None:
    """Stop starting a tenant's jobs. Those that are running finish."""
    _report(as_json, app.tenants.pause(name), f"Paused {name.strip()}", f"{name!r} is paused already")
    if not ((tenant := app.tenants.get(name)).running or tenant.queued or tenant.held):
        print_note(f"{tenant.name!r} has no due or running job. Names are case-sensitive.")


@tenants.command("resume")
@click.argument("name")
@json_option
@with_app
def resume_tenant(app: App, name: str, as_json: bool) -> None:
    """Start a paused tenant's jobs again."""
    _report(as_json, app.tenants.resume(name), f"Resumed {name.strip()}", f"{name!r} is not paused")


@_listing_group
def limits(app: App, as_json: bool) -> None:
    """List the overrides of limits and rates, or change one."""
    found = app.limits.list()
    if as_json:
        print_json(found)
    elif found:
        rows = [
            [
                f"{each.kind}:{each.name}",
                Styled("all", dim=True) if each.key is None else format_value(each.key),
                each.n,
                Styled("no longer", dim=True) if each.declared is None else each.declared,
                format_relative_time(each.set_at),
            ]
            for each in found
        ]
        print_table(["NAME", "KEY", "NUMBER", "DECLARED", "SET"], rows, shrink=["NAME", "KEY"])
    else:
        print_line("No limit or rate has an override. Set one with `onward limits set NAME N`.")


@limits.command("set", context_settings=_NEGATIVE_NUMBERS)
@click.argument("name")
@click.argument("n", type=int)
@_key_option
@version_option
@json_option
@with_app
def set_limit(app: App, name: str, n: int, key: object, version: str | None, as_json: bool) -> None:
    """Override the number of a limit or rate, at once and across deploys. 0 holds its jobs."""
    app.limits.set(name, n, key, if_version=version)
    _report(as_json, True, f"Set {name.strip()} to {n:,}{_for_key(key)}")


@limits.command("reset")
@click.argument("name")
@_key_option
@version_option
@json_option
@with_app
def reset_limit(app: App, name: str, key: object, version: str | None, as_json: bool) -> None:
    """Remove an override."""
    changed, which = app.limits.reset(name, key, if_version=version), _for_key(key)
    _report(
        as_json,
        changed,
        f"Reset {name.strip()}{which}",
        f"{name!r} has no override{which or ' for all keys'}",
    )


@_listing_group
def breakers(app: App, as_json: bool) -> None:
    """List breakers and the keys that are not closed, or open or close one."""
    found = app.breakers.list()
    if as_json:
        print_json(found)
    elif found:
        headers = ["BREAKER", "KEY", "STATE", "WAITING", "NEXT PROBE", "WHY"]
        print_table(headers, map(_breaker_row, found), shrink=["KEY", "WHY"])
    else:
        print_line(f"There are no breakers in {app.location} yet. They are stored when a worker starts.")


def _breaker_row(breaker: BreakerInfo) -> list[object]:
    is_of_all_keys = breaker.per is not None and breaker.key is None
    why = None
    if breaker.by_hand:
        why = "opened by hand"
    elif breaker.failures:
        why = f"{format_count(breaker.failures, 'failure')}: {breaker.error}"
    elif breaker.allowed:
        why = f"{breaker.allowed:,} may run at once"
    state = Styled(breaker.state, _COLOURS[breaker.state])
    return [
        breaker.name,
        Styled("all", dim=True)
        if is_of_all_keys
        else None
        if breaker.key is None
        else format_value(breaker.key),
        Styled("by key", dim=True) if is_of_all_keys and not breaker.by_hand else state,
        None if is_of_all_keys else _capped(breaker.waiting, MAX_WAITING),
        breaker.next_probe_at and format_relative_time(breaker.next_probe_at),
        why,
    ]


@breakers.command("open")
@click.argument("name")
@_key_option
@version_option
@json_option
@with_app
def open_breaker(app: App, name: str, key: object, version: str | None, as_json: bool) -> None:
    """Hold a breaker's jobs until it is closed."""
    changed, which = app.breakers.open(name, key, if_version=version), _for_key(key)
    _report(as_json, changed, f"Opened {name.strip()}{which}", f"{name!r} was opened{which} already")


@breakers.command("close")
@click.argument("name")
@_key_option
@version_option
@json_option
@with_app
def close_breaker(app: App, name: str, key: object, version: str | None, as_json: bool) -> None:
    """Let a breaker's jobs through at once."""
    changed, which = app.breakers.close(name, key, if_version=version), _for_key(key)
    _report(as_json, changed, f"Closed {name.strip()}{which}", f"{name!r} is closed{which} already")
