"""With this folder on PYTHONPATH, the first process about to finish a file that matches STALL_AT stops there.

It has written the file under its temporary name, and leaves its process id in STALL_NOTE.
"""

import os
import re
import sys
import time
from pathlib import Path


def stall(event, arguments):
    if event == "os.rename" and re.search(os.environ["STALL_AT"], str(arguments[1])):
        try:
            Path(os.environ["STALL_NOTE"]).symlink_to(str(os.getpid()))
        except FileExistsError:
            return
        time.sleep(300)


sys.addaudithook(stall)
