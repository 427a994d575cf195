"""Measures what joining gains each site, on data that is all at hand.

`hiding`, `scoring` and `nearness` are plain arithmetic on cells, so they can score any other tool too.
"""

from kinhash.evaluation.experiment import evaluate
from kinhash.evaluation.results import Evaluation

__all__ = ["Evaluation", "evaluate"]
