"""Runs the causal LSTM on batches of any size and length, with TensorFlow's fused LSTM kernel.

The fused kernel is as fast as an XLA program, and unlike one needs no compilation for each shape.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from firstlight._utils.tensorflow_import import build_inline_function, tf
from firstlight.data.curve_batch import Indices
from firstlight.data.taxonomy import IA
from firstlight.inference import network
from firstlight.inference.model_card import ModelCard, Weights, count_layers
from firstlight.inference.network import Tensor
from firstlight.preprocessing.features import FeatureSequences, build_sequences
from firstlight.preprocessing.screening import ScreenedBatch

_MAX_BATCH_EPOCHS = 5000  # In one call, padding included. Beyond it, throughput stops rising.
_MAX_PADDING_EPOCHS = 200  # In one call: about the cost of starting another.


class LstmScorer:
    """Scores curves with a model of the architecture `causal-lstm`."""

    def __init__(self, card: ModelCard, weights: Weights) -> None:
        self._inputs = card.inputs
        self._ia_index = card.classes.index(IA)
        self._weights = weights
        self._feature_count = len(weights["embed_kernel"])
        self._output_columns: dict[str, int | slice] = {}
        self._function = build_inline_function(
            self._run_network,
            tf.TensorSpec((None, None, self._feature_count)),
            tf.TensorSpec((None,), tf.int64),
        )

    def warm(self) -> None:
        """Make the first call, in which TensorFlow generates its matrix kernels."""
        self._function(np.zeros((2, 2, self._feature_count), np.float32), np.zeros(2, np.int64))

    def score(self, screened: ScreenedBatch, indices: Indices) -> dict[str, NDArray[np.float64]]:
        """Return `network.compute_outputs` for the curves at `indices`, as of their last point."""
        sequences = build_sequences(screened, indices, self._inputs)
        outputs = self.score_sequences(sequences)
        last_mjd = screened.stored.points["mjd"][screened.stored.offsets[indices + 1] - 1]
        outputs["days_to_peak"] -= last_mjd - sequences.last_mjd[sequences.offsets[1:] - 1]
        return outputs

    def score_sequences(self, sequences: FeatureSequences) -> dict[str, NDArray[np.float64]]:
        """Return `network.compute_outputs` after the last epoch of one or more sequences."""
        lengths = np.diff(sequences.offsets)
        order = np.argsort(-lengths)
        results: list[NDArray[np.float32]] = []
        for batch in _split_batches(order, lengths):
            # A shorter sequence repeats its last epoch, which cannot affect its earlier outputs.
            epochs = np.minimum(np.arange(lengths[batch[0]])[:, None], lengths[batch] - 1)
            features = sequences.features.take(sequences.offsets[batch] + epochs, axis=0)
            last_rows = epochs[-1] * len(batch) + np.arange(len(batch))
            results += self._function(features, last_rows)
        outputs = np.concatenate(results, dtype=np.float64)[np.argsort(order)]
        return {name: outputs[:, column] for name, column in self._output_columns.items()}

    def _run_network(self, features: Tensor, last_rows: Tensor) -> Tensor:
        """Return the outputs as one matrix, since each returned tensor has a fixed cost.

        Args:
            features: Shape (epochs, curves, features).
            last_rows: The index of each curve's last epoch, with the first two axes flattened.
        """
        weights = {name: tf.constant(array) for name, array in self._weights.items()}
        epoch_count, curve_count, _ = tf.unstack(tf.shape(features))
        rows = tf.reshape(features, (-1, self._feature_count))
        embedded = network.embed_features(weights, rows)
        hidden = tf.reshape(embedded, (epoch_count, curve_count, embedded.shape[1]))
        state = []
        for layer in range(count_layers(weights)):
            hidden = _apply_lstm_layer(weights, f"lstm{layer}", hidden)
            last_hidden = tf.gather(tf.reshape(hidden, (-1, hidden.shape[2])), last_rows)
            state += [last_hidden, None]  # The outputs do not read the cell state.
        outputs = network.compute_outputs(
            weights, tf.gather(rows, last_rows), state, self._ia_index
        )

        matrices, start = [], 0
        for name, output in outputs.items():
            is_matrix = output.shape.rank > 1
            matrices.append(output if is_matrix else output[:, None])
            stop = start + matrices[-1].shape[1]
            self._output_columns[name] = slice(start, stop) if is_matrix else start
            start = stop
        return tf.concat(matrices, axis=1)


def _apply_lstm_layer(weights: network.Tensors, name: str, inputs: Tensor) -> Tensor:
    """Return the layer's output at every epoch of `inputs`, whose first axis is the epoch."""
    recurrent_kernel = weights[f"{name}_recurrent"]
    unit_count = recurrent_kernel.shape[0]
    initial_state, no_peephole = tf.zeros((tf.shape(inputs)[1], unit_count)), tf.zeros(unit_count)
    return tf.raw_ops.BlockLSTMV2(
        seq_len_max=tf.shape(inputs, tf.int64)[0],
        x=inputs,
        cs_prev=initial_state,
        h_prev=initial_state,
        w=tf.concat([weights[f"{name}_kernel"], recurrent_kernel], axis=0),
        wci=no_peephole,
        wcf=no_peephole,
        wco=no_peephole,
        b=weights[f"{name}_bias"],
    ).h


def _split_batches(order: Indices, lengths: Indices) -> Iterator[Indices]:
    """Cut `order`, which sorts `lengths` in descending order, into batches with little padding."""
    while len(order):
        max_length = lengths[order[0]]
        padding = np.cumsum(max_length - lengths[order[: 1 + _MAX_BATCH_EPOCHS // max_length]])
        batch_size = np.searchsorted(padding, _MAX_PADDING_EPOCHS, "right")
        yield order[:batch_size]
        order = order[batch_size:]
