"""Making a model's scores mean what they say. pstn-train, pstn-calibrate and pstn-teach are its public interface."""

__all__: list[str] = []
