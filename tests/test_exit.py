"""A script that hosts nodes ends cleanly."""

import subprocess
import sys
from pathlib import Path

SCRIPT = """
import atexit, threading
atexit.register(lambda: print("loop" if "kinhash" in [t.name for t in threading.enumerate()] else "no loop"))
import pandas as pd
import kinhash

study = {"name": "one", "id": "id", "columns": {name: {"type": "number", "range": [0, 99]} for name in "xy"}}
table = pd.DataFrame({"id": range(100), "x": range(100), "y": range(99, -1, -1)})
federation = kinhash.simulate(study | {"privacy": {"epsilon": "none"}}, {"north": table})
print(federation.home)
"""


def test_a_federation_left_open_is_closed_and_the_loop_stops_before_the_interpreter():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    home, loop = done.stdout.splitlines()
    assert loop == "no loop" and not Path(home).exists()
