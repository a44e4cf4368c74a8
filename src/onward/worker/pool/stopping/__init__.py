"""What it takes to stop the code in a runner: deadlines of steps, signals and stack dumps."""
