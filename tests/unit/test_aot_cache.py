import pytest

from kafka_audit.runtime.aot_cache import AotCache
from kafka_audit.runtime.child_process import start_child_process
from tests.support.lab.waiting import wait_until


@pytest.fixture
def path(tmp_path):
    """A cache's path after the first run, which never trains."""
    path = tmp_path / "jvm" / "spark.aot"
    assert AotCache(path).select_jvm_options(can_train=True) == []
    return path


def test_one_process_trains_and_an_untrained_exit_lets_the_next_try(path, tmp_path):
    first = AotCache(path)
    assert AotCache(path).select_jvm_options(can_train=False) == []
    assert first.select_jvm_options(can_train=True) == [f"-XX:AOTCacheOutput={first.draft}"]
    assert AotCache(path).select_jvm_options(can_train=True) == []
    assert not first.finish_training(1, tmp_path)
    assert AotCache(path).select_jvm_options(can_train=True) != []


def test_cache_is_published_after_the_trained_process_exits(path, tmp_path):
    cache, scratch = AotCache(path, is_trained=True), tmp_path / "scratch"
    cache.select_jvm_options(can_train=True)
    scratch.mkdir()
    script = f"trap 'echo classes > {cache.draft}; exit' TERM; touch ready; while :; do sleep 0.05; done"
    with start_child_process(
        ["sh", "-c", script], cwd=scratch, detach=lambda pid: cache.finish_training(pid, scratch)
    ) as process:
        wait_until((scratch / "ready").exists, "the trap")
    process.wait()
    wait_until(lambda: not any(tmp_path.glob("scratch*")), "the cleanup")
    assert path.read_text() == "classes\n"
    assert AotCache(path).select_jvm_options(can_train=True) == [f"-XX:AOTCache={path}"]


def test_cache_that_others_can_write_is_not_used(path):
    path.parent.chmod(0o777)
    path.touch()
    assert AotCache(path).select_jvm_options(can_train=True) == []
