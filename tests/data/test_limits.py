from types import SimpleNamespace

import psutil
import pytest
from helpers import make_patterns

from sca_snn import InputError, load_task
from sca_snn.data import limits


@pytest.mark.parametrize(
    ("available", "container_limit", "expected"),
    [(500, "max", 500), (500, "300", 300), (200, "300", 200)],
)
def test_available_memory_respects_the_container_limit(
    tmp_path, monkeypatch, available, container_limit, expected
):
    (tmp_path / "memory.max").write_text(container_limit + "\n")
    monkeypatch.setattr(limits, "CGROUP_LIMIT_FILES", (tmp_path / "memory.max", tmp_path / "none"))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=available))
    assert limits.get_available_memory() == expected


def test_a_stream_larger_than_the_available_memory_is_refused(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2**20))
    assert len(load_task(make_patterns(), image_size=64).train) == 48
    with pytest.raises(InputError, match=r"memory available on this machine.*--image-size"):
        load_task(make_patterns(), image_size=128)
