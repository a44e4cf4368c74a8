"""The process of `--preload`, which imports the app once and forks the runners."""
