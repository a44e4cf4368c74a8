"""The pages of tenants, of the overrides of limits, and of breakers."""

import json
from typing import Any
from uuid import UUID

from onward.dashboard import controls
from onward.dashboard.counts import JobCounts
from onward.dashboard.data import DashboardData
from onward.dashboard.params import Params
from onward.dashboard.responses import Page
from onward.model.failure import HIDDEN
from onward.model.tenants import MAX_WEIGHT
from onward.store.queries.controls.breakers import MAX_WAITING, UNKNOWN_KEY
from onward.store.queries.controls.tenants import MAX_COUNTED, MAX_RANKED


def tenants(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page of the tenants that have work or settings."""
    context = {
        "only": params.text("name"),
        "is_first_page": not (params.text("after") or params.start()),
        "max_counted": MAX_COUNTED,
        "max_ranked": MAX_RANKED,
        "max_weight": MAX_WEIGHT,
    }
    return Page("controls/tenants", controls.tenants(data, params) | context)


def overrides(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page of the numbers that were set at run time, with the form that sets one."""
    names = {f"{limit.option}:{limit.name}" for task in data.tasks().values() for limit in task.gates}
    context = {"names": sorted(names), "start": params.start(), "key_fields": _key_fields}
    return Page("controls/overrides", controls.overrides(data, params) | context)


def breakers(data: DashboardData, params: Params, counts: JobCounts) -> Page:
    """The page of breakers."""
    context = {"start": params.start(), "max_waiting": MAX_WAITING, "key_fields": _key_fields}
    return Page("controls/breakers", controls.breakers(data, params) | context)


def _key_fields(key: Any) -> dict[str, str] | None:
    """The fields with which a form names a key, or None if the key is hidden or cannot be typed."""
    if key is None:
        return {}
    if not isinstance(key, str | int | UUID) or any(text in str(key) for text in (HIDDEN, UNKNOWN_KEY)):
        return None
    return {"key": json.dumps(str(key) if isinstance(key, UUID) else key)}
