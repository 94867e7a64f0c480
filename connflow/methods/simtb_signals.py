"""SimTB's time courses: random events, shared within modules that change with the state, through a response."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import gamma

from connflow.labeled import Array

_EVENT_PROBABILITY = 0.5
_OWN_AMPLITUDE = 0.5
_RESPONSE_SECONDS = 32
_CANDIDATES = 200
#: States x nodes. A node follows the events of the module with this number, negated if the number is.
_DEMO_MODULES = (
    (2, 2, 2, -2, -2, -2, -2, 1, 1, 1),
    (-2, -2, -2, 3, 3, 3, 2, 2, 2, 2),
    (3, 3, 3, 3, 2, 2, 2, 1, 1, 1),
    (2, 2, 2, 2, 2, 2, 1, 1, -2, -2),
)


@dataclass(frozen=True, eq=False)
class SwitchingRun:
    """Signals whose correlation changes with a hidden state, and the truth about them."""

    signals: Array
    """Volumes x nodes."""
    clean: Array
    """The signals before white noise was added."""
    states: Array
    """Per volume, from 0, in neural time."""
    correlations: Array
    """States x nodes x nodes: of `signals`, once the response to the previous state has passed."""
    delay: float
    """Seconds by which the correlation of the signals lags behind `states`."""
    repetition_time: float


def four_state_demo(rng: np.random.Generator) -> SwitchingRun:
    """SimTB's example of changing connectivity: 10 nodes, and 148 volumes of 2 s in the states 0, 1, 2, 3, 1."""
    states = np.repeat([0, 1, 2, 3, 1], [35, 23, 40, 28, 22])
    return switching_run(rng, np.array(_DEMO_MODULES), states, repetition_time=2.0, noise=0.1)


def switching_run(
    rng: np.random.Generator, modules: Array, states: Array, *, repetition_time: float, noise: float
) -> SwitchingRun:
    """`modules` is states x nodes, signed and from 1; `noise` is the standard deviation of the white noise."""
    from scipy.signal import lfilter  # at the top it would load with every command

    response = haemodynamic_response(repetition_time)
    # Events begin before the scan does, or the first volumes would vary less than the rest.
    lead = len(response) - 1
    followed = modules[np.pad(states, (lead, 0), mode="edge")]
    shared = _events(rng, (len(followed), np.abs(modules).max()))
    neural = np.sign(followed) * np.take_along_axis(shared, np.abs(followed) - 1, axis=1)
    clean = lfilter(response, 1, neural + _OWN_AMPLITUDE * _events(rng, followed.shape), axis=0)[lead:]
    signals = clean + noise * rng.normal(size=clean.shape)
    # Covariance passes through the square of the response.
    delay = repetition_time * np.average(np.arange(len(response)), weights=response**2)
    correlations = state_correlations(modules, repetition_time=repetition_time, noise=noise)
    return SwitchingRun(signals, clean, states, correlations, float(delay), repetition_time)


def haemodynamic_response(repetition_time: float) -> Array:
    """Gamma(6) - gamma(15) / 3, at each volume of the first 32 s; it sums to 1."""
    times = repetition_time * np.arange(_RESPONSE_SECONDS // repetition_time + 1)
    response: Array = gamma.pdf(times, 6) - gamma.pdf(times, 15) / 3
    return response / response.sum()


def state_correlations(modules: Array, *, repetition_time: float, noise: float) -> Array:
    """States x nodes x nodes. Two nodes of one module have r = +-g / (1.25 g + noise^2), with g = sum(h^2) / 2."""
    shared = _EVENT_PROBABILITY * np.sum(haemodynamic_response(repetition_time) ** 2)
    strength = shared / (shared * (1 + _OWN_AMPLITUDE**2) + noise**2)
    return np.where(np.eye(modules.shape[1], dtype=bool), 1, strength * _coupling(modules))


def draw_modules(rng: np.random.Generator, n_states: int, n_nodes: int) -> Array:
    """States x nodes. Each state is the one of many random candidates that differs most from the states before it."""
    even = np.arange(n_nodes) % (2 if n_nodes < 12 else 3) + 1
    candidates = rng.permuted(np.tile(even, (_CANDIDATES, 1)), axis=1) * rng.choice([-1, 1], (_CANDIDATES, n_nodes))
    patterns, chosen, nearest = _coupling(candidates), [0], np.full(_CANDIDATES, np.inf)
    while len(chosen) < n_states:
        nearest = np.minimum(nearest, np.abs(patterns - patterns[chosen[-1]]).sum(axis=(1, 2)))
        chosen.append(int(nearest.argmax()))
    return candidates[chosen]


def _coupling(modules: Array) -> Array:
    """1 for nodes that follow a module alike, -1 for those that follow it with opposite signs, else 0."""
    rows, columns = modules[:, :, None], modules[:, None, :]
    coupling: Array = (rows == columns).astype(np.int8) - (rows == -columns)
    return coupling


def _events(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return (rng.random(shape) < _EVENT_PROBABILITY) * rng.choice([-1.0, 1.0], shape)
