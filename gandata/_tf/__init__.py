"""The tf.data loaders: an adapter over the Python engine, and a pure TensorFlow engine."""

from gandata._base.errors import import_tensorflow

import_tensorflow("tf.data loading")
