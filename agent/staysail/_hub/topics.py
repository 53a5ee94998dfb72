"""Topic matching: ``*`` stands for one word, and ``#`` for any number.

Patterns share a trie, and a key walks all its branches in step. So a binding that cannot match
costs nothing, and no node is visited twice for one word.
"""

from collections.abc import Iterable
from typing import Generic, TypeVar

T = TypeVar("T")


class _Node(Generic[T]):
    __slots__ = ("children", "repeats", "targets")

    def __init__(self, word: str) -> None:
        self.children: dict[str, _Node[T]] = {}
        self.targets: set[T] = set()
        self.repeats = word == "#"


def _with_empty_matches(nodes: Iterable[_Node[T]]) -> set[_Node[T]]:
    reached: set[_Node[T]] = set()
    node: _Node[T] | None
    for node in nodes:
        while node is not None and node not in reached:
            reached.add(node)
            node = node.children.get("#")
    return reached


class Topics(Generic[T]):
    def __init__(self) -> None:
        self._root: _Node[T] = _Node("")

    def add(self, pattern: str, target: T) -> None:
        node = self._root
        for word in pattern.split("."):
            if word not in node.children:
                node.children[word] = _Node(word)
            node = node.children[word]
        node.targets.add(target)

    def remove(self, pattern: str, target: T) -> None:
        """Undo an ``add``."""
        words, path = pattern.split("."), [self._root]
        for word in words:
            path.append(path[-1].children[word])
        path[-1].targets.remove(target)
        while words and not path[-1].targets and not path[-1].children:
            path.pop()
            del path[-1].children[words.pop()]

    def match(self, key: str) -> set[T]:
        nodes = _with_empty_matches([self._root])
        for word in key.split("."):
            following = [node for node in nodes if node.repeats]
            for node in nodes:
                for edge in (word, "*"):
                    if child := node.children.get(edge):
                        following.append(child)
            nodes = _with_empty_matches(following)
        return {target for node in nodes for target in node.targets}
