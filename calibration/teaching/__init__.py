"""pstn-teach: fits a new head to what people have named, without the photos that the model was trained on."""
