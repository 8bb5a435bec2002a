"""Reading examples by position. Never imports TensorFlow or Beam."""
