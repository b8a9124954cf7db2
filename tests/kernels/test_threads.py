import threading

import pytest
import torch

from askance.kernels.threads import parallel_for, parallel_map, torch_on_one_thread


@pytest.mark.parametrize(("count", "shares"), [(0, []), (1, [2]), (3, [1, 1, 2]), (4, [1, 1, 1, 1])])
def test_threads_take_whole_items_and_share_those_left_over(count, shares):
    def work(item):
        threads = set()
        parallel_for(10, 1, lambda *_: threads.add(threading.get_ident()))
        return item, len(threads)

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with torch_on_one_thread():
            assert parallel_map(work, range(count)) == list(enumerate(shares))
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)
