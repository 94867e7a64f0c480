"""What all connflow interfaces share: parameters from a `Method`, a sound cache key, and saving."""

import hashlib
import logging
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

from connflow import __version__
from connflow.errors import Excluded
from connflow.interfaces.hashing import code_digest, describe
from connflow.interfaces.telemetry import no_telemetry
from connflow.io.arrays import save_array
from connflow.labeled import LabeledArray, exclusion
from connflow.methods.threads import one_blas_thread
from connflow.parameters import Method

with no_telemetry():
    from nipype.interfaces import base as nipype

traits = nipype.traits
isdefined = nipype.isdefined
M = TypeVar("M", bound=Method)
Spec = TypeVar("Spec", bound="type[InputSpec]")
Results = Mapping[str, LabeledArray | list[LabeledArray] | None]


class _InputFile(nipype.File):
    """Absolute, but with links left alone: behind one (as in DataLad) there is no sidecar and no BIDS name."""

    def validate(self, owner: Any, name: str, value: Any, return_pathlike: bool = False) -> str:
        return str(Path(super().validate(owner, name, value)).absolute())


def input_file(desc: str = "", *, mandatory: bool = False) -> Any:
    return _InputFile(exists=True, desc=desc, **({"mandatory": True} if mandatory else {}))


def input_files(desc: str) -> Any:
    """One file, or a list of them."""
    return nipype.InputMultiObject(input_file(), desc=desc)


def output_file(desc: str = "") -> Any:
    return nipype.File(desc=desc)


def thread_count() -> Any:
    return traits.Range(low=1, value=1, usedefault=True, nohash=True, desc="Threads; they do not change the result.")


def memory_limit() -> Any:
    return traits.Range(
        low=1, nohash=True, desc="Megabytes; what does not fit is mapped from a file. By default half of all."
    )


class InputSpec(nipype.BaseInterfaceInputSpec):
    def get_hashval(self, hash_method: str | None = None) -> tuple[list[Any], str]:
        """The same under any `hash_method`, so that it holds inside a host's workflow too."""
        state: list[Any] = [
            (name, describe(value, files=getattr(self.trait(name), "hash_files", None) is not False))
            for name, value in sorted(self.trait_get().items())
            if isdefined(value) and not getattr(self.trait(name), "nohash", False)
        ]
        state.append(("code", code_digest(cast("Any", type(self)))))
        return state, hashlib.sha256(repr(state).encode()).hexdigest()[:32]


class OutputSpec(nipype.TraitedSpec):
    pass


def parameters_of(method: type[Method], only: Collection[str] | None = None) -> Callable[[Spec], Spec]:
    """Give an input spec a trait for each field of `method`. They are checked when the interface runs."""

    def decorate(spec: Spec) -> Spec:
        for name, parameter in method.parameters().items():
            if only is None or name in only:
                desc = f"{parameter.description} Takes {parameter.accepts}."
                presence = {"mandatory" if parameter.required else "usedefault": True}
                spec.add_class_trait(name, traits.Any(parameter.default, desc=desc, hash_files=False, **presence))
        return spec

    return decorate


def from_inputs(method: type[M], inputs: InputSpec) -> M:
    given = inputs.trait_get()
    return method.from_settings(
        {key: given[key] for key in method.parameters() if isdefined(given.get(key, nipype.Undefined))}
    )


class Interface(nipype.SimpleInterface):
    """Subclasses write `_compute`; each array that it returns is saved under the name of its output."""

    _version = __version__
    resource_monitor = False

    def __init__(self, **inputs: Any) -> None:
        with no_telemetry():
            super().__init__(**inputs)

    def run(self, *arguments: Any, **options: Any) -> Any:
        result = super().run(*arguments, **options)
        # Inside a node, Nipype takes Ctrl-C for a failure of that node, and would go on to the next.
        if getattr(result.runtime, "traceback", "").rstrip().endswith("\nKeyboardInterrupt"):
            raise KeyboardInterrupt
        return result

    def _compute(self, folder: Path) -> Results:
        raise NotImplementedError

    def _value(self, name: str, default: Any = None) -> Any:
        value = getattr(self.inputs, name)
        return value if isdefined(value) else default

    def _read(self, name: str, reader: Callable[[Path], Any]) -> Any:
        """What `reader` makes of an optional input file, or None."""
        path = self._value(name)
        return None if path is None else reader(Path(path))

    def _run_interface(self, runtime: Any) -> Any:
        runtime.environ = {}  # Nipype would save it, secrets and all, beside the result
        self._results: dict[str, Any] = {}
        folder = Path(runtime.cwd)
        try:
            # One BLAS thread: Nipype counts a node as one core, and sums keep one order on any machine.
            with one_blas_thread():
                results = self._compute(folder)
        except Excluded as reason:
            results = self._left_out(exclusion(str(reason)))
        for name, result in results.items():
            if isinstance(result, list):
                files = (save_array(array, folder / f"{name}_{at}.npz") for at, array in enumerate(result))
                self._results[name] = [str(file) for file in files]
            elif result is not None:
                self._results[name] = str(save_array(result, folder / f"{name}.npz"))
        return runtime

    def _left_out(self, placeholder: LabeledArray) -> Results:
        """An exclusion travels down the graph as a file, so that it is cached and is no failure."""
        logging.getLogger("nipype.interface").warning("Excluded: %s", placeholder.metadata["Excluded"])
        outputs = self.output_spec()
        return {
            name: [placeholder] if isinstance(outputs.trait(name).trait_type, traits.List) else placeholder
            for name in outputs.copyable_trait_names()
        }
