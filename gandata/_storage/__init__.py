"""Files on a local disk or in an object store, all behind `Location`."""
