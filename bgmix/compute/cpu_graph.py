"""A recorded sequence of launches on the CPU, which one native call replays.

Kernels evict the interpreter from the processor's caches, so Python between launches costs more than a light kernel.
"""

from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import types

from bgmix.compute.arguments import MAX_WORDS, ArgumentLayout
from bgmix.compute.cpu_kernels import load_entry_point
from bgmix.compute.native import WORD_BYTES, read_word, write_word
from bgmix.compute.thread_pool import COMPLETED, run_job

type Job = tuple[int, int, int, int]
"""A launch's rows, columns, rows for each task, and maximum number of threads."""

# A replay's arguments are these three, and then the inputs.
_POOL, _TABLE, _THREAD_COUNT, _HEADER_LENGTH = range(4)

# The table holds the number of steps. Each has these fields, and then a source, a length and a slot for each copy.
# A step without an entry point is an exit, and `_WORDS` is then its flag.
_WORDS, _ENTRY_POINT, _ROWS, _COLUMNS, _TASK_ROWS, _MAX_THREADS, _COPY_COUNT, _COPIES = range(8)


class Step(NamedTuple):
    words: np.ndarray  # a launch's packed arguments, or an exit's flag
    entry_point: int = 0
    job: Job = (0, 0, 0, 0)
    arguments: tuple[Any, ...] = ()
    layout: ArgumentLayout | None = None


class Recorder:
    """Collects the steps of one call. That is cheap, because an exit may end the call and discard them."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.variables: list[tuple[tuple[Any, ...], np.ndarray]] = []
        """Tuples that kernels computed, and the arrays of their fields."""
        self.is_complete = True
        self.words = np.empty(MAX_WORDS, np.int64)
        self.words_address = self.words.ctypes.data

    def add_launch(self, arguments: tuple[Any, ...], layout: ArgumentLayout, entry_point: int, job: Job) -> None:
        """The launch must have packed `arguments` into `words`."""
        self.steps.append(Step(self.words[: layout.word_count].copy(), entry_point, job, arguments, layout))


class Recording:
    """Each launch keeps its packed arguments. The inputs and the variables are copied there again before it runs."""

    def __init__(self, recorder: Recorder, inputs: tuple[Any, ...]) -> None:
        self.layout = ArgumentLayout((0,) * _HEADER_LENGTH + inputs)
        self.max_threads = max(1, *(step.job[-1] for step in recorder.steps))
        input_words = np.empty(self.layout.word_count, np.int64)
        slots = pairwise(self.layout.get_item_slots()[_HEADER_LENGTH:])
        variables = [*zip(inputs, (input_words[start:end] for start, end in slots), strict=True), *recorder.variables]
        values, sources = [value for value, _ in variables], [words for _, words in variables]
        copy_sources = [(words.ctypes.data, len(words)) for words in sources]
        table = [len(recorder.steps)]
        for words, entry_point, job, arguments, layout in recorder.steps:
            copies = list(layout.find_slots(arguments, values)) if layout else []
            table += [words.ctypes.data, entry_point, *job, len(copies)]
            for index, slot in copies:
                table += [*copy_sources[index], slot]
        self._arrays = [np.array(table, np.int64), input_words, *sources, *(step.words for step in recorder.steps)]
        self.table_address = self._arrays[0].ctypes.data
        self.launch_arguments = input_words.ctypes.data, _get_replay_entry_point(), 1, 0, 1, 1
        """The last arguments of the `thread_pool.launch` that replays this."""


type Graph = dict[Any, list[Recording]]
"""The recordings of `Device.run_graph`. Start with an empty one, and discard it with the arrays that they use."""


def replay_steps(arguments: int, _top: int, _bottom: int, _columns: int) -> int:
    table = read_word(arguments, _TABLE)
    step = table + WORD_BYTES
    for _ in range(read_word(table, 0)):
        words, entry_point = read_word(step, _WORDS), read_word(step, _ENTRY_POINT)
        end = _COPIES + 3 * read_word(step, _COPY_COUNT)
        for copy in range(_COPIES, end, 3):
            source, slot = read_word(step, copy), read_word(step, copy + 2)
            for index in range(read_word(step, copy + 1)):
                write_word(words, slot + index, read_word(source, index))
        if entry_point:
            rows, columns, task_rows = read_word(step, _ROWS), read_word(step, _COLUMNS), read_word(step, _TASK_ROWS)
            thread_count = min(read_word(step, _MAX_THREADS), read_word(arguments, _THREAD_COUNT))
            pool = read_word(arguments, _POOL)
            if run_job(pool, words, entry_point, rows, columns, task_rows, thread_count) != COMPLETED:
                raise RuntimeError
        elif read_word(words, 0):
            break
        step += end * WORD_BYTES
    return 0


@cache
def _get_replay_entry_point() -> int:
    return load_entry_point(replay_steps, replay_steps, types.int64, "replay")
