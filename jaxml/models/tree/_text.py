"""A tree for people to read."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxml.core.inputs import refuse_stacked
from jaxml.models._names import Names, one_line
from jaxml.models.tree._nodes import LEAF, Params


def to_text(params: Params, names: Any = None) -> str:
    """An indented outline, with each leaf's answer and weight.

    ``names`` is a ``TableEncoder``, or the columns' names. A star marks where missing cells go.
    """
    tree, lines = _Reader(params, names), []
    for node in tree.nodes():
        parts = [tree.condition(node, star=True)] if node else []
        parts += [tree.answer(node)] if tree.is_leaf(node) else []
        if parts:
            lines.append("|   " * (tree.params.depth[node] - 1) + one_line(": ".join(parts)))
    return "\n".join(lines)


def to_rules(params: Params, names: Any = None) -> list[str]:
    """An ``IF ... THEN ...`` for each leaf, for rows with no missing cell."""
    tree, rules = _Reader(params, names), []
    path: list[str] = []
    for node in tree.nodes():
        if node:
            path = [*path[: tree.params.depth[node] - 1], tree.condition(node)]
        if tree.is_leaf(node):
            rules.append(one_line(f"IF {' AND '.join(path) or 'true'} THEN {tree.answer(node)}"))
    return rules


def to_graphviz(params: Params, names: Any = None) -> str:
    """The source of a drawing, in the DOT language. Missing cells follow the bold arrows."""
    tree, lines = _Reader(params, names), ["digraph tree {"]
    for node in tree.nodes():
        if tree.is_leaf(node):
            lines.append(f"  {node} [label={_quoted(tree.answer(node))}, shape=box];")
        else:
            lines.append(f"  {node} [label={_quoted(tree.column(node))}];")
        if node:
            style = ", style=bold" * tree.takes_missing(node)
            label = _quoted(tree.test(node).removeprefix("= "))
            lines.append(f"  {tree.params.parent[node]} -> {node} [label={label}{style}];")
    return "\n".join([*lines, "}"])


def _quoted(text: str) -> str:
    # Graphviz reads backslash codes and HTML entities inside quotes.
    escapes = {ord("\\"): "\\\\", ord('"'): '\\"', ord("&"): "&amp;"}
    return '"' + one_line(text).translate(escapes) + '"'


class _Reader:
    def __init__(self, params: Params, names: Any) -> None:
        refuse_stacked(params.feature.ndim == 1, feature=params.feature)
        self.params: Any = jax.device_get(params)
        self.names = Names.of(names, params.n_categories)
        if np.isnan(self.params.weight[0]):
            raise ValueError("this tree's fit had invalid input, so there is nothing to show.")

    def nodes(self) -> Iterator[int]:
        """Depth first, with no recursion, as a tree may be deeper than Python's stack."""
        stack = [0]
        while stack:
            yield (node := stack.pop())
            first = self.params.first_child[node]
            stack += reversed(range(first, first + self.params.n_children[node]))

    def is_leaf(self, node: int) -> bool:
        return self.params.feature[node] == LEAF

    def takes_missing(self, node: int) -> bool:
        return bool(self.params.missing_child[self.params.parent[node]] == node)

    def column(self, node: int) -> str:
        return self.names.columns[self.params.feature[node]]

    def test(self, node: int) -> str:
        parent, branch = self.params.parent[node], self.params.branch[node]
        feature, threshold = self.params.feature[parent], self.params.threshold[parent]
        if self.params.n_categories[feature]:
            return f"= {self.names.category(feature, branch)}"
        if threshold == np.inf:
            return ("is known", "is missing")[branch]
        # The shortest digits that name this very float, so that the rule is the tree's.
        return f"{('<=', '>')[branch]} {threshold!s}"

    def condition(self, node: int, star: bool = False) -> str:
        mark = " *" * (star and self.takes_missing(node))
        return f"{self.column(self.params.parent[node])} {self.test(node)}{mark}"

    def answer(self, node: int) -> str:
        value, weight = self.params.value[node], self.params.weight[node]
        if self.params.n_classes is None:
            return f"{', '.join(map(str, np.ravel(value)))} ({weight:g})"
        right = f"{weight * value.max():g} of " * bool(value.max() < 1)
        return f"{self.names.label(value.argmax())} ({right}{weight:g})"
