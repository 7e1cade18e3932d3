"""Find the sets of old and of new things that hold the same rows. Pure."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from spark_de.interop.publish.tally import Counted, Tally, total


class Pair(NamedTuple):
    """Positions among the old and among the new."""

    old: list[int]
    new: list[int]


class _Node(NamedTuple):
    is_old: bool
    place: int
    tallies: Sequence[Tally]
    witnesses: Iterable[int]


#: From the narrowest guess at what belongs together to the widest. A pair is rewritten whole when a row of it changes.
_LINKS: tuple[Callable[[_Node], Iterable[Hashable]], ...] = (
    lambda node: [total(node.tallies)],
    lambda node: node.witnesses,
    lambda node: [each.partition for each in node.tallies if each.rows],
    lambda node: [None],
)


def pair_off(old: Sequence[Sequence[Tally]], new: Sequence[Counted]) -> list[Pair]:
    """What is in no pair has changed."""
    left = [_Node(True, place, own, [each.witness for each in own]) for place, own in enumerate(old)]
    left += [_Node(False, place, [each.tally], each.witnesses) for place, each in enumerate(new)]
    pairs = []
    for links in _LINKS:
        components = list(_components(left, links))
        left = []
        for nodes in components:
            before = [node for node in nodes if node.is_old]
            after = [node for node in nodes if not node.is_old]
            if _total(before) == _total(after):
                pairs.append(Pair([node.place for node in before], [node.place for node in after]))
            else:
                left += nodes
    return pairs


def _total(nodes: Iterable[_Node]) -> tuple[int, int]:
    return total(each for node in nodes for each in node.tallies)


def _components(
    nodes: Sequence[_Node], links: Callable[[_Node], Iterable[Hashable]]
) -> Iterator[list[_Node]]:
    """Two nodes are connected if they share a link."""
    sharing: dict[Hashable, list[int]] = {}
    for number, node in enumerate(nodes):
        for link in links(node):
            sharing.setdefault(link, []).append(number)
    unseen = set(range(len(nodes)))
    while unseen:
        reached = [unseen.pop()]
        for number in reached:
            for link in links(nodes[number]):
                others = unseen.intersection(sharing.pop(link, ()))
                unseen -= others
                reached += others
        yield [nodes[number] for number in sorted(reached)]
