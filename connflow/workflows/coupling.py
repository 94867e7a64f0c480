"""Time-varying connectivity without a sliding window."""

from typing import Any

from connflow.interfaces.coupling import FindChangePoints, FitDCC, MeasureCoherence
from connflow.methods.dynamics.change_points import ChangePoints, Segmentation
from connflow.methods.dynamics.coherence import Coherence, WaveletCoherence
from connflow.methods.dynamics.dcc import DCC, ConditionalCorrelation
from connflow.methods.dynamics.equal_length import describe_duration
from connflow.workflows.engine import Step, wrap


def init_dcc_wf(method: DCC, *, name: str = "dcc_wf") -> Any:
    """One run's dynamic conditional correlation.

    Inputs
    ------
    timeseries
        Denoised regional or component signals.

    Outputs
    -------
    variability
        Regions x regions: the standard deviation of Fisher z over time.
    windows
        Windows x edges: Fisher z.
    weights, garch
        The fitted parameters of each pair, and of each region.
    """
    ahead = f"{method.horizon:g} s" if method.horizon else "one volume"
    whitening = f" Signals were first prewhitened by an autoregression of order {method.ar_order} in steps of {ahead}."
    prose = (
        "Time-varying correlation was estimated for each pair of regions by dynamic conditional correlation "
        "[@engle2002; @lindquist2014], with GARCH(1,1) variances. Both models were fitted by the Gaussian likelihood "
        f"of their forecasts {ahead} ahead, without censored volumes.{whitening * bool(method.ar_order)} Variability "
        f"is the standard deviation of Fisher z over time.{describe_duration(method.duration)}"
    )
    fit = Step(FitDCC(**method.settings()), name="fit", seconds=3, mem_gb=1)
    return wrap(name, fit, ["timeseries"], ConditionalCorrelation._fields, prose)


def init_wavelet_coherence_wf(method: WaveletCoherence, *, name: str = "wavelet_coherence_wf") -> Any:
    """One run's wavelet coherence and phase.

    Inputs
    ------
    timeseries
        Denoised regional or component signals.

    Outputs
    -------
    coherence, phase
        Regions x regions: means over time and the band.
    shares
        (in_phase, anti_phase, leading, lagging) x regions x regions.
    windows
        Windows x edges: coherence over time.
    """
    prose = (
        "Wavelet coherence and phase [@torrence1999; @chang2010] were estimated for each pair of regions every "
        f"{method.step:g} s from {method.low:g} to {method.high:g} Hz, with a Morlet wavelet (omega0 = 6), ten "
        "frequencies per octave, and smoothing over time and 0.6 octaves. The cones of influence of the run's ends and "
        "of gaps longer than a period were left out, and results were averaged over time, then over frequencies."
    ) + " The excess of chance coherence near ends and gaps was removed." * method.correct_chance
    measure = Step(MeasureCoherence(**method.settings()), name="measure", seconds=1, mem_gb=0.5)
    return wrap(name, measure, ["timeseries"], Coherence._fields, prose)


def init_change_points_wf(method: ChangePoints, *, name: str = "change_points_wf") -> Any:
    """The times at which one run's connectivity changes.

    Inputs
    ------
    timeseries
        Denoised regional or component signals.

    Outputs
    -------
    measures
        changes_per_minute; and change_z, if the method has a duration.
    segments
        Each segment's onset and duration, and the p of the change that begins it.
    matrices
        Segments x regions x regions.
    """
    lasso = f"partial correlation, by the graphical lasso [@friedman2008] with a penalty of {method.alpha}"
    prose = (
        "Changes in connectivity were sought by binary segmentation [@cribben2012], with "
        f"segments of at least {method.min_length:g} s. Signals were averaged over {method.resolution:g} s and "
        f"whitened in time. Each split maximised the fit of two covariance matrices to the directions of the samples "
        f"in up to {method.n_components} principal components, "
        f"and was tested against {method.n_surrogates:,} phase-randomised surrogates with the same "
        f"cross-spectrum [@prichard1994], at an error rate of {method.significance:g} per run. Each segment's "
        f"connectivity is its {lasso if method.alpha else 'Pearson correlation'}.{describe_duration(method.duration)}"
    )
    find = Step(FindChangePoints(**method.settings()), name="find", seconds=0.5)
    return wrap(name, find, ["timeseries"], Segmentation._fields, prose)
