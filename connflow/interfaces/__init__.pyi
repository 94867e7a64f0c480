from .compcor import ComputeCompCor as ComputeCompCor
from .connectivity import EstimateConnectivity as EstimateConnectivity
from .denoising import Denoise as Denoise
from .extraction import ExtractSignals as ExtractSignals
from .features import BuildFeatureTable as BuildFeatureTable
from .group_glm import FitGroupGLM as FitGroupGLM
from .group_summaries import AverageMatrices as AverageMatrices
from .group_summaries import MeasureQCFC as MeasureQCFC
