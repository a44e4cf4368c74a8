"""Everything that only reads jobs, for listings, the command line and the dashboard."""
