"""Recorded launches: a replay must have the effect of the function that it stands for."""

import gc
import weakref
from typing import NamedTuple

import numpy as np
import pytest

from bgmix.compute.cpu import Cpu
from bgmix.compute.simd import device_function


class Term(NamedTuple):
    value: float


@device_function
def add_elements(index, arguments, totals):
    values, term = arguments
    totals[index] += values[index] + term.value


@device_function
def inspect_totals(_, totals, fields, flag):
    if totals[0] < 0:
        raise ValueError
    fields[0] = totals[0]
    flag[0] = totals[0] > 100


class Accumulator:
    """Adds its input; then, unless the first total is above 100, adds the input and that total."""

    def __init__(self):
        self.cpu, self.graph, self.call_count = Cpu(2), {}, 0
        self.totals, self.fields, self.flag = np.zeros(2), np.zeros(1), np.zeros(1, np.int64)

    def add(self, values, term=0.0):
        term = Term(term)

        def launch():
            self.call_count += 1
            self.cpu.for_each_index(add_elements, 2, (values, term), self.totals, cost=100_000)
            self.cpu.for_each_index(inspect_totals, 1, self.totals, self.fields, self.flag)
            if not self.cpu.read_exit_flag(self.flag):
                self.cpu.for_each_index(add_elements, 2, (values, self.cpu.read_fields(Term, self.fields)), self.totals)

        self.totals[:] = 0
        self.cpu.run_graph(self.graph, launch, (values, term))
        return self.totals.tolist()


def test_a_replay_uses_the_new_inputs_and_the_kernels_results():
    accumulator = Accumulator()
    assert accumulator.add(np.array([1.0, 2.0])) == [3, 5]
    assert accumulator.add(np.array([10.0, 0.0]), 0.5) == [31, 11]
    assert accumulator.call_count == 1


def test_a_replay_stops_at_a_set_exit_flag():
    accumulator = Accumulator()
    accumulator.add(np.zeros(2))
    assert accumulator.add(np.array([101.0, 7.0])) == [101, 7]
    assert accumulator.call_count == 1


def test_a_call_that_exits_early_is_not_replayed():
    accumulator = Accumulator()
    assert accumulator.add(np.array([101.0, 7.0])) == [101, 7]
    assert accumulator.add(np.array([1.0, 2.0])) == [3, 5]


def test_inputs_of_another_type_are_recorded_separately():
    accumulator = Accumulator()
    for dtype in (np.float64, np.int16) * 2:
        assert accumulator.add(np.array([1, 2], dtype)) == [3, 5]
    assert accumulator.call_count == 2


def test_an_exception_in_a_replayed_kernel_is_reported():
    accumulator = Accumulator()
    accumulator.add(np.zeros(2))
    with pytest.raises(RuntimeError, match="raised an exception"):
        accumulator.add(np.array([-1.0, 0.0]))


def test_a_recording_keeps_no_reference_to_its_inputs():
    accumulator, values = Accumulator(), np.zeros(2)
    reference = weakref.ref(values)
    accumulator.add(values)
    del values
    gc.collect()
    assert reference() is None
