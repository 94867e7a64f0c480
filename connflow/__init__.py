"""From fMRIPrep output to connectomes, group statistics and a report."""

__version__ = "0.1.0"
