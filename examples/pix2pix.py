"""pix2pix: a short U-Net with a patch discriminator, on pairs of an `image` and a `target`.

    gandata convert facades data/facades --field image=right --field target=left --size 286
    python examples/pix2pix.py data/facades runs/pix2pix --crop 256

Run it again and it resumes, data stream included. LOGS/samples.png shows a row each of inputs,
outputs and targets.
"""

from typing import Any

import click
import keras
import tensorflow as tf
from keras import layers

import gandata

L1_WEIGHT = 100


def make_generator(inputs: int, outputs: int, width: int) -> keras.Model:
    x = source = keras.Input([None, None, inputs])
    skips = []
    for factor in (1, 2, 4):
        skips.append(x)
        x = layers.Conv2D(width * factor, 4, 2, "same", activation="leaky_relu")(x)
    for factor in (2, 1, 1):
        x = layers.Conv2DTranspose(width * factor, 4, 2, "same", activation="relu")(x)
        x = layers.Concatenate()([x, skips.pop()])
    return keras.Model(source, layers.Conv2D(outputs, 3, padding="same", activation="tanh")(x))


def make_discriminator(channels: int, width: int) -> keras.Model:
    """It sees an input beside a target, and scores each patch."""
    convolutions = [layers.Conv2D(width * n, 4, 2, "same", activation="leaky_relu") for n in (1, 2)]
    return keras.Sequential(
        [keras.Input([None, None, channels]), *convolutions, layers.Conv2D(1, 4, padding="same")]
    )


def make_strategy(replicas: int) -> tf.distribute.Strategy:
    if replicas == 1:
        return tf.distribute.get_strategy()
    kind = "GPU" if len(tf.config.list_physical_devices("GPU")) >= replicas else "CPU"
    if kind == "CPU":
        logical = [tf.config.LogicalDeviceConfiguration()] * replicas
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices(kind)[0], logical
        )
    return tf.distribute.MirroredStrategy([f"{kind}:{n}" for n in range(replicas)])


class Pix2Pix:
    def __init__(self, inputs: int, outputs: int, width: int) -> None:
        keras.utils.set_random_seed(0)
        self.generator = make_generator(inputs, outputs, width)
        self.discriminator = make_discriminator(inputs + outputs, width)
        self.models = self.generator, self.discriminator
        self.optimizers = [keras.optimizers.Adam(5e-4, beta_1=0.5) for _ in self.models]
        for model, optimizer in zip(self.models, self.optimizers, strict=True):
            optimizer.build(model.trainable_variables)

    def train(self, image: tf.Tensor, target: tf.Tensor) -> None:
        def average(losses: tf.Tensor) -> tf.Tensor:
            return tf.nn.compute_average_loss(tf.reduce_mean(losses, [1, 2, 3]))

        with tf.GradientTape(persistent=True) as tape:
            output = self.generator(image)
            real, fake = (self.discriminator(tf.concat([image, x], 3)) for x in (target, output))
            losses = (
                average(tf.nn.softplus(-fake)) + L1_WEIGHT * average(tf.abs(output - target)),
                average(tf.nn.softplus(-real) + tf.nn.softplus(fake)),
            )
        variables = [model.trainable_variables for model in self.models]
        gradients = list(map(tape.gradient, losses, variables))
        for optimizer, gradient, own in zip(self.optimizers, gradients, variables, strict=True):
            optimizer.apply(gradient, own)


@click.command(context_settings={"show_default": True})
@click.argument("data")
@click.argument("logs")
@click.option("--steps", default=2000, help="Train until this step.")
@click.option("--batch-size", default=16)
@click.option("--crop", default=256, help="The side of a training patch: a multiple of 8.")
@click.option("--width", default=32, help="Filters in the first layer.")
@click.option("--replicas", default=1, help="GPUs, or failing those, logical CPUs.")
@click.option("--every", default=500, help="Steps between samples and checkpoints.")
def main(
    data: str,
    logs: str,
    steps: int,
    batch_size: int,
    crop: int,
    width: int,
    replicas: int,
    every: int,
) -> None:
    """Train on the dataset DATA, with the samples and checkpoints in LOGS."""
    strategy, info = make_strategy(replicas), gandata.info(data)
    with strategy.scope():
        gan = Pix2Pix(
            info.fields["image"].shape[2] or 3, info.fields["target"].shape[2] or 3, width
        )
    step = tf.Variable(0, dtype=tf.int64)
    checkpoint = tf.train.Checkpoint(step=step, models=gan.models, optimizers=gan.optimizers)
    manager = tf.train.CheckpointManager(checkpoint, logs, max_to_keep=2)
    checkpoint.restore(manager.latest_checkpoint)

    pairs: dict[str, Any] = {
        "fields": ["image", "target"],
        "as_supervised": True,
        "value_range": (-1, 1),
    }
    augment = [gandata.augment.crop(crop), gandata.augment.flip()]
    batches = iter(
        gandata.distribute(
            strategy, data, batch_size=batch_size, start_step=int(step), augment=augment, **pairs
        )
    )
    held_out = list(info.splits)[-1]
    images, targets = next(
        iter(gandata.load_eval(data, held_out, batch_size=10, size=crop, **pairs))
    )
    train = tf.function(lambda batch: strategy.run(gan.train, batch))

    while int(step) < steps:
        train(next(batches))
        step.assign_add(1)
        if int(step) % every == 0 or int(step) == steps:
            manager.save(int(step))
            outputs = gan.generator(images)
            rows = [
                tf.concat(tf.unstack(x[..., :3]), 1) * tf.ones(3)
                for x in (images, outputs, targets)
            ]
            keras.utils.save_img(f"{logs}/samples.png", tf.concat(rows, 0))
            error = tf.reduce_mean(tf.abs(outputs - targets))
            print(f"step {int(step)}: L1 on {held_out} {error:.4f}")


if __name__ == "__main__":
    main()
