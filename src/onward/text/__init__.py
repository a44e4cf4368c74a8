"""Turns values and times into text for people, and what people type back into values."""
