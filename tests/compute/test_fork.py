import multiprocessing
import threading

import numpy as np
import pytest

import bgmix


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system has no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("create_subtractor", [bgmix.Subtractor, bgmix.createBackgroundSubtractorMOG2])
def test_a_child_forked_while_another_thread_is_in_apply_can_use_the_subtractor(create_subtractor):
    subtractor = create_subtractor(threads=2)
    frame = np.random.default_rng(0).integers(0, 256, (600, 800, 3), np.uint8)
    subtractor.apply(frame)
    stop_event = threading.Event()

    def apply_until_stopped():
        while not stop_event.is_set():
            subtractor.apply(frame)

    thread = threading.Thread(target=apply_until_stopped)
    thread.start()
    try:
        for _ in range(5):
            child = multiprocessing.get_context("fork").Process(target=subtractor.apply, args=(frame,), daemon=True)
            child.start()
            child.join(30)
            assert child.exitcode == 0
    finally:
        stop_event.set()
        thread.join()
