"""pstn-teach: a better head from what people have named, without the photos that the model was trained on."""
