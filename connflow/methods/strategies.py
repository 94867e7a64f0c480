"""The named denoising strategies."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from connflow.errors import InputError, suggest

COSINES = "cosine*"
MOTION = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
_TISSUES = ("white_matter", "csf")
_GLOBAL = ("global_signal",)


@dataclass(frozen=True)
class Strategy:
    """What is regressed out, and which volumes are censored."""

    regressors: str
    """In words, for the methods text."""
    columns: tuple[str, ...] = ()
    components: tuple[tuple[str, int | None], ...] = ()
    """CompCor masks, each with the number of components to take; None for all that were retained."""
    fd_thresh: float = 0.5
    dvars_thresh: float | None = None
    shortest_stretch: int = 1
    """Kept stretches with fewer volumes than this are censored too."""
    citation: str | None = None


def _expanded(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name + form for name in names for form in ("", "_derivative1", "_power2", "_derivative1_power2"))


def _with_global(strategy: Strategy) -> Strategy:
    return replace(strategy, regressors=f"the global signal, {strategy.regressors}", columns=strategy.columns + _GLOBAL)


_24 = "the six motion parameters, their derivatives and the squares of both"
_DRIFTS = "discrete cosines slower than 128 s"
_SIMPLE = Strategy(
    f"{_24}, the mean signals of white matter and CSF, and {_DRIFTS}",
    (*_expanded(MOTION), *_TISSUES, COSINES),
    citation="friston1996",
)
_SCRUBBING = Strategy(
    f"the six motion parameters and the mean signals of white matter and CSF, each with its derivative and "
    f"the squares of both, and {_DRIFTS}",
    (*_expanded(MOTION + _TISSUES), COSINES),
    shortest_stretch=5,
    citation="power2014",
)
_ACOMPCOR = Strategy(
    "the six motion parameters and their derivatives, up to five anatomical CompCor components each of "
    f"white matter and CSF, and {_DRIFTS}",
    (*(name + form for name in MOTION for form in ("", "_derivative1")), COSINES),
    (("WM", 5), ("CSF", 5)),
    citation="behzadi2007",
)
_COMPCOR = Strategy(
    f"{_24}, the retained anatomical CompCor components of white matter and CSF together, and {_DRIFTS}",
    (*_expanded(MOTION), COSINES),
    (("combined", None),),
    citation="behzadi2007",
)

STRATEGIES = {
    "none": Strategy(""),
    "24P": Strategy(_24, _expanded(MOTION), citation="friston1996"),
    "27P": Strategy(
        f"{_24}, and the mean signals of white matter, CSF and the whole brain",
        _expanded(MOTION) + _TISSUES + _GLOBAL,
        citation="friston1996",
    ),
    "36P": Strategy(
        "the six motion parameters and the mean signals of white matter, CSF and the whole brain, each "
        "with its derivative and the squares of both",
        _expanded(MOTION + _TISSUES + _GLOBAL),
        citation="satterthwaite2013",
    ),
    "acompcor": _ACOMPCOR,
    "acompcor_gsr": _with_global(_ACOMPCOR),
    "gsr_only": Strategy("the global signal", _GLOBAL),
    "simple": _SIMPLE,
    "simple+gsr": _with_global(_SIMPLE),
    "scrubbing": replace(_SCRUBBING, dvars_thresh=1.5),
    "scrubbing.2": replace(_SCRUBBING, fd_thresh=0.2),
    "scrubbing.2+gsr": _with_global(replace(_SCRUBBING, fd_thresh=0.2)),
    "scrubbing.5": _SCRUBBING,
    "scrubbing.5+gsr": _with_global(_SCRUBBING),
    "compcor": _COMPCOR,
    "acompcor50": _COMPCOR,
    "tcompcor": Strategy(
        "the six motion parameters, the mean signals of white matter and CSF, up to five temporal CompCor "
        f"components, and {_DRIFTS}",
        (*MOTION, *_TISSUES, COSINES),
        (("temporal", 5),),
        citation="behzadi2007",
    ),
}


def strategy_label(name: str) -> str:
    """The name as it stands in file names."""
    return re.sub(r"[_+.]", "", name)


def strategy_name(text: str, others: Iterable[str] = ()) -> str:
    """The proper name of a strategy that may be spelt in another case, or as in file names.

    `others` are further names to suggest if there is none.
    """
    for name in STRATEGIES:
        if strategy_label(name).casefold() == strategy_label(text).casefold():
            return name
    if "aroma" in text.casefold():
        raise InputError(f"strategy: '{text}' needs ICA-AROMA, which connflow does not support; try 'acompcor'.")
    raise InputError(f"strategy: there is none named '{text}'. {suggest(text, [*STRATEGIES, *others])}")
