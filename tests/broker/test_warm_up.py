"""A worker that has reported ready must not stall to compile."""

from numba.core.dispatcher import Dispatcher

from firstlight_broker.batch_processor import BatchProcessor
from tests.schemas.packets import encode_rubin_alert, make_point
from tests.support.processes import Command
from tests.support.stream import create_supernova, encode_alerts


def forbid_compilation_after_warm_up():
    warm = BatchProcessor.warm

    def raise_compilation_error(dispatcher, *_):
        raise AssertionError(f"{dispatcher} was compiled after the warm-up")

    def warm_then_forbid(processor):
        warm(processor)
        Dispatcher._compile_for_args = raise_compilation_error

    BatchProcessor.warm = warm_then_forbid


def test_no_function_is_compiled_after_the_warm_up(stream, tmp_path):
    rise = [make_point(60000.0 + 2 * i, flux=1e3 + 700 * i, templateFlux=9.0) for i in range(6)]
    alerts = [encode_rubin_alert(trigger=rise[-1], history=rise[:-1]), encode_rubin_alert()]
    alerts += encode_alerts([create_supernova("1", 1)], new_points_only=True)[::-1]
    stream.send(alerts)
    flags = stream.build_flags(model={}, batch_size=3, idle_exit=0.5)
    with Command(flags, tmp_path / "log", prepare=forbid_compilation_after_warm_up) as worker:
        assert worker.wait() == 0, worker.output
    assert f"{len(alerts)} alerts in" in worker.output
