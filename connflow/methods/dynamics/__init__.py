"""Connectivity that changes over time: its estimators, and the states and tests that are built on them."""
