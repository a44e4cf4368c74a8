"""Stored schedules: their definitions, firing them, and backfills."""
