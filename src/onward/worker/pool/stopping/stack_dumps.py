"""Picks the user's frames out of the stack dump that a dying runner writes."""

import os

from onward.model.failure import is_onward_file


def user_frames(dump: str, attempt_file: str) -> str:
    """Returns a `faulthandler` dump without Onward's own frames and idle threads.

    A thread runs a job if it has a frame in Onward's file named `attempt_file`. The runner reports that name,
    so renaming the file breaks nothing here. Threads with no frame of Onward's are the user's, and are kept.
    """
    marker = f'{os.sep}{attempt_file}"'
    kept = []
    for thread in dump.strip().split("\n\n"):
        lines = thread.splitlines()  # innermost frame first
        ours = [at for at, line in enumerate(lines) if is_onward_file(line.removeprefix('  File "'))]
        in_attempt = [at for at in ours if marker in lines[at]]
        if in_attempt or not ours:
            end = in_attempt[-1] if in_attempt else len(lines)
            kept.append("".join(f"{line}\n" for at, line in enumerate(lines[:end]) if at not in ours))
    return "\n".join(kept)
