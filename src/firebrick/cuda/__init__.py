"""Schedules for NVIDIA cards, and the code that runs them there.
Nothing is imported here: `driver` works without torch, and loading cached code needs no compiler."""
