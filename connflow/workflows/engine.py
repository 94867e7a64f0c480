"""The parts that builders are made of."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl

from connflow.interfaces.telemetry import no_telemetry


@contextmanager
def _same_backend() -> Iterator[None]:
    """Importing niworkflows switches Matplotlib to Agg, after which a host could show no figure."""
    use, mpl.use = mpl.use, lambda *arguments, **options: None
    try:
        yield
    finally:
        mpl.use = use


with no_telemetry(), _same_backend():
    from nipype.interfaces.utility import IdentityInterface, Merge
    from nipype.pipeline.engine import Node
    from niworkflows.engine.workflows import LiterateWorkflow as Workflow

__all__ = ["Step", "Workflow", "alike", "gathering", "item", "ports", "wrap"]
_STAMPS = "_stamps.json"


class Step(Node):
    """A node that counts as cached only while its output files are as it left them."""

    def __init__(self, interface: Any, name: str, *, seconds: float = 0.2, **options: Any) -> None:
        """`seconds` is a rough running time, by which nodes are packed into cluster jobs."""
        super().__init__(interface, name, **options)
        self.seconds = seconds
        # Otherwise adding a consumer would recompute the producer.
        self.config = {"execution": {"remove_unnecessary_outputs": False}}

    def is_cached(self, rm_outdated: bool = False) -> tuple[bool, bool]:
        cached, updated = super().is_cached(rm_outdated)
        return cached, updated and self._outputs_intact()

    def _outputs_intact(self) -> bool:
        try:
            stamps = json.loads(Path(self.output_dir(), _STAMPS).read_text())
            # In a copied work folder, the paths are still those of the original.
            return self._result_file() in stamps and all(_stamp(path) == stamp for path, stamp in stamps.items())
        except (OSError, ValueError):
            return False

    def _result_file(self) -> str:
        return str(Path(self.output_dir(), f"result_{self.name}.pklz"))

    def _run_command(self, execute: bool, copyfiles: bool = True) -> Any:
        result = super()._run_command(execute, copyfiles)
        values = [self._result_file(), *result.outputs.get_traitsfree().values()]
        items = [item for value in values for item in (value if isinstance(value, list) else [value])]
        stamps = {item: _stamp(item) for item in items if isinstance(item, str) and Path(item).is_file()}
        if execute:
            Path(self.output_dir(), _STAMPS).write_text(json.dumps(stamps))
        return result


def _stamp(path: str) -> list[int]:
    status = Path(path).stat()
    return [status.st_size, status.st_mtime_ns]


def ports(name: str, fields: Sequence[str]) -> Any:
    """An ``inputnode`` or ``outputnode``."""
    with no_telemetry():
        return Node(IdentityInterface(fields=list(fields)), name=name)


def gathering(name: str, size: int) -> Any:
    """A node whose ``out`` is the list of its ``in1``, ``in2`` and so on."""
    with no_telemetry():
        return Node(Merge(size), name=name, run_without_submitting=True)


def item(items: list[str], position: int) -> str:
    """For a connection that takes one file of a list."""
    return items[position]


def alike(fields: Sequence[str]) -> list[tuple[str, str]]:
    """Connections between fields of the same names."""
    return [(field, field) for field in fields]


def wrap(name: str, step: Step, inputs: Sequence[str], outputs: Sequence[str], prose: str) -> Any:
    """The workflow ``inputnode -> step -> outputnode``, with `prose` for the methods text."""
    workflow = Workflow(name=name)
    workflow.__desc__ = prose and prose + " "
    workflow.connect(
        [(ports("inputnode", inputs), step, alike(inputs)), (step, ports("outputnode", outputs), alike(outputs))]
    )
    return workflow
