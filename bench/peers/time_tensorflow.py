"""Prints the seconds that TensorFlow takes for a workload (see workload.hpp), as a graph, with XLA or without."""

import argparse
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from timer import median_seconds

Step = tuple[Callable[..., Any], list[Any]]  # a function and its inputs


def make_mlp(activation: str, widths: list[int]) -> Any:
    hidden = [keras.layers.Dense(width, "relu" if activation == "none" else activation) for width in widths[1:-1]]
    return keras.Sequential([keras.Input(widths[:1]), *hidden, keras.layers.Dense(widths[-1])])


def make_conv(inputs: int, layer: list[int], bias: bool) -> Any:
    outputs, kernel, stride, groups, _ = layer
    if 1 < groups == inputs == outputs:
        return keras.layers.DepthwiseConv2D(kernel, stride, "same", use_bias=bias)
    return keras.layers.Conv2D(outputs, kernel, stride, "same", groups=groups, use_bias=bias)


def make_cnn(image: list[int], numbers: list[int]) -> Any:
    layers, inputs = [keras.Input(image)], image[-1]
    for first in range(0, len(numbers), 5):
        layer = numbers[first : first + 5]
        layers += [make_conv(inputs, layer, False), keras.layers.BatchNormalization(), keras.layers.ReLU()]
        if layer[4] > 1:
            layers.append(keras.layers.MaxPool2D(layer[4]))
        inputs = layer[0]
    return keras.Sequential([*layers, keras.layers.Flatten(), keras.layers.Dense(10)])


def make_training_step(model: Any, x: Any, classes: int) -> Step:
    optimizer = keras.optimizers.Adam()
    optimizer.build(model.trainable_variables)

    def step(inputs: Any, labels: Any) -> Any:
        with tf.GradientTape() as tape:
            logits = model(inputs, training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    return step, [x, tf.random.uniform(x.shape[:1], 0, classes, tf.int64)]


def make_step(kind: str, activation: str, sizes: list[int]) -> Step:
    normal = tf.random.normal
    if kind in ("train", "infer"):
        model, x = make_mlp(activation, sizes[1:]), normal(sizes[:2])
        return make_training_step(model, x, sizes[-1]) if kind == "train" else (model, [x])
    if kind in ("conv", "cnn"):
        image = [sizes[2], sizes[2], sizes[1]]  # channels last, its own layout
        x = normal([sizes[0], *image])
        if kind == "cnn":
            return make_training_step(make_cnn(image, sizes[3:]), x, 10)
        return keras.Sequential([keras.Input(image), make_conv(sizes[1], sizes[3:], True)]), [x]
    if kind == "matmul":
        turns = activation == "tn", activation == "nt"
        shapes = (shape[::-1] if turn else shape for shape, turn in zip((sizes[:2], sizes[1:]), turns, strict=True))
        return (lambda a, b: tf.matmul(a, b, *turns)), [normal(shape) for shape in shapes]
    if kind == "add":
        return (lambda a, b: a + b), [normal(sizes), normal(sizes)]
    if kind == "chain":
        return (lambda x, y: tf.sigmoid(tf.tanh(tf.nn.relu(x * 2 + y) * x - 0.5) * y)), [normal(sizes), normal(sizes)]
    raise ValueError(f"unknown workload kind: {kind}")


def seconds_of(step: Step, with_xla: bool) -> float:
    function, inputs = step
    graph = tf.function(lambda *given: function(*given), jit_compile=with_xla).get_concrete_function(*inputs)
    return median_seconds(lambda: graph(*inputs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload")
    kind, activation, *sizes = parser.parse_args().workload.removeprefix("compiled ").removeprefix("static ").split()
    step = make_step(kind, activation, [int(size) for size in sizes])
    # XLA's convolutions are far slower on a CPU than oneDNN's.
    print(min(seconds_of(step, with_xla) for with_xla in ([False] if kind in ("conv", "cnn") else [False, True])))


if __name__ == "__main__":
    main()
