"""`DataLoader`, and what PyTorch's trainers need of it. Only that name imports this package."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note("gandata.DataLoader needs PyTorch: pip install torch")
    raise
