"""Reading a source on a cluster's workers, and regrouping its examples by shard."""
