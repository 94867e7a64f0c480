"""The group-level linear model."""

from pathlib import Path

from connflow.interfaces.base import (
    Interface,
    OutputSpec,
    Results,
    from_inputs,
    output_file,
    parameters_of,
    thread_count,
)
from connflow.interfaces.features import GroupInputSpec, load_group
from connflow.methods.group_glm import GroupGLM


@parameters_of(GroupGLM)
class _FitGroupGLMInputSpec(GroupInputSpec):
    num_threads = thread_count()


class _FitGroupGLMOutputSpec(OutputSpec):
    results = output_file("Features x (n, effect, t or F, p, p_fdr, p_fwe).")


class FitGroupGLM(Interface):
    """Test a contrast on every feature, with FDR and max-T correction."""

    input_spec = _FitGroupGLMInputSpec
    output_spec = _FitGroupGLMOutputSpec

    def _compute(self, folder: Path) -> Results:
        method = from_inputs(GroupGLM, self.inputs)
        return {"results": method.compute(*load_group(self.inputs), n_threads=self.inputs.num_threads)}
