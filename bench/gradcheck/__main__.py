"""Put every case to every checker, print one table, and time a million parameters."""

import argparse
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

import jaxml
from bench.gradcheck.cases import draw_cases
from bench.gradcheck.checkers import CHECKERS, SCIPY_THRESHOLD

HEADER = [
    "checker",
    "bugs failed",
    "bugs passed",
    "correct failed",
    "smooth correct inconclusive",
]
_SMOKE_STRIDE = 41


def run(checker, case):
    with jax.enable_x64(case.dtype == np.float64), np.errstate(all="ignore"):
        return checker(case)


def counts(cases, verdicts):
    """For each of the table's columns, ``(count, out of)``."""
    pairs = list(zip(cases, verdicts, strict=True))
    bugs = [verdict for case, verdict in pairs if case.bug]
    correct = [verdict for case, verdict in pairs if not case.bug]
    smooth = [verdict for case, verdict in pairs if not case.bug and case.family.smooth]
    columns = [(bugs, "fail"), (bugs, "pass"), (correct, "fail"), (smooth, "inconclusive")]
    return [(group.count(verdict), len(group)) for group, verdict in columns]


def meets_targets(columns):
    caught, _, accused, undecided = (count / total for count, total in columns)
    return caught >= 0.99 and accused == 0 and undecided <= 0.02


def time_network(width, seed):
    """Check a float32 network, then the same with one wrong entry. True if both are judged well."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(16, width)).astype(np.float32)
    params = {"W": rng.normal(size=(width, width)) / width**0.5, "v": rng.normal(size=width)}
    params = jax.tree.map(jnp.float32, params)

    def f(p):
        return jnp.mean((jnp.tanh(X @ p["W"]) @ p["v"]) ** 2)

    def spoilt(p):
        slopes = jax.grad(f)(p)
        return slopes | {"W": slopes["W"].at[3, 7].multiply(1.01)}

    reports = []
    for name, gradient in {"correct": jax.grad(f), "one entry 1% off": spoilt}.items():
        start = time.perf_counter()
        reports.append(jaxml.check_gradient(f, params, gradient))
        seconds = time.perf_counter() - start
        print(f"{width * (width + 1):,} parameters, {name}: {reports[-1].verdict}, {seconds:.1f} s")
    return bool(reports[0]) and reports[1].verdict == "fail" and reports[1].index == (3, 7)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.gradcheck", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="picks the data, points and scales")
    parser.add_argument("--smoke", action="store_true", help="run a dozen cases")
    options = parser.parse_args()
    cases = draw_cases(options.seed)[:: _SMOKE_STRIDE if options.smoke else 1]

    verdicts = {name: [] for name in CHECKERS}
    for case in cases:
        for name, checker in CHECKERS.items():
            verdicts[name].append(run(checker, case))
        ours = verdicts["jaxml.check_gradient"][-1]
        if ours != ("fail" if case.bug else "pass") and (case.bug or case.family.smooth):
            print(f"{ours}: {case}", file=sys.stderr)

    rows = [HEADER, ["---"] * len(HEADER)]
    for name, found in verdicts.items():
        rows.append([f"`{name}`", *(f"{n} of {total}" for n, total in counts(cases, found))])
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))
    print(f"\nSciPy passes an error of at most {SCIPY_THRESHOLD:g} of the gradient's norm.")
    met = meets_targets(counts(cases, verdicts["jaxml.check_gradient"]))
    met &= time_network(40 if options.smoke else 1000, options.seed)
    print(f"Targets {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
