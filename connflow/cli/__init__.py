"""Argument parsing, printing and exit codes."""
