"""From fMRIPrep output to connectomes, group statistics and a report."""

__version__ = "0.4.0"
