"""Making a model's scores mean what they say. pstn-calibrate is its public interface."""

__all__: list[str] = []
