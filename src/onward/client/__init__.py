"""The code behind the public API: options, signatures, enqueueing, listing and bulk actions."""
