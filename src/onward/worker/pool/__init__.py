"""The supervisor's side of its runners: starting them, handing them jobs, and stopping those."""
