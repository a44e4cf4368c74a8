"""`app.limits`: the numbers of limits and rates, changed while workers run."""

import builtins
from collections import defaultdict

from onward.client.aio import async_version
from onward.client.controls.base import PAGE_SIZE, Control, require_seen, shown_key
from onward.model import names
from onward.model.limits import LimitOverride
from onward.model.task_spec import LimitSpec, TaskSpec
from onward.store.concurrency import gates, overrides
from onward.store.jobs.unit_of_work import UnitOfWork
from onward.store.queries.controls.overrides import has_overrides, list_overrides

MAX_SIZE = gates.UNLIMITED

_Uses = builtins.list[tuple[TaskSpec, LimitSpec]]  # the tasks that share a limit or rate


class Limits(Control):
    """The overrides of an app's limits and rates. Each method has an async version, such as `aset`.

    A name is that of a `Limit` or `Rate`, or of its task if it has none. If a limit and a rate have the same,
    write `limit:NAME` or `rate:NAME`. With `if_version`, a change raises `InvalidState` unless that is the
    present override as text, or "none".
    """

    def set(self, name: str, n: int, key: object = None, *, if_version: str | None = None) -> None:
        """Overrides the number, for all values of `per` or only for `key`. 0 holds the jobs.

        It takes effect at once, and lasts across deploys until `reset`. Jobs that are running finish.
        """
        if type(n) is not int or not 0 <= n <= MAX_SIZE:
            raise ValueError(f"a limit's n must be a whole number from 0 to {MAX_SIZE:,}, not {n!r}")
        whole, uses = self._find(name, or_overridden=False)
        if key is not None and not any(limit.per for _, limit in uses):
            raise ValueError(f"{_describe(whole)} has no per=, so it has no keys. Leave the key out")
        self._put(whole, key, shown_key(key, ((task, limit.per) for task, limit in uses)), n, if_version)

    def reset(self, name: str, key: object = None, *, if_version: str | None = None) -> bool:
        """Removes the override for all keys, or that of one key. Returns False if there was none."""
        whole, _ = self._find(name, or_overridden=True)
        return self._put(whole, key, None, None, if_version) is not None

    def list(self) -> builtins.list[LimitOverride]:
        """Returns the overrides that are in force."""
        specs = self._specs()
        return self._read_pages(lambda tx, after: list_overrides(tx, specs, PAGE_SIZE, after))

    def _put(
        self, whole: str, key: object, shown: str | None, n: int | None, version: str | None
    ) -> int | None:
        """Sets or removes an override, and returns the earlier one."""
        named = gates.names_for_key(whole, key)

        def work(jobs: UnitOfWork) -> int | None:
            earlier = overrides.lock_size(jobs.tx, named)
            require_seen(f"the override of {_describe(whole)}", str(earlier).lower(), version, jobs)
            overrides.put(jobs, whole, named, shown, n)
            return earlier

        return self._change(work)

    def _find(self, name: str, or_overridden: bool) -> tuple[str, _Uses]:
        """Returns the gate of the limit or rate that a name means, and the tasks that have it."""
        typed = names.checked(name, "a limit's name").strip()
        declared: dict[str, _Uses] = defaultdict(builtins.list)
        for task in self._specs():
            for limit in task.gates:
                declared[f"{limit.option}:{limit.name}"].append((task, limit))
        meant = [
            f"limit:{typed}",
            f"rate:{typed}",
            *([typed] if typed.startswith(("limit:", "rate:")) else ()),
        ]
        found = [whole for whole in meant if whole in declared]
        if or_overridden and not found:
            found = self._app.database.read(lambda tx: [each for each in meant if has_overrides(tx, each)])
        if len(found) > 1:
            raise ValueError(f"{typed!r} could be {found[0]!r} or {found[1]!r}. Write one of those")
        if not found:
            hint = names.suggestion(typed, (whole.partition(":")[2] for whole in declared))
            advice = hint or " Import the task that has it, or start a worker that does, once."
            raise ValueError(f"there is no limit or rate named {typed!r}.{advice}")
        return found[0], declared[found[0]]

    aset = async_version(set)
    areset = async_version(reset)
    alist = async_version(list)


def _describe(whole: str) -> str:
    kind, _, name = whole.partition(":")
    return f"the {kind} {name!r}"
