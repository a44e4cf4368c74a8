import sys

from onward.runner.process import main

main(int(sys.argv[1]))
