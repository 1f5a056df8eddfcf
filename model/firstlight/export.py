"""A model as a TensorFlow SavedModel or an ONNX file, and the input that either takes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstlight._utils.optional_dependencies import import_optional
from firstlight.data.curve_batch import Indices
from firstlight.data.light_curve import LightCurve, pack_curves
from firstlight.data.taxonomy import IA, get_top_level_class
from firstlight.errors import InputError
from firstlight.inference.classifier import Classifier
from firstlight.inference.model_card import count_layers
from firstlight.preprocessing.features import FEATURE_COUNT, build_sequences
from firstlight.preprocessing.screening import screen_curves

ONNX_OPSET = 17


class ModelInput(NamedTuple):
    """The arguments of an exported model, and what relates its rows to the curves."""

    indices: Indices  # Which of the curves these rows are: a declined curve has no row.
    features: NDArray[np.float32]  # (rows, epochs, features), padded at the end with zeros.
    lengths: NDArray[np.int32]
    epoch_mjd: NDArray[np.float64]  # The last epoch read, from which `days_to_peak` counts.


def model_input(classifier: Classifier, curves: Sequence[LightCurve]) -> ModelInput:
    """Return the input that an export of `classifier` takes for `curves`, without TensorFlow."""
    inputs = classifier.card.inputs
    screened = screen_curves(pack_curves(curves), inputs.bands, inputs.detection_snr)
    indices = np.flatnonzero(screened.summary["reason"] == 0)
    sequences = build_sequences(screened, indices, inputs)
    lengths = np.diff(sequences.offsets)
    features = np.zeros((len(lengths), lengths.max(initial=1), FEATURE_COUNT), np.float32)
    features[np.arange(features.shape[1]) < lengths[:, None]] = sequences.features
    epoch_mjd = sequences.last_mjd[sequences.offsets[1:] - 1]
    return ModelInput(indices, features, lengths.astype(np.int32), epoch_mjd)


def export_saved_model(classifier: Classifier, output_directory: Path) -> None:
    """Write the network of `classifier` as a SavedModel into `output_directory`."""
    from firstlight._utils.tensorflow_import import tf

    module = tf.Module()
    module.classify = _build_function(classifier)
    try:
        tf.saved_model.save(module, str(output_directory), signatures=module.classify)
    except tf.errors.OpError as error:
        raise OSError(error.message) from error


def export_onnx(classifier: Classifier, path: Path) -> None:
    """Write the network of `classifier` as the ONNX file `path`."""
    onnx = import_optional("onnx", "export")
    function = _build_function(classifier)  # Before tf2onnx, which would import TensorFlow noisily.
    convert = import_optional("tf2onnx.convert", "export")
    model, _ = convert.from_function(function, function.input_signature, opset=ONNX_OPSET)
    onnx.helper.set_model_props(model, {"model_id": classifier.model_id})
    path.write_bytes(model.SerializeToString())


def _build_function(classifier: Classifier) -> Any:
    card, weights = classifier.card, classifier.weights
    if card.architecture != "causal-lstm":
        raise InputError(f"a model of architecture {card.architecture} has no export")
    from firstlight._utils.tensorflow_import import tf
    from firstlight.inference import network

    def classify(features: Any, lengths: Any) -> dict[str, Any]:
        def run_epoch(index: Any, last_epoch: Any, state: list[Any]) -> tuple[Any, Any, list[Any]]:
            epoch, is_active = tf.gather(features, index, axis=1), (index < lengths)[:, None]
            advanced = zip(network.advance_state(weights, epoch, state), state, strict=True)
            state = [tf.where(is_active, new, old) for new, old in advanced]
            return index + 1, tf.where(is_active, epoch, last_epoch), state

        zeros = tf.zeros((tf.shape(features)[0], len(weights["lstm0_recurrent"])))
        _, last_epoch, state = tf.while_loop(
            lambda index, *_: index < tf.shape(features)[1],
            run_epoch,
            (0, features[:, 0], [zeros] * (2 * count_layers(weights))),
        )
        outputs = network.compute_outputs(weights, last_epoch, state, card.classes.index(IA))
        columns = tf.unstack(outputs.pop("class_probabilities"), len(card.classes), axis=1)
        for name, column in zip(card.classes, columns, strict=True):
            published = () if name in card.unpublished_classes else (name,)
            for key in {f"p_{n}" for n in (get_top_level_class(name), *published)}:
                outputs[key] = outputs.get(key, 0.0) + column
        return outputs

    signature = [
        tf.TensorSpec((None, None, FEATURE_COUNT), tf.float32, "features"),
        tf.TensorSpec((None,), tf.int32, "lengths"),
    ]
    return tf.function(classify, input_signature=signature, autograph=False)
