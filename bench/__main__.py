"""Run the workloads beside their peers, and print one table."""

import argparse
import os
import sys

from bench import first_call, scale_out, shapes
from bench.measure import machine, measure
from bench.workloads import WORKLOADS

SECTIONS = scale_out.SECTIONS | {"shapes": shapes.section, "first-call": first_call.section}
NAMES = [*WORKLOADS, *SECTIONS]
HEADER = ["workload", "who", "warm s", "first s", "peak MB", "error", "result"]


def verdict(met):
    return "met" if met else "MISSED"


def run(name, scale, runs, quick, rate, bandwidth):
    """The table's rows for one workload."""
    workload = WORKLOADS[name]
    contenders = workload.contenders

    def timed(index, runs, scale=scale):
        timing = measure(name, index, scale, runs)
        print(f"{name}: {contenders[index].name}: {timing}", file=sys.stderr)
        return timing

    def row(label, timing, result=""):
        error = "" if timing.error is None else f"{timing.error:.6g}"
        figures = [f"{timing.warm:.3g}", f"{timing.first:.3g}", f"{timing.megabytes:.0f}", error]
        return ["", label, *figures, result]

    libraries = {}
    for index, each in enumerate(contenders):
        if each.role == "peer":
            libraries.setdefault(each.library, []).append(index)
    chosen = [
        ways[0] if quick or len(ways) == 1 else min(ways, key=lambda index: timed(index, 1).warm)
        for ways in libraries.values()
    ]
    peers = {index: timed(index, runs) for index in chosen}
    fastest = min(peers, key=lambda index: peers[index].warm)
    peer, ours = peers.pop(fastest), timed(0, 3 * runs)
    ratio = peer.warm / ours.warm
    # Distortions that agree to a millionth are the same optimum, rounded.
    as_good = ours.error <= max(peer.error * (1 + 1e-6) + workload.margin, workload.good_enough)
    result = f"{ratio:.1f}x" if as_good else f"void: a worse answer ({ratio:.1f}x)"
    if workload.required:
        result += f", needs {workload.required}x: {verdict(as_good and ratio >= workload.required)}"
    floor = max((ours.flops or 0) / rate, ours.input_bytes / bandwidth)
    result += f"; floor {floor:.2g} s"
    if ours.flops:
        result += f", {ours.flops / ours.warm / rate:.0%} of the matrix rate"

    def against(timing):
        first = f"; jaxml's first call no slower: {verdict(ours.first <= timing.first)}"
        return f"jaxml {timing.warm / ours.warm:.1f}x" + first * workload.scales

    rows = [
        [name, workload.title, "", "", "", workload.error_name, ""],
        row(f"jaxml {contenders[0].name}", ours, result),
        row(contenders[fastest].name, peer, f"the fastest peer; {against(peer)}"),
        *(row(contenders[index].name, timing, against(timing)) for index, timing in peers.items()),
    ]
    for index, each in enumerate(contenders):
        if each.role == "obvious":
            timing = timed(index, 1)
            rows.append(row(f"obvious JAX: {each.name}", timing, f"{peer.warm / timing.warm:.2g}x"))
        if each.role == "vmap":
            timing = timed(index, 3 * runs)
            result = f"no slower than the sweep: {verdict(timing.warm <= ours.warm)}"
            rows.append(row(f"jaxml {each.name}", timing, result))
    if workload.scales:
        large = timed(0, runs, 10 * scale)
        growth = large.warm / ours.warm
        result = f"{growth:.1f} times as long, at most 12: {verdict(growth <= 12)}"
        rows.append(row("jaxml, ten times the rows", large, result))
    return rows


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"all by default: {', '.join(NAMES)}")
    parser.add_argument("--scale", type=float, default=1, help="multiply the rows by this")
    parser.add_argument("--runs", type=int, default=3, help="warm runs; jaxml has 3 times more")
    parser.add_argument("--smoke", action="store_true", help="only show that it runs")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(NAMES):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    scale, runs = (0.02, 0) if args.smoke else (args.scale, args.runs)

    # The processes that do the work need the accelerator's memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    description, *rates = machine()
    table = [HEADER]
    names = args.workloads or NAMES
    for name in filter(WORKLOADS.__contains__, names):
        table += run(name, scale, runs, args.smoke, *rates)
    print(f"\n{description}; rows x {scale:g}\n")
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table if len(table) > 1 else ():
        print("  ".join(cell.ljust(w) for cell, w in zip(line, widths, strict=True)).rstrip())
    for name in filter(SECTIONS.__contains__, names):
        print("", *SECTIONS[name](scale), sep="\n")


if __name__ == "__main__":
    main()
