"""`Loader`: from indices to records to NumPy batches, on threads. It never imports TensorFlow."""
