"""Standing in for jaxml's compiler, so that a call runs on the CPU and is planned for a GPU."""

import collections
import dataclasses
from unittest import mock

import jax
import numpy as np

from bench.gpu_plan import launches
from bench.gpu_plan.compiler import compile_for_card
from bench.gpu_plan.trips import Replay
from jaxml.core import programs
from jaxml.core.programs import _compiling
from jaxml.core.programs._executable import Executable


@dataclasses.dataclass
class Plan:
    """Totals over the programs of one job. The memory is that of the largest one that ran."""

    compile_seconds: float = 0
    temporary_bytes: int = 0
    counts: collections.Counter = dataclasses.field(default_factory=collections.Counter)


class _Program:
    """What ``Executable`` needs of a compiled function. Each call adds to the plan."""

    def __init__(self, function, arrays, plan):
        with programs.tracing_program():
            traced, self.out_info = jax.make_jaxpr(function, return_shape=True)(list(arrays))
        self._plan = plan
        self._replay = Replay(traced)
        self._on_cpu = jax.jit(self._replay.counted)
        on_card, seconds = compile_for_card(self._replay.named, *arrays)
        plan.compile_seconds += seconds
        self._text = on_card.as_text()
        self.memory = on_card.memory_analysis()

    def __call__(self, arrays):
        results, counts = self._on_cpu(*arrays)
        counts = np.asarray(counts)
        trips = {body: int(counts[place]) for body, place in self._replay.places.items()}
        plan = self._plan
        plan.counts += launches.count(self._text, trips)
        plan.counts["waits"] += 1  # for the result
        plan.temporary_bytes = max(plan.temporary_bytes, self.memory.temp_size_in_bytes)
        return jax.tree.unflatten(jax.tree.structure(self.out_info), results)


def plan_of(job):
    """The plan for ``job()``, and its result."""
    plan = Plan()
    made = {}

    def executable(source, arrays, afresh=False):
        key = (source.name, tuple(map(_compiling._signature, arrays)))
        if key not in made:
            program = _Program(source.function, arrays, plan)
            memory = program.memory
            made[key] = Executable(
                program, 0, memory.temp_size_in_bytes + memory.output_size_in_bytes
            )
        return made[key]

    with mock.patch.object(_compiling, "_executable", executable):
        return plan, job()
