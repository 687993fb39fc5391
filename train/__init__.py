"""Models, data, training and evaluation in PyTorch. Its commands are its public interface."""

__all__: list[str] = []
