"""From a checkpoint to a bundle that has passed the parity gate. pstn-export is its public interface."""

__all__: list[str] = []
