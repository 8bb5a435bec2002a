"""One process of a distributed job: trainer.py DATASET [SHUFFLE]. Prints the replicas' labels."""

import json
import os
import sys

import tensorflow as tf

import gandata

shuffle = sys.argv[2] if sys.argv[2:] else None
cpu = tf.config.list_physical_devices("CPU")[0]
if "TF_CONFIG" in os.environ:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
else:
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@tf.function
def step(batch):
    assert strategy.experimental_local_results(batch)[0]["image"].shape == (3, 8, 8, 3)
    sums = strategy.run(lambda replica: tf.reduce_sum(replica["label"]), (batch,))
    return strategy.reduce("sum", sums, axis=None)


if shuffle == "global":  # three steps with their draws, for another job to go on from
    augment = [gandata.augment.pad_crop(2), gandata.augment.latents(2)]
    batches = iter(
        gandata.distribute(strategy, sys.argv[1], batch_size=6, shuffle=shuffle, augment=augment)
    )
    local = [
        {
            k: v.numpy().tolist()
            for k, v in strategy.experimental_local_results(next(batches))[0].items()
        }
        for _ in range(3)
    ]
    strategy.reduce("sum", strategy.run(lambda: tf.constant(1)), axis=None)  # both end together
    print(json.dumps(local))
    sys.exit()

steps = [
    (
        [
            replica.numpy().tolist()
            for replica in strategy.experimental_local_results(batch["label"])
        ],
        int(step(batch)),
    )
    for batch in gandata.distribute(strategy, sys.argv[1], batch_size=6, epochs=6, seed=2)
]
assert "apache_beam" not in sys.modules
print(json.dumps(steps))
