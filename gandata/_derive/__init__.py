"""`derive`: a dataset through a function, with the gate, receipts and commit of `_convert`."""
