"""Run the workloads beside their peers, and print one table."""

import argparse
import dataclasses
import os
import sys
import tempfile

from bench import axes, first_call, scale_out, shapes
from bench.measure import machine, measure
from bench.workloads import WORKLOADS


def shapes_and_axes(scale):
    return [*shapes.section(scale), "", *axes.section(scale)]


SECTIONS = scale_out.SECTIONS | first_call.SECTIONS | {"shapes": shapes_and_axes}
NAMES = [*WORKLOADS, *SECTIONS]
HEADER = ["workload", "who", "cold s", "rerun s", "warm s", "peak MB", "error", "result"]


def verdict(met):
    return "met" if met else "MISSED"


def row(label, timing, result=""):
    seconds = [f"{x:.3g}" for x in (timing.cold, timing.rerun, timing.warm)]
    error = "" if timing.error is None else f"{timing.error:.6g}"
    return ["", label, *seconds, f"{timing.megabytes:.0f}", error, result]


def ratios(theirs, ours):
    cold = theirs.cold / ours.cold
    rerun = theirs.rerun / ours.rerun
    warm = theirs.warm / ours.warm
    return f"jaxml {cold:.2g}x cold, {rerun:.1f}x rerun, {warm:.1f}x warm"


def best_configuration(ways, timed, runs):
    """The way that is fastest warm, with its timing. A first call is the quickest of any way."""
    if len(ways) == 1 or not runs:
        return ways[0], timed(ways[0], runs)
    trials = {index: timed(index, 1) for index in ways}
    best = min(ways, key=lambda index: trials[index].warm)
    timing = timed(best, runs)
    first_call = min(trial.cold for trial in [timing, *trials.values()])
    return best, dataclasses.replace(timing, cold=first_call, rerun=first_call)


def judgement(workload, ours, peer, quickest_first_call, rate, bandwidth):
    """What jaxml's row says of it."""
    ratio = peer.warm / ours.warm
    # Distortions that agree to a millionth are the same optimum, rounded.
    as_good = ours.error <= max(peer.error * (1 + 1e-6) + workload.margin, workload.good_enough)
    result = f"warm {ratio:.1f}x" if as_good else f"void: a worse answer ({ratio:.1f}x)"
    if workload.required:
        result += f", needs {workload.required}x: {verdict(as_good and ratio >= workload.required)}"
    if workload.required_rerun:
        ratio = quickest_first_call / ours.rerun
        met = as_good and ratio >= workload.required_rerun
        result += f"; rerun {ratio:.1f}x, needs {workload.required_rerun}x: {verdict(met)}"
    floor = max((ours.flops or 0) / rate, ours.input_bytes / bandwidth)
    result += f"; floor {floor:.2g} s"
    if ours.flops:
        result += f", {ours.flops / ours.warm / rate:.0%} of the matrix rate"
    return result


def run(name, scale, runs, main_only, rate, bandwidth):
    """The table's rows for one workload."""
    workload = WORKLOADS[name]
    contenders = workload.contenders

    def timed(index, runs, scale=scale, reruns=0):
        timing = measure(name, index, scale, runs, reruns=reruns)
        print(f"{name}: {contenders[index].name}: {timing}", file=sys.stderr)
        return timing

    libraries = {}
    for index, each in enumerate(contenders):
        if each.role in ("peer", "shortcut"):
            libraries.setdefault(each.library, []).append(index)
    others = dict(best_configuration(ways, timed, runs) for ways in libraries.values())
    peers = [others[index] for index in others if contenders[index].role == "peer"]
    fastest = min(peers, key=lambda timing: timing.warm)
    first_call = min(timing.cold for timing in others.values())
    ours = timed(0, 3 * runs, reruns=runs)
    result = judgement(workload, ours, fastest, first_call, rate, bandwidth)
    rows = [
        [name, workload.title, "", "", "", "", workload.error_name, ""],
        row(f"jaxml {contenders[0].name}", ours, result),
        *(row(contenders[index].name, x, ratios(x, ours)) for index, x in others.items()),
    ]
    if main_only:
        return rows

    for index, each in enumerate(contenders):
        if each.role == "obvious":
            timing = timed(index, min(runs, 1))
            rows.append(row(f"obvious JAX: {each.name}", timing, ratios(timing, ours)))
        if each.role == "vmap":
            timing = timed(index, 3 * runs)
            result = f"no slower than the sweep: {verdict(timing.warm <= ours.warm)}"
            rows.append(row(f"jaxml {each.name}", timing, result))
    if workload.scales:
        large = timed(0, runs, 10 * scale, reruns=min(runs, 1))
        growth = large.warm / ours.warm
        result = f"{growth:.1f} times as long, at most 12: {verdict(growth <= 12)}"
        rows.append(row("jaxml, ten times the rows", large, result))
    return rows


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"all by default: {', '.join(NAMES)}")
    parser.add_argument("--scale", type=float, default=1, help="multiply the rows by this")
    parser.add_argument("--runs", type=int, default=3, help="warm runs; jaxml has 3 times more")
    parser.add_argument("--main", action="store_true", help="only jaxml and its peers")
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
        table += run(name, scale, runs, args.main, *rates)
    print(f"\n{description}; rows x {scale:g}\n")
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table if len(table) > 1 else ():
        print("  ".join(cell.ljust(w) for cell, w in zip(line, widths, strict=True)).rstrip())
    for name in filter(SECTIONS.__contains__, names):
        with tempfile.TemporaryDirectory() as cache:
            os.environ["JAXML_CACHE_DIR"] = cache
            print("", *SECTIONS[name](scale), sep="\n")


if __name__ == "__main__":
    main()
