"""What the three kinds of search have in common: their result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from platform_node.maths.cells import Floats, Integers
from platform_node.queries.references import reference
from platform_node.queries.request import Heard, Request


@dataclass(frozen=True, slots=True)
class Match:
    """A similar record. Only its own site can turn the reference into a patient."""

    site: str
    reference: str
    similarity: float
    contact: str
    estimated: bool


@dataclass(frozen=True)
class Found:
    """A search's matches for each patient, best first."""

    matches: list[list[Match]]
    heard: Heard
    nobody_close: list[bool]


def list_matches(
    request: Request,
    sites: Sequence[str],
    owners: Integers,
    ranks: Integers,
    similarities: Floats,
    stem_of: Callable[[int, int], tuple[str, int]],
    *,
    estimated: bool,
) -> list[list[Match]]:
    """Owner 0 is this site, and 1 + i is `sites[i]`.

    `stem_of(patient, owner)` gives the stem of that owner's references, and the place of its first.
    """
    names = [request.node.site, *sites]
    contacts = [request.node.contacts.of(site) for site in names]
    lists = []
    for patient, row in enumerate(zip(owners.tolist(), ranks.tolist(), similarities.tolist(), strict=True)):
        stems = {owner: stem_of(patient, owner) for owner in set(row[0]) if owner >= 0}
        lists.append(
            [
                Match(
                    names[owner],
                    reference(names[owner], stems[owner][0], stems[owner][1] + rank),
                    similarity,
                    contacts[owner],
                    estimated and owner > 0,
                )
                for owner, rank, similarity in zip(*row, strict=True)
                if owner >= 0
            ]
        )
    return lists
