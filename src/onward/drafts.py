"""What happens to jobs between their call and their insert: inheritance, context variables and hooks."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from onward.client import current, job_options
from onward.client.apps import AppLike
from onward.model import inheritance, tenants
from onward.model.inheritance import Inheritance
from onward.model.new_jobs import FollowUp, JobTemplate, NewJob, NewWorkflow, Submission
from onward.model.passed_secrets import may_hold_secrets, with_repeated_secrets
from onward.model.shown_queues import with_shown_queue, with_shown_queues
from onward.model.task_spec import GROUP_TASK, JobOptions, dump_options, load_options
from onward.model.values import decode, encode, readable_arguments

_UNSET = object()


class Draft:
    """A job that is about to be stored, as an `@app.before_enqueue` hook gets it.

    A hook may change `queue`, `priority`, `tenant`, the list `labels` and the dict `headers`. The rest is
    read-only.
    """

    __slots__ = ("_arguments", "_job", "_schedule", "headers", "labels", "priority", "queue", "tenant")

    def __init__(self, job: NewJob, schedule: str | None, decoded: Callable[[str], Any]) -> None:
        self._job, self._schedule = job, schedule
        self._arguments: tuple[list[Any], dict[str, Any]] | None = None
        options = load_options(job.template.options)
        self.queue: str = job.template.queue
        self.priority: int = job.template.priority
        self.tenant: str | None = options.get("tenant")
        self.labels: list[str] = list(options.get("labels", ()))
        self.headers: dict[str, Any] = {
            name: decoded(stored) for name, stored in options.get("headers", {}).items()
        }

    def __repr__(self) -> str:
        return f"<Draft of {self.task}>"

    @property
    def task(self) -> str:
        """The name of the job's task."""
        return self._job.template.task

    @property
    def job_id(self) -> str | None:
        """The id that the job will have. None for an undo, a failure handler and a schedule's call."""
        return self._job.id if self._job.id and self._schedule is None else None

    @property
    def schedule(self) -> str | None:
        """The name of the schedule whose call this is, or None."""
        return self._schedule

    @property
    def args(self) -> tuple[Any, ...]:
        """A copy of the positional arguments. Changing it does not change the job."""
        return tuple(self._decoded_arguments()[0])

    @property
    def kwargs(self) -> dict[str, Any]:
        """A copy of the keyword arguments. Changing it does not change the job."""
        return dict(self._decoded_arguments()[1])

    def _decoded_arguments(self) -> tuple[list[Any], dict[str, Any]]:
        if self._arguments is None:
            self._arguments = readable_arguments(self._job.args)
        return self._arguments

    def _as_template(self) -> JobTemplate:
        """Checks what the hooks have set, and returns the job's template with it."""
        template, labels = self._job.template, job_options.checked_labels(self.labels)
        options = load_options(template.options).copy()
        options.pop("labels", None)
        options.pop("headers", None)
        options.pop("tenant", None)
        if self.queue != template.queue:
            options.pop("shown_queue", None)
        if self.tenant is not None:
            options["tenant"] = tenants.checked_name(self.tenant, "a draft's tenant")
        if labels:
            options["labels"] = list(labels)
        if headers := job_options.stored_headers(self.headers):
            options["headers"] = headers
        return template._replace(
            queue=job_options.queue_name(self.queue),
            priority=job_options.checked_priority(self.priority),
            labels=labels,
            options=dump_options(options),
        )


def prepare(
    app: AppLike, submissions: Sequence[Submission], parent_options: JobOptions | None
) -> Sequence[Submission]:
    """Returns the submissions as they are to be stored.

    `parent_options` are those of the job that enqueues them, if a job does.
    """
    # This runs for every enqueue, and most have nothing to add.
    if (
        parent_options
        or app.propagate
        or app.listeners.enqueue_hooks
        or NewWorkflow in map(type, submissions)
    ):
        preparer = _Preparer(app, _surroundings(app, parent_options))
        submissions = [preparer.submission(new) for new in submissions]
    # This comes last, as what a job inherits or gets from a hook may hold a secret too.
    if (attempt := current.attempt.get()) is not None and attempt.secrets:
        submissions = [with_repeated_secrets(new, attempt.secrets) for new in submissions]
    for new in submissions:
        if not isinstance(new, NewJob) or may_hold_secrets(new.template.options):
            declared = _DeclaredQueues(app)
            return [with_shown_queues(each, declared) for each in submissions]
    return submissions


