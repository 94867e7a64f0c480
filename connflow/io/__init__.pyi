from .arrays import load_array as load_array
from .arrays import save_array as save_array
from .atlases import Atlas as Atlas
from .confounds import read_confounds as read_confounds
from .events import read_events as read_events
