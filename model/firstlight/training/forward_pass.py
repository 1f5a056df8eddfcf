"""The network's outputs at every epoch of a batch, computed a layer at a time."""

from typing import Any, NamedTuple

from firstlight._utils.tensorflow_import import tf
from firstlight.inference import network
from firstlight.inference.model_card import count_layers
from firstlight.inference.network import Tensor, Tensors
from firstlight.training.batches import EpochRows


class EpochOutputs(NamedTuple):
    """Uncalibrated outputs, one row for each epoch of each lane."""

    logits: Tensor
    days_to_peak: Tensor
    days_to_peak_scale: Tensor
    log_redshift: Tensor
    log_redshift_scale: Tensor


def _compute_epoch_outputs(weights: Tensors, batch: EpochRows) -> EpochOutputs:
    hidden = compute_hidden(weights, batch)
    logits = tf.reduce_mean(network.compute_head_logits(weights, hidden), axis=1)
    regression_hidden = network.compute_regression_hidden(weights, hidden)
    return EpochOutputs(
        logits,
        *network.estimate_peak(weights, regression_hidden),
        *network.estimate_log_redshift(weights, regression_hidden),
    )


compute_epoch_outputs = tf.function(_compute_epoch_outputs, jit_compile=True, autograph=False)


def compute_hidden(weights: Tensors, batch: EpochRows) -> Tensor:
    """Return the input of the heads, as `network.advance_state` gives it, at every epoch."""
    epochs, lanes = batch.weight.shape
    layers = [network.embed_features(weights, tf.reshape(batch.features, (epochs * lanes, -1)))]
    for layer in range(count_layers(weights)):
        gates = network.apply_dense(weights, f"lstm{layer}", layers[-1])
        outputs = run_lstm_layer(
            tf.reshape(gates, (epochs, lanes, -1)),
            tf.convert_to_tensor(weights[f"lstm{layer}_recurrent"]),
            batch.continues[..., None],
        )
        layers.append(tf.reshape(outputs, (epochs * lanes, -1)))
    return tf.concat(layers, axis=1)


def run_lstm_layer(input_gates: Tensor, recurrent_kernel: Tensor, continues: Tensor) -> Tensor:
    """Return one LSTM layer's outputs by (epoch, lane, unit).

    The gradient of `recurrent_kernel` is one matrix product outside the loop, which is much faster
    than TensorFlow's own.

    Args:
        input_gates: The layer input's contribution to the gates, by (epoch, lane, gate).
        recurrent_kernel: The weights from the previous output to the gates.
        continues: 0 where a lane's state is reset, else 1, by (epoch, lane, 1).
    """

    def step_forward(state: tuple[Tensor, ...], epoch: tuple[Tensor, Tensor]) -> tuple[Tensor, ...]:
        (output, cell_state, _), (gates, keep) = state, epoch
        gates += tf.matmul(output * keep, recurrent_kernel)
        return (*network.apply_lstm_cell(gates, cell_state * keep), gates)

    @tf.custom_gradient  # type: ignore[untyped-decorator]
    def run_layer(input_gates: Tensor, _: Tensor) -> tuple[Tensor, Any]:
        zeros = tf.zeros((input_gates.shape[1], recurrent_kernel.shape[0]))
        initial = zeros, zeros, input_gates[0]
        outputs, cell_states, gates = tf.scan(step_forward, (input_gates, continues), initial)

        def compute_gradient(upstream: Tensor) -> tuple[Tensor, Tensor]:
            previous_outputs = tf.concat([zeros[None], outputs[:-1]], 0) * continues
            previous_cell_states = tf.concat([zeros[None], cell_states[:-1]], 0) * continues
            transposed = tf.transpose(recurrent_kernel)

            def step_back(later: tuple[Tensor, ...], epoch: tuple[Tensor, ...]) -> Any:
                d_output, epoch_gates, cell_state, keep = epoch
                with tf.GradientTape() as tape:
                    tape.watch([epoch_gates, cell_state])
                    result = network.apply_lstm_cell(epoch_gates, cell_state)
                d_gates, d_cell_state = tape.gradient(
                    result, [epoch_gates, cell_state], (d_output + later[0], later[1])
                )
                return tf.matmul(d_gates, transposed) * keep, d_cell_state * keep, d_gates

            epochs = upstream, gates, previous_cell_states, continues
            _, _, d_gates = tf.scan(step_back, epochs, initial, reverse=True)
            return d_gates, tf.einsum("elu,elg->ug", previous_outputs, d_gates)

        return outputs, compute_gradient

    return run_layer(input_gates, recurrent_kernel)
