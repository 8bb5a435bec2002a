"""The pure TensorFlow engine, for the windowed order and for `load_eval`.

Tensors are compared with `tf.equal`: in a TensorFlow 1 graph, `==` compares the objects.
"""
