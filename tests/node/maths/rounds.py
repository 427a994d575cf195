"""Drives several sites' rounds in step, with real noise and masks and no network."""

from platform_node.maths import private_sum
from platform_node.maths.accounting import Ledger


def total_of(parts, budget, round_name="0"):
    names = [f"site{number:02}" for number in range(len(parts))]
    contributions = [
        private_sum.contribute(
            part,
            budget,
            name,
            {other: "|".join(sorted([name, other])).encode() for other in names if other != name},
            round_name,
        )
        for name, part in zip(names, parts, strict=True)
    ]
    return private_sum.reveal(private_sum.add(contributions), parts[0])


def run_rounds(generators, budget):
    """Each site's result. Fails if the sites disagree on a round or overspend."""
    ledger, total, results = Ledger(), None, []
    while not results:
        parts = []
        for generator in generators:
            try:
                parts.append(generator.send(None if total is None else total.copy()))
            except StopIteration as done:
                results.append(done.value)
        if parts:
            assert len(parts) == len(generators)
            assert len({(p.label, p.values.shape, p.sensitivity, p.share) for p in parts}) == 1
            ledger.charge(parts[0].share)
            total = total_of(parts, budget, str(ledger.spent))
    return results
