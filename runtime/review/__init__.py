"""pstn-review: a local web app in which people confirm and correct a model's names."""
