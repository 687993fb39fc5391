"""What a run says about each frame: records, lines of text, drawn frames."""
