"""Schedules for NVIDIA cards, and the calls that run them there."""
