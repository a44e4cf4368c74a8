"""The code behind the public API: declaring tasks, options, enqueueing, listing and bulk actions."""
