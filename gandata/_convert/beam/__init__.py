"""The Beam graph, and what each runner needs. Only `transforms` imports Beam as it is loaded."""
