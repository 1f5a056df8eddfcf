"""The causal LSTM as TensorFlow functions of named weights, shared by training and serving.

    features -> dense -> LSTM layers -> [dense, every LSTM] -> class heads, and regression heads

Several small class heads are trained on different bootstrap samples of the objects. Their mean
logits give the probabilities, and their disagreement gives the uncertainty.
"""

from collections.abc import Mapping
from typing import Any

from firstlight._utils.tensorflow_import import tf
from firstlight.inference.model_card import count_layers

type Tensor = Any
type Tensors = Mapping[str, Tensor]

_PEAK_SCALE_DAYS = 20.0
# The redshift head estimates log(redshift + this), so that its error is relative except nearby.
REDSHIFT_OFFSET = 0.02


def apply_dense(weights: Tensors, name: str, inputs: Tensor) -> Tensor:
    """Apply the linear layer `name`."""
    return tf.matmul(inputs, weights[f"{name}_kernel"]) + weights[f"{name}_bias"]


def embed_features(weights: Tensors, features: Tensor) -> Tensor:
    """Return the input of the first LSTM layer."""
    return tf.nn.silu(apply_dense(weights, "embed", features))


def apply_lstm_cell(gates: Tensor, cell_state: Tensor) -> tuple[Tensor, Tensor]:
    """Return the new output and cell state, from the four gates before their activation."""
    input_gate, forget_gate, candidate, output_gate = tf.split(gates, 4, axis=-1)
    cell_state = _apply_sigmoid(forget_gate) * cell_state
    cell_state += _apply_sigmoid(input_gate) * tf.tanh(candidate)
    return _apply_sigmoid(output_gate) * tf.tanh(cell_state), cell_state


def _apply_sigmoid(value: Tensor) -> Tensor:
    return 0.5 * tf.tanh(0.5 * value) + 0.5


def advance_state(weights: Tensors, features: Tensor, state: list[Tensor]) -> list[Tensor]:
    """Return the state after one epoch.

    Args:
        weights: The model's arrays by name.
        features: The epoch's features, one row for each curve.
        state: Each layer's output and cell state in turn; zeros before the first epoch.
    """
    layer_input, new_state = embed_features(weights, features), []
    for layer in range(count_layers(weights)):
        gates = apply_dense(weights, f"lstm{layer}", layer_input)
        gates += tf.matmul(state[2 * layer], weights[f"lstm{layer}_recurrent"])
        layer_input, cell_state = apply_lstm_cell(gates, state[2 * layer + 1])
        new_state += [layer_input, cell_state]
    return new_state


def compute_head_logits(weights: Tensors, hidden: Tensor) -> Tensor:
    """Return class logits of shape (rows, heads, classes)."""
    head_count, width, _ = weights["class_kernel"].shape
    heads = tf.reshape(tf.nn.silu(apply_dense(weights, "heads", hidden)), (-1, head_count, width))
    return tf.einsum("rhw,hwc->rhc", heads, weights["class_kernel"]) + weights["class_bias"]


def compute_regression_hidden(weights: Tensors, hidden: Tensor) -> Tensor:
    """Return the layer that the regression heads share."""
    return tf.nn.silu(apply_dense(weights, "side", hidden))


def estimate_peak(weights: Tensors, regression_hidden: Tensor) -> tuple[Tensor, Tensor]:
    """Return the days to peak, and the scale of their Laplace-distributed error."""
    days, scale = tf.unstack(apply_dense(weights, "peak", regression_hidden), axis=-1)
    return _PEAK_SCALE_DAYS * days, 0.3 + 5.0 * tf.nn.softplus(scale)


def estimate_log_redshift(weights: Tensors, regression_hidden: Tensor) -> tuple[Tensor, Tensor]:
    """Return log(redshift + `REDSHIFT_OFFSET`), and the scale of its Laplace-distributed error."""
    value, scale = tf.unstack(apply_dense(weights, "redshift", regression_hidden), axis=-1)
    return value - 1.5, 0.02 + 0.3 * tf.nn.softplus(scale)


def compute_outputs(
    weights: Tensors, features: Tensor, state: list[Tensor], ia_index: int
) -> dict[str, Tensor]:
    """Return the calibrated outputs by name, after the epoch `features` has produced `state`.

    `class_probabilities` has a column for each of the card's classes, of which Ia is `ia_index`.
    A model that was trained without true redshifts has no `redshift_estimate`.
    """
    hidden = tf.concat([embed_features(weights, features), *state[::2]], axis=-1)
    logits = compute_head_logits(weights, hidden)
    regression_hidden = compute_regression_hidden(weights, hidden)
    days, days_scale = estimate_peak(weights, regression_hidden)
    outputs = {
        "class_probabilities": tf.nn.softmax(tf.reduce_mean(logits, axis=1)),
        "p_ia_err": tf.math.reduce_std(tf.nn.softmax(logits)[:, :, ia_index], axis=1),
        "days_to_peak": days,
        "days_to_peak_err": days_scale * weights["peak_error_factor"],
    }
    if "redshift_error_factor" in weights:
        value, scale = estimate_log_redshift(weights, regression_hidden)
        outputs["redshift_estimate"] = tf.maximum(tf.exp(value) - REDSHIFT_OFFSET, 0.0)
        outputs["redshift_estimate_err"] = tf.exp(value) * scale * weights["redshift_error_factor"]
    return outputs
