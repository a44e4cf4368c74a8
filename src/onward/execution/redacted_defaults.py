"""Hides the default of a redacted parameter, which a call that leaves the argument out does not store.

Only a runner knows such a value, and it may come from the environment. So it stays out of the database unless
the job itself stores it, as in a result. A record then tells those who show the job to hide it.
"""

import json
from binascii import crc32
from collections.abc import Iterable, Sequence
from inspect import Parameter
from typing import Any

from onward.model import redaction
from onward.model.records import Record, RecordKind
from onward.model.task_spec import Redaction


class RedactedDefaults:
    """The defaults that one attempt's redacted parameters have taken."""

    def __init__(
        self, parameters: Sequence[Parameter], hidden: Redaction, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        left_out = {
            name
            for name, position in hidden
            if name not in kwargs and (position is None or position >= len(args))
        }
        self.secrets = redaction.text_forms(
            each.default
            for each in parameters
            if each.name in left_out and each.default is not Parameter.empty
        )
        self._unrecorded = set(self.secrets)

    def without_unused(self, secrets: list[str], stored_args: str) -> list[str]:
        """Returns `secrets` without the defaults that the next run's arguments do not repeat."""
        unused = {secret for secret in self.secrets if json.dumps(secret)[1:-1] not in stored_args}
        return [secret for secret in secrets if secret not in unused]

    def records_for(self, records: Iterable[Record], result: str = "") -> list[Record]:
        """Returns a record for each default that these records or this result are the first to store."""
        if not self._unrecorded:
            return []
        texts = [result, *(text for each in records for text in (each.name, each.value, each.detail) if text)]
        found = [
            secret
            for secret in list(self._unrecorded)
            if any(secret in text or json.dumps(secret)[1:-1] in text for text in texts)
        ]
        self._unrecorded.difference_update(found)
        return [
            Record(RecordKind.SECRET.value, f"{crc32(stored.encode()):x}", value=stored)
            for stored in map(json.dumps, found)
        ]
