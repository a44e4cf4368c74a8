"""The process of a runner, which its supervisor starts with the descriptor of their socket."""

import gc
import sys

# Importing Onward leaves no garbage, and looking for some would add a tenth to the runner's start.
gc.disable()
from onward.worker.runner.main import main  # noqa: E402

gc.freeze()
gc.enable()
main(int(sys.argv[1]))
