"""TensorFlow without Keras. Import `tf` from here, and only where it is about to be used."""

import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

__all__ = ["build_inline_function", "tf"]


@contextmanager
def _enable_by_default(variable: str) -> Iterator[None]:
    """Set the environment `variable` to 1 within the block, unless it is already set."""
    was_unset = variable not in os.environ
    os.environ.setdefault(variable, "1")
    try:
        yield
    finally:
        if was_unset:
            os.environ.pop(variable, None)


# Importing TensorFlow imports Keras, and with it pandas, scikit-learn and matplotlib, none of which
# inference needs. While this variable is set it looks for the legacy Keras and continues without.
# `tf.keras` reads the variable again on first use, and so still gives Keras 3.
with _enable_by_default("TF_USE_LEGACY_KERAS"):
    import tensorflow as tf


def build_inline_function(
    function: Callable[..., Any], *input_specs: tf.TensorSpec
) -> Callable[..., list[Any]]:
    """Trace `function` into a thread-safe callable that runs on the CPU, in the caller's thread.

    The callable takes NumPy arrays of `input_specs`, and returns a list of the one result. Unlike
    `tf.function` it uses no thread pool, which would double the CPU time of a small network.
    """
    from tensorflow.core.protobuf.config_pb2 import CallableOptions, ConfigProto

    with tf.Graph().as_default() as graph:
        inputs = [tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in input_specs]
        options = CallableOptions(feed=[x.name for x in inputs], fetch=[function(*inputs).name])
    config = ConfigProto(
        device_count={"GPU": 0}, inter_op_parallelism_threads=-1, intra_op_parallelism_threads=1
    )
    config.experimental.executor_type = "SINGLE_THREADED_EXECUTOR"
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    # This keeps the thread count from applying to the rest of the process. If TensorFlow has run
    # before, it is ignored, and large operations use the existing pool.
    with _enable_by_default("TF_OVERRIDE_GLOBAL_THREADPOOL"):
        session = tf.compat.v1.Session(graph=graph, config=config)
    # The public `make_callable` validates its feeds in Python, which doubles a short call.
    inline_function: Callable[..., list[Any]] = session._make_callable_from_options(options)
    # Also at exit, since with an open session the destructor uses modules that are already cleared.
    weakref.finalize(inline_function, session.close)
    return inline_function
