"""Imported by the process that workers are forked from, so that none of them has to import it again."""

from connflow.study.workers import lasting_imports

with lasting_imports():
    import connflow.study.graphs  # noqa: F401
