"""The parts of a job that an event reads only when a listener asks for them, as they can be large."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from onward.model.redaction import Redactor, merge_secrets, secrets_in
from onward.model.task_spec import Redaction, load_options

DETAIL_FIELDS = ("args", "kwargs", "labels", "headers", "result")


class JobDetails(NamedTuple):
    """A job's arguments, options and result in stored form. The default stands for a job that is gone."""

    args: str = "[]"
    options: str | None = None
    result: str | None = None
    inputs: Sequence[str] = ()  # the stored results that its arguments refer to
    redact: Redaction | None = None  # what its task redacts now, beyond what its options name
    secrets: Sequence[str] = ()  # the redacted values that are not in its own call, such as its relatives'

    def decoded(self) -> dict[str, Any]:
        """Returns the value of each of `DETAIL_FIELDS`, with the redacted arguments hidden."""
        options = load_options(self.options)
        hidden = [*options.get("redact", ()), *(self.redact or ())]
        inputs = options.get("given", self.inputs)
        secrets = merge_secrets(
            [secrets_in(self.args, hidden, inputs), options.get("secrets", ()), self.secrets]
        )
        redactor = Redactor(self.args, hidden, secrets, inputs=inputs)
        args, kwargs = redactor.arguments(with_inputs=True)
        return {
            "args": args,
            "kwargs": kwargs,
            "labels": tuple(map(redactor.text, options.get("labels", ()))),
            "headers": {name: redactor.value(stored) for name, stored in options.get("headers", {}).items()},
            "result": redactor.value(self.result),
        }
