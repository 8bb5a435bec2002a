"""The tf.data loaders: the windowed order in pure TensorFlow, and `Loader`'s batches wrapped.

Tensors are compared with `tf.equal`: in a TensorFlow 1 graph, `==` compares the objects.
"""

from gandata._errors import import_tensorflow

import_tensorflow("tf.data loading")
