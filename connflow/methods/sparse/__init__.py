"""Sparse precision matrices. One solver serves a run and a cohort: the graphical lasso is the group of one."""
