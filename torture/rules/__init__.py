"""The promises that a run is held to. Each rule yields its violations."""

from torture.rules import callers, deploys, effects, jobs, limits, messages, operations, programs, rollbacks

RULES = {
    "no acknowledged job is lost": jobs.none_is_lost,
    "each job ends in its right state": jobs.each_ends_rightly,
    "only a job's latest attempt counts": jobs.only_the_latest_attempt_counts,
    "no job is made twice": jobs.none_is_made_twice,
    "no slot fires twice or is lost": jobs.slots_fire_once,
    "no sleep ends early": jobs.sleeps_last,
    "a recorded step stands": effects.recorded_steps_are_final,
    "no keyed effect repeats": effects.keyed_effects_are_single,
    "no once effect repeats": effects.once_effects_are_single,
    "no transaction repeats": effects.transactions_are_single,
    "no checked effect repeats": effects.checked_effects_are_single,
    "messages come once and in order": messages.messages_come_once_and_in_order,
    "streams are whole": messages.streams_are_whole,
    "a copy runs afresh": messages.copies_run_afresh,
    "no limit or lock is exceeded": limits.limits_hold,
    "a lock is granted in order": limits.locks_keep_their_order,
    "no rate is exceeded": limits.rates_hold,
    "no held job starts": limits.held_jobs_wait,
    "workflows run in order": rollbacks.stages_keep_their_order,
    "cancelled code has stopped": rollbacks.cancelled_code_has_stopped,
    "rollbacks are complete": rollbacks.rollbacks_are_complete,
    "a caller's transaction decides": callers.callers_transactions_decide,
    "a patch follows the job's history": deploys.patches_follow_history,
    "new arguments wait for new code": deploys.new_arguments_wait_for_new_code,
    "a cancelled job waits for its retry": operations.cancelled_jobs_wait_for_retry,
    "a retried job runs again": operations.retried_jobs_run_again,
    "a backfill leaves no gap": operations.backfills_leave_no_gap,
    "generated programs keep their rules": programs.programs_keep_their_rules,
}
