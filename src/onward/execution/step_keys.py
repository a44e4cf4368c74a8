"""The keys by which other systems know a job's steps. They outlast a step's renaming, but not a restart."""

import uuid
from collections.abc import Sequence


class StepKeys:
    """Makes the idempotency keys and the names of receipts of one attempt."""

    def __init__(self, job_id: str, run: int) -> None:
        self._run = run
        job = uuid.UUID(job_id)
        # No step's name has a control character, so this equals none of the first run's keys.
        self._namespace = job if run == 1 else uuid.uuid5(job, f"\n{run}")
        self._oldest_names: dict[str, str] = {}
        self._given_without_aliases: set[str] = set()

    def add_aliases(self, name: str, aliases: Sequence[str]) -> None:
        """Has a step go by the first of its aliases from now on."""
        self._oldest_names |= dict.fromkeys((name, *aliases), aliases[0])

    def was_given_too_early(self, name: str) -> bool:
        """Whether the task got the key for this step's name before the step had named its aliases."""
        return name in self._given_without_aliases and self._oldest_names.get(name, name) != name

    def idempotency_key(self, name: str) -> str:
        """The key for a name, shaped like a UUID."""
        if name not in self._oldest_names:
            self._given_without_aliases.add(name)
        return str(uuid.uuid5(self._namespace, self._oldest_names.get(name, name)))

    def receipt_name(self, step: str) -> str:
        """The name of the receipt with which a step's transaction commits in the user's database."""
        step = self._oldest_names.get(step, step)
        return step if self._run == 1 else f"{step}\n{self._run}"
