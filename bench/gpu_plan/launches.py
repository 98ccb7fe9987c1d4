"""Reading kernel launches and waits for the host from a compiled program's text."""

import collections
import re

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_OPERATION = re.compile(r" = .*? ([a-z][a-z-]*)\(")
_CALLED = re.compile(r"%([\w.-]+)")
_NO_KERNEL = {
    "parameter",
    "constant",
    "tuple",
    "get-tuple-element",
    "bitcast",
    "opt-barrier",
    "add-dependency",
    "after-all",
    "async-done",
    "fusion-done",
    "copy-done",
}


def count(text, trips):
    """The ``"launches"`` and ``"waits"`` of one run, given the trips of each ``(name, branch)``.

    The host waits to read a conditional's choice, and each test of a loop whose length XLA does
    not know. A call to a library counts as one launch.
    """
    found = _COMPUTATION.findall(text)
    computations = {name: body.splitlines() for _, name, body in found}
    total = collections.Counter()

    def visit(computation, runs):
        for line in computations[computation] if runs else ():
            operation = _OPERATION.search(line)[1]
            if operation == "while":
                visit_loop(line, runs)
            elif operation == "conditional":
                total["waits"] += runs
                for branch, called in enumerate(_branches(line)):
                    visit(called, min(trips.get((_name(line), branch), runs), runs))
            elif operation == "call":
                visit(_attribute(line, "to_apply"), runs)
            elif operation not in _NO_KERNEL:
                total["launches"] += runs

    def visit_loop(line, runs):
        if known := re.search(r'"known_trip_count":\{"n":"(\d+)"', line):
            visit(_attribute(line, "body"), runs * int(known[1]))
            return
        body_runs = trips.get((_name(line), 0), runs)
        total["waits"] += body_runs + runs
        visit(_attribute(line, "condition"), body_runs + runs)
        visit(_attribute(line, "body"), body_runs)

    visit(next(name for is_entry, name, _ in found if is_entry), 1)
    return total


def _attribute(line, name):
    return re.search(rf"\b{name}=%([\w.-]+)", line)[1]


def _branches(line):
    if listed := re.search(r"branch_computations=\{(.*?)\}", line):
        return _CALLED.findall(listed[1])
    return [_attribute(line, "false_computation"), _attribute(line, "true_computation")]


def _name(line):
    """The name that the replay gave to this loop or conditional, if it did."""
    named = re.search(r'op_name="[^"]*?(flow\d+)/(while|cond)"', line)
    return named and named[1]
