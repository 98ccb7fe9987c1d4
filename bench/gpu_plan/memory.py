"""The temporary memory of one fit of each model that does not compare all pairs of rows."""

import functools

import jax

from bench import axes
from bench.gpu_plan.compiler import compile_for_card

ROWS = 1_000_000
# A fit may take ten times its table, or else this much.
ALWAYS_ALLOWED = 2**30


def table(scale):
    yield f"| one fit of {int(ROWS * scale):,} rows | table, MiB | temporary MiB | |"
    yield "| --- " * 4 + "|"
    for name, job in axes.JOBS.items():
        if job.compares_pairs:
            continue
        sizes = job.base | {"rows": int(ROWS * scale)}
        data = job.data(**sizes)
        program, _ = compile_for_card(functools.partial(job.run, sizes), *data)
        held = sum(part.nbytes for part in data)
        temporary = program.memory_analysis().temp_size_in_bytes
        remark = "TOO MUCH" if temporary > max(10 * held, ALWAYS_ALLOWED) else ""
        yield f"| {name} | {held / 2**20:,.0f} | {temporary / 2**20:,.0f} | {remark} |"
        jax.clear_caches()
