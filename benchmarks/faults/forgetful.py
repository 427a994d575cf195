"""The `kinhash` command, changed in one way: its node keeps no region that it has fetched.

A real node asks the network once for each region of a build, and a benchmark's study has few regions. With
this one, every private search and every prediction crosses the network.
"""

import runpy
from unittest.mock import patch

from platform_node.queries.kept import KeptRegion, KeptRegions

if __name__ == "__main__":
    with patch.object(KeptRegions, "get", lambda *_: KeptRegion()):
        runpy.run_module("kinhash", run_name="__main__")
