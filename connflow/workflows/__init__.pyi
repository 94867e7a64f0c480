from .compcor import init_compcor_wf as init_compcor_wf
from .connectivity import init_connectivity_wf as init_connectivity_wf
from .denoising import init_denoising_wf as init_denoising_wf
from .extraction import init_extraction_wf as init_extraction_wf
from .features import init_features_wf as init_features_wf
from .group_glm import init_group_glm_wf as init_group_glm_wf
from .group_summaries import init_group_mean_wf as init_group_mean_wf
from .group_summaries import init_qc_fc_wf as init_qc_fc_wf
