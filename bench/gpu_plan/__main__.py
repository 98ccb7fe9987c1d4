"""Count what each job would ask of an H100. These are a compiler's counts, and not speeds."""

import argparse
import functools
import os
import warnings

os.environ["JAX_PLATFORMS"] = "cpu"  # The plugin then looks for no driver.

import jax

from bench.gpu_plan import memory
from bench.gpu_plan.compiler import CARD
from bench.gpu_plan.jobs import JOBS
from bench.gpu_plan.recorder import plan_of
from jaxml.core import programs


def counts(names, scale):
    yield "| job | compiling, s | temporary MiB | launches | waits |"
    yield "| --- " * 5 + "|"
    for name in names:
        title, job = JOBS[name]
        plan, units = plan_of(functools.partial(job, scale))
        launches = plan.counts["launches"] / units
        waits = plan.counts["waits"] / units
        yield (
            f"| {title} | {plan.compile_seconds:.0f} | {plan.temporary_bytes / 2**20:,.0f} "
            f"| {launches:,.0f} | {round(waits, 1):,g} |"
        )
        programs.forget()
        jax.clear_caches()


def main():
    known = [*JOBS, "memory"]
    parser = argparse.ArgumentParser(prog="python -m bench.gpu_plan", description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"all by default: {', '.join(known)}")
    parser.add_argument("--scale", type=float, default=1, help="multiply the rows by this")
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(known):
        parser.error(f"no such job: {', '.join(sorted(unknown))}")

    jax.default_backend = lambda: "gpu"  # jaxml tunes itself by this.
    warnings.simplefilter("ignore")
    print(f"Counts from XLA's compiler for an {CARD}, JAX {jax.__version__}. None is a speed.")
    if args.scale != 1:
        print(f"Each job has {args.scale:g} times the rows that its title states.")
    chosen = args.jobs or known
    names = [name for name in chosen if name in JOBS]
    tables = [counts(names, args.scale)] if names else []
    if "memory" in chosen:
        tables.append(memory.table(args.scale))
    for table in tables:
        print()
        for line in table:
            print(line, flush=True)


if __name__ == "__main__":
    main()
