"""Integrations with other libraries. Each imports its library, so it is loaded only where that is in use."""
