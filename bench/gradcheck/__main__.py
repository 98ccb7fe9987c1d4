"""Put every case to every checker, print the tables, and time a million parameters."""

import argparse
import collections
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

import jaxml
from bench.gradcheck.cases import draw_cases, reported_cases
from bench.gradcheck.checkers import CHECKERS, OURS, RULE_CHECKERS, SCIPY_THRESHOLD

HEADER = ["checker", "wrong failed", "wrong passed", "right failed or refused", "right passed"]
_LEAST_RIGHT_PASSED = 0.94
_SMOKE_STRIDE = 41


def run(checker, case):
    """The verdict, or ``"refused"`` if the checker raises."""
    try:
        with jax.enable_x64(case.dtype == np.float64), np.errstate(all="ignore"):
            return checker(case)
    except Exception as error:
        print(f"{case}: {type(error).__name__}", file=sys.stderr)
        return "refused"


def compare(title, cases, checkers):
    """Print a table with a row for each checker. True if jaxml's meets the targets."""
    right = {name: collections.Counter() for name in checkers}
    wrong = {name: collections.Counter() for name in checkers}
    for case in cases:
        tallies = wrong if case.bug else right
        for name, checker in checkers.items():
            verdict = run(checker, case)
            tallies[name][verdict] += 1
            if name == OURS and verdict != ("fail" if case.bug else "pass"):
                print(f"{verdict}: {case}", file=sys.stderr)

    rows = [HEADER, ["---"] * len(HEADER)]
    for name in checkers:
        rows.append([f"`{name}`", *_cells(right[name], wrong[name])])
    print(f"\n{title}\n")
    print("\n".join(f"| {' | '.join(row)} |" for row in rows), flush=True)
    return meets_targets(right[OURS], wrong[OURS])


def _cells(right, wrong):
    return [
        f"{wrong['fail']} of {wrong.total()}",
        str(wrong["pass"]),
        str(right["fail"] + right["refused"]),
        f"{right['pass']} of {right.total()}",
    ]


def meets_targets(right, wrong):
    """Whether these tallies of verdicts are good enough."""
    is_never_mistaken = wrong["pass"] == right["fail"] == right["refused"] == 0
    return is_never_mistaken and right["pass"] >= _LEAST_RIGHT_PASSED * right.total()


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
    stride = _SMOKE_STRIDE if options.smoke else 1
    planted = draw_cases(options.seed)[::stride]
    reported = reported_cases(options.seed)[::stride]

    met = compare("Planted bugs", planted, CHECKERS)
    print(f"\nSciPy passes an error of at most {SCIPY_THRESHOLD:g} of the gradient's norm.")
    met &= compare("Reported bugs and their correct twins", reported, RULE_CHECKERS)
    print()
    met &= time_network(40 if options.smoke else 1000, options.seed)
    print(f"Targets {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
