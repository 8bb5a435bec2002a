"""Running a job on any Beam runner. Only `transforms` imports Beam as it is loaded."""
