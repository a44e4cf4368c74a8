"""Cron expressions, in the Unix and Quartz dialects."""
