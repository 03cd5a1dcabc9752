"""Solvers, schedules, blends, window plans and noise. Sees a velocity function, never a model."""
