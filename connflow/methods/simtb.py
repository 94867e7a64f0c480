"""Cohorts in the manner of SimTB, the simulation toolbox, whose connectivity switches between known states."""

from typing import Annotated

import numpy as np
import pandas as pd
from annotated_types import Ge, Le

from connflow.errors import InputError
from connflow.labeled import Array
from connflow.methods.simtb_images import SourceImages, disc, source_images, source_maps
from connflow.methods.simtb_signals import SwitchingRun, draw_modules, four_state_demo, switching_run
from connflow.methods.simtb_states import draw_states
from connflow.methods.simulation import two_groups
from connflow.parameters import Method, Seed

__all__ = ["SimTB", "SourceImages", "SwitchingRun", "four_state_demo"]

_MOST_VALUES = 2**25


class SimTB(Method):
    """Patients and controls whose sources regroup as a hidden state switches; patients stay longer in the first state.

    Everyone shares the states, and has a sequence and source maps of their own.
    """

    n_participants: Annotated[int, Ge(1), Le(2000)] = 24
    """How many people; controls and patients alternate."""
    n_volumes: Annotated[int, Ge(20), Le(20_000)] = 400
    """Volumes in each run."""
    repetition_time: Annotated[float, Ge(0.25), Le(4)] = 2.0
    """In seconds."""
    n_sources: Annotated[int, Ge(4), Le(100)] = 10
    """How many sources, or nodes."""
    n_states: Annotated[int, Ge(1), Le(10)] = 4
    """How many states; 1 gives stationary data."""
    dwell: Annotated[float, Ge(10), Le(3600)] = 60.0
    """The mean stay in a state, in seconds."""
    effect: Annotated[float, Ge(0), Le(10)] = 2.0
    """Patients stay 1 + effect times as long in the first state; 0 for no difference."""
    noise: Annotated[float, Ge(0), Le(10)] = 0.1
    """Of signals: the standard deviation of their white noise."""
    cnr: Annotated[float, Ge(0.01), Le(1000)] = 1.0
    """Of images: the contrast-to-noise ratio of a typical voxel."""
    shift: Annotated[float, Ge(0), Le(10)] = 0.5
    """Of images: the standard deviation of a person's source's position along each axis, in voxels."""
    rotation: Annotated[float, Ge(0), Le(180)] = 5.0
    """Of images: the standard deviation of its rotation, in degrees."""
    spread: Annotated[float, Ge(0), Le(1)] = 0.1
    """Of images: the standard deviation of the logarithm of its area."""
    image_size: Annotated[int, Ge(16), Le(256)] = 50
    """Of images: voxels along each side of the one slice."""
    random_state: Seed = 0
    """Seed of everything random."""

    def participants(self) -> pd.DataFrame:
        self.check_parameters()
        return two_groups(self._rng(0), self.n_participants)

    def run(self, number: int) -> SwitchingRun:
        """The signals of the participant in row `number`."""
        patient = self._group(number) == "patient"
        dwells = np.full(self.n_states, float(self.dwell))
        dwells[0] *= 1 + self.effect * patient
        modules, rng = draw_modules(self._rng(1), self.n_states, self.n_sources), self._rng(2, number)
        states = draw_states(rng, dwells, self.n_volumes, self.repetition_time)
        return switching_run(rng, modules, states, repetition_time=self.repetition_time, noise=self.noise)

    def mask(self) -> Array:
        """Per voxel, with x fastest: whether it is on the disc."""
        self.check_images()
        return disc(self.image_size)

    def maps(self) -> Array:
        """Sources x voxels: the maps around which people vary."""
        self.check_images()
        still = np.zeros(self.n_sources)
        return source_maps(self.image_size, still, still, still + 1)

    def images(self, number: int) -> SourceImages:
        """The images of the participant in row `number`, whose sources follow ``run(number).clean``."""
        head, signals, rng = self.mask(), self.run(number).clean, self._rng(3, number)
        x, y, turn, growth = rng.normal(size=(4, self.n_sources))
        maps = source_maps(
            self.image_size, self.shift * (x + 1j * y), np.radians(self.rotation * turn), np.exp(self.spread * growth)
        )
        return source_images(rng, maps, signals, head, self.cnr)

    def check_images(self) -> None:
        """Raise `InputError` if these settings make signals but not images."""
        self.check_parameters()
        # Below this, the narrowest sources fall between voxels.
        if self.image_size < (least := int(np.ceil(5 * np.sqrt(self.n_sources)))):
            raise InputError(f"image_size: got {self.image_size} but {self.n_sources} sources need at least {least}.")
        if self.n_volumes * self.image_size**2 > _MOST_VALUES:
            raise InputError(
                f"{self.n_volumes:,} volumes of {self.image_size**2:,} voxels are more than the {_MOST_VALUES:,} "
                "values that a simulated run may have; lower n_volumes or image_size."
            )

    def _group(self, number: int) -> str:
        groups = self.participants()["group"]
        if not 0 <= number < len(groups):
            raise InputError(f"There is no participant in row {number}; the rows are 0 to {len(groups) - 1}.")
        return str(groups[number])

    def _rng(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.random_state, *stream])
