"""Multiple imputation at one site. It reads the site's records and the shared model, and releases nothing."""

from platform_node.maths.draws.chain import draw

__all__ = ["draw"]