def prepare_follow_up(app: AppLike, call: FollowUp, owner_options: JobOptions) -> FollowUp:
    """Returns the undo of a running job's step as it is to be stored."""
    call = _Preparer(app, {}).follow_up(call, _surroundings(app, owner_options))
    attempt = current.attempt.get()
    return with_shown_queue(call, _DeclaredQueues(app), [] if attempt is None else attempt.secrets)


def prepare_scheduled(app: AppLike, new: Submission, schedule: str) -> Submission:
    """Returns a schedule's call as it is to be stored. It outlives its caller, and so inherits nothing."""
    return with_shown_queues(_Preparer(app, {}, schedule).submission(new), _DeclaredQueues(app))


def checked_variables(given: Iterable[ContextVar[Any]]) -> dict[str, ContextVar[Any]]:
    """Returns the variables of `App(propagate=...)` by name, which is how jobs store them."""
    variables: dict[str, ContextVar[Any]] = {}
    for variable in [given] if isinstance(given, ContextVar | str) else given:
        if not isinstance(variable, ContextVar):
            raise TypeError(f"propagate takes a list of ContextVar objects, not {type(variable).__name__}")
        if variables.setdefault(variable.name, variable) is not variable:
            raise ValueError(
                f"two variables in propagate have the name {variable.name!r}. Jobs store them by name, so "
                "give each its own."
            )
    return variables


def _surroundings(app: AppLike, parent_options: JobOptions | None) -> Inheritance:
    """Returns what a job inherits from where it is enqueued: the running job and the context variables."""
    context = {
        name: encode(value, f"the context variable {name!r}", hints=app.tasks.annotations)
        for name, variable in app.propagate.items()
        if (value := variable.get(_UNSET)) is not _UNSET
    }
    inheritance.check_size(context, "context variables")
    return inheritance.passed_on_by(parent_options or {}) | inheritance.passed_on_by({"context": context})


class _DeclaredQueues:
    """The queues that an app's tasks name. Few enqueues ask, so they are listed only then."""

    def __init__(self, app: AppLike) -> None:
        self._app = app

    @cached_property
    def _names(self) -> set[str]:
        return {task.spec.queue for task in self._app.tasks.values()}

    def __contains__(self, name: object) -> bool:
        return name == "default" or name in self._names


class _Preparer:
    """Gives the jobs of one enqueue what they inherit, and shows each to the app's hooks."""

    def __init__(self, app: AppLike, inherited: Inheritance, schedule: str | None = None) -> None:
        self._app, self._inherited, self._schedule = app, inherited, schedule
        self._hooks = app.listeners.enqueue_hooks
        self._templates: dict[JobTemplate, JobTemplate] = {}  # like jobs share one, as there may be 100,000

    def submission(self, new: Submission) -> Submission:
        if isinstance(new, NewJob):
            return self._job(new)
        new = inheritance.share_within(new)
        if self._inherited or self._hooks:
            new = new._replace(jobs=list(map(self._job, new.jobs)))
        if not (new.undos or new.handlers):
            return new
        options_of = {job.id: job.template.options for job in new.jobs}

        def follow_ups(calls: Sequence[tuple[str, FollowUp]]) -> list[tuple[str, FollowUp]]:
            return [
                (owner, self.follow_up(call, inheritance.passed_on_by(load_options(options_of[owner]))))
                for owner, call in calls
            ]

        return new._replace(undos=follow_ups(new.undos), handlers=follow_ups(new.handlers))

    def follow_up(self, call: FollowUp, inherited: Inheritance) -> FollowUp:
        options = inheritance.inherit(call.options, inherited)
        job = NewJob("", JobTemplate(call.task, call.queue, call.priority, options), call.args)
        template = self._after_hooks(job).template
        return call._replace(queue=template.queue, priority=template.priority, options=template.options)

    def _job(self, job: NewJob) -> NewJob:
        if self._inherited:
            if (template := self._templates.get(job.template)) is None:
                options = inheritance.inherit(job.template.options, self._inherited)
                template = self._templates[job.template] = job.template._replace(options=options)
            job = job._replace(template=template)
        return self._after_hooks(job)

    def _after_hooks(self, job: NewJob) -> NewJob:
        if not self._hooks or job.template.task == GROUP_TASK:
            return job
        draft = Draft(job, self._schedule, lambda stored: decode(stored, self._app.tasks.annotations))
        for hook in self._hooks:
            if hook.wants_job(draft.task, draft.queue):
                hook.fn(draft)
        return job._replace(template=draft._as_template())
