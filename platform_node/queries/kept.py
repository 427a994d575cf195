"""What other sites have released for the regions that this node has asked about."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from kinhash_protocol import limits

_Derived = TypeVar("_Derived")


@dataclass
class KeptRegion:
    """Each site's pieces of one region. They never change within a build."""

    pieces: dict[str, dict[int, bytes]] = field(default_factory=dict)
    size: int = 0
    _derived: tuple[Hashable, Any] = (None, None)

    def lacking(self, sites: Sequence[str], piece: int) -> list[str]:
        return [site for site in sites if piece not in self.pieces.get(site, ())]

    def add(self, site: str, piece: int, content: bytes) -> None:
        self.pieces.setdefault(site, {})[piece] = content
        self.size += len(content) + 100

    def in_order(self, site: str) -> list[bytes]:
        return [content for _, content in sorted(self.pieces[site].items())]

    def derived(self, key: Hashable, make: Callable[[], _Derived]) -> _Derived:
        """What `make` gives, which is made again only when `key` changes."""
        if (last := self._derived)[0] != key:
            last = self._derived = key, make()
        made: _Derived = last[1]
        return made


class KeptRegions:
    """One build's regions. They outlast a refresh, or asking again would tell the coordinator of it."""

    def __init__(self) -> None:
        self._regions: OrderedDict[Hashable, KeptRegion] = OrderedDict()

    def get(self, key: Hashable) -> KeptRegion:
        region = self._regions.pop(key, None) or KeptRegion()
        self._regions[key] = region
        return region

    def trim(self) -> None:
        """The regions that were used longest ago make room."""
        size = sum(region.size for region in self._regions.values())
        while size > limits.KEPT_REGION_BYTES and len(self._regions) > 1:
            size -= self._regions.popitem(last=False)[1].size
