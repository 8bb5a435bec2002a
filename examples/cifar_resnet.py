"""ResNet-56 (He et al., 2016) in Keras, with CIFAR's usual pad, crop and flip.

gandata convert cifar10 data/cifar10
python examples/cifar_resnet.py data/cifar10 runs/resnet
"""

from pathlib import Path
from typing import Any

import click
import keras
from keras import layers

import gandata
from gandata import augment


def convolve(x: Any, width: int, size: int = 3, stride: int = 1) -> Any:
    x = layers.Conv2D(width, size, stride, "same", use_bias=False, kernel_initializer="he_normal")(
        x
    )
    return layers.BatchNormalization(momentum=0.9)(x)


def resnet(shape: tuple[int | None, ...], classes: int, depth: int) -> keras.Model:
    images = keras.Input(shape)
    x = layers.ReLU()(convolve(images, 16))
    for width in (16, 32, 64):
        for _ in range((depth - 2) // 6):
            stride = width // x.shape[-1]
            shortcut = x if stride == 1 else convolve(x, width, 1, stride)
            x = convolve(layers.ReLU()(convolve(x, width, 3, stride)), width)
            x = layers.ReLU()(x + shortcut)
    return keras.Model(images, layers.Dense(classes)(layers.GlobalAveragePooling2D()(x)))


@click.command(context_settings={"show_default": True})
@click.argument("data")
@click.argument("logs", type=click.Path(path_type=Path))
@click.option("--epochs", default=160)
@click.option("--steps-per-epoch", type=int, help="Default: one pass over the data.")
@click.option("--batch-size", default=128)
@click.option("--depth", default=56, help="6n + 2.")
@click.option("--test-images", type=int, help="Default: all.")
def main(
    data: str,
    logs: Path,
    epochs: int,
    steps_per_epoch: int | None,
    batch_size: int,
    depth: int,
    test_images: int | None,
) -> None:
    """Train on the dataset DATA, with TensorBoard's files in LOGS."""
    info = gandata.info(data)
    steps = steps_per_epoch or info.splits["train"] // batch_size
    common: dict[str, Any] = {
        "batch_size": batch_size,
        "value_range": (-1, 1),
        "as_supervised": True,
    }
    train = gandata.load(data, augment=[augment.pad_crop(4), augment.flip()], **common)
    test = gandata.load_eval(data, "test", limit=test_images, **common)

    model = resnet(info.fields["image"].shape, len(info.classes), depth)
    rate = keras.optimizers.schedules.CosineDecay(0.1, epochs * steps)
    model.compile(
        keras.optimizers.SGD(rate, momentum=0.9, weight_decay=1e-3),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )
    board = keras.callbacks.TensorBoard(str(logs), write_graph=True)
    # The endless stream, cut by steps_per_epoch: Keras would replay a finite one unchanged.
    model.fit(
        train,
        epochs=epochs,
        steps_per_epoch=steps,
        validation_data=test,
        callbacks=[board],
        shuffle=False,
        verbose=2,
    )
    size = sum(path.stat().st_size for path in logs.rglob("*") if path.is_file())
    print(f"{logs} holds {size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
