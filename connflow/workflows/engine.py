"""The parts that builders are made of."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from connflow.interfaces.telemetry import no_telemetry

with no_telemetry():
    from nipype.interfaces.utility import IdentityInterface
    from nipype.pipeline.engine import Node
    from niworkflows.engine.workflows import LiterateWorkflow as Workflow

__all__ = ["Step", "Workflow", "alike", "ports", "wrap"]
_STAMPS = "_stamps.json"


class Step(Node):
    """A node that counts as cached only while its output files are as it left them."""

    def __init__(self, interface: Any, name: str, **options: Any) -> None:
        super().__init__(interface, name, **options)
        # Otherwise adding a consumer would recompute the producer.
        self.config = {"execution": {"remove_unnecessary_outputs": False}}

    def is_cached(self, rm_outdated: bool = False) -> tuple[bool, bool]:
        cached, updated = super().is_cached(rm_outdated)
        return cached, updated and self._outputs_intact()

    def _outputs_intact(self) -> bool:
        try:
            stamps = json.loads(Path(self.output_dir(), _STAMPS).read_text())
            return all(_stamp(path) == stamp for path, stamp in stamps.items())
        except (OSError, ValueError):
            return False

    def _run_command(self, execute: bool, copyfiles: bool = True) -> Any:
        result = super()._run_command(execute, copyfiles)
        values = result.outputs.get_traitsfree().values()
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
