"""The on-disk format (docs/format.md): the schema, records, shards and the manifest."""
