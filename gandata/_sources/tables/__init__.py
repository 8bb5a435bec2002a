"""Label tables: from text to rows, then the header, the columns and the join to images."""
