"""What users call, and nothing else."""

# Each of DistMatrix and DistArray can give the other, so neither is ever loaded alone.
import mrmul.api.distarray  # noqa: F401
