"""The process of a runner, which its supervisor starts with the descriptor of their socket."""

import sys

from onward.worker.runner.main import main

main(int(sys.argv[1]))
