"""`onward worker` for generated programs, with commits that can be made to go wrong.

The supervisor runs this module as a script, and its runners import it for `app`.
"""

import logging
import os
from pathlib import Path

from onward import App
from torture.programs import internals
from torture.programs.interpreter import Tasks

folder = Path(os.environ["PROGRAMS_FOLDER"])
app = Tasks(App(os.environ["ONWARD_URL"], name="programs"), folder).app
patches = internals.disturb_commits(app, folder)
internals.linger_early()
logging.getLogger("asyncio").setLevel(logging.CRITICAL)  # programs drop the errors of their lost branches

if __name__ == "__main__":
    from onward.cli import main

    main()
