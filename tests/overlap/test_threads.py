import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longpaint.core.threads import ThreadGroup, map_ahead


@given(st.lists(st.integers(0, 9), max_size=30), st.integers(0, 20))
def test_items_arrive_in_order_and_the_queue_is_bounded(sizes, max_size):
    received, backlogs = [], []

    def produce_sizes():
        for index, size in enumerate(sizes):
            backlogs.append(sum(sizes[len(received) + 1 : index]))  # the consumer may hold one item
            yield size

    def receive_sizes(items):
        for item in items:
            received.append(item)

    with ThreadGroup() as threads:
        threads.consume_items(produce_sizes(), receive_sizes, int, max_size)
    assert received == sizes
    assert max(backlogs, default=0) <= max_size


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("failing_stage", ["producer", "caller", "consumer"])
def test_first_error_is_raised_and_ends_every_thread(failing_stage, error):
    def run_stage(stage, items):
        for item in items:
            if stage == failing_stage and item == 5:
                raise error(stage)
            yield item

    thread_count = threading.active_count()
    with pytest.raises(error, match=failing_stage), ThreadGroup() as threads:
        produced = threads.produce_items(run_stage("producer", count()))
        threads.consume_items(run_stage("caller", produced), lambda items: list(run_stage("consumer", items)), bool, 2)
    assert threading.active_count() <= thread_count


def test_map_ahead_reads_a_bounded_number_of_items():
    with ThreadPoolExecutor(2) as pool:
        results = map_ahead(pool, lambda item: -item, items := count(), 3)
        assert [next(results), next(results)] == [0, -1]
    assert next(items) == 4
