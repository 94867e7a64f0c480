"""The inputs and outputs of everything that fits runs together."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from connflow.errors import Excluded, InputError
from connflow.interfaces.base import InputSpec, Results, input_file, isdefined, thread_count, traits
from connflow.interfaces.features import run_list, run_table
from connflow.io.arrays import load_array
from connflow.labeled import LabeledArray


class CohortInputSpec(InputSpec):
    timeseries = traits.List(
        input_file(), mandatory=True, desc="Each run's denoised signals; or its matrix, where the method takes those."
    )
    runs = run_list("Without it, each file is another person.")
    num_threads = thread_count()


class Runs:
    """The files of a `CohortInputSpec`, or the given ones, less those of runs that a quality rule excluded."""

    def __init__(
        self, inputs: InputSpec, files: list[str] | None = None, read: Callable[[str], Any] | None = None
    ) -> None:
        read = read or partial(load_array, allow_excluded=True)
        self._all = [read(path) for path in (inputs.timeseries if files is None else files)]
        numbered = [{"participant_id": str(at + 1)} for at in range(len(self._all))]
        table = run_table(inputs.runs if isdefined(inputs.runs) else numbered)
        if len(table) != len(self._all) or "participant_id" not in table:
            raise InputError(f"runs needs a participant_id for each of the {len(self._all)} files.")
        usable = [at for at, array in enumerate(self._all) if "Excluded" not in array.metadata]
        if not usable:
            raise Excluded("Every run was excluded.")
        self.arrays: list[LabeledArray] = [self._all[at] for at in usable]
        self.table: pd.DataFrame = table.iloc[usable]
        self.options: dict[str, Any] = {
            "participants": list(self.table["participant_id"]),
            "n_threads": inputs.num_threads,
        }

    def fit(self, compute: Callable[..., Any], model: str, /, *, each: int = 1, **options: Any) -> Results:
        """`compute`'s first result is the output `model`, and the rest keep their names. From number `each` on they
        are per run, and exclusions keep their place."""
        fit = compute(self.arrays, **self.options, **options)
        outputs = dict(zip((model, *fit._fields[1:]), fit, strict=True))
        for name in fit._fields[each:]:
            results = iter(outputs[name])
            outputs[name] = [array if "Excluded" in array.metadata else next(results) for array in self._all]
        return outputs
