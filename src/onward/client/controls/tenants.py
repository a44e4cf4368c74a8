"""`app.tenants`: weights and pauses."""

import builtins
from uuid import UUID

from onward.client.aio import async_version
from onward.client.controls.base import PAGE_SIZE, Control, require_seen
from onward.model.redaction import require_whole
from onward.model.tenants import TenantInfo, checked_name, checked_weight
from onward.store.concurrency import tenants
from onward.store.db.transaction import Transaction
from onward.store.jobs.unit_of_work import UnitOfWork
from onward.store.queries.controls.tenants import describe, oldest_due_by_name, shown

TenantName = str | int | UUID


def _whole_name(name: TenantName) -> str:
    return require_whole(checked_name(name), "tenant")


class Tenants(Control):
    """The tenants of an app's database. Each method has an async version, such as `apause`."""

    def set(self, name: TenantName, weight: int, *, if_version: str | None = None) -> None:
        """Sets how many jobs a tenant starts in its turn. The default is 1.

        With `if_version`, it raises `InvalidState` unless that is the present weight, as text.
        """
        tenant, weight = _whole_name(name), checked_weight(weight)

        def work(jobs: UnitOfWork) -> None:
            earlier, paused = tenants.lock_settings(jobs.tx, tenant)
            require_seen(f"the weight of {tenant!r}", earlier, if_version, jobs)
            tenants.save_settings(jobs.tx, tenant, weight, paused)

        self._change(work)

    def pause(self, name: TenantName) -> bool:
        """Stops workers from starting a tenant's jobs. Returns False if it was paused already.

        A paused tenant still gets new jobs, and those that are running finish.
        """
        tenant = _whole_name(name)
        return self._change(lambda jobs: tenants.set_paused(jobs, tenant, True))

    def resume(self, name: TenantName) -> bool:
        """Lets workers start a tenant's jobs again. Returns False if it was not paused."""
        tenant = _whole_name(name)
        return self._change(lambda jobs: tenants.set_paused(jobs, tenant, False))

    def get(self, name: TenantName) -> TenantInfo:
        """Describes one tenant. Any name is a tenant's, even if it has never had a job."""
        tenant = checked_name(name)
        return self._app.database.read(lambda tx: describe(tx, [tenant]))[0]

    def list(self) -> builtins.list[TenantInfo]:
        """Describes the tenants that have due or running jobs, a weight or a pause, in order of name.

        A redacted value that is part of a name is hidden.
        """

        def read(tx: Transaction, after: str) -> dict[str, TenantInfo]:
            names = [*oldest_due_by_name(tx, after, PAGE_SIZE)]
            return dict(zip(names, shown(tx, names), strict=True))

        return self._read_pages(read)

    aset = async_version(set)
    apause = async_version(pause)
    aresume = async_version(resume)
    aget = async_version(get)
    alist = async_version(list)
