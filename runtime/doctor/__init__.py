"""The checks of pstn-doctor. Those of `node` run without OpenCV, since it may be the fault."""
