"""The JSON reads and the changes for what an operator steers: tenants, overrides of limits, and breakers."""

from typing import Any

from onward.dashboard.actions import ActionResult, switched
from onward.dashboard.data import DashboardData
from onward.dashboard.params import Params
from onward.model.tenants import MAX_WEIGHT, checked_name
from onward.store.concurrency.gates import UNLIMITED
from onward.store.queries.controls import breakers as breaker_queries
from onward.store.queries.controls import tenants as tenant_queries
from onward.store.queries.controls.overrides import list_overrides


def tenants(data: DashboardData, params: Params) -> dict[str, Any]:
    """Returns a page of tenants, those that have waited longest first, or the one with a `name`."""
    params.allow_only("name", "limit", "after", "start")
    if (name := params.text("name")) is not None:
        found = data.read(lambda tx: tenant_queries.describe(tx, [checked_name(name)]))
        return {"tenants": found, "next": None, "partly_ranked": False}
    size, after, start = params.page_size(), params.text("after") or "", params.start()
    page = data.read(lambda tx: tenant_queries.longest_waiting(tx, size, after, start))
    position = page.next and dict(zip(("after", "start"), page.next, strict=True))
    return {"tenants": page.tenants, "next": position, "partly_ranked": page.is_partial}


def overrides(data: DashboardData, params: Params) -> dict[str, Any]:
    """Returns a page of the overrides of limits and rates."""
    params.allow_only("limit", "start")
    specs, size, start = data.tasks().values(), params.page_size(), params.start()
    found = list(data.read(lambda tx: list_overrides(tx, specs, size + 1, skip=start)).values())
    return {"overrides": found[:size], "next": start + size if len(found) > size else None}


def breakers(data: DashboardData, params: Params) -> dict[str, Any]:
    """Returns every breaker, and a page of the keys that are not closed."""
    params.allow_only("limit", "start")
    tasks = breaker_queries.tasks_by_breaker(data.tasks().values())
    size, start = params.page_size(), params.start()
    wholes = data.read(lambda tx: breaker_queries.list_wholes(tx, tasks))
    keys = list(data.read(lambda tx: breaker_queries.list_keys(tx, tasks, size + 1, skip=start)).values())
    return {"breakers": wholes, "keys": keys[:size], "next": start + size if len(keys) > size else None}


def pause_tenant(data: DashboardData, params: Params, name: str) -> ActionResult:
    """Stops workers from starting a tenant's jobs."""
    params.allow_only("name")
    return switched(data.app.tenants.pause(name), name, "paused", " Its running jobs will finish.")


def resume_tenant(data: DashboardData, params: Params, name: str) -> ActionResult:
    """Lets workers start a paused tenant's jobs again."""
    params.allow_only("name")
    return switched(data.app.tenants.resume(name), name, "resumed")


def set_weight(data: DashboardData, params: Params, name: str) -> ActionResult:
    """Sets a tenant's weight."""
    params.allow_only("name", "weight", "version")
    weight = _required_number(params, "weight", 1, MAX_WEIGHT)
    data.app.tenants.set(name, weight, if_version=params.read("version", str))
    return ActionResult(f"The weight of {name} is now {weight:,}.", {"weight": weight})


def set_limit(data: DashboardData, params: Params, name: str) -> ActionResult:
    """Overrides the number of a limit or rate, for all keys or for one."""
    params.allow_only("name", "n", "key", "version")
    n = _required_number(params, "n", 0, UNLIMITED)
    data.app.limits.set(name, n, params.value("key"), if_version=params.read("version", str))
    return ActionResult(f"Set {name} to {n:,}{_for_key(params)}.", {"n": n})


def reset_limit(data: DashboardData, params: Params, name: str) -> ActionResult:
    """Removes an override."""
    params.allow_only("name", "key", "version")
    changed = data.app.limits.reset(name, params.value("key"), if_version=params.read("version", str))
    message = f"Reset {name}" if changed else f"Nothing changed: {name} had no override"
    return ActionResult(f"{message}{_for_key(params)}.", {"changed": changed})


def open_breaker(data: DashboardData, params: Params, name: str) -> ActionResult:
    """Holds a breaker's jobs until it is closed."""
    params.allow_only("name", "key", "version")
    changed = data.app.breakers.open(name, params.value("key"), if_version=params.text("version"))
    return switched(changed, name + _for_key(params), "opened", " It stays open until you close it.")


def close_breaker(data: DashboardData, params: Params, name: str) -> ActionResult:
    """Lets a breaker's jobs through at once."""
    params.allow_only("name", "key", "version")
    changed = data.app.breakers.close(name, params.value("key"), if_version=params.text("version"))
    return switched(changed, name + _for_key(params), "closed")


def _required_number(params: Params, name: str, minimum: int, maximum: int) -> int:
    if (number := params.number(name, minimum, maximum)) is None:
        raise ValueError(f"{name} is missing")
    return number


def _for_key(params: Params) -> str:
    """The key itself is not repeated, as its argument may be redacted."""
    return " for that key" if "key" in params else ""
