"""A tree for people to read."""

from collections.abc import Iterator

import jax
import numpy as np

from jaxml.core.fit import Fit, params_of
from jaxml.models._names import Names, NamesLike, one_line
from jaxml.models.tree._nodes import LEAF, Params, refuse_unless_single

_ROOT = 0


def to_text(params: Params | Fit[Params], names: NamesLike = None) -> str:
    """An indented outline, with each leaf's answer and weight.

    ``names`` is a ``TableEncoder``, or the columns' names; by default, those of the DataFrame that
    was fitted. A star marks where missing cells go.
    """
    tree = _TreeInWords(params_of(params), names)
    if tree.is_leaf(_ROOT):
        return one_line(tree.answer(_ROOT))
    lines = []
    for node in tree.nodes():
        if node == _ROOT:
            continue
        line = tree.condition(node)
        if tree.takes_missing(node):
            line += " *"
        if tree.is_leaf(node):
            line += f": {tree.answer(node)}"
        indent = "|   " * (tree.depth(node) - 1)
        lines.append(indent + one_line(line))
    return "\n".join(lines)


def to_rules(params: Params | Fit[Params], names: NamesLike = None) -> list[str]:
    """An ``IF ... THEN ...`` for each leaf, for rows with no missing cell."""
    tree = _TreeInWords(params_of(params), names)
    rules = []
    path: list[str] = []
    for node in tree.nodes():
        if node != _ROOT:
            path_to_parent = path[: tree.depth(node) - 1]
            path = [*path_to_parent, tree.condition(node)]
        if tree.is_leaf(node):
            conditions = " AND ".join(path) or "true"
            rules.append(one_line(f"IF {conditions} THEN {tree.answer(node)}"))
    return rules


def to_graphviz(params: Params | Fit[Params], names: NamesLike = None) -> str:
    """The source of a drawing, in the DOT language. Missing cells follow the bold arrows."""
    tree = _TreeInWords(params_of(params), names)
    lines = ["digraph tree {"]
    for node in tree.nodes():
        if tree.is_leaf(node):
            lines.append(f"  {node} [label={_quoted(tree.answer(node))}, shape=box];")
        else:
            lines.append(f"  {node} [label={_quoted(tree.column(node))}];")
        if node != _ROOT:
            style = ", style=bold" if tree.takes_missing(node) else ""
            label = _quoted(tree.test(node).removeprefix("= "))
            lines.append(f"  {tree.parent(node)} -> {node} [label={label}{style}];")
    return "\n".join([*lines, "}"])


def _quoted(text: str) -> str:
    # Graphviz reads backslash codes and HTML entities inside quotes.
    escapes = {ord("\\"): "\\\\", ord('"'): '\\"', ord("&"): "&amp;"}
    return '"' + one_line(text).translate(escapes) + '"'


class _TreeInWords:
    """One tree on the host, with the words for its parts."""

    def __init__(self, params: Params, names: NamesLike) -> None:
        refuse_unless_single(params)
        self.names = Names.of(names, params.n_categories, params.column_names)
        self.params: Params = jax.device_get(params)
        if np.isnan(self.params.weight[_ROOT]):
            raise ValueError("this tree's fit had invalid input, so there is nothing to show.")

    def nodes(self) -> Iterator[int]:
        """Depth first, with no recursion, as a tree may be deeper than Python's stack."""
        stack = [_ROOT]
        while stack:
            node = stack.pop()
            yield node
            first = self.params.first_child[node]
            stack += reversed(range(first, first + self.params.n_children[node]))

    def parent(self, node: int) -> int:
        return int(self.params.parent[node])

    def depth(self, node: int) -> int:
        return int(self.params.depth[node])

    def is_leaf(self, node: int) -> bool:
        return bool(self.params.feature[node] == LEAF)

    def takes_missing(self, node: int) -> bool:
        return bool(self.params.missing_child[self.parent(node)] == node)

    def column(self, node: int) -> str:
        """The column that a node tests."""
        return self.names.columns[self.params.feature[node]]

    def test(self, node: int) -> str:
        """What a cell must satisfy to come here from the parent."""
        feature = int(self.params.feature[self.parent(node)])
        branch = int(self.params.branch[node])
        if self.params.n_categories[feature]:
            return f"= {self.names.category(feature, branch)}"
        threshold = self.params.threshold[self.parent(node)]
        if threshold == np.inf:
            return "is known" if branch == 0 else "is missing"
        comparison = "<=" if branch == 0 else ">"
        # The shortest digits that name this very float, so that the rule is the tree's.
        return f"{comparison} {threshold!s}"

    def condition(self, node: int) -> str:
        return f"{self.column(self.parent(node))} {self.test(node)}"

    def answer(self, node: int) -> str:
        value = self.params.value[node]
        weight = self.params.weight[node]
        if self.params.n_classes is None:
            means = ", ".join(map(str, np.ravel(value)))
            return f"{means} ({weight:g})"
        label = self.names.label(int(value.argmax()))
        if value.max() < 1:
            return f"{label} ({weight * value.max():g} of {weight:g})"
        return f"{label} ({weight:g})"
